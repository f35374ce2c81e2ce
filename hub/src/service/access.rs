//! API keys, the console's sign-ins, and admitting their holders.

use moka::future::Cache;

use super::prelude::*;
pub use crate::store::access::api_keys::KEY_PREFIX;
use crate::{
    platform::oidc::Person,
    store::access::{
        api_keys::{ApiKey, KeyHash, hash},
        sign_ins::SignIn,
    },
    tenant::{
        access::{Principal, TenantClaim},
        vault::random,
    },
};

/// A revoked key works for at most this long.
const KEY_CACHE: Duration = Duration::from_secs(2);
const SIGN_IN_LIFETIME: Duration = Duration::from_secs(12 * 3600);
const OUTAGE_AFTER: Duration = Duration::from_secs(2);

pub struct Access {
    config: Arc<Config>,
    store: Store,
    tenants: Arc<Tenants>,
    keys: Cache<KeyHash, Option<Arc<Principal>>>,
    /// The operators' sign-ins that this replica has seen lately, by their tokens.
    operators: Cache<KeyHash, Arc<Principal>>,
}

impl Access {
    pub fn new(Parts { config, store, tenants, .. }: Parts) -> Self {
        let keys = Cache::builder().max_capacity(10_000).time_to_live(KEY_CACHE).build();
        let operators = Cache::builder().max_capacity(1000).time_to_live(SIGN_IN_LIFETIME).build();
        Self { config, store, tenants, keys, operators }
    }

    /// The only way to get a [`Caller`].
    pub async fn admit(&self, principal: Arc<Principal>, scopes: &[Scope]) -> Result<Caller> {
        let mut caller = Caller::new(principal, scopes, &self.config.tenancy)?;
        if let Some(tenant) = caller.tenant() {
            caller.standing = admitted(&self.tenants, tenant, &caller).await?;
        }
        Ok(caller)
    }

    /// Call it after keys have ended, so that this replica refuses them at once.
    pub(super) fn forget_keys(&self) {
        self.keys.invalidate_all();
    }

    pub async fn key_holder(&self, key: &str) -> Result<Arc<Principal>> {
        let unknown = || Error::new(StatusCode::UNAUTHORIZED, "the key is unknown, expired or revoked");
        self.look_up(hash(key)).await?.ok_or_else(unknown)
    }

    /// Returns a random token, which works for no longer than the key does.
    pub async fn sign_in(&self, key: &str) -> Result<(Arc<Principal>, String)> {
        let principal = self.key_holder(key).await?;
        if principal.scopes.iter().all(|scope| *scope == Scope::Producer) {
            return Err(Error::forbidden(
                "the console needs a key with the `tenant`, `read`, `admin` or `manage` scope",
            ));
        }
        Ok((principal, self.start_session(SignIn { key: hash(key), person: None, groups: None }).await?))
    }

    /// As [`Self::sign_in`], for someone whom the OpenID provider has vouched for.
    pub(super) async fn sign_in_person(
        &self,
        Person { subject, name, mut groups }: Person,
    ) -> Result<(Arc<Principal>, String)> {
        groups.retain(|group| self.config.oidc.grants.iter().any(|grant| grant.group == *group));
        let refusal =
            || Error::forbidden(format!("{name} is in none of the groups that may use this console"));
        let principal = self.person(&name, &groups).ok_or_else(refusal)?;
        let key = hash(&format!("person {subject}"));
        Ok((principal, self.start_session(SignIn { key, person: Some(name), groups: Some(groups) }).await?))
    }

    async fn start_session(&self, holder: SignIn) -> Result<String> {
        let token = hex::encode(random::<32>());
        bounded(self.store.sign_in(hash(&token), &holder, SIGN_IN_LIFETIME)).await?;
        Ok(token)
    }

    /// Has what today's settings give these groups, which may be nothing.
    fn person(&self, name: &str, groups: &[String]) -> Option<Arc<Principal>> {
        let scopes = Some(self.config.oidc.scopes_of(groups)).filter(|scopes| !scopes.is_empty())?;
        let tenants = match scopes.iter().all(|scope| scope.is_operators()) {
            true => TenantClaim::Unstated,
            false => TenantClaim::One(self.config.tenancy.tenant.clone()),
        };
        Some(Arc::new(Principal {
            actor: format!("user:{name}"),
            tenants,
            scopes,
            source: None,
            from_api: false,
        }))
    }

    /// An operator who may make a key for a tenant may also read what such a key would.
    pub async fn as_reader_of(&self, operator: &Caller, tenant: &TenantId) -> Result<Caller> {
        operator.require(Scope::Manage)?;
        let (actor, tenants) = (operator.actor().into(), TenantClaim::One(tenant.clone()));
        let reader = Principal { actor, tenants, scopes: vec![Scope::Read], source: None, from_api: true };
        if !self.store.knows_tenant(tenant).await? {
            return Err(Error::not_found("tenant"));
        }
        let mut reader = Caller::new(reader.into(), &[Scope::Read], &self.config.tenancy)?;
        reader.is_operator = true;
        reader.standing = admitted(&self.tenants, tenant, &reader).await?;
        Ok(reader)
    }

    pub async fn token_holder(&self, token: &str) -> Result<Option<Arc<Principal>>> {
        let holder = match bounded(self.store.signed_in(hash(token))).await? {
            Some(SignIn { person: Some(name), groups, .. }) => {
                self.person(&name, &groups.unwrap_or_default())
            }
            Some(SignIn { key, .. }) => self.look_up(key).await?,
            None => None,
        };
        match holder.clone().filter(|holder| holder.scopes.contains(&Scope::Admin)) {
            Some(operator) => self.operators.insert(hash(token), operator).await,
            None => self.operators.invalidate(&hash(token)).await,
        }
        Ok(holder)
    }

    /// For the page that says why Postgres is away. Meanwhile, a sign-in that was good when last seen counts.
    pub async fn token_holder_in_outage(&self, token: &str) -> Result<Option<Arc<Principal>>> {
        let Some(operator) = self.operators.get(&hash(token)).await else {
            return self.token_holder(token).await;
        };
        match tokio::time::timeout(OUTAGE_AFTER, self.token_holder(token)).await {
            Ok(Ok(holder)) => Ok(holder),
            _ => Ok(Some(operator)),
        }
    }

    pub async fn sign_out(&self, token: &str) -> Result<()> {
        self.operators.invalidate(&hash(token)).await;
        Ok(bounded(self.store.sign_out(hash(token))).await?)
    }

    async fn look_up(&self, hash: KeyHash) -> Result<Option<Arc<Principal>>> {
        if let Some(known) = self.keys.get(&hash).await {
            return Ok(known);
        }
        let load = async { bounded(self.store.live_key(hash)).await.map(|key| key.map(principal)) };
        Box::pin(self.keys.try_get_with(hash, load)).await.map_err(|error| Error::from(&*error))
    }
}

fn principal(key: ApiKey) -> Arc<Principal> {
    Arc::new(Principal {
        actor: format!("key:{}", key.id),
        tenants: key.tenant.map_or(TenantClaim::Every, |tenant| TenantClaim::One(TenantId::stored(&tenant))),
        scopes: key.scopes.into_iter().filter_map(|scope| scope.parse().ok()).collect(),
        source: key.source,
        from_api: key.from_api,
    })
}

/// The tenant's standing, if that lets it act under this scope.
pub(super) async fn admitted(tenants: &Tenants, tenant: &TenantId, caller: &Caller) -> Result<Arc<Standing>> {
    match tenants.standing(tenant).await.map_err(|error| Error::from(&*error))? {
        standing if standing.status.is_deleted() => Err(Error::forbidden("this tenant has been deleted")),
        // A suspended tenant's events are still stored, so its producers are let in.
        standing if standing.is_active() || caller.scope() == Scope::Producer || caller.is_operator => {
            Ok(standing)
        }
        _ => Err(Error::forbidden(
            "this tenant is suspended, or unknown to Tenant Manager; its events are kept",
        )),
    }
}

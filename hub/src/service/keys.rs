//! The keys that a platform makes for its tenants. The operator's own keys are out of its reach.

use super::{
    Access,
    prelude::*,
    tenants::{require_served, require_unambiguous},
};
pub use crate::store::access::api_keys::ApiKey;
use crate::{
    store::access::api_keys::{NewKey, id_of},
    subscription::clean_name,
};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct KeyRequest {
    /// Any of `tenant`, `read` and `producer`.
    #[schema(min_items = 1, example = json!(["tenant"]))]
    pub scopes: Vec<String>,
    pub tenant: String,
    /// The only source that a producer may publish as.
    pub source: Option<String>,
    pub name: Option<String>,
    /// How long it works. By default, until it is revoked.
    pub expires: Option<Span>,
}

#[derive(Serialize, ToSchema)]
pub struct CreatedKey {
    #[serde(flatten)]
    pub details: ApiKey,
    /// It is not shown again.
    pub key: String,
}

pub struct Keys {
    config: Arc<Config>,
    store: Store,
    tenants: Arc<Tenants>,
    access: Arc<Access>,
}

impl Keys {
    pub fn new(Parts { config, store, tenants, .. }: Parts, access: Arc<Access>) -> Self {
        Self { config, store, tenants, access }
    }

    pub async fn create(&self, caller: &Caller, request: KeyRequest) -> Result<CreatedKey> {
        caller.require(Scope::Manage)?;
        let KeyRequest { scopes, tenant, mut source, mut name, expires } = request;
        let scopes = tenants_scopes(&scopes)?;
        let tenant: TenantId = tenant.parse().map_err(|why| Error::invalid("tenant", why))?;
        if source.as_ref().is_some_and(|source| source.trim().is_empty()) {
            return Err(Error::invalid("source", "may not be empty"));
        }
        clean_name("source", &mut source)?;
        clean_name("name", &mut name)?;
        if tenant.as_str() == "*" {
            return Err(Error::invalid("tenant", "must be one tenant; `keys create` makes a key for all"));
        } else if source.is_some() && !scopes.contains(&Scope::Producer) {
            return Err(Error::invalid("source", "needs the `producer` scope"));
        } else if expires.is_some_and(|span| span.0.is_zero()) {
            return Err(Error::invalid("expires", "must be longer than zero"));
        }
        require_served(&self.config, &tenant)?;
        if self.tenants.standing_now(&tenant).await?.status.is_deleted() {
            return Err(super::tenants::deleted());
        }
        require_unambiguous(&self.store, &tenant).await?;
        let new = NewKey {
            tenant: Some(&tenant),
            scopes: scopes.iter().map(Scope::to_string).collect(),
            source: source.as_deref(),
            name: name.as_deref(),
            lifetime: expires.map(|span| span.0),
            from_api: true,
        };
        let (key, details) = self.store.create_key(caller.actor(), new).await?;
        Ok(CreatedKey { details, key })
    }

    pub async fn list(
        &self,
        caller: &Caller,
        tenant: Option<&TenantId>,
        page: Paging,
    ) -> Result<Page<ApiKey>> {
        caller.require(Scope::Manage)?;
        let rows = self.store.tenants_keys(tenant, &page.cursor.unwrap_or_default(), page.limit + 1).await?;
        Ok(Page::of(rows, page.limit, |key| key.id.clone(), |key| key))
    }

    pub async fn revoke(&self, caller: &Caller, id: &str) -> Result<()> {
        caller.require(Scope::Manage)?;
        if !self.store.revoke_key(caller.actor(), &id_of(id), false).await? {
            return Err(Error::not_found("key of a tenant"));
        }
        self.access.forget_keys();
        Ok(())
    }
}

fn tenants_scopes(names: &[String]) -> Result<Vec<Scope>> {
    const ALLOWED: [Scope; 3] = [Scope::Tenant, Scope::Read, Scope::Producer];
    let asked =
        Vec::from_iter(names.iter().map(|name| name.parse().ok().filter(|scope| ALLOWED.contains(scope))));
    if asked.is_empty() || asked.contains(&None) {
        let problem = "must list `tenant`, `read` or `producer`; only `keys create` makes other keys";
        return Err(Error::invalid("scopes", problem));
    }
    Ok(ALLOWED.into_iter().filter(|scope| asked.contains(&Some(*scope))).collect())
}

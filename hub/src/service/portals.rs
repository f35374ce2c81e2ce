//! Links by which a platform shows a tenant its own pages, with no key.

use super::{
    prelude::*,
    tenants::{deleted, require_known, require_served, require_unambiguous},
};
use crate::{
    store::access::{api_keys::hash, portals::Portal},
    subscription::clean_name,
    tenant::{
        access::{Principal, TenantClaim},
        vault::random,
    },
};

const USUAL_LIFETIME: Span = Span::seconds(3600);
const LONGEST_LIFETIME: Span = Span::seconds(12 * 3600);

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PortalRequest {
    /// How long from now the portal works: 1h by default, and 12h at most.
    pub expires: Option<Span>,
    #[serde(default)]
    pub read_only: bool,
    /// Your name for its user, for the audit trail.
    pub actor: Option<String>,
}

/// Why a request is not let into a portal.
pub enum PortalClosed {
    Ended,
    Suspended,
    /// It is open, and the request lacks its cookie.
    NoCookie,
}

#[derive(Serialize, ToSchema)]
pub struct PortalLink {
    /// The audit log names its user `portal:ID`, or with an `actor` `portal:ID:ACTOR`.
    pub id: Uuid,
    /// It works once, within ten minutes.
    pub url: String,
    pub expires_at: DateTime<Utc>,
}

pub struct Portals {
    config: Arc<Config>,
    store: Store,
    tenants: Arc<Tenants>,
}

impl Portals {
    pub fn new(Parts { config, store, tenants, .. }: Parts) -> Self {
        Self { config, store, tenants }
    }

    pub async fn create(
        &self,
        caller: &Caller,
        tenant: &TenantId,
        mut request: PortalRequest,
    ) -> Result<PortalLink> {
        caller.require(Scope::Manage)?;
        clean_name("actor", &mut request.actor)?;
        let lifetime = request.expires.unwrap_or(USUAL_LIFETIME);
        if !(Span::seconds(1)..=LONGEST_LIFETIME).contains(&lifetime) {
            return Err(Error::invalid("expires", format!("must be from 1s to {LONGEST_LIFETIME}")));
        }
        require_served(&self.config, tenant)?;
        require_known(&self.store, tenant).await?;
        require_unambiguous(&self.store, tenant).await?;
        match self.tenants.standing_now(tenant).await? {
            standing if standing.status.is_deleted() => return Err(deleted()),
            standing if !standing.is_active() => return Err(Error::conflict("this tenant is suspended")),
            _ => {}
        }
        let token = hex::encode(random::<32>());
        let (id, expires_at) = self
            .store
            .create_portal(
                caller.actor(),
                tenant,
                (request.read_only, request.actor.as_deref()),
                hash(&token),
                lifetime.0,
            )
            .await?;
        let origin = self.config.portal.public_url.as_ref().map_or("", |origin| &origin.0);
        Ok(PortalLink { id, url: format!("{origin}/portal/{id}/open?token={token}"), expires_at })
    }

    /// Spends a link's token. Returns the token for the cookie.
    pub async fn open(&self, id: Uuid, link: &str) -> Result<Option<String>> {
        let cookie = hex::encode(random::<32>());
        Ok(bounded(self.store.open_portal(id, hash(link), hash(&cookie))).await?.then_some(cookie))
    }

    pub async fn holder(
        &self,
        id: Uuid,
        cookie: Option<&str>,
    ) -> Result<Result<Arc<Principal>, PortalClosed>> {
        let Some(portal) = bounded(self.store.portal(id)).await? else { return Ok(Err(PortalClosed::Ended)) };
        let Portal { tenant, read_only, actor, was_suspended, has_ended, is_open, token } = portal;
        let tenant = TenantId::stored(&tenant);
        let standing = self.tenants.standing(&tenant).await.map_err(|error| Error::from(&*error))?;
        Ok(if !standing.is_active() && (was_suspended || !has_ended) {
            Err(PortalClosed::Suspended)
        } else if has_ended || !is_open {
            Err(PortalClosed::Ended)
        } else if cookie.map(hash) != Some(token) {
            Err(PortalClosed::NoCookie)
        } else {
            Ok(Arc::new(Principal {
                actor: actor.map_or(format!("portal:{id}"), |actor| format!("portal:{id}:{actor}")),
                tenants: TenantClaim::One(tenant),
                scopes: vec![if read_only { Scope::Read } else { Scope::Tenant }],
                source: None,
                from_api: true,
            }))
        })
    }
}

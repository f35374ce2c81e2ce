//! Who makes a call, and the checks of its rights.

use std::sync::Arc;

use super::{Error, Result};
use crate::{
    config::Tenancy,
    subscription::{Standing, Subscription},
    tenant::{
        TenantId,
        access::{Principal, Scope, TenantClaim},
    },
};

/// A principal that was admitted under one of its scopes. It cannot use its other scopes in the same
/// call, because each has checks of its own: a suspended tenant's key may still publish, but not read.
#[derive(Clone)]
pub struct Caller {
    principal: Arc<Principal>,
    scope: Scope,
    tenant: Option<TenantId>,
    /// Its tenant's, when the call began.
    pub(super) standing: Arc<Standing>,
    /// The operator reads as the tenant would, which a suspension does not stop.
    pub(super) is_operator: bool,
}

fn lacks(scopes: &[Scope]) -> Error {
    let names = Vec::from_iter(scopes.iter().map(|scope| format!("`{scope}`")));
    Error::forbidden(format!("this route needs a key with the {} scope", names.join(" or the ")))
}

impl Caller {
    /// Under the first of `scopes` that the principal has.
    pub(super) fn new(principal: Arc<Principal>, scopes: &[Scope], tenancy: &Tenancy) -> Result<Self> {
        let scope =
            *scopes.iter().find(|scope| principal.scopes.contains(scope)).ok_or_else(|| lacks(scopes))?;
        let tenant = match (scope, &principal.tenants) {
            (Scope::Admin | Scope::Manage, _) | (Scope::Producer, TenantClaim::Every) => None,
            (_, TenantClaim::One(tenant)) if tenancy.multi_tenant || *tenant == tenancy.tenant => {
                Some(tenant.clone())
            }
            (_, TenantClaim::Unstated) if !tenancy.multi_tenant => Some(tenancy.tenant.clone()),
            (_, TenantClaim::One(_)) => {
                return Err(Error::forbidden("this hub serves one tenant, and it is another"));
            }
            _ => return Err(Error::forbidden("this route needs a credential that names one tenant")),
        };
        Ok(Self { principal, scope, tenant, standing: Arc::default(), is_operator: false })
    }

    pub fn scope(&self) -> Scope {
        self.scope
    }

    pub fn standing(&self) -> &Arc<Standing> {
        &self.standing
    }

    /// Names it in the audit trail.
    pub fn actor(&self) -> &str {
        &self.principal.actor
    }

    pub fn principal(&self) -> &Principal {
        &self.principal
    }

    /// `None` for the operator, and for a producer of every tenant's events. This checks no right.
    pub fn tenant(&self) -> Option<&TenantId> {
        self.tenant.as_ref()
    }

    pub fn require(&self, scope: Scope) -> Result<()> {
        self.require_any(&[scope])
    }

    pub fn require_any(&self, scopes: &[Scope]) -> Result<()> {
        if scopes.contains(&self.scope) { Ok(()) } else { Err(lacks(scopes)) }
    }

    /// The tenant whose subscriptions and events the caller may read.
    pub fn require_reader(&self) -> Result<&TenantId> {
        self.require_any(&[Scope::Tenant, Scope::Read])?;
        self.tenant().ok_or_else(|| Error::forbidden("this route needs a tenant"))
    }

    /// The tenant whose subscriptions the caller may change too.
    pub fn require_tenant(&self) -> Result<&TenantId> {
        self.require(Scope::Tenant).and_then(|()| self.require_reader())
    }

    pub fn require_viewer(&self, subscription: &Subscription) -> Result<()> {
        let is_own = *self.require_reader()? == subscription.tenant;
        is_own.then_some(()).ok_or_else(|| Error::not_found("subscription"))
    }

    pub fn require_owner(&self, subscription: &Subscription) -> Result<()> {
        self.require(Scope::Tenant).and_then(|()| self.require_viewer(subscription))
    }

    /// For a source's manifest and validator. All tenants share the catalog, so a key for one tenant is
    /// not enough.
    pub fn require_source(&self, source: &str) -> Result<()> {
        self.require(Scope::Producer)?;
        match &self.principal.source {
            _ if self.principal.from_api => Err(Error::forbidden(
                "the catalog is shared by all tenants, so this needs a key from `keys create`, not from /admin/keys",
            )),
            Some(own) if own == source => Ok(()),
            Some(own) => Err(Error::forbidden(format!("this key may act only for the source {own}"))),
            None if self.principal.tenants == TenantClaim::Every => Ok(()),
            None => Err(Error::forbidden(format!(
                "the catalog is shared by all tenants, so this needs a key made with `--source {source}` or `--tenant '*'`"
            ))),
        }
    }
}

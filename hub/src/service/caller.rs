//! Who makes a call, and the checks of its rights.

use std::sync::Arc;

use super::{Error, Result};
use crate::{
    config::Tenancy,
    subscription::Subscription,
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
}

fn lacks(scope: Scope) -> Error {
    Error::forbidden(format!("this route needs a key with the `{scope}` scope"))
}

impl Caller {
    pub(super) fn new(principal: Arc<Principal>, scope: Scope, tenancy: &Tenancy) -> Result<Self> {
        if !principal.scopes.contains(&scope) {
            return Err(lacks(scope));
        }
        let tenant = match (scope, &principal.tenants) {
            (Scope::Admin, _) | (Scope::Producer, TenantClaim::Every) => None,
            (_, TenantClaim::One(tenant)) if tenancy.multi_tenant || *tenant == tenancy.tenant => {
                Some(tenant.clone())
            }
            (_, TenantClaim::Unstated) if !tenancy.multi_tenant => Some(tenancy.tenant.clone()),
            (_, TenantClaim::One(_)) => {
                return Err(Error::forbidden("this hub serves one tenant, and it is another"));
            }
            _ => return Err(Error::forbidden("this route needs a credential that names one tenant")),
        };
        Ok(Self { principal, scope, tenant })
    }

    pub fn principal(&self) -> &Principal {
        &self.principal
    }

    /// `None` for the operator, and for a producer of every tenant's events. This checks no right.
    pub fn tenant(&self) -> Option<&TenantId> {
        self.tenant.as_ref()
    }

    pub fn require(&self, scope: Scope) -> Result<()> {
        if self.scope == scope { Ok(()) } else { Err(lacks(scope)) }
    }

    /// The tenant whose subscriptions and events the caller may use.
    pub fn require_tenant(&self) -> Result<&TenantId> {
        self.require(Scope::Tenant)?;
        self.tenant().ok_or_else(|| Error::forbidden("this route needs a tenant"))
    }

    pub fn require_owner(&self, subscription: &Subscription) -> Result<()> {
        let is_owner = *self.require_tenant()? == subscription.tenant;
        is_owner.then_some(()).ok_or_else(|| Error::not_found("subscription"))
    }

    /// For a source's manifest and validator. All tenants share the catalog, so a key for one tenant is
    /// not enough.
    pub fn require_source(&self, source: &str) -> Result<()> {
        self.require(Scope::Producer)?;
        match &self.principal.source {
            Some(own) if own == source => Ok(()),
            Some(own) => Err(Error::forbidden(format!("this key may act only for the source {own}"))),
            None if self.principal.tenants == TenantClaim::Every => Ok(()),
            None => Err(Error::forbidden(format!(
                "the catalog is shared by all tenants, so this needs a key made with `--source {source}` or `--tenant '*'`"
            ))),
        }
    }
}

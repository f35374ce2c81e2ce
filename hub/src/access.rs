//! Who is calling, and what they may do.

use crate::{event::TenantId, subscription::keyword};

keyword!(Scope { Tenant = "tenant", Producer = "producer", Admin = "admin" });

#[derive(Clone, Debug, PartialEq)]
pub enum Tenants {
    One(TenantId),
    /// A producer's key made with `--tenant '*'`.
    Every,
    /// A token without a tenant claim.
    Unstated,
}

#[derive(Debug)]
pub struct Principal {
    /// For the audit log: `key:ID`, `user:NAME` or `client:ID`.
    pub actor: String,
    pub tenants: Tenants,
    pub scopes: Vec<Scope>,
    /// The only source that it may publish as.
    pub source: Option<String>,
}

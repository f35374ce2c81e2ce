//! Who is calling, and what they may do.

use std::{fmt, str::FromStr};

use super::TenantId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    Tenant,
    Producer,
    Admin,
    /// What `Tenant` may read, except by pulling.
    Read,
    /// Tenants, their keys and erasures.
    Manage,
}

const SCOPES: [(Scope, &str); 5] = [
    (Scope::Tenant, "tenant"),
    (Scope::Producer, "producer"),
    (Scope::Admin, "admin"),
    (Scope::Read, "read"),
    (Scope::Manage, "manage"),
];

impl Scope {
    /// It acts on the hub, and not for one tenant.
    pub fn is_operators(self) -> bool {
        matches!(self, Self::Admin | Self::Manage)
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(SCOPES[*self as usize].1)
    }
}

impl FromStr for Scope {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = SCOPES.iter().find(|(_, name)| name.eq_ignore_ascii_case(text.trim()));
        found
            .map(|(scope, _)| *scope)
            .ok_or_else(|| format!("must be one of: {}", SCOPES.map(|(_, name)| name).join(", ")))
    }
}

/// The tenants that a credential speaks for.
#[derive(Clone, Debug, PartialEq)]
pub enum TenantClaim {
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
    pub tenants: TenantClaim,
    pub scopes: Vec<Scope>,
    /// The only source that it may publish as.
    pub source: Option<String>,
    /// A key that was made through the API, for a platform's customer.
    pub from_api: bool,
}

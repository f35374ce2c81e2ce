//! Tenants: their names, who may act for them, their secrets at rest and their share of a budget. No I/O.

pub mod access;
pub mod acting;
pub mod share;
pub mod turns;
pub mod vault;

use std::{fmt, str::FromStr, sync::Arc};

const MAX_BYTES: usize = 256;

/// A tenant in its one canonical spelling.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TenantId(Arc<str>);

impl TenantId {
    /// For text that was canonical when it was stored.
    pub fn stored(text: &str) -> Self {
        Self(text.into())
    }

    /// The owner of the default rules, and of system events that name no tenant. No credential can have it.
    pub fn nobody() -> Self {
        Self::stored("")
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Says why it gets no credential, when `other` exists.
    pub fn differs_in_case_from(&self, other: &str) -> String {
        format!(
            "`{self}` does not exist, and differs only in case from `{other}`, whose rules it would not have. \
             If it is another tenant, first make it with PUT /admin/tenants"
        )
    }
}

impl FromStr for TenantId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.is_empty() || text.len() > MAX_BYTES || text.contains(char::is_control) {
            return Err(format!("must be 1 to {MAX_BYTES} bytes of text without control characters"));
        }
        Ok(match uuid::Uuid::try_parse(&text.to_ascii_lowercase()) {
            Ok(uuid) => Self(uuid.simple().to_string().into()),
            Err(_) => Self(text.into()),
        })
    }
}

impl fmt::Display for TenantId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uuid_is_one_tenant_in_every_spelling() {
        for spelling in [
            "0F8FAD5B-D9CB-469F-A165-70867728950E",
            "{0f8fad5b-d9cb-469f-a165-70867728950e}",
            "URN:UUID:0f8fad5b-d9cb-469f-a165-70867728950e",
            " 0F8FAD5BD9CB469FA16570867728950E\n",
        ] {
            assert_eq!(spelling.parse::<TenantId>().unwrap().as_str(), "0f8fad5bd9cb469fa16570867728950e");
        }
    }

    #[test]
    fn other_text_keeps_its_case_and_has_a_limit() {
        assert_eq!("Acme".parse::<TenantId>().unwrap().as_str(), "Acme");
        assert!("x".repeat(256).parse::<TenantId>().is_ok());
        assert!("x".repeat(257).parse::<TenantId>().is_err());
        assert!(" ".parse::<TenantId>().is_err());
    }
}

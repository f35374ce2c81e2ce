//! A tenant's rules as they are stored: a document, and beside it the sealed secrets of its transforms.

use crate::{
    store::{Error, Result},
    subscription::Rules,
    tenant::vault::Vault,
};

fn corrupt(tenant: &str) -> Error {
    Error::Corrupt(format!("the rules of the tenant {tenant}"))
}

/// Without their secrets, so only for showing.
pub fn parse_rules(tenant: &str, document: &str) -> Result<Rules> {
    serde_json::from_str(document).map_err(|_| corrupt(tenant))
}

pub fn open_rules(vault: &Vault, tenant: &str, document: &str, secrets: Option<Vec<u8>>) -> Result<Rules> {
    let mut rules = parse_rules(tenant, document)?;
    if let Some(sealed) = secrets {
        let secrets =
            vault.open(&["rules", tenant], &sealed).and_then(|json| serde_json::from_slice(&json).ok());
        rules.restore_plugin_secrets(secrets.ok_or_else(|| corrupt(tenant))?);
    }
    Ok(rules)
}

pub fn seal_secrets(vault: &Vault, tenant: &str, rules: &Rules) -> Option<Vec<u8>> {
    let secrets = Some(rules.plugin_secrets()).filter(|secrets| !secrets.is_empty())?;
    Some(vault.seal(&["rules", tenant], &serde_json::to_vec(&secrets).expect("string keys always serialize")))
}

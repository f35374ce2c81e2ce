//! Clients of the company's services: Lerian's Access Manager and Tenant Manager, and an OpenID provider.

pub mod auth;
pub mod manager;
pub mod oidc;
pub mod tenants;
pub mod tokens;

use crate::net::http::{TIMEOUT, direct};

/// The hub's name on Lerian's platform.
const SERVICE: &str = "streaming-hub";

fn client() -> reqwest::Result<reqwest::Client> {
    direct().timeout(TIMEOUT).build()
}

fn endpoint(base: &url::Url, path: &str) -> String {
    format!("{}{path}", base.as_str().trim_end_matches('/'))
}

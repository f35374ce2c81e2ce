//! Signing in to the console with the company's OpenID provider.

use secrecy::SecretString;
use url::Url;

use super::{Env, Portal, Setting, env::settings};
use crate::tenant::access::Scope;

settings!(Oidc {
    /// The provider's issuer, exactly as its discovery document has it. Staff can then sign in to the console with it.
    issuer: Option<String> = "STREAMING_HUB_OIDC_ISSUER" or "",
    /// The client's redirect URI is `/console/sign-in/oidc` under `STREAMING_HUB_PUBLIC_URL`.
    client_id: Option<String> = "STREAMING_HUB_OIDC_CLIENT_ID" or "",
    /// Unset for a public client.
    client_secret: Option<SecretString> = "STREAMING_HUB_OIDC_CLIENT_SECRET" or "",
    /// The claim that lists a person's groups. A nested one has dots, as in `realm_access.roles`.
    groups_claim: String = "STREAMING_HUB_OIDC_GROUPS_CLAIM" or "groups",
    /// What each group may do, as in `sre=admin,platform=admin+manage`. `tenant` and `read` are for
    /// `STREAMING_HUB_TENANT_ID`.
    grants: Vec<GroupGrant> = "STREAMING_HUB_OIDC_SCOPES" or "",
});

#[derive(Clone)]
pub struct GroupGrant {
    pub group: String,
    pub scopes: Vec<Scope>,
}

impl Setting for GroupGrant {
    fn parse(text: &str) -> Result<Self, String> {
        let form = || {
            "must be a group, `=`, and some of admin, manage, tenant and read with `+` between them"
                .to_owned()
        };
        let (group, scopes) =
            text.rsplit_once('=').filter(|(group, _)| !group.trim().is_empty()).ok_or_else(form)?;
        let scope = |name: &str| name.parse().ok().filter(|scope| *scope != Scope::Producer).ok_or_else(form);
        Ok(Self {
            group: group.trim().into(),
            scopes: scopes.split('+').map(scope).collect::<Result<_, _>>()?,
        })
    }
}

impl Oidc {
    pub(super) fn check(&self, env: &mut Env, portal: &Portal, is_production: bool) {
        const ISSUER: &str = "STREAMING_HUB_OIDC_ISSUER";
        let Some(issuer) = &self.issuer else {
            if self.client_id.is_some() || self.client_secret.is_some() || !self.grants.is_empty() {
                env.problem(ISSUER, "is required with the other OIDC settings");
            }
            return;
        };
        let url = env.ok(ISSUER, <Url as Setting>::parse(issuer));
        let is_local = |url: &Url| matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
        if url.is_some_and(|url| is_production && url.scheme() != "https" && !is_local(&url)) {
            env.problem(ISSUER, "must begin with https:// in production");
        }
        for (name, is_missing) in [
            ("STREAMING_HUB_OIDC_CLIENT_ID", self.client_id.is_none()),
            ("STREAMING_HUB_OIDC_SCOPES", self.grants.is_empty()),
            ("STREAMING_HUB_PUBLIC_URL", portal.public_url.is_none()),
        ] {
            if is_missing {
                env.problem(name, format!("is required with {ISSUER}"));
            }
        }
    }

    /// What a person in these groups may do.
    pub fn scopes_of(&self, groups: &[String]) -> Vec<Scope> {
        let grants = self.grants.iter().filter(|grant| groups.contains(&grant.group));
        grants.flat_map(|grant| grant.scopes.iter().copied()).collect()
    }
}

//! Signing in to the console with the company's OpenID provider.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};

use super::{Access, prelude::*};
pub use crate::platform::oidc::CALLBACK as OIDC_CALLBACK;
use crate::{
    platform::oidc::{Pending, Provider},
    tenant::access::Principal,
};

/// How long a person may take at the provider.
const TIME_AWAY: Duration = Duration::from_secs(900);
const OWNER: &[&str] = &["sign-in", "oidc"];

/// The browser keeps it, sealed, so any replica can finish the sign-in.
#[derive(Serialize, Deserialize)]
struct Ticket {
    pending: Pending,
    next: String,
    until: DateTime<Utc>,
}

pub struct SingleSignOn {
    provider: Option<Provider>,
    vault: Arc<Vault>,
    access: Arc<Access>,
}

fn provider_failed(why: String) -> Error {
    tracing::warn!(why, "a sign-in with OIDC failed");
    Error::new(StatusCode::BAD_GATEWAY, format!("your company's sign-in service did not work: {why}"))
}

impl SingleSignOn {
    pub fn new(Parts { config, vault, .. }: Parts, access: Arc<Access>) -> reqwest::Result<Self> {
        Ok(Self { provider: Provider::new(&config)?, vault, access })
    }

    pub fn is_on(&self) -> bool {
        self.provider.is_some()
    }

    fn provider(&self) -> Result<&Provider> {
        self.provider.as_ref().ok_or_else(|| Error::not_found("page"))
    }

    /// Returns where to send the browser, and the ticket that it must come back with. `next` is where to go in the end.
    pub async fn begin(&self, next: &str) -> Result<(String, String)> {
        let (url, pending) = self.provider()?.begin().await.map_err(provider_failed)?;
        let ticket = Ticket { pending, next: next.into(), until: Utc::now() + TIME_AWAY };
        let sealed =
            self.vault.seal(OWNER, &serde_json::to_vec(&ticket).expect("string keys always serialize"));
        Ok((url.into(), BASE64_URL_SAFE_NO_PAD.encode(sealed)))
    }

    /// Returns who has signed in with their token, and `next`.
    pub async fn finish(
        &self,
        ticket: &str,
        state: &str,
        code: &str,
    ) -> Result<((Arc<Principal>, String), String)> {
        let opened =
            BASE64_URL_SAFE_NO_PAD.decode(ticket).ok().and_then(|sealed| self.vault.open(OWNER, &sealed));
        let ticket = opened.and_then(|json| serde_json::from_slice::<Ticket>(&json).ok());
        let Some(Ticket { pending, next, .. }) =
            ticket.filter(|it| it.until > Utc::now() && it.pending.state == state)
        else {
            let detail = "this sign-in took too long, or began in another tab or browser: try again";
            return Err(Error::new(StatusCode::UNAUTHORIZED, detail));
        };
        let person = self.provider()?.finish(code, pending).await.map_err(provider_failed)?;
        Ok((self.access.sign_in_person(person).await?, next))
    }
}

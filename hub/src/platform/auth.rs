//! Asks Lerian's authorization service about a token.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::{Method, StatusCode, header::AUTHORIZATION};
use moka::future::Cache;
use serde::Deserialize;
use serde_json::json;

use crate::{
    access::{Principal, Scope, Tenants},
    config::Auth,
    store::api_keys::{KeyHash, hash},
};

const MAX_ANSWER_BYTES: usize = 64 * 1024;

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Denial {
    #[error("the token is not valid, or has expired")]
    Invalid,
    #[error("the authorization service does not allow this token to do that")]
    Forbidden,
    #[error("a machine token has this scope only if the operator has listed its client")]
    UnlistedClient,
    #[error("the authorization service is unavailable")]
    Unavailable,
}

/// Read without checking the signature. They count only once the service has accepted the token.
#[derive(Deserialize, Default)]
#[serde(default)]
struct Claims {
    #[serde(rename = "type")]
    kind: String,
    owner: String,
    sub: String,
    azp: String,
    #[serde(rename = "tenantId")]
    tenant: Option<String>,
    exp: Option<f64>,
}

pub struct Authorizer {
    settings: Auth,
    url: String,
    client: reqwest::Client,
    answers: Cache<(KeyHash, Scope, Method), Result<(), Denial>>,
}

impl Authorizer {
    /// `None` unless it is enabled.
    pub fn new(settings: &Auth) -> reqwest::Result<Option<Self>> {
        let Some(address) = settings.address.as_ref().filter(|_| settings.enabled) else { return Ok(None) };

        Ok(Some(Self {
            url: super::endpoint(address, "/v1/authorize"),
            client: super::client()?,
            answers: Cache::builder().max_capacity(10_000).time_to_live(settings.cache).build(),
            settings: settings.clone(),
        }))
    }

    pub async fn authorize(
        &self,
        token: &str,
        scope: Scope,
        method: &Method,
    ) -> Result<Arc<Principal>, Denial> {
        let claims = claims(token).ok_or(Denial::Invalid)?;
        if claims.exp.is_some_and(|expiry| expiry <= chrono::Utc::now().timestamp() as f64) {
            return Err(Denial::Invalid);
        }
        let Auth { product, producer_clients, admin_clients, .. } = &self.settings;
        let (resource, clients) = match scope {
            Scope::Tenant => (&self.settings.tenant_resource, None),
            Scope::Producer => (&self.settings.producer_resource, Some(producer_clients)),
            Scope::Admin => (&self.settings.admin_resource, Some(admin_clients)),
        };
        let mut question = json!({"resource": resource, "action": method.as_str().to_ascii_lowercase()});
        let actor = if claims.kind == "normal-user" {
            if claims.owner.is_empty() || claims.sub.is_empty() {
                return Err(Denial::Invalid);
            }
            question["sub"] = json!(format!("{}/{}", claims.owner, claims.sub));
            question["product"] = json!(product);
            format!("user:{}/{}", claims.owner, claims.sub)
        } else {
            // Every machine token has this subject, so the service cannot tell one client from another.
            if clients.is_some_and(|listed| !listed.contains(&claims.azp)) {
                return Err(Denial::UnlistedClient);
            }
            question["sub"] = json!(format!("admin/{product}-editor-role"));
            format!("client:{}", claims.azp)
        };

        // An outage is the cache's error, and so is not remembered.
        let answer =
            self.answers.try_get_with((hash(token), scope, method.clone()), self.ask(token, &question));
        answer.await.map_err(|error| {
            tracing::warn!(%error, "the authorization service gave no usable answer");
            Denial::Unavailable
        })??;
        let tenant = claims.tenant.filter(|tenant| !tenant.trim().is_empty()).map(|tenant| tenant.parse());
        let tenants =
            tenant.transpose().map_err(|_| Denial::Invalid)?.map_or(Tenants::Unstated, Tenants::One);
        Ok(Arc::new(Principal { actor, tenants, scopes: vec![scope], source: None }))
    }

    async fn ask(&self, token: &str, question: &serde_json::Value) -> Result<Result<(), Denial>, String> {
        #[derive(Deserialize)]
        struct Answer {
            authorized: bool,
        }
        let request = self.client.post(&self.url).header(AUTHORIZATION, token).json(question);
        let response = super::send(request).await?;
        match response.status() {
            StatusCode::UNAUTHORIZED => Ok(Err(Denial::Invalid)),
            StatusCode::FORBIDDEN => Ok(Err(Denial::Forbidden)),
            _ => {
                let answer: Answer = super::read_json(response, MAX_ANSWER_BYTES).await?;
                Ok(if answer.authorized { Ok(()) } else { Err(Denial::Forbidden) })
            }
        }
    }
}

fn claims(token: &str) -> Option<Claims> {
    let [_, payload, _] = token.split('.').collect::<Vec<_>>()[..] else { return None };
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(payload.trim_end_matches('=')).ok()?).ok()
}

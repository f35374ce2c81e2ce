//! Asks Lerian's authorization service about a token.

use std::{net::IpAddr, sync::Arc};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::{Method, StatusCode, header::AUTHORIZATION};
use moka::future::Cache;
use serde::{Deserialize, Serialize};

use crate::{
    config::Auth,
    net::http::MAX_ANSWER_BYTES,
    store::access::api_keys::{KeyHash, hash},
    tenant::access::{Principal, Scope, TenantClaim},
};

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Denial {
    #[error("the token is not valid, or has expired")]
    Invalid,
    #[error("the authorization service does not allow this token to do that")]
    Forbidden,
    #[error("the authorization service refused this token, its holder or the caller's address with {0}")]
    Refused(StatusCode),
    #[error(
        "a machine token has this scope only if the operator has listed its client, as in STREAMING_HUB_AUTH_TENANT_CLIENTS"
    )]
    UnlistedClient,
    #[error("no token has the `manage` scope until the operator sets STREAMING_HUB_AUTH_MANAGE_RESOURCE")]
    NoResource,
    #[error("the authorization service is unavailable")]
    Unavailable,
}

/// Read without checking the signature. They count only once the service has accepted the token.
#[derive(Deserialize, Default)]
#[serde(default)]
struct Claims {
    #[serde(rename = "type")]
    kind: Option<String>,
    owner: Option<String>,
    sub: Option<String>,
    azp: Option<String>,
    #[serde(rename = "tenantId")]
    tenant: Option<String>,
    exp: Option<f64>,
}

/// The body of `POST /v1/authorize`.
#[derive(Clone, Hash, PartialEq, Eq, Serialize)]
struct Question {
    sub: String,
    resource: String,
    action: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    product: Option<String>,
    #[serde(rename = "clientIp", skip_serializing_if = "Option::is_none")]
    client: Option<IpAddr>,
}

pub struct Authorizer {
    settings: Auth,
    url: String,
    client: reqwest::Client,
    /// By token and whole question, so that an answer for one address is never used for another.
    answers: Cache<(KeyHash, Question), Result<(), Denial>>,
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

    /// Admits the token under the first of `scopes` that it is allowed.
    pub async fn authorize(
        &self,
        token: &str,
        scopes: &[Scope],
        method: &Method,
        client: Option<IpAddr>,
    ) -> Result<Arc<Principal>, Denial> {
        let mut first_denial = None;
        for scope in scopes {
            match self.authorize_as(token, *scope, method, client).await {
                Err(denial @ (Denial::Forbidden | Denial::UnlistedClient | Denial::NoResource)) => {
                    first_denial.get_or_insert(denial);
                }
                outcome => return outcome,
            }
        }
        Err(first_denial.unwrap_or(Denial::Forbidden))
    }

    async fn authorize_as(
        &self,
        token: &str,
        scope: Scope,
        method: &Method,
        client: Option<IpAddr>,
    ) -> Result<Arc<Principal>, Denial> {
        let claims = claims(token).ok_or(Denial::Invalid)?;
        if claims.exp.is_some_and(|expiry| expiry <= chrono::Utc::now().timestamp() as f64) {
            return Err(Denial::Invalid);
        }
        let Auth { product, tenant_clients, producer_clients, admin_clients, manage_clients, .. } =
            &self.settings;
        let (resource, clients) = match scope {
            Scope::Tenant => {
                let takes_any =
                    self.settings.machine_subjects || tenant_clients.iter().any(|client| client == "*");
                (&self.settings.tenant_resource, (!takes_any).then_some(tenant_clients))
            }
            Scope::Producer => (&self.settings.producer_resource, Some(producer_clients)),
            Scope::Admin => (&self.settings.admin_resource, Some(admin_clients)),
            Scope::Manage => {
                (self.settings.manage_resource.as_ref().ok_or(Denial::NoResource)?, Some(manage_clients))
            }
            // The service is asked about each verb, so a token that may only read needs no scope of its own.
            Scope::Read => return Err(Denial::Forbidden),
        };
        let named =
            |claim: Option<String>| claim.filter(|name| !name.trim().is_empty()).ok_or(Denial::Invalid);
        let is_user = claims.kind.as_deref() == Some("normal-user");
        let sub = match claims.kind.as_deref() {
            _ if is_user => format!("{}/{}", named(claims.owner)?, named(claims.sub)?),
            _ if !self.settings.machine_subjects => format!("admin/{product}-editor-role"),
            Some("application") => named(claims.sub)?,
            _ => return Err(Denial::Invalid),
        };
        // The service's approval is not enough for a machine. It may be for a subject that all machines share,
        // or for another product's resource of the same name.
        let machine = claims.azp.unwrap_or_default();
        if !is_user && clients.is_some_and(|listed| !listed.contains(&machine)) {
            return Err(Denial::UnlistedClient);
        }
        let actor = if is_user { format!("user:{sub}") } else { format!("client:{machine}") };
        let names_product = is_user || (self.settings.machine_subjects && self.settings.machine_product);
        let question = Question {
            sub,
            resource: resource.clone(),
            action: method.as_str().to_ascii_lowercase(),
            product: names_product.then(|| product.clone()),
            client,
        };

        // The cache keeps no errors, so an outage is not remembered.
        let answer = self.answers.try_get_with((hash(token), question.clone()), self.ask(token, &question));
        answer.await.map_err(|error| {
            tracing::warn!(%error, "the authorization service gave no usable answer");
            Denial::Unavailable
        })??;
        let tenant = claims.tenant.filter(|tenant| !tenant.trim().is_empty()).map(|tenant| tenant.parse());
        let tenants =
            tenant.transpose().map_err(|_| Denial::Invalid)?.map_or(TenantClaim::Unstated, TenantClaim::One);
        Ok(Arc::new(Principal { actor, tenants, scopes: vec![scope], source: None, from_api: false }))
    }

    async fn ask(&self, token: &str, question: &Question) -> Result<Result<(), Denial>, String> {
        #[derive(Deserialize)]
        struct Authorization {
            authorized: bool,
            reason: Option<String>,
        }
        let request = self.client.post(&self.url).header(AUTHORIZATION, token).json(question);
        let response = crate::net::http::send(request).await?;
        let status = response.status();
        Ok(match status.as_u16() {
            401 => Err(Denial::Invalid),
            // The four that are left out are about the hub's own request or the service's load, not about the caller.
            code @ 400..=499 if ![400, 408, 422, 429].contains(&code) => Err(Denial::Refused(status)),
            _ => {
                let answer: Authorization = crate::net::http::read_json(response, MAX_ANSWER_BYTES).await?;
                match (answer.authorized, answer.reason.as_deref()) {
                    (true, _) => Ok(()),
                    (false, Some("suspended" | "expired")) => Err(Denial::Refused(StatusCode::UNAUTHORIZED)),
                    (false, _) => Err(Denial::Forbidden),
                }
            }
        })
    }
}

fn claims(token: &str) -> Option<Claims> {
    let [_, payload, _] = token.split('.').collect::<Vec<_>>()[..] else { return None };
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(payload.trim_end_matches('=')).ok()?).ok()
}

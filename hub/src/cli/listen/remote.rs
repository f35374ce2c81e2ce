//! The calls that `listen` makes to a hub.

use std::time::Duration;

use http::{Method, StatusCode};
use reqwest::{Client, RequestBuilder};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json, value::RawValue};
use url::Url;
use uuid::Uuid;

use super::show::printable;
use crate::platform::{read_body, send};

const TIMEOUT: Duration = Duration::from_secs(10);
const WAIT: Duration = Duration::from_secs(20);
/// More than a page with the largest event that any hub takes.
const MAX_ANSWER_BYTES: usize = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("{0}")]
    Temporary(String),
    #[error("the hub answered {0}: {1}")]
    Refused(StatusCode, String),
}

#[derive(Deserialize)]
pub struct Created {
    pub id: Uuid,
    #[serde(default)]
    pub warnings: Vec<String>,
}

#[derive(Deserialize)]
pub struct PullPage {
    pub items: Vec<Item>,
    #[serde(flatten)]
    pub end: Bookmark,
}

/// Where a page ended. A hub of an earlier release gives no `check`.
#[derive(Clone, Deserialize)]
pub struct Bookmark {
    next: i64,
    check: Option<String>,
}

#[derive(Deserialize)]
pub struct Item {
    pub sequence: i64,
    pub event: Box<RawValue>,
}

#[derive(Clone)]
pub struct Remote {
    client: Client,
    base: String,
    key: String,
}

impl Remote {
    pub fn new(hub: &Url, key: String) -> reqwest::Result<Self> {
        let base = hub.as_str().trim_end_matches('/').trim_end_matches("/v1").to_owned();
        Ok(Self { client: Client::builder().timeout(TIMEOUT).build()?, base, key })
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}/v1{path}", self.base)).bearer_auth(&self.key)
    }

    async fn call<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, CallError> {
        let temporary = |why| CallError::Temporary(format!("the hub at {}: {why}", self.base));
        let response = send(request).await.map_err(temporary)?;
        let (status, body) =
            (response.status(), read_body(response, MAX_ANSWER_BYTES).await.map_err(temporary)?);
        let refused = |detail: &str| CallError::Refused(status, printable(detail));
        let foreign = "that is not how a Streaming Hub answers; check --hub";
        if status.is_success() {
            serde_json::from_slice(if body.is_empty() { b"null" } else { &body })
                .map_err(|_| refused(foreign))
        } else if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
            Err(temporary(format!("it answered {status}")))
        } else {
            let problem: Value = serde_json::from_slice(&body).unwrap_or_default();
            Err(refused(problem["detail"].as_str().unwrap_or(foreign)))
        }
    }

    pub async fn subscribe(&self, document: &Value) -> Result<Created, CallError> {
        self.call(self.request(Method::POST, "/subscriptions").json(document)).await
    }

    pub async fn pull(&self, id: Uuid, from: Option<&Bookmark>) -> Result<PullPage, CallError> {
        let mut path = format!("/events?subscription={id}&limit=200&wait={}s", WAIT.as_secs());
        if let Some(Bookmark { next, check }) = from {
            path += &format!("&after={next}");
            path.extend(check.iter().map(|check| format!("&check={check}")));
        }
        self.call(self.request(Method::GET, &path).timeout(WAIT + TIMEOUT)).await
    }

    pub async fn acknowledge(&self, id: Uuid, through: Option<Bookmark>) -> Result<Value, CallError> {
        let body = match through {
            Some(Bookmark { next, check: Some(check) }) => json!({"sequence": next, "check": check}),
            other => json!({"sequence": other.map_or(0, |bookmark| bookmark.next)}),
        };
        self.call(self.request(Method::POST, &format!("/subscriptions/{id}/ack")).json(&body)).await
    }

    pub async fn unsubscribe(&self, id: Uuid) -> Result<Value, CallError> {
        self.call(self.request(Method::DELETE, &format!("/subscriptions/{id}"))).await
    }
}

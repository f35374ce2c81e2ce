//! The calls that `listen` makes to a hub.

use std::time::Duration;

use http::Method;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use uuid::Uuid;

use crate::cli::remote::{CallError, Remote, TIMEOUT};

const WAIT: Duration = Duration::from_secs(20);

#[derive(Deserialize)]
pub struct Created {
    pub id: Uuid,
    #[serde(default)]
    pub warnings: Vec<String>,
}

#[derive(Deserialize)]
pub struct PullPage {
    pub items: Vec<Item>,
    pub blocked: Option<Blocked>,
    #[serde(flatten)]
    pub end: Bookmark,
}

/// Why the page could go no further. The hub then answers without waiting.
#[derive(Deserialize)]
pub struct Blocked {
    pub error: String,
}

/// Where a page ended.
#[derive(Clone, Default, Deserialize)]
pub struct Bookmark {
    next: i64,
    check: String,
}

#[derive(Deserialize)]
pub struct Item {
    pub sequence: i64,
    pub event: Box<RawValue>,
}

impl Remote {
    pub async fn subscribe(&self, document: &Value) -> Result<Created, CallError> {
        self.call(self.request(Method::POST, "/subscriptions").json(document)).await
    }

    pub async fn pull(&self, id: Uuid, from: Option<&Bookmark>) -> Result<PullPage, CallError> {
        let mut path = format!("/events?subscription={id}&limit=200&wait={}s", WAIT.as_secs());
        if let Some(Bookmark { next, check }) = from {
            path += &format!("&after={next}&check={check}");
        }
        self.call(self.request(Method::GET, &path).timeout(WAIT + TIMEOUT)).await
    }

    pub async fn acknowledge(&self, id: Uuid, through: Option<Bookmark>) -> Result<Value, CallError> {
        let Bookmark { next, check } = through.unwrap_or_default();
        let body = json!({"sequence": next, "check": check});
        self.call(self.request(Method::POST, &format!("/subscriptions/{id}/ack")).json(&body)).await
    }

    pub async fn unsubscribe(&self, id: Uuid) -> Result<Value, CallError> {
        self.call(self.request(Method::DELETE, &format!("/subscriptions/{id}"))).await
    }
}

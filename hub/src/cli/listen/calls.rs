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

impl Remote {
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

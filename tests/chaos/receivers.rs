//! The subscriptions' endpoints, and their record of what came.

use std::{collections::HashMap, sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{Path, State},
    http::{HeaderMap, StatusCode},
    routing::post,
};
use bytes::Bytes;
use hub_tests::*;
use parking_lot::Mutex;
use serde_json::value::RawValue;

/// One event, as it came alone or in a batch.
pub struct Request {
    pub id: String,
    pub webhook_id: String,
    pub tenant: String,
    pub subject: String,
    pub data: String,
    pub is_signed: bool,
    pub accepted: bool,
}

pub struct Inbox {
    pub tenant: &'static str,
    pub ordering: &'static str,
    pub requests: Vec<Request>,
    secret: String,
    accepted: usize,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Mood {
    #[default]
    Well,
    Refusing,
    /// It takes the event, and answers after the hub has given up waiting.
    Late,
}

#[derive(Default)]
struct Shared {
    inboxes: Vec<Inbox>,
    mood: Mood,
}

pub struct Receivers {
    url: String,
    shared: Arc<Mutex<Shared>>,
}

impl Receivers {
    pub async fn start() -> Self {
        let shared = Arc::default();
        Self {
            url: serve(Router::new().route("/{inbox}", post(receive)).with_state(Arc::clone(&shared))).await,
            shared,
        }
    }

    pub async fn subscribe(
        &self,
        client: &Client,
        tenant: &'static str,
        ordering: &'static str,
        format: &str,
    ) -> Subscription {
        let url = format!("{}/{}", self.url, self.shared.lock().inboxes.len());
        let delivery = json!({"ordering": ordering, "timeout": "1s", "retry_schedule": vec!["200ms"; 100]});
        let subscription =
            client.subscribe(&url, json!({"sink": {"format": format}, "delivery": delivery})).await;
        let secret = subscription.secret.clone();
        self.shared.lock().inboxes.push(Inbox {
            tenant,
            ordering,
            requests: Vec::new(),
            secret,
            accepted: 0,
        });
        subscription
    }

    pub fn feel(&self, mood: Mood) {
        self.shared.lock().mood = mood;
    }

    pub fn accepted(&self) -> usize {
        self.shared.lock().inboxes.iter().map(|inbox| inbox.accepted).sum()
    }

    /// By the one of the tenant's endpoints that has taken the most.
    pub fn most_accepted(&self, tenant: &str) -> usize {
        self.shared
            .lock()
            .inboxes
            .iter()
            .filter(|inbox| inbox.tenant == tenant)
            .map(|inbox| inbox.accepted)
            .max()
            .unwrap()
    }

    pub fn finish(self) -> Vec<Inbox> {
        std::mem::take(&mut self.shared.lock().inboxes)
    }
}

fn header(headers: &HeaderMap, name: &str) -> String {
    headers.get(name).map_or("", |value| value.to_str().unwrap()).to_owned()
}

/// The id, tenant, subject and data of each event in a binary request or a batch.
fn events(headers: &HeaderMap, body: &[u8]) -> Vec<[String; 4]> {
    if headers.contains_key("ce-id") {
        let [id, tenant, subject] = ["ce-id", "ce-tenantid", "ce-subject"].map(|name| header(headers, name));
        return vec![[id, tenant, subject, String::from_utf8_lossy(body).into_owned()]];
    }
    let batch: Vec<HashMap<&str, &RawValue>> = serde_json::from_slice(body).unwrap();
    let members = ["id", "tenantid", "subject", "data"];
    batch.iter().map(|event| members.map(|name| event[name].get().trim_matches('"').to_owned())).collect()
}

async fn receive(
    State(shared): State<Arc<Mutex<Shared>>>,
    Path(inbox): Path<usize>,
    headers: HeaderMap,
    body: Bytes,
) -> StatusCode {
    let (mood, accepted) = {
        let mut shared = shared.lock();
        let mood = shared.mood;
        let Some(inbox) = shared.inboxes.get_mut(inbox) else { return StatusCode::NOT_FOUND };
        // Even a well receiver refuses now and then, so that there are always retries to keep in order.
        let accepted = mood != Mood::Refusing && inbox.requests.len() % 97 != 10;
        let is_signed =
            standardwebhooks::Webhook::new(&inbox.secret).unwrap().verify(&body, &headers).is_ok();
        let events = events(&headers, &body);
        inbox.accepted += usize::from(accepted) * events.len();
        for (at, [id, tenant, subject, data]) in events.into_iter().enumerate() {
            let webhook_id = format!("{} {at}", header(&headers, "webhook-id"));
            inbox.requests.push(Request { id, webhook_id, tenant, subject, data, is_signed, accepted });
        }
        (mood, accepted)
    };
    if mood == Mood::Late {
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
    if accepted { StatusCode::OK } else { StatusCode::INTERNAL_SERVER_ERROR }
}

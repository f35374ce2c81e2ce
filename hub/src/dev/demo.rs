//! The demo: a producer, subscriptions made through the API, and a receiver that verifies them.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use anyhow::{Context, Result, ensure};
use axum::{
    Router,
    extract::{Path, State},
    routing::post,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode};
use ring::hmac;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::ledger::{self, TOPIC};
use crate::tenant::TenantId;

const NAME_PREFIX: &str = "demo: ";
/// Gives the console a failure to show, which a retry or a replay mends.
const FLAKY: &str = "flaky";

const SCRIPT: &str = r#"export function transform(event) {
  const { amount } = event.data;
  event.data = { amount, fee: new Decimal(amount).mul("0.015").round(2).toString() };
  return event;
}
"#;

struct Receiver {
    keys: HashMap<&'static str, hmac::Key>,
    /// The latest event that `/flaky` has refused. It takes that one, and all before it.
    refused: AtomicU64,
}

pub struct Demo {
    client: reqwest::Client,
    url: String,
    key: String,
    /// For the ledger's converter.
    producer_key: String,
}

impl Demo {
    pub fn new(url: String, key: String, producer_key: String) -> Result<Self> {
        Ok(Self {
            client: reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?,
            url,
            key,
            producer_key,
        })
    }

    async fn call(&self, method: Method, path: &str, body: Option<Value>) -> Result<Value> {
        let mut request = self.client.request(method, format!("{}{path}", self.url)).bearer_auth(&self.key);
        if let Some(body) = body {
            request = request.json(&body);
        }
        let response = request.send().await?;
        let (status, text) = (response.status(), response.text().await?);
        ensure!(status.is_success(), "{path} answered {status}: {text}");
        Ok(serde_json::from_str(&text).unwrap_or_default())
    }

    async fn upload(&self, key: &str, path: &str, script: &'static str) -> Result<()> {
        let response =
            self.client.put(format!("{}{path}", self.url)).bearer_auth(key).body(script).send().await?;
        let (status, text) = (response.status(), response.text().await?);
        ensure!(status.is_success(), "{path} answered {status}: {text}");
        Ok(())
    }

    /// Deletes an earlier demo's subscriptions, whose receiver is gone.
    pub async fn clear(&self) -> Result<()> {
        let page = self.call(Method::GET, "/v1/subscriptions?limit=200", None).await?;
        for item in page["items"].as_array().into_iter().flatten() {
            if let (Some(id), Some(name)) = (item["id"].as_str(), item["name"].as_str())
                && name.starts_with(NAME_PREFIX)
            {
                self.call(Method::DELETE, &format!("/v1/subscriptions/{id}"), None).await?;
            }
        }
        Ok(())
    }

    pub async fn run(&self, brokers: &str, tenant: &TenantId) -> Result<()> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let mut subscriptions = vec![
            ("all", "every transaction", json!({})),
            (
                FLAKY,
                "every tenth, and refuses half of those the first time",
                json!({"filters": [{"suffix": {"number": "1"}}], "delivery": {"retry_schedule": []}}),
            ),
        ];
        let has = async |plugin| self.call(Method::GET, &format!("/v1/plugins/{plugin}"), None).await.is_ok();
        let has_plugins = has("json-filter").await && has("redact").await;
        if has_plugins {
            let plugins = json!({
                "match": [{"plugin": "json-filter", "config": {"pointer": "/amount", "gte": "1000.00"}}],
                "transform": [{"plugin": "redact", "config": {"mask": ["/description"], "remove": ["/source", "/destination"]}}],
            });
            let meaning = "those of 1000.00 or more (json-filter), with less detail (redact)";
            subscriptions.push(("large", meaning, plugins));
            self.upload(&self.key, "/v1/plugins/demo-fee", SCRIPT).await?;
            self.upload(
                &self.producer_key,
                &format!("/v1/producers/{}/converters/transaction.posted/2", ledger::SOURCE),
                ledger::CONVERTER,
            )
            .await?;
            let newest = json!({"types": ["transaction.posted@2"], "filters": [{"suffix": {"number": "3"}}]});
            subscriptions.push(("v2", "every tenth in version 2, which the ledger sends. Its converter makes version 1 for the others", newest));
            let script =
                json!({"filters": [{"suffix": {"number": "2"}}], "transform": [{"plugin": "demo-fee"}]});
            subscriptions.push((
                "fees",
                "every tenth, with a fee that a script in JavaScript works out",
                script,
            ));
        } else {
            println!(
                "Demo: to see plugins at work too, run `make plugins` and set STREAMING_HUB_PLUGIN_DIR to target/plugins."
            );
        }
        let mut keys = HashMap::new();
        for (path, meaning, mut document) in subscriptions {
            document["name"] = json!(format!("{NAME_PREFIX}{path}"));
            if document["types"].is_null() {
                document["types"] = json!(["transaction.posted@1"]);
            }
            document["sink"] =
                json!({"kind": "webhook", "url": format!("http://{}/{path}", listener.local_addr()?)});
            let created = self.call(Method::POST, "/v1/subscriptions", Some(document)).await?;
            let secret = created["secret"].as_str().and_then(|secret| secret.strip_prefix("whsec_"));
            let secret = BASE64_STANDARD.decode(secret.context("the subscription has no secret")?)?;
            keys.insert(path, hmac::Key::new(hmac::HMAC_SHA256, &secret));
            println!("Demo: /{path} gets {meaning}.");
        }
        println!("Demo: a ledger produces to {TOPIC}; the receiver prints what arrives.\n");
        let receiver = Router::new()
            .route("/{path}", post(receive))
            .with_state(Arc::new(Receiver { keys, refused: 0.into() }));
        // The receiver outlives the producer, to take what the hub sends while it drains.
        tokio::spawn(axum::serve(listener, receiver).into_future());
        ledger::produce(brokers, tenant, if has_plugins { 2 } else { 1 }).await
    }
}

async fn receive(
    State(receiver): State<Arc<Receiver>>,
    Path(path): Path<String>,
    headers: HeaderMap,
    body: Bytes,
) -> (StatusCode, &'static str) {
    if receiver.keys.get(path.as_str()).and_then(|key| verify(key, &headers, &body)).is_none() {
        println!("/{path:<5}  BAD SIGNATURE");
        return (StatusCode::UNAUTHORIZED, "The signature is wrong.");
    }
    let mut event: Value = serde_json::from_slice(&body).unwrap_or_default();
    let number = event["number"].as_str().and_then(|number| number.parse().ok()).unwrap_or_default();
    // It takes the others, so that the breaker stays closed.
    if path == FLAKY && number % 20 == 1 && receiver.refused.fetch_max(number, Relaxed) < number {
        println!("/{path:<5}  refused on purpose: find it in the console, and replay it");
        return (StatusCode::SERVICE_UNAVAILABLE, "The demo refuses this event once. Retry or replay it.");
    }
    event["data"].as_object_mut().map(|data| data.remove("id"));
    let [resource, change] =
        ["resourcetype", "eventtype"].map(|name| event[name].as_str().unwrap_or_default());
    println!("/{path:<5}  signature verified  {resource}.{change}  {}", event["data"]);
    (StatusCode::NO_CONTENT, "")
}

/// As Standard Webhooks specifies, and apart from the hub's own signing code.
fn verify(key: &hmac::Key, headers: &HeaderMap, body: &[u8]) -> Option<()> {
    let header = |name| headers.get(name)?.to_str().ok();
    let signed =
        [format!("{}.{}.", header("webhook-id")?, header("webhook-timestamp")?).as_bytes(), body].concat();
    let signatures = header("webhook-signature")?.split(' ');
    let mut tags =
        signatures.filter_map(|signature| BASE64_STANDARD.decode(signature.strip_prefix("v1,")?).ok());
    tags.find_map(|tag| hmac::verify(key, &signed, &tag).ok())
}

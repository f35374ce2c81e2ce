use reqwest::{Method, RequestBuilder, header::HeaderMap};
use serde_json::{Value, json};

use crate::{assert_contains, eventually};

/// A structured event for the key's own tenant.
pub fn event(id: impl ToString) -> Value {
    json!({"specversion": "1.0", "id": id.to_string(), "source": "ledger", "type": "transaction.posted", "data": {"amount": "1.00"}})
}

/// An event whose id and subject are both `subject`.
pub fn about(subject: &str) -> Value {
    let mut event = event(subject);
    event["subject"] = subject.into();
    event
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    /// Null if the text is not JSON.
    pub body: Value,
}

impl Reply {
    pub async fn to(request: RequestBuilder) -> Self {
        Self::try_to(request).await.unwrap()
    }

    pub async fn try_to(request: RequestBuilder) -> reqwest::Result<Self> {
        let response = request.send().await?;
        let (status, headers, text) =
            (response.status().as_u16(), response.headers().clone(), response.text().await?);
        Ok(Self { status, headers, body: serde_json::from_str(&text).unwrap_or_default(), text })
    }

    #[track_caller]
    pub fn expect(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text);
        self.body
    }

    /// Asserts that this is a problem document whose detail has `cause`.
    #[track_caller]
    pub fn problem(self, status: u16, cause: &str) -> Value {
        assert_eq!(self.status, status, "{}", self.text);
        assert_eq!(self.headers["content-type"], "application/problem+json");
        assert_contains(self.body["detail"].as_str().unwrap(), cause);
        self.body
    }
}

#[derive(Clone)]
pub struct Subscription {
    /// `/v1/subscriptions/ID`.
    pub path: String,
    pub secret: String,
}

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    pub url: String,
    pub key: String,
}

impl Client {
    pub fn new(url: &str, key: &str) -> Self {
        crate::tls::install_provider();
        let http = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            // Twice, since a request may itself wait, or compile a plugin.
            .timeout(2 * crate::patience())
            .build()
            .unwrap();
        Self { http, url: url.to_owned(), key: key.to_owned() }
    }

    pub fn with_key(&self, key: &str) -> Self {
        Self { key: key.to_owned(), ..self.clone() }
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url)).bearer_auth(&self.key)
    }

    pub async fn get(&self, path: &str) -> Reply {
        Reply::to(self.request(Method::GET, path)).await
    }

    pub async fn delete(&self, path: &str) -> Reply {
        Reply::to(self.request(Method::DELETE, path)).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Reply {
        Reply::to(self.request(Method::POST, path).json(&body)).await
    }

    pub async fn put(&self, path: &str, body: &Value) -> Reply {
        Reply::to(self.request(Method::PUT, path).json(body)).await
    }

    /// The catalog, as `source event_key@major`.
    pub async fn catalog(&self) -> Vec<String> {
        let name = |entry: Value| {
            format!("{} {}@{}", entry["source"], entry["event_key"], entry["major"]).replace('"', "")
        };
        self.list("/v1/catalog?limit=3").await.into_iter().map(name).collect()
    }

    pub async fn patch(&self, path: &str, body: Value) -> Reply {
        Reply::to(self.request(Method::PATCH, path).json(&body)).await
    }

    pub async fn send(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: impl Into<reqwest::Body>,
    ) -> Reply {
        Reply::to(self.request(method, path).header("content-type", content_type).body(body)).await
    }

    pub fn batch(&self, events: impl IntoIterator<Item = Value>) -> RequestBuilder {
        let request = self.request(Method::POST, "/v1/events");
        request
            .header("content-type", "application/cloudevents-batch+json")
            .body(Value::from_iter(events).to_string())
    }

    pub async fn publish(&self, events: impl IntoIterator<Item = Value>) -> Value {
        Reply::to(self.batch(events)).await.expect(202)
    }

    /// As a producer does in an outage: it sends the same events again for as long as the answer is 503.
    pub async fn publish_until_accepted(&self, events: impl IntoIterator<Item = Value>) -> Value {
        let events = Vec::from_iter(events);
        let send =
            async || Some(Reply::to(self.batch(events.clone())).await).filter(|reply| reply.status != 503);
        eventually("the events are accepted", send).await.expect(202)
    }

    /// Asks for a webhook for every type, with `more` over that.
    pub async fn try_subscribe(&self, url: &str, more: Value) -> Reply {
        self.try_subscribe_sink(json!({"kind": "webhook", "url": url}), more).await
    }

    pub async fn try_subscribe_sink(&self, sink: Value, more: Value) -> Reply {
        let mut document = json!({"types": ["*"], "sink": sink});
        for (name, value) in more.as_object().unwrap() {
            match (&mut document[name], value) {
                (Value::Object(old), Value::Object(new)) => old.extend(new.clone()),
                (old, new) => *old = new.clone(),
            }
        }
        self.post("/v1/subscriptions", document).await
    }

    pub async fn subscribe(&self, url: &str, more: Value) -> Subscription {
        self.subscribe_sink(json!({"kind": "webhook", "url": url}), more).await
    }

    pub async fn subscribe_pull(&self, more: Value) -> Subscription {
        self.subscribe_sink(json!({"kind": "pull"}), more).await
    }

    pub async fn subscribe_sink(&self, sink: Value, more: Value) -> Subscription {
        let created = self.try_subscribe_sink(sink, more).await.expect(201);
        let [id, secret] = ["id", "secret"].map(|name| created[name].as_str().unwrap_or_default());
        Subscription { path: format!("/v1/subscriptions/{id}"), secret: secret.to_owned() }
    }

    pub async fn pull(&self, subscription: &Subscription, query: &str) -> Reply {
        let id = subscription.path.rsplit('/').next().unwrap();
        self.get(&format!("/v1/events?subscription={id}&{query}")).await
    }

    pub async fn health(&self, subscription: &Subscription) -> Value {
        self.get(&format!("{}/health", subscription.path)).await.expect(200)
    }

    /// The content type and the bytes that a delivery's `sent` gives.
    pub async fn sent(
        &self,
        subscription: &Subscription,
        sequence: i64,
        query: &str,
    ) -> (String, bytes::Bytes) {
        let path = format!("{}/deliveries/{sequence}/sent?{query}", subscription.path);
        let response = self.request(Method::GET, &path).send().await.unwrap();
        let (status, kind) =
            (response.status(), response.headers()["content-type"].to_str().unwrap().to_owned());
        let body = response.bytes().await.unwrap();
        assert_eq!(status, 200, "{body:?}");
        (kind, body)
    }

    /// Each of the counts in a list of usage, summed over its items. `path` has a query.
    pub async fn usage(&self, path: &str) -> std::collections::BTreeMap<String, i64> {
        let mut totals = std::collections::BTreeMap::new();
        for item in self.list(path).await {
            for (name, count) in item.as_object().unwrap() {
                count
                    .as_i64()
                    .into_iter()
                    .for_each(|count| *totals.entry(name.clone()).or_default() += count);
            }
        }
        totals.retain(|_, count| *count != 0);
        totals
    }

    /// `pause`, `resume` or `ping`.
    pub async fn act(&self, subscription: &Subscription, action: &str) -> Value {
        Reply::to(self.request(Method::POST, &format!("{}/{action}", subscription.path))).await.expect(200)
    }

    /// Every item of a list. `path` has a query, which may be empty.
    pub async fn list(&self, path: &str) -> Vec<Value> {
        let (mut items, mut cursor) = (Vec::new(), String::new());
        loop {
            let page = self.get(&format!("{path}&cursor={cursor}")).await.expect(200);
            items.extend(page["items"].as_array().unwrap().iter().cloned());
            match page["next_cursor"].as_str() {
                Some(next) => next.clone_into(&mut cursor),
                None => return items,
            }
        }
    }

    pub async fn deliveries(&self, subscription: &Subscription, query: &str) -> Vec<Value> {
        self.list(&format!("{}/deliveries?limit=200&{query}", subscription.path)).await
    }

    /// Waits until exactly `count` deliveries have this status.
    pub async fn settled(&self, subscription: &Subscription, status: &str, count: usize) -> Vec<Value> {
        eventually(&format!("{count} deliveries are {status}"), async || {
            Some(self.deliveries(subscription, &format!("status={status}")).await)
                .filter(|items| items.len() == count)
        })
        .await
    }
}

//! A hub's `/v1`, for the commands that are its clients.

use std::time::Duration;

use anyhow::Context;
use http::{HeaderMap, Method, StatusCode};
use reqwest::{Client, RequestBuilder};
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use crate::net::http::{read_body, send};

pub const TIMEOUT: Duration = Duration::from_secs(10);
/// More than a page with the largest event that any hub takes.
const MAX_ANSWER_BYTES: usize = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("{0}")]
    Temporary(String),
    #[error("the hub answered {0}: {1}")]
    Refused(StatusCode, String),
}

#[derive(Clone)]
pub struct Remote {
    client: Client,
    base: String,
    key: String,
}

/// `localhost:3000` will do. Any other host needs its scheme, so that no key goes out unencrypted by accident.
pub fn address(text: &str) -> Result<Url, String> {
    let text = text.trim();
    let is_local = ["localhost", "127.0.0.1", "[::1]"].iter().any(|host| {
        text.strip_prefix(host).is_some_and(|rest| rest.is_empty() || rest.starts_with([':', '/']))
    });
    crate::config::Setting::parse(&if is_local { format!("http://{text}") } else { text.into() })
}

/// Trimmed, and `None` if it is empty.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
}

/// Text from a hub must not be able to steer the terminal.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n', "\u{fffd}")
}

impl Remote {
    pub fn new(hub: &Url) -> anyhow::Result<Self> {
        let key = variable("STREAMING_HUB_API_KEY")
            .context("set STREAMING_HUB_API_KEY to a key with the `tenant` scope")?;
        let base = hub.as_str().trim_end_matches('/').trim_end_matches("/v1").to_owned();
        Ok(Self { client: Client::builder().timeout(TIMEOUT).build()?, base, key })
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}/v1{path}", self.base)).bearer_auth(&self.key)
    }

    pub async fn call<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, CallError> {
        Ok(self.call_with_headers(request).await?.1)
    }

    pub async fn call_with_headers<T: DeserializeOwned>(
        &self,
        request: RequestBuilder,
    ) -> Result<(HeaderMap, T), CallError> {
        let temporary = |why| CallError::Temporary(format!("the hub at {}: {why}", self.base));
        let response = send(request).await.map_err(temporary)?;
        let (status, headers) = (response.status(), response.headers().clone());
        let body = read_body(response, MAX_ANSWER_BYTES).await.map_err(temporary)?;
        let refused = |detail: &str| CallError::Refused(status, printable(detail));
        let foreign = "that is not how a Streaming Hub answers; check --hub";
        if status.is_success() {
            let answer = serde_json::from_slice(if body.is_empty() { b"null" } else { &body });
            Ok((headers, answer.map_err(|_| refused(foreign))?))
        } else if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
            Err(temporary(format!("it answered {status}")))
        } else {
            let problem: Value = serde_json::from_slice(&body).unwrap_or_default();
            Err(refused(problem["detail"].as_str().unwrap_or(foreign)))
        }
    }
}

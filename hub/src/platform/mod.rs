//! Clients of other services: Lerian's platform, AWS, Redis, and Kafka's offsets and tokens.

pub mod auth;
pub mod aws;
pub mod kafka_oauth;
pub mod manager;
pub mod offsets;
pub mod shared_limit;
pub mod tenants;
pub mod tokens;
pub mod topic_ids;

use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, LengthLimitError, Limited};

/// The hub's name on Lerian's platform.
const SERVICE: &str = "streaming-hub";

/// For any one call.
const TIMEOUT: Duration = Duration::from_secs(5);

/// For an answer that holds a token or a decision.
const MAX_ANSWER_BYTES: usize = 64 * 1024;

/// No token is used for longer, whatever its issuer says.
const LONGEST_LIFE: Duration = Duration::from_secs(24 * 3600);

/// For addresses that the operator gives, to which the guard on tenants' addresses does not apply.
/// A redirect would let the server choose another address, so none is followed.
pub fn direct() -> reqwest::ClientBuilder {
    reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).no_proxy()
}

fn client() -> reqwest::Result<reqwest::Client> {
    direct().timeout(TIMEOUT).build()
}

fn endpoint(base: &url::Url, path: &str) -> String {
    format!("{}{path}", base.as_str().trim_end_matches('/'))
}

/// No error quotes the URL, which may hold a secret.
pub async fn send(request: reqwest::RequestBuilder) -> Result<reqwest::Response, String> {
    request.send().await.map_err(|error| {
        format!("it cannot be reached: {}", anyhow::Error::from(error.without_url()).root_cause())
    })
}

/// No error quotes the answer, which may hold a token.
async fn read_json<T: serde::de::DeserializeOwned>(
    response: reqwest::Response,
    limit: usize,
) -> Result<T, String> {
    match response.status() {
        status if status.is_success() => serde_json::from_slice(&read_body(response, limit).await?)
            .map_err(|_| "its answer has another shape".into()),
        status => Err(format!("it answered {status}")),
    }
}

pub async fn read_body(response: reqwest::Response, limit: usize) -> Result<Bytes, String> {
    match Limited::new(reqwest::Body::from(response), limit).collect().await {
        Ok(body) => Ok(body.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(format!("its answer is over {limit} bytes")),
        Err(_) => Err("its answer broke off or timed out".into()),
    }
}

//! Calls to the services that the operator names.

use std::{collections::HashMap, time::Duration};

use bytes::Bytes;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::de::IgnoredAny;

/// For any one call.
pub const TIMEOUT: Duration = Duration::from_secs(5);

/// For an answer that holds a token or a decision.
pub const MAX_ANSWER_BYTES: usize = 64 * 1024;

/// No token is used for longer, whatever its issuer says.
pub const LONGEST_LIFE: Duration = Duration::from_secs(24 * 3600);

/// For addresses that the operator gives, to which the guard on tenants' addresses does not apply.
/// A redirect would let the server choose another address, so none is followed.
pub fn direct() -> reqwest::ClientBuilder {
    reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).no_proxy()
}

/// No error quotes the URL, which may hold a secret.
pub async fn send(request: reqwest::RequestBuilder) -> Result<reqwest::Response, String> {
    request.send().await.map_err(|error| {
        format!("it cannot be reached: {}", anyhow::Error::from(error.without_url()).root_cause())
    })
}

/// No error quotes the answer, which may hold a token.
pub async fn read_json<T: serde::de::DeserializeOwned>(
    response: reqwest::Response,
    limit: usize,
) -> Result<T, String> {
    match response.status() {
        status if status.is_success() => serde_json::from_slice(&read_body(response, limit).await?)
            .map_err(|_| "its answer has another shape".into()),
        status => Err(format!("it answered {status}")),
    }
}

/// For an answer in JSON.
pub async fn read_body(response: reqwest::Response, limit: usize) -> Result<Bytes, String> {
    let (mut body, mut read) = (Limited::new(reqwest::Body::from(response), limit), Vec::new());
    while let Some(frame) = body.frame().await {
        match frame {
            Ok(frame) => read.extend_from_slice(&frame.into_data().unwrap_or_default()),
            Err(error) if error.is::<LengthLimitError>() => {
                return Err(format!("its answer is over {limit} bytes"));
            }
            // Many servers close without TLS's `close_notify`. A JSON object shows by itself that it is whole.
            Err(_) if serde_json::from_slice::<HashMap<String, IgnoredAny>>(&read).is_ok() => break,
            Err(_) => return Err("its answer broke off or timed out".into()),
        }
    }
    Ok(read.into())
}

/// The code with which a token server refuses. Servers have codes of their own, but other text may quote the secret.
pub fn oauth_error<'a>(answer: &'a serde_json::Value, secret: Option<&str>) -> Option<&'a str> {
    let is_code = |text: &&str| {
        (1..=64).contains(&text.len())
            && text.bytes().all(|byte| byte.is_ascii_alphabetic() || b"_-.".contains(&byte))
    };
    answer["error"].as_str().filter(is_code).filter(|code| secret.is_none_or(|secret| !code.contains(secret)))
}

//! Clients of Lerian's platform services.

pub mod auth;

use bytes::Bytes;
use http_body_util::{BodyExt, LengthLimitError, Limited};

pub async fn read_body(response: reqwest::Response, limit: usize) -> Result<Bytes, String> {
    match Limited::new(reqwest::Body::from(response), limit).collect().await {
        Ok(body) => Ok(body.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(format!("its answer is over {limit} bytes")),
        Err(_) => Err("its answer broke off or timed out".into()),
    }
}

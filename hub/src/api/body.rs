//! Reading a request's body within its limit, its time and the tenant's share of memory.

use std::time::Duration;

use axum::{
    body::{Body, HttpBody},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use http::{
    HeaderMap, StatusCode,
    header::{CONTENT_ENCODING, CONTENT_TYPE, EXPECT},
};
use http_body_util::{BodyExt, Limited};
use serde::Serialize;
use tokio::time::{Instant, timeout, timeout_at};

use super::{Api, Problem, Result};
use crate::{
    event::json::essence,
    tenant::{TenantId, share::Share},
};

const READ_TIMEOUT: Duration = Duration::from_secs(30);
const WAIT_FOR_MEMORY: Duration = Duration::from_secs(10);

/// How much of a refused body is read and dropped, so that its sender gets to see the answer.
const DISCARD_BYTES: usize = 64 << 20;
const DISCARD_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub struct Limit {
    pub what: &'static str,
    pub bytes: usize,
}

/// Counts against the tenant's share for as long as it lives.
pub struct Held {
    pub bytes: Bytes,
    _share: Share,
}

pub fn content_type(headers: &HeaderMap) -> Option<String> {
    headers.get(CONTENT_TYPE).map(|value| essence(&String::from_utf8_lossy(value.as_bytes())))
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Held {
    /// A JSON response that counts against `share` until it has been sent.
    pub fn respond(value: &impl Serialize, mut share: Share) -> Response {
        let bytes = Bytes::from(serde_json::to_vec(value).expect("string keys always serialize"));
        share.set(bytes.len());
        ([(CONTENT_TYPE, "application/json")], Bytes::from_owner(Self { bytes, _share: share }))
            .into_response()
    }
}

impl Api {
    /// Waits for the tenant's turn at the memory for bodies, and takes `bytes` of it.
    pub async fn reserve(&self, tenant: Option<&TenantId>, bytes: usize) -> Result<Share> {
        let mut share = self.bodies.share(tenant.unwrap_or(&TenantId::nobody()));
        let waited = match share.room() {
            0 => Some(timeout(WAIT_FOR_MEMORY, share.turn()).await),
            _ => None,
        };
        let _turn =
            waited.transpose().map_err(|_| Problem::unavailable("too many large requests are under way"))?;
        share.set(bytes.max(1));
        Ok(share)
    }

    pub async fn read_json(
        &self,
        tenant: Option<&TenantId>,
        headers: &HeaderMap,
        body: Body,
        limit: Limit,
    ) -> Result<Held> {
        let held = self.read_body(tenant, headers, body, limit).await?;
        match content_type(headers) {
            Some(kind) if !kind.ends_with("json") && !held.bytes.is_empty() => {
                let detail = format!("the body is declared as {kind}: send `Content-Type: application/json`");
                Err(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, detail).at("Content-Type"))
            }
            _ => Ok(held),
        }
    }

    pub async fn read_body(
        &self,
        tenant: Option<&TenantId>,
        headers: &HeaderMap,
        mut body: Body,
        limit: Limit,
    ) -> Result<Held> {
        let too_large = || {
            Problem::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("{} may be {} bytes at most", limit.what, limit.bytes),
            )
        };
        let declared = body.size_hint().lower() as usize;
        let refusal = if headers.get(CONTENT_ENCODING).is_some_and(|coding| coding != "identity") {
            let detail = "a compressed body is not accepted: send it without Content-Encoding";
            Some(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, detail).at("Content-Encoding"))
        } else {
            (declared > limit.bytes).then(too_large)
        };
        if let Some(refusal) = refusal {
            // A sender that waits to be asked for the body need never send it.
            if !headers.contains_key(EXPECT) {
                discard(body).await;
            }
            return Err(refusal);
        }

        let mut share = self.reserve(tenant, declared).await?;
        let deadline = Instant::now() + READ_TIMEOUT;
        let too_slow =
            |_| Problem::new(StatusCode::REQUEST_TIMEOUT, format!("the body took over {READ_TIMEOUT:?}"));
        let mut bytes = Vec::with_capacity(declared);
        while let Some(frame) = timeout_at(deadline, body.frame()).await.map_err(too_slow)? {
            let frame = frame.map_err(|_| Problem::new(StatusCode::BAD_REQUEST, "the body broke off"))?;
            let Some(data) = frame.data_ref() else { continue };
            let length = bytes.len() + data.len();
            if length > limit.bytes {
                discard(body).await;
                return Err(too_large());
            }
            // A body of undeclared length is admitted for one byte, so it must fit as it grows.
            if length > declared && self.bodies.is_exhausted() {
                return Err(Problem::unavailable("too many large requests are under way"));
            }
            share.set(length.max(declared));
            bytes.extend_from_slice(data);
        }
        Ok(Held { bytes: bytes.into(), _share: share })
    }
}

async fn discard(body: Body) {
    let mut body = Limited::new(body, DISCARD_BYTES);
    let _ = timeout(DISCARD_TIMEOUT, async { while let Some(Ok(_)) = body.frame().await {} }).await;
}

//! Reading a request's body within its limit, its time and the tenant's share of memory.

use std::{sync::Arc, time::Duration};

use axum::{
    body::{Body, HttpBody},
    extract::Request,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use http::{HeaderMap, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::{Instant, timeout, timeout_at};

use crate::{
    event::json::essence,
    service::{Caller, Error, Result, Services},
    subscription::from_json,
    tenant::share::Share,
};

const READ_TIMEOUT: Duration = Duration::from_secs(30);

/// How much of a refused body is read and dropped, so that its sender gets to see the answer.
const DISCARD_BYTES: usize = 64 << 20;
const DISCARD_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub struct BodyLimit {
    pub what: &'static str,
    pub bytes: usize,
}

/// Counts against the tenant's share for as long as it lives.
pub struct CountedBytes {
    pub bytes: Bytes,
    pub share: Share,
}

pub fn content_type(headers: &HeaderMap) -> Option<String> {
    headers.get(header::CONTENT_TYPE).map(|value| essence(&String::from_utf8_lossy(value.as_bytes())))
}

impl CountedBytes {
    /// Reads a JSON object. No body is an empty one.
    pub fn object<T: DeserializeOwned>(&self) -> Result<T> {
        Ok(from_json(if self.bytes.trim_ascii().is_empty() { b"{}" } else { &self.bytes })?)
    }
}

impl AsRef<[u8]> for CountedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// A JSON response that counts against `share` until it has been sent.
pub fn respond((value, mut share): (impl Serialize, Share)) -> Response {
    let bytes = Bytes::from(serde_json::to_vec(&value).expect("string keys always serialize"));
    share.set(bytes.len());
    let body = Bytes::from_owner(CountedBytes { bytes, share });
    ([(header::CONTENT_TYPE, "application/json")], body).into_response()
}

pub async fn read_json(app: &Services, mut request: Request, limit: BodyLimit) -> Result<CountedBytes> {
    let body = read(app, &mut request, limit).await?;
    match content_type(request.headers()) {
        Some(kind) if !kind.ends_with("json") && !body.bytes.is_empty() => {
            let detail = format!("the body is declared as {kind}: send `Content-Type: application/json`");
            Err(Error::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, detail).at("Content-Type"))
        }
        _ => Ok(body),
    }
}

pub async fn read_plugin(app: &Services, mut request: Request) -> Result<CountedBytes> {
    let limit = BodyLimit { what: "a plugin's file", bytes: app.config.plugins.file_bytes };
    read(app, &mut request, limit).await.map_err(|mut error| {
        if error.status == StatusCode::PAYLOAD_TOO_LARGE {
            error
                .detail
                .push_str(": build it in release mode, with its symbols stripped, or minify a script");
        }
        error
    })
}

/// A body that has been read, and still counts against its share.
#[derive(Clone)]
struct PutBack(Arc<Mutex<Option<CountedBytes>>>);

/// Leaves the body on the request for the next [`read`].
pub fn put_back(request: &mut Request, body: CountedBytes) {
    request.extensions_mut().insert(PutBack(Arc::new(Mutex::new(Some(body)))));
}

/// Takes the body out of the request, and leaves its head.
pub async fn read(app: &Services, request: &mut Request, limit: BodyLimit) -> Result<CountedBytes> {
    let mut body = std::mem::take(request.body_mut());
    let (headers, tenant) = (request.headers(), request.extensions().get().and_then(Caller::tenant));
    let too_large = || Error::too_large(format!("{} may be {} bytes at most", limit.what, limit.bytes));
    if let Some(body) = request.extensions().get().and_then(|PutBack(body)| body.lock().take()) {
        return if body.bytes.len() > limit.bytes { Err(too_large()) } else { Ok(body) };
    }
    let declared = body.size_hint().lower() as usize;
    let refusal = if headers.get(header::CONTENT_ENCODING).is_some_and(|coding| coding != "identity") {
        let detail = "a compressed body is not accepted: send it without Content-Encoding";
        Some(Error::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, detail).at("Content-Encoding"))
    } else {
        (declared > limit.bytes).then(too_large)
    };
    let share = match refusal {
        Some(refusal) => Err(refusal),
        None => app.limits.reserve_body(tenant, body.size_hint().exact().map(|_| declared)).await,
    };
    let mut share = match share {
        Ok(share) => share,
        Err(refusal) => {
            // A sender that waits to be asked for the body need never send it.
            if !headers.contains_key(header::EXPECT) {
                discard(body).await;
            }
            return Err(refusal);
        }
    };
    let deadline = Instant::now() + READ_TIMEOUT;
    let too_slow =
        |_| Error::new(StatusCode::REQUEST_TIMEOUT, format!("the body took over {READ_TIMEOUT:?}"));
    let mut bytes = Vec::with_capacity(declared);
    while let Some(frame) = timeout_at(deadline, body.frame()).await.map_err(too_slow)? {
        let frame = frame.map_err(|_| Error::new(StatusCode::BAD_REQUEST, "the body broke off"))?;
        let Some(data) = frame.data_ref() else { continue };
        let length = bytes.len() + data.len();
        if length > limit.bytes {
            discard(body).await;
            return Err(too_large());
        }
        // A body of undeclared length is admitted for one byte, so it must fit as it grows.
        if length > declared && app.limits.bodies.is_exhausted() {
            discard(body).await;
            return Err(Error::unavailable("too many large requests are under way"));
        }
        share.set(length.max(declared));
        bytes.extend_from_slice(data);
    }
    Ok(CountedBytes { bytes: bytes.into(), share })
}

async fn discard(body: Body) {
    let mut body = Limited::new(body, DISCARD_BYTES);
    let _ = timeout(DISCARD_TIMEOUT, async { while let Some(Ok(_)) = body.frame().await {} }).await;
}

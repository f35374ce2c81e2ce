//! A POST with an idempotency key is carried out once, and its first successful answer is repeated.

use std::{sync::Arc, time::Duration};

use axum::{
    body::{Body, to_bytes},
    extract::{Request, State},
    middleware::Next,
    response::{IntoResponse, Response},
};
use http::{
    HeaderMap, Method, StatusCode,
    header::{CONTENT_TYPE, LOCATION},
    request::Parts,
};
use ring::digest;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use super::{
    Api, Problem, Result,
    auth::Caller,
    body::{Limit, content_type},
    extract::Effect,
};
use crate::{
    event::MAX_ATTRIBUTE_BYTES,
    store::{
        bounded,
        idempotency::{Hold, Standing},
    },
};

const HEADERS: [&str; 2] = ["Idempotency-Key", "X-Idempotency"];
const MAX_KEY_BYTES: usize = 255;

/// A request renews its hold while it runs, so this is how long a repeat waits after a crash.
const HOLD: Duration = Duration::from_secs(9);

/// How long a repeat waits for the first request, and how long that may run.
const PATIENCE: Duration = Duration::from_secs(75);

#[derive(Serialize, Deserialize)]
struct StoredResponse {
    status: u16,
    location: Option<String>,
    body: String,
}

pub async fn once(State(api): State<Arc<Api>>, request: Request, next: Next) -> Result<Response> {
    let key =
        if request.method() == Method::POST { key(request.headers())?.map(<[u8]>::to_vec) } else { None };
    match key {
        Some(key) => Box::pin(keyed(api, key, request, next)).await,
        None => Ok(next.run(request).await),
    }
}

fn key(headers: &HeaderMap) -> Result<Option<&[u8]>> {
    let mut given = HEADERS.iter().filter_map(|name| Some((*name, headers.get(*name)?.as_bytes())));
    let Some((name, key)) = given.find(|(_, key)| !key.is_empty()) else { return Ok(None) };
    if key.len() > MAX_KEY_BYTES {
        return Err(Problem::invalid(name, format!("may be {MAX_KEY_BYTES} bytes at most")));
    }
    // The IETF draft writes the key in quotes, and most clients do not.
    Ok(Some(key.strip_prefix(b"\"").and_then(|key| key.strip_suffix(b"\"")).unwrap_or(key)))
}

fn hash<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut context = digest::Context::new(&digest::SHA256);
    for part in parts {
        context.update(&(part.len() as u64).to_be_bytes());
        context.update(part);
    }
    context.finish().as_ref().to_vec()
}

/// In binary mode an event is its `ce-` headers and content type as much as its body.
fn fingerprint(parts: &Parts, body: &[u8]) -> Vec<u8> {
    let attributes = parts.headers.iter().filter(|(name, _)| name.as_str().starts_with("ce-"));
    let mut attributes: Vec<[&[u8]; 2]> =
        attributes.map(|(name, value)| [name.as_ref(), value.as_bytes()]).collect();
    attributes.sort();
    let kind = content_type(&parts.headers).filter(|_| !attributes.is_empty()).unwrap_or_default();
    let query = parts.uri.query().unwrap_or_default();
    hash([body, kind.as_bytes(), query.as_bytes()].into_iter().chain(attributes.into_iter().flatten()))
}

async fn keyed(api: Arc<Api>, key: Vec<u8>, request: Request, next: Next) -> Result<Response> {
    let (mut parts, body) = request.into_parts();
    let Some(Caller { principal, tenant }) = parts.extensions.get::<Caller>().cloned() else {
        return Err(Problem::forbidden("this route has no gate"));
    };
    // No route takes more, and each applies its own limit afterwards.
    let bytes = (16 << 20).max(2 * api.parts.config.limits.data_bytes + 8 * MAX_ATTRIBUTE_BYTES);
    let body = api
        .read_body(tenant.as_ref(), &parts.headers, body, Limit { what: "a request's body", bytes })
        .await?;
    let owner = tenant.as_ref().map_or(["", &principal.actor], |tenant| [tenant.as_str(), ""]);
    let key = hash([owner[0].as_bytes(), owner[1].as_bytes(), parts.uri.path().as_bytes(), &key]);
    let hold = Hold { key, fingerprint: fingerprint(&parts, &body.bytes), holder: Uuid::now_v7() };

    let (deadline, mut pause) = (Instant::now() + PATIENCE, Duration::from_millis(10));
    let effect = loop {
        match api.hold(&hold).await? {
            Standing::Held(effect) => break effect,
            Standing::Answered { fingerprint, answer } if fingerprint == hold.fingerprint => {
                return api.repeat(&hold, &answer);
            }
            Standing::Answered { .. } => {
                return Err(Problem::invalid(HEADERS[0], "was already used for a request with another body"));
            }
            Standing::Busy if Instant::now() > deadline || api.closing.is_cancelled() => {
                return Err(Problem::unavailable("a request with this idempotency key is still under way"));
            }
            Standing::Busy => sleep(pause).await,
        }
        pause = Duration::from_millis(500).min(pause * 2);
    };
    parts.extensions.insert(Effect(effect));
    let request = Request::from_parts(parts, Body::from(body.bytes.clone()));
    drop(body);

    // In a task of its own, because a client that gave up waiting is the one that will ask again.
    let carry_out = api.requests.clone().spawn(async move {
        let renew = async {
            loop {
                sleep(HOLD / 3).await;
                let _ = api.hold(&hold).await;
            }
        };
        let response = tokio::select! {
            response = timeout(PATIENCE, next.run(request)) => response,
            never = renew => never,
        };
        api.remember(
            &hold,
            response.unwrap_or_else(|_| Problem::unavailable("the request took too long").into_response()),
        )
        .await
    });
    carry_out.await.unwrap_or_else(|_| Err(Problem::unavailable("the request failed")))
}

impl Api {
    async fn hold(&self, hold: &Hold) -> Result<Standing> {
        Ok(bounded(self.parts.store.hold_key(hold, HOLD, self.parts.config.requests.idempotency_ttl)).await?)
    }

    async fn remember(&self, hold: &Hold, response: Response) -> Result<Response> {
        let (parts, body) = response.into_parts();
        let body =
            to_bytes(body, usize::MAX).await.map_err(|_| Problem::unavailable("the request failed"))?;
        let sealed = parts.status.is_success().then(|| {
            let location =
                parts.headers.get(LOCATION).and_then(|value| value.to_str().ok()).map(str::to_owned);
            let answer = StoredResponse {
                status: parts.status.as_u16(),
                location,
                body: String::from_utf8_lossy(&body).into_owned(),
            };
            self.parts
                .vault
                .seal(&[&hex::encode(&hold.key)], &serde_json::to_vec(&answer).expect("plain data"))
        });
        // The work is done, so the caller gets its answer whatever happens to the copy.
        if let Err(error) = bounded(self.parts.store.release_key(hold, sealed.as_deref())).await {
            tracing::warn!(%error, "an idempotent answer was not stored");
        }
        Ok(Response::from_parts(parts, body.into()))
    }

    fn repeat(&self, hold: &Hold, sealed: &[u8]) -> Result<Response> {
        let plain = self.parts.vault.open(&[&hex::encode(&hold.key)], sealed);
        let answer = plain.and_then(|plain| serde_json::from_slice(&plain).ok());
        let StoredResponse { status, location, body } =
            answer.ok_or(crate::store::Error::Corrupt("an idempotent answer".into()))?;
        let headers = [(CONTENT_TYPE.as_str(), "application/json"), ("idempotent-replayed", "true")];
        let location = location.map(|location| [(LOCATION, location)]);
        Ok((StatusCode::from_u16(status).unwrap_or(StatusCode::OK), headers, location, body).into_response())
    }
}

//! The `Idempotency-Key` header of a POST: what makes two requests the same, and how a response is stored.

use std::sync::Arc;

use axum::{
    body::to_bytes,
    extract::{Request, State},
    middleware::Next,
    response::{IntoResponse, Response},
};
use http::{HeaderMap, Method, StatusCode, header};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::{body, extract::NewId, gate::Gate};
use crate::{
    event::MAX_ATTRIBUTE_BYTES,
    service::{Caller, Error, KeyUse, LONGEST_REQUEST, Result},
    tenant::{
        TenantId,
        acting::{self, acting_for},
        vault::hash_parts,
    },
};

const HEADERS: [&str; 2] = ["Idempotency-Key", "X-Idempotency"];
const MAX_KEY_BYTES: usize = 255;

#[derive(Serialize, Deserialize)]
struct StoredResponse {
    status: u16,
    location: Option<String>,
    body: String,
}

impl IntoResponse for StoredResponse {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::OK);
        let headers = [(header::CONTENT_TYPE.as_str(), "application/json"), ("idempotent-replayed", "true")];
        let location = self.location.map(|location| [(header::LOCATION, location)]);
        (status, headers, location, self.body).into_response()
    }
}

pub async fn once(gate: State<Arc<Gate>>, caller: Caller, request: Request, next: Next) -> Result<Response> {
    let key = if request.method() == Method::POST { key(request.headers())? } else { None };
    // These change nothing, so they are safe to repeat, and their answers are not worth storing.
    let only_tries = ["/preview", "/check"].iter().any(|end| request.uri().path().ends_with(end));
    match key.filter(|_| !only_tries) {
        Some(key) => Box::pin(keyed(&gate, caller, key, request, next)).await,
        None => Ok(next.run(request).await),
    }
}

fn key(headers: &HeaderMap) -> Result<Option<Vec<u8>>> {
    let mut given = HEADERS.iter().filter_map(|name| Some((*name, headers.get(*name)?.as_bytes())));
    let Some((name, key)) = given.find(|(_, key)| !key.is_empty()) else { return Ok(None) };
    if key.len() > MAX_KEY_BYTES {
        return Err(Error::invalid(name, format!("may be {MAX_KEY_BYTES} bytes at most")));
    }
    // The IETF draft writes the key in quotes, and most clients do not.
    Ok(Some(key.strip_prefix(b"\"").and_then(|key| key.strip_suffix(b"\"")).unwrap_or(key).to_vec()))
}

/// In binary mode an event is its `ce-` headers and content type as much as its body.
fn fingerprint(request: &Request, body: &[u8]) -> Vec<u8> {
    let attributes = request.headers().iter().filter(|(name, _)| name.as_str().starts_with("ce-"));
    let mut attributes: Vec<[&[u8]; 2]> =
        attributes.map(|(name, value)| [name.as_ref(), value.as_bytes()]).collect();
    attributes.sort();
    let kind = body::content_type(request.headers()).filter(|_| !attributes.is_empty()).unwrap_or_default();
    let query = request.uri().query().unwrap_or_default();
    hash_parts([body, kind.as_bytes(), query.as_bytes()].into_iter().chain(attributes.into_iter().flatten()))
        .to_vec()
}

/// The tenant that an operator's request names, in its path or as a new key's.
fn named_tenant(route: &str, body: &[u8]) -> Option<TenantId> {
    // The console's routes come without their prefix.
    match route.trim_start_matches("/admin").split('/').collect::<Vec<_>>()[1..] {
        ["tenants", tenant, ..] => {
            percent_encoding::percent_decode_str(tenant).decode_utf8().ok()?.parse().ok()
        }
        ["keys"] => serde_json::from_slice::<serde_json::Value>(body).ok()?["tenant"].as_str()?.parse().ok(),
        _ => None,
    }
}

/// Carries out a request that has a key, or repeats the response that was stored under the key.
async fn keyed(
    gate: &Gate,
    caller: Caller,
    key: Vec<u8>,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    let app = gate.services.clone();
    // No route takes more, and each applies its own limit afterwards.
    let bytes = (16 << 20).max(2 * app.config.limits.data_bytes + 8 * MAX_ATTRIBUTE_BYTES);
    let bytes = bytes.max(3 * app.config.plugins.file_bytes);
    let body = body::read(&app, &mut request, body::BodyLimit { what: "a request's body", bytes }).await?;
    let (route, fingerprint) = (request.uri().path(), fingerprint(&request, &body.bytes));
    let about = named_tenant(route, &body.bytes);
    let (hold, id) =
        match app.idempotency.begin::<StoredResponse>(&caller, route, &key, fingerprint, about).await? {
            KeyUse::First(hold, id) => (hold, id),
            KeyUse::Repeat(response) => return Ok(response.into_response()),
        };
    request.extensions_mut().insert(NewId(id));
    body::put_back(&mut request, body);

    // A task of its own finishes even if the client hangs up, so that its next try finds the response.
    let carry_out = gate.requests.spawn(acting_for(acting::current(), async move {
        let response = tokio::select! {
            response = timeout(LONGEST_REQUEST, next.run(request)) => response,
            never = app.idempotency.renew(&hold) => match never {},
        };
        let response = response.map_err(|_| Error::unavailable("the request took too long"));
        let (head, body) = response.into_response().into_parts();
        let body = to_bytes(body, usize::MAX).await.ok()?;
        let location = head.headers.get(header::LOCATION).and_then(|value| value.to_str().ok());
        let stored = head.status.is_success().then(|| StoredResponse {
            status: head.status.as_u16(),
            location: location.map(str::to_owned),
            body: String::from_utf8_lossy(&body).into_owned(),
        });
        match head.status.is_client_error() {
            true => app.idempotency.abandon(&hold).await,
            false => app.idempotency.finish(&hold, stored).await,
        }
        Some(Response::from_parts(head, body.into()))
    }));
    carry_out.await.ok().flatten().ok_or_else(|| Error::unavailable("the request failed"))
}

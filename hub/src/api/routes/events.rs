//! `/v1/events`: publishing by the CloudEvents HTTP binding, its webhook handshake, and pulling.

use http::{HeaderMap, HeaderValue, header::CONTENT_TYPE};

use super::prelude::*;
use crate::{
    api::{problem::Problem, read_limits::IdleFor},
    event::json,
};

const BATCH: BodyLimit = BodyLimit { what: "a batch", bytes: 16 << 20 };

/// Some events have the `source` and `id` of stored ones, and differ from them.
#[derive(Serialize, ToSchema)]
struct Conflicts {
    #[serde(flatten)]
    problem: Problem,
    #[serde(flatten)]
    receipt: Receipt,
}

/// Publish events
///
/// The CloudEvents HTTP binding: structured, batch, or binary with `ce-` headers. The answer comes after
/// the commit, and a batch is all or nothing. But a 409 stores every event except those that it names.
#[utoipa::path(
    post, path = "/v1/events",
    request_body(content((CloudEvent = "application/cloudevents+json"), ([CloudEvent] = "application/cloudevents-batch+json"))),
    responses((status = 202, body = Receipt), (status = 409, body = Conflicts, content_type = "application/problem+json")),
)]
pub async fn publish(app: App, caller: Caller, mut request: Request) -> Result<Response> {
    let kind = body::content_type(request.headers()).unwrap_or_default();
    let data_bytes = app.config.limits.data_bytes;
    let limit = match kind.as_str() {
        json::BATCH => BATCH,
        // Room for data in base64 or with escapes. The data's own limit applies once it is decoded.
        json::STRUCTURED => {
            BodyLimit { what: "a structured event", bytes: 2 * (data_bytes + MAX_ATTRIBUTE_BYTES) }
        }
        _ => BodyLimit { what: "the event's data", bytes: data_bytes },
    };
    let body::CountedBytes { bytes, share } = body::read(&app, &mut request, limit).await?;
    let headers = std::mem::take(request.headers_mut());
    let mode = mode_of(&kind, &headers)?;
    let IdleFor(idle_for) = request.extensions().get().copied().unwrap_or_default();
    let receipt =
        app.publishing.publish(caller, Published { mode, headers, body: bytes, idle_for }, share).await?;
    if receipt.conflicts == 0 {
        return Ok((StatusCode::ACCEPTED, Json(receipt)).into_response());
    }
    let detail = format!("{CONFLICT}. Those in `conflicting` are not delivered, and the others were stored");
    let conflicts = Conflicts { problem: Error::conflict(detail).into(), receipt };
    Ok((StatusCode::CONFLICT, [(CONTENT_TYPE, "application/problem+json")], Json(conflicts)).into_response())
}

fn mode_of(kind: &str, headers: &HeaderMap) -> Result<Mode> {
    match kind {
        json::BATCH => Ok(Mode::Batch),
        json::STRUCTURED => Ok(Mode::Structured),
        _ if headers.keys().any(|name| name.as_str().starts_with("ce-")) => Ok(Mode::Binary),
        _ => {
            let (one, many) = (json::STRUCTURED, json::BATCH);
            let detail = format!("send Content-Type {one} or {many}, or the attributes as `ce-` headers");
            Err(Error::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, detail).at("Content-Type"))
        }
    }
}

/// Agree to receive events
///
/// The validation request of the CloudEvents webhook specification. Every origin is allowed at any rate,
/// since publishing itself needs a key. A `WebHook-Request-Callback` is never called.
#[utoipa::path(
    options, path = "/v1/events",
    responses((status = 200, headers(("WebHook-Allowed-Origin" = String), ("WebHook-Allowed-Rate" = String)))),
)]
pub async fn handshake(headers: HeaderMap) -> [(&'static str, HeaderValue); 3] {
    let any = HeaderValue::from_static("*");
    let origin = headers.get("webhook-request-origin").filter(|origin| !origin.is_empty());
    [
        ("webhook-allowed-origin", origin.unwrap_or(&any).clone()),
        ("webhook-allowed-rate", any),
        ("allow", HeaderValue::from_static("GET, HEAD, POST, OPTIONS")),
    ]
}

/// Pull events
///
/// Pass each page's `next` as the next request's `after`, with its `check`, and acknowledge what you have dealt with.
#[utoipa::path(get, path = "/v1/events", params(PullQuery), responses((status = 200, body = PullPage)))]
pub async fn pull(app: App, caller: Caller, params: Params) -> Result<Response> {
    app.pull.read(&caller, params.query()).await.map(body::respond)
}

/// Acknowledge pulled events
///
/// The answer is the last acknowledged sequence, which never moves back.
#[utoipa::path(post, path = "/v1/subscriptions/{id}/ack", request_body = Ack, responses((status = 200, body = Ack)))]
pub async fn acknowledge(app: App, Owned(caller, of): Owned, Input(ack): Input<Ack>) -> Reply<Ack> {
    app.pull.acknowledge(&caller, &of, ack).await.map(Json)
}

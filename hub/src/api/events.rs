//! Publishing to `/v1/events`: the CloudEvents HTTP binding and its webhook handshake.

use std::sync::Arc;

use axum::{
    Json,
    extract::{Request, State},
};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode};

use super::{
    Api, Problem, Result,
    auth::Caller,
    body::{Limit, content_type},
};
use crate::{
    catalog::Violation,
    event::{self, Draft, Event, MAX_ATTRIBUTE_BYTES, json},
    ingest::{Receipt, Transport},
};

const BATCH: Limit = Limit { what: "a batch", bytes: 16 << 20 };
const BATCH_EVENTS: usize = 1000;

/// A CloudEvent in JSON. Any other member is an extension.
#[derive(utoipa::ToSchema)]
#[expect(dead_code, reason = "it only describes bodies, whose data is never parsed")]
pub struct CloudEvent {
    #[schema(pattern = r"^1\.0$")]
    specversion: String,
    id: String,
    source: String,
    r#type: String,
    subject: Option<String>,
    time: Option<chrono::DateTime<chrono::Utc>>,
    datacontenttype: Option<String>,
    tenantid: Option<String>,
    data: Option<serde_json::Value>,
    data_base64: Option<String>,
}

/// Publish events
///
/// The CloudEvents HTTP binding: structured, batch, or binary with `ce-` headers. The answer comes after
/// the commit, and a batch is all or nothing.
#[utoipa::path(
    post, path = "/v1/events", operation_id = "publish",
    request_body(content((CloudEvent = "application/cloudevents+json"), ([CloudEvent] = "application/cloudevents-batch+json"))),
    responses((status = 202, body = Receipt)),
)]
pub async fn publish(
    State(api): State<Arc<Api>>,
    caller: Caller,
    request: Request,
) -> Result<(StatusCode, Json<Receipt>)> {
    let (http::request::Parts { headers, .. }, body) = request.into_parts();
    let data_bytes = api.parts.config.limits.data_bytes;
    let kind = content_type(&headers).unwrap_or_default();
    let limit = match kind.as_str() {
        json::BATCH => BATCH,
        // Room for data in base64 or with escapes. The data's own limit applies once it is decoded.
        json::STRUCTURED => {
            Limit { what: "a structured event", bytes: 2 * (data_bytes + MAX_ATTRIBUTE_BYTES) }
        }
        _ => Limit { what: "the event's data", bytes: data_bytes },
    };
    let mut body = api.read_body(caller.tenant.as_ref(), &headers, body, limit).await?;

    let admit = |draft| admit(&api, &caller, &headers, draft);
    let events: Vec<_> = match kind.as_str() {
        json::BATCH => {
            let members = json::split_batch(&body.bytes)?;
            if members.len() > BATCH_EVENTS {
                let detail = format!("a batch may have {BATCH_EVENTS} events at most");
                return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail));
            }
            let parse = |member: &str| admit(json::parse(member.as_bytes())?);
            let events =
                members.iter().enumerate().map(|(at, raw)| parse(raw.get()).map_err(|why| why.in_event(at)));
            events.collect::<Result<_>>()?
        }
        json::STRUCTURED => vec![admit(json::parse(&body.bytes)?)?],
        _ if headers.keys().any(|name| name.as_str().starts_with("ce-")) => {
            vec![admit(event::http::parse_binary(&headers, body.bytes.clone())?)?]
        }
        _ => {
            let (one, many) = (json::STRUCTURED, json::BATCH);
            let detail = format!("send Content-Type {one} or {many}, or the attributes as `ce-` headers");
            return Err(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, detail).at("Content-Type"));
        }
    };
    // The events take the place of the body in the tenant's share.
    body.bytes = Bytes::new();
    api.parts.catalog.check(&events).await.map_err(|(at, violation)| match kind.as_str() {
        json::BATCH => Problem::from(violation).in_event(at),
        _ => violation.into(),
    })?;
    Ok((StatusCode::ACCEPTED, Json(api.ingest.submit(events, Transport::Http).await?)))
}

/// Agree to receive events
///
/// The validation request of the CloudEvents webhook specification. Every origin is allowed at any rate,
/// since publishing itself needs a key. A `WebHook-Request-Callback` is never called.
#[utoipa::path(
    options, path = "/v1/events", operation_id = "handshake",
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

fn admit(api: &Api, caller: &Caller, headers: &HeaderMap, mut draft: Draft) -> Result<Arc<Event>> {
    let config = &api.parts.config;
    event::http::adopt_trace(&mut draft, |name| headers.get(name).map(|value| value.as_bytes()));
    let names_tenant = draft.attributes.get("tenantid").is_some();
    let event =
        draft.admit(caller.tenant.as_ref().or(config.tenancy.fallback.as_ref()), config.limits.data_bytes)?;
    if names_tenant && caller.tenant.as_ref().is_some_and(|tenant| tenant != event.tenant()) {
        return Err(Problem::forbidden("`tenantid` is not this key's tenant").at("tenantid"));
    }
    match &caller.principal.source {
        Some(source) if source != event.source() => {
            Err(Problem::forbidden(format!("this key may publish only with the `source` {source}"))
                .at("source"))
        }
        _ => Ok(Arc::new(event)),
    }
}

impl From<Violation> for Problem {
    fn from(violation: Violation) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, &violation)
            .at(&format!("data{}", violation.fault.pointer))
    }
}

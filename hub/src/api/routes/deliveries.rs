//! What is sent to one subscription: its deliveries, replays, pings and health.

use std::num::NonZeroUsize;

use bytes::Bytes;
use http::HeaderValue;

use super::prelude::*;
use crate::time::moment::Moment;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct DeliveryQuery {
    #[serde(default, deserialize_with = "parameter::trimmed")]
    status: Option<DeliveryStatus>,
    #[serde(default, deserialize_with = "parameter::exact_not_empty")]
    event_id: Option<String>,
    #[serde(default, deserialize_with = "parameter::exact_not_empty")]
    subject: Option<String>,
    #[serde(default, deserialize_with = "parameter::moment")]
    #[param(value_type = Option<Moment>)]
    since: Option<DateTime<Utc>>,
    #[serde(default, deserialize_with = "parameter::moment")]
    #[param(value_type = Option<Moment>)]
    until: Option<DateTime<Utc>>,
}

/// List deliveries, newest first
///
/// With `subject`, `since` or `until`, they are in the order of their events. The range is of the times when
/// the hub received those, and includes both ends.
#[utoipa::path(
    get, path = "/v1/subscriptions/{id}/deliveries",
    params(Paging, DeliveryQuery),
    responses((status = 200, body = Page<DeliveryView>)),
)]
pub async fn list_deliveries(app: App, Past(caller, of): Past, params: Params) -> Reply<Page<DeliveryView>> {
    let Paging { cursor, limit } = params.page::<u64>()?;
    let DeliveryQuery { status, event_id, subject, since, until } = params.query()?;
    let filter =
        DeliveryFilter { status, event_id: event_id.as_deref(), subject: subject.as_deref(), since, until };
    let cursor = cursor.and_then(|cursor| cursor.try_into().ok());
    app.deliveries.list(&caller, &of, &filter, Paging { cursor, limit }).await.map(Json)
}

/// Get a delivery
#[utoipa::path(
    get, path = "/v1/subscriptions/{id}/deliveries/{sequence}",
    responses((status = 200, body = DeliveryView)),
)]
pub async fn get_delivery(app: App, Past(caller, of): Past, params: Params) -> Reply<DeliveryView> {
    app.deliveries.get(&caller, &of, params.path("sequence", "delivery")?).await.map(Json)
}

/// Get a delivery's event, and what the transforms make of it now
#[utoipa::path(
    get, path = "/v1/subscriptions/{id}/deliveries/{sequence}/payload",
    responses((status = 200, body = Payload)),
)]
pub async fn get_payload(app: App, Past(caller, of): Past, params: Params) -> Result<Response> {
    app.deliveries.payload(&caller, &of, params.path("sequence", "delivery")?).await.map(body::respond)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct SentQuery {
    /// Its place among the delivery's `attempts`, from 1. By default, the latest that reached the sink.
    #[serde(default, deserialize_with = "parameter::place")]
    #[param(value_type = Option<u32>, minimum = 1)]
    attempt: Option<NonZeroUsize>,
}

#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
#[expect(dead_code, reason = "it only describes a body")]
struct SentBody(Vec<u8>);

/// Get the bytes that were sent
///
/// They have the content type that they were sent with. Of a batch, they are this event's part. The answer is 410 if
/// the event is gone or withheld, and 409 if the bytes cannot be made again.
#[utoipa::path(
    get, path = "/v1/subscriptions/{id}/deliveries/{sequence}/sent", params(SentQuery),
    responses((status = 200, content((SentBody = "application/octet-stream"), ("*/*")))),
)]
pub async fn get_sent(app: App, Past(caller, of): Past, params: Params) -> Result<Response> {
    let SentQuery { attempt } = params.query()?;
    let (Body { content_type, bytes }, mut share) =
        app.deliveries.sent(&caller, &of, params.path("sequence", "delivery")?, attempt).await?;
    share.set(bytes.len());

    let content_type = content_type.and_then(|kind| HeaderValue::try_from(kind).ok());
    let headers = [
        (header::CONTENT_TYPE, content_type.unwrap_or(HeaderValue::from_static("application/octet-stream"))),
        // A producer chose the type, so a browser must never run what it gets here.
        (header::CONTENT_SECURITY_POLICY, HeaderValue::from_static("sandbox; default-src 'none'")),
        (header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")),
    ];
    Ok((headers, Bytes::from_owner(body::CountedBytes { bytes, share })).into_response())
}

/// Send all that it has missed
///
/// Resumes the subscription, makes its waiting retries due, and replays its outstanding failures. No event goes
/// twice, however often this is called. Its health shows the progress.
#[utoipa::path(post, path = "/v1/subscriptions/{id}/recover", responses((status = 202, body = HealthView)))]
pub async fn recover(app: App, Owned(caller, of): Owned, NewId(id): NewId) -> Result<impl IntoResponse> {
    let resumed = app.replays.recover(&caller, &of, id).await?;
    Ok((StatusCode::ACCEPTED, Json(app.health.get(&caller, &resumed).await?)))
}

/// Retry a delivery now
///
/// A settled one gets one more attempt, with the same `webhook-id`.
#[utoipa::path(
    post, path = "/v1/subscriptions/{id}/deliveries/{sequence}/retry",
    responses((status = 202, body = DeliveryView)),
)]
pub async fn retry_delivery(app: App, Owned(caller, of): Owned, params: Params) -> Result<impl IntoResponse> {
    let delivery = app.deliveries.retry(&caller, &of, params.path("sequence", "delivery")?).await?;
    Ok((StatusCode::ACCEPTED, Json(delivery)))
}

/// Replay stored events
///
/// Queues, as new jobs, the events that the hub received in the range and that match now, also those older
/// than the subscription. Its health shows the progress.
#[utoipa::path(
    post, path = "/v1/subscriptions/{id}/replay", request_body = ReplayRequest,
    responses((status = 202, body = ReplayView)),
)]
pub async fn replay(
    app: App,
    Owned(caller, of): Owned,
    NewId(id): NewId,
    Input(request): Input<ReplayRequest>,
) -> Result<impl IntoResponse> {
    Ok((StatusCode::ACCEPTED, Json(app.replays.start(&caller, &of, id, request).await?)))
}

/// Cancel the replays under way
///
/// Jobs that they have already queued stay.
#[utoipa::path(delete, path = "/v1/subscriptions/{id}/replay", responses((status = 204)))]
pub async fn cancel_replays(app: App, Owned(caller, of): Owned) -> Result<StatusCode> {
    app.replays.cancel(&caller, &of).await.map(|()| StatusCode::NO_CONTENT)
}

/// Send a test event now
///
/// The answer is the attempt, whether or not it succeeded. A good one closes the breaker, and ends a wait.
#[utoipa::path(
    post, path = "/v1/subscriptions/{id}/ping", request_body = Option<PingRequest>,
    responses((status = 200, body = Attempt)),
)]
pub async fn ping(app: App, Owned(caller, subscription): Owned, mut request: Request) -> Reply<Attempt> {
    let limit = BodyLimit { what: "a ping", bytes: 2 * app.config.limits.data_bytes };
    let body = body::read(&app, &mut request, limit).await?;
    app.pings.send(&caller, &subscription, body.object()?).await.map(Json)
}

/// Get a subscription's health
#[utoipa::path(get, path = "/v1/subscriptions/{id}/health", responses((status = 200, body = HealthView)))]
pub async fn get_health(app: App, Owned(caller, subscription): Owned) -> Reply<HealthView> {
    app.health.get(&caller, &subscription).await.map(Json)
}

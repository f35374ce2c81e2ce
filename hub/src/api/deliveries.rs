//! A subscription's deliveries.

use std::sync::Arc;

use axum::{Json, extract::State};
use chrono::{DateTime, Utc};
use http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    Api, Problem, Result,
    extract::Owned,
    query::{Page, Paging, Params},
};
use crate::{
    store::{
        deliveries::{Delivery, DeliveryFilter, DeliveryStatus},
        progress::Attempt,
    },
    subscription::Subscription,
};

#[derive(Serialize, ToSchema)]
#[schema(as = Delivery)]
pub struct DeliveryView {
    sequence: i64,
    event_id: Option<String>,
    event_type: Option<String>,
    status: DeliveryStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    next_attempt_at: Option<DateTime<Utc>>,
    attempts: Vec<AttemptView>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Attempt)]
pub struct AttemptView {
    at: DateTime<Utc>,
    status_code: Option<i16>,
    duration_ms: i32,
    error: Option<String>,
    response: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    log: Option<String>,
}

impl From<Delivery> for DeliveryView {
    fn from(
        Delivery { sequence, event_id, event_type, status, next_attempt_at, attempts }: Delivery,
    ) -> Self {
        let attempts = attempts.into_iter().map(AttemptView::from).collect();
        Self { sequence, event_id, event_type, status, next_attempt_at, attempts }
    }
}

impl From<Attempt> for AttemptView {
    fn from(Attempt { at, duration_ms, status_code, error, response, log }: Attempt) -> Self {
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
        Self { at, status_code, duration_ms, error, response: response.map(text), log: log.map(text) }
    }
}

impl Api {
    pub async fn delivery(&self, subscription: &Subscription, sequence: i64) -> Result<Delivery> {
        let (filter, before) = (DeliveryFilter::default(), sequence.clamp(0, i64::MAX - 1) + 1);
        let (mut page, _) = self.parts.store.deliveries(subscription, &filter, before, 1).await?;
        page.pop()
            .filter(|delivery| delivery.sequence == sequence)
            .ok_or_else(|| Problem::not_found("delivery"))
    }

    /// Makes a waiting job due, or gives a settled one another attempt.
    pub async fn retry(&self, subscription: &Subscription, sequence: i64) -> Result<Delivery> {
        let status = self.delivery(subscription, sequence).await?.status;
        if subscription.document.sink.is_pull() {
            return Err(Problem::conflict(
                "a pull subscription has no attempts: read the event again with `after`",
            ));
        }
        let gone = || Problem::conflict("its event is past the retention horizon");
        if status == DeliveryStatus::Expired {
            return Err(gone());
        }
        let news = self.parts.store.resend(subscription, sequence).await?.ok_or_else(gone)?;
        self.parts.wakeups.announce(news, Vec::new());
        self.delivery(subscription, sequence).await
    }
}

/// List deliveries, newest first
#[utoipa::path(
    get, path = "/v1/subscriptions/{id}/deliveries", operation_id = "listDeliveries",
    params(Paging, ("status" = Option<DeliveryStatus>, Query), ("event_id" = Option<String>, Query)),
    responses((status = 200, body = Page<DeliveryView>)),
)]
pub async fn list(
    State(api): State<Arc<Api>>,
    Owned(subscription): Owned,
    mut params: Params,
) -> Result<Json<Page<DeliveryView>>> {
    let (before, limit) = params.page::<u64>()?;
    let (status, event_id) = (params.take("status")?, params.take::<String>("event_id")?);
    params.finish()?;
    let filter = DeliveryFilter { status, event_id: event_id.as_deref() };
    let before = before.and_then(|before| before.try_into().ok()).unwrap_or(i64::MAX);
    let (deliveries, next) = api.parts.store.deliveries(&subscription, &filter, before, limit).await?;
    let items = deliveries.into_iter().map(DeliveryView::from).collect();
    Ok(Json(Page { items, next_cursor: next.map(|sequence| sequence.to_string()) }))
}

/// Get a delivery
#[utoipa::path(
    get, path = "/v1/subscriptions/{id}/deliveries/{sequence}", operation_id = "getDelivery",
    responses((status = 200, body = DeliveryView)),
)]
pub async fn get(
    State(api): State<Arc<Api>>,
    Owned(subscription): Owned,
    params: Params,
) -> Result<Json<DeliveryView>> {
    Ok(Json(api.delivery(&subscription, params.path("sequence", "delivery")?).await?.into()))
}

/// Retry a delivery now
///
/// A settled one gets one more attempt, with the same `webhook-id`.
#[utoipa::path(
    post, path = "/v1/subscriptions/{id}/deliveries/{sequence}/retry", operation_id = "retryDelivery",
    responses((status = 202, body = DeliveryView)),
)]
pub async fn retry(
    State(api): State<Arc<Api>>,
    Owned(subscription): Owned,
    params: Params,
) -> Result<(StatusCode, Json<DeliveryView>)> {
    let delivery = api.retry(&subscription, params.path("sequence", "delivery")?).await?;
    Ok((StatusCode::ACCEPTED, Json(delivery.into())))
}

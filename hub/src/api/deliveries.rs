//! A subscription's deliveries.

use std::sync::Arc;

use axum::{Json, extract::State};
use chrono::{DateTime, Utc};
use serde::Serialize;

use super::{
    Api, Problem, Result,
    auth::Tenant,
    query::{Page, Params},
};
use crate::store::{
    deliveries::{Delivery, DeliveryFilter, DeliveryStatus},
    progress::Attempt,
};

#[derive(Serialize)]
pub struct DeliveryView {
    sequence: i64,
    event_id: Option<String>,
    event_type: Option<String>,
    status: DeliveryStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    next_attempt_at: Option<DateTime<Utc>>,
    attempts: Vec<AttemptView>,
}

#[derive(Serialize)]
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

pub async fn list(
    State(api): State<Arc<Api>>,
    Tenant(tenant): Tenant,
    mut params: Params,
) -> Result<Json<Page<DeliveryView>>> {
    let (before, limit) = params.page::<u64>()?;
    let (status, event_id) = (params.take("status")?, params.take::<String>("event_id")?);
    params.finish()?;
    let subscription = api.subscription(&tenant, &params).await?;
    let filter = DeliveryFilter { status, event_id: event_id.as_deref() };
    let before = before.and_then(|before| before.try_into().ok()).unwrap_or(i64::MAX);
    let (deliveries, next) = api.parts.store.deliveries(&subscription, &filter, before, limit).await?;
    let items = deliveries.into_iter().map(DeliveryView::from).collect();
    Ok(Json(Page { items, next_cursor: next.map(|sequence| sequence.to_string()) }))
}

pub async fn get(
    State(api): State<Arc<Api>>,
    Tenant(tenant): Tenant,
    params: Params,
) -> Result<Json<DeliveryView>> {
    let sequence = params.path::<i64>("sequence", "delivery")?.clamp(0, i64::MAX - 1);
    let subscription = api.subscription(&tenant, &params).await?;
    let (mut page, _) =
        api.parts.store.deliveries(&subscription, &DeliveryFilter::default(), sequence + 1, 1).await?;
    let delivery = page.pop().filter(|delivery| delivery.sequence == sequence);
    Ok(Json(delivery.ok_or_else(|| Problem::not_found("delivery"))?.into()))
}

//! `/v1/subscriptions`.

use std::sync::Arc;

use axum::{Json, extract::State, response::IntoResponse};
use http::{StatusCode, header::LOCATION};
use serde::Deserialize;
use utoipa::ToSchema;

use super::{
    Api, Result,
    auth::Tenant,
    changes::Change,
    extract::{DocumentBody, Effect, Input},
    query::{Page, Paging, Params},
    views::View,
};
use crate::{subscription::Document, time::duration::Span};

const USUAL_OVERLAP: Span = Span::seconds(24 * 3600);

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Rotation {
    /// How long the old secret still signs: 24h by default, and 720h at most.
    overlap: Option<Span>,
}

/// Create a subscription
///
/// The answer has its signing `secret`, which is not shown again.
#[utoipa::path(
    post, path = "/v1/subscriptions", operation_id = "createSubscription", request_body = Document,
    responses((status = 201, body = View)),
)]
pub async fn create(
    State(api): State<Arc<Api>>,
    Tenant(tenant): Tenant,
    Effect(id): Effect,
    DocumentBody(body): DocumentBody,
) -> Result<impl IntoResponse> {
    let view = api
        .view_with_secret(api.create(&tenant, id, &body.bytes).await?)
        .with_warnings(&api.parts.catalog)
        .await;
    Ok((StatusCode::CREATED, [(LOCATION, format!("/v1/subscriptions/{}", view.id))], Json(view)))
}

/// List subscriptions, newest first
#[utoipa::path(
    get, path = "/v1/subscriptions", operation_id = "listSubscriptions", params(Paging),
    responses((status = 200, body = Page<View>)),
)]
pub async fn list(
    State(api): State<Arc<Api>>,
    Tenant(tenant): Tenant,
    mut params: Params,
) -> Result<Json<Page<View>>> {
    let (after, limit) = params.page()?;
    params.finish()?;
    let rows = api.parts.store.subscriptions(&api.parts.vault, &tenant, after, limit + 1).await?;
    Ok(Json(Page::of(rows, limit, |row| row.id, |row| api.view(row))))
}

/// Get a subscription
#[utoipa::path(
    get, path = "/v1/subscriptions/{id}", operation_id = "getSubscription",
    responses((status = 200, body = View)),
)]
pub async fn get(State(api): State<Arc<Api>>, Tenant(tenant): Tenant, params: Params) -> Result<Json<View>> {
    Ok(Json(api.view(api.subscription(&tenant, params.subscription()?).await?)))
}

/// Change a subscription
///
/// The body is a JSON merge patch, whose read-only fields are ignored. A change to `types`, `source` or
/// `filters` affects new events. Any other also applies to waiting jobs, and makes their retries due.
#[utoipa::path(
    patch, path = "/v1/subscriptions/{id}", operation_id = "patchSubscription", request_body = Object,
    responses((status = 200, body = View)),
)]
pub async fn patch(
    State(api): State<Arc<Api>>,
    Tenant(tenant): Tenant,
    params: Params,
    DocumentBody(patch): DocumentBody,
) -> Result<Json<View>> {
    let changed = api.change(&tenant, params.subscription()?, Change::Patch(&patch.bytes)).await?;
    Ok(Json(api.view(changed).with_warnings(&api.parts.catalog).await))
}

/// Pause a subscription
///
/// Its jobs keep queueing.
#[utoipa::path(
    post, path = "/v1/subscriptions/{id}/pause", operation_id = "pauseSubscription",
    responses((status = 200, body = View)),
)]
pub async fn pause(
    State(api): State<Arc<Api>>,
    Tenant(tenant): Tenant,
    params: Params,
) -> Result<Json<View>> {
    Ok(Json(api.view(api.change(&tenant, params.subscription()?, Change::Pause).await?)))
}

/// Resume a paused or disabled subscription
///
/// It closes the breaker and makes every retry due.
#[utoipa::path(
    post, path = "/v1/subscriptions/{id}/resume", operation_id = "resumeSubscription",
    responses((status = 200, body = View)),
)]
pub async fn resume(
    State(api): State<Arc<Api>>,
    Tenant(tenant): Tenant,
    params: Params,
) -> Result<Json<View>> {
    Ok(Json(api.view(api.change(&tenant, params.subscription()?, Change::Resume).await?)))
}

/// Rotate the signing secret
///
/// The answer has the new `secret`. Both sign until the overlap ends.
#[utoipa::path(
    post, path = "/v1/subscriptions/{id}/rotate-secret", operation_id = "rotateSecret",
    request_body = Option<Rotation>, responses((status = 200, body = View)),
)]
pub async fn rotate_secret(
    State(api): State<Arc<Api>>,
    Tenant(tenant): Tenant,
    params: Params,
    Input(Rotation { overlap }): Input<Rotation>,
) -> Result<Json<View>> {
    let change = Change::RotateSecret(overlap.unwrap_or(USUAL_OVERLAP));
    Ok(Json(api.view_with_secret(api.change(&tenant, params.subscription()?, change).await?)))
}

/// Delete a subscription, with the jobs that it is owed
#[utoipa::path(
    delete, path = "/v1/subscriptions/{id}", operation_id = "deleteSubscription",
    responses((status = 204)),
)]
pub async fn delete(
    State(api): State<Arc<Api>>,
    Tenant(tenant): Tenant,
    params: Params,
) -> Result<StatusCode> {
    api.delete(&tenant, params.subscription()?).await.map(|()| StatusCode::NO_CONTENT)
}

//! `/v1/subscriptions`.

use std::sync::Arc;

use axum::{Json, extract::State, response::IntoResponse};
use http::{StatusCode, header::LOCATION};
use serde::Deserialize;

use super::{
    Api, Result,
    auth::Tenant,
    changes::Change,
    extract::{DocumentBody, Effect, Input},
    query::{Page, Params},
    views::View,
};
use crate::duration::Span;

const USUAL_OVERLAP: Span = Span::seconds(24 * 3600);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rotation {
    /// How long the old secret still signs: 24h by default, and 720h at most.
    overlap: Option<Span>,
}

pub async fn create(
    State(api): State<Arc<Api>>,
    Tenant(tenant): Tenant,
    Effect(id): Effect,
    DocumentBody(body): DocumentBody,
) -> Result<impl IntoResponse> {
    let view = View::with_secret(api.create(&tenant, id, &body.bytes).await?);
    Ok((StatusCode::CREATED, [(LOCATION, format!("/v1/subscriptions/{}", view.id))], Json(view)))
}

pub async fn list(
    State(api): State<Arc<Api>>,
    Tenant(tenant): Tenant,
    mut params: Params,
) -> Result<Json<Page<View>>> {
    let (after, limit) = params.page()?;
    params.finish()?;
    let rows = api.parts.store.subscriptions(&api.parts.vault, &tenant, after, limit + 1).await?;
    Ok(Json(Page::of(rows, limit, |row| row.id, View::from)))
}

pub async fn get(State(api): State<Arc<Api>>, Tenant(tenant): Tenant, params: Params) -> Result<Json<View>> {
    Ok(Json(api.subscription(&tenant, params.subscription()?).await?.into()))
}

pub async fn patch(
    State(api): State<Arc<Api>>,
    Tenant(tenant): Tenant,
    params: Params,
    DocumentBody(patch): DocumentBody,
) -> Result<Json<View>> {
    Ok(Json(api.change(&tenant, params.subscription()?, Change::Patch(&patch.bytes)).await?.into()))
}

pub async fn pause(
    State(api): State<Arc<Api>>,
    Tenant(tenant): Tenant,
    params: Params,
) -> Result<Json<View>> {
    Ok(Json(api.change(&tenant, params.subscription()?, Change::Pause).await?.into()))
}

pub async fn resume(
    State(api): State<Arc<Api>>,
    Tenant(tenant): Tenant,
    params: Params,
) -> Result<Json<View>> {
    Ok(Json(api.change(&tenant, params.subscription()?, Change::Resume).await?.into()))
}

pub async fn rotate_secret(
    State(api): State<Arc<Api>>,
    Tenant(tenant): Tenant,
    params: Params,
    Input(Rotation { overlap }): Input<Rotation>,
) -> Result<Json<View>> {
    let change = Change::RotateSecret(overlap.unwrap_or(USUAL_OVERLAP));
    Ok(Json(View::with_secret(api.change(&tenant, params.subscription()?, change).await?)))
}

pub async fn delete(
    State(api): State<Arc<Api>>,
    Tenant(tenant): Tenant,
    params: Params,
) -> Result<StatusCode> {
    api.delete(&tenant, params.subscription()?).await.map(|()| StatusCode::NO_CONTENT)
}

//! `/v1/producers/{source}/validator`.

use std::sync::Arc;

use axum::{Json, body::Body, extract::State};
use chrono::{DateTime, Utc};
use http::{HeaderMap, StatusCode};
use serde::Serialize;
use utoipa::ToSchema;

use super::{Api, Problem, Result, auth::Caller, plugins::Wasm, producers::own_source, query::Params};
use crate::store::validators::Validator;

#[derive(Serialize, ToSchema)]
#[schema(as = Validator)]
pub struct ValidatorView {
    pub source: String,
    pub digest: String,
    pub hooks: Vec<String>,
    pub uploaded_at: DateTime<Utc>,
}

fn view(source: String, Validator { digest, hooks, uploaded_at }: Validator) -> Json<ValidatorView> {
    Json(ValidatorView { source, digest: digest.to_string(), hooks, uploaded_at })
}

/// Upload the source's validator
///
/// It checks each later manifest of the source.
#[utoipa::path(
    put, path = "/v1/producers/{source}/validator", operation_id = "putValidator",
    request_body(content = Wasm, content_type = "application/wasm"),
    responses((status = 200, body = ValidatorView)),
)]
pub async fn put(
    State(api): State<Arc<Api>>,
    caller: Caller,
    params: Params,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<ValidatorView>> {
    let source = own_source(&caller, &params)?;
    params.finish()?;
    let wasm = api.read_wasm(caller.tenant.as_ref(), &headers, body).await?;
    let validator = api.parts.catalog.put_validator(&source, &wasm.bytes).await?;
    Ok(view(source, validator))
}

/// Get the source's validator
#[utoipa::path(
    get, path = "/v1/producers/{source}/validator", operation_id = "getValidator",
    responses((status = 200, body = ValidatorView)),
)]
pub async fn get(State(api): State<Arc<Api>>, caller: Caller, params: Params) -> Result<Json<ValidatorView>> {
    let source = own_source(&caller, &params)?;
    params.finish()?;
    let validator = api.parts.store.validator(&source).await?;
    Ok(view(source, validator.ok_or_else(|| Problem::not_found("validator"))?))
}

/// Delete the source's validator
#[utoipa::path(
    delete, path = "/v1/producers/{source}/validator", operation_id = "deleteValidator",
    responses((status = 204)),
)]
pub async fn delete(State(api): State<Arc<Api>>, caller: Caller, params: Params) -> Result<StatusCode> {
    params.finish()?;
    let was_there = api.parts.store.delete_validator(&own_source(&caller, &params)?).await?;
    was_there.then_some(StatusCode::NO_CONTENT).ok_or_else(|| Problem::not_found("validator"))
}

//! `/v1/aws-trust`.

use std::sync::Arc;

use axum::{Json, extract::State};

use super::{Api, Problem, Result, auth::Tenant};
use crate::sink::AwsTrust;

/// Get the external id and the trust policy
///
/// A role needs them before an SQS or EventBridge sink can use it.
#[utoipa::path(get, path = "/v1/aws-trust", operation_id = "getAwsTrust", responses((status = 200, body = AwsTrust)))]
pub async fn get(State(api): State<Arc<Api>>, Tenant(tenant): Tenant) -> Result<Json<AwsTrust>> {
    api.parts.outbound.aws.trust.of(&tenant).map(Json).map_err(Problem::conflict)
}

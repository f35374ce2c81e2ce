//! `/admin/rejected`, `/admin/dlq`, `/admin/drift` and `/admin/recover`.

use std::sync::Arc;

use super::prelude::*;
use crate::{tenant::TenantId, time::moment::Moment};

/// A Kafka record's bytes.
#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
#[expect(dead_code, reason = "it only describes a body")]
pub struct RecordValue(Vec<u8>);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct RejectedQuery {
    /// Text that the reason contains, in any case.
    #[serde(default, deserialize_with = "parameter::trimmed")]
    reason: Option<String>,
    #[serde(default, deserialize_with = "parameter::exact_not_empty")]
    subject: Option<String>,
}

/// List the records that the hub could not use, newest first
#[utoipa::path(
    get, path = "/admin/rejected",
    params(Paging, RejectedQuery),
    responses((status = 200, body = Page<RejectedView>)),
)]
pub async fn list_rejected(app: App, caller: Caller, params: Params) -> Reply<Page<RejectedView>> {
    let RejectedQuery { reason, subject } = params.query()?;
    let filter =
        RejectedFilter { reason: reason.as_deref().unwrap_or_default(), subject: subject.as_deref() };
    app.rejected.list(&caller, filter, params.page()?).await.map(Json)
}

/// Delete a rejected record
///
/// It does not come back if Kafka is read again.
#[utoipa::path(delete, path = "/admin/rejected/{id}", responses((status = 204)))]
pub async fn delete_rejected(app: App, caller: Caller, params: Params) -> Result<StatusCode> {
    app.rejected.delete(&caller, params.path("id", "rejected record")?).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Delete a dead letter
///
/// It does not come back if Kafka is read again.
#[utoipa::path(delete, path = "/admin/dlq/{id}", responses((status = 204)))]
pub async fn delete_dead_letter(app: App, caller: Caller, params: Params) -> Result<StatusCode> {
    app.dead_letters.delete(&caller, params.path("id", "dead letter")?).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Download a rejected record's whole value
#[utoipa::path(
    get, path = "/admin/rejected/{id}/value",
    responses((status = 200, body = RecordValue, content_type = "application/octet-stream")),
)]
pub async fn get_rejected_value(app: App, caller: Caller, params: Params) -> Result<Vec<u8>> {
    app.rejected.value(&caller, params.path("id", "rejected record")?).await
}

/// Download a dead letter's whole value
#[utoipa::path(
    get, path = "/admin/dlq/{id}/value",
    responses((status = 200, body = RecordValue, content_type = "application/octet-stream")),
)]
pub async fn get_dead_letter_value(app: App, caller: Caller, params: Params) -> Result<Vec<u8>> {
    app.dead_letters.value(&caller, params.path("id", "dead letter")?).await
}

/// Take many rejected records in again
///
/// Oldest first, for 45 s at most. Those that are still of no use stay, with their new reasons.
#[utoipa::path(
    post, path = "/admin/rejected/reingest", request_body = Option<ReingestRequest>,
    responses((status = 200, body = Reingested)),
)]
pub async fn reingest_all(
    app: App,
    caller: Caller,
    Input(request): Input<ReingestRequest>,
) -> Reply<Reingested> {
    app.rejected.reingest_all(&caller, request).await.map(Json)
}

/// Take a rejected record in again
///
/// It leaves the list once it is stored. If it is still of no use, the answer is 422 and it stays.
#[utoipa::path(post, path = "/admin/rejected/{id}/reingest", responses((status = 202, body = Receipt)))]
pub async fn reingest(app: App, caller: Caller, params: Params) -> Result<(StatusCode, Json<Receipt>)> {
    let receipt = app.rejected.reingest(&caller, params.path("id", "rejected record")?).await?;
    Ok((StatusCode::ACCEPTED, Json(receipt)))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct DeadLetterQuery {
    #[serde(default, deserialize_with = "parameter::trimmed")]
    #[param(value_type = Option<String>)]
    tenant: Option<TenantId>,
    #[serde(default, deserialize_with = "parameter::trimmed")]
    topic: Option<String>,
    #[serde(default, deserialize_with = "parameter::trimmed")]
    error_class: Option<String>,
    #[serde(default, deserialize_with = "parameter::exact_not_empty")]
    subject: Option<String>,
    #[serde(default, deserialize_with = "parameter::moment")]
    #[param(value_type = Option<Moment>)]
    since: Option<DateTime<Utc>>,
    #[serde(default, deserialize_with = "parameter::moment")]
    #[param(value_type = Option<Moment>)]
    until: Option<DateTime<Utc>>,
}

/// List producers' dead letters, of every tenant, newest first
#[utoipa::path(
    get, path = "/admin/dlq",
    params(Paging, DeadLetterQuery),
    responses((status = 200, body = Page<DeadLetterView>)),
)]
pub async fn list_dead_letters(app: App, caller: Caller, params: Params) -> Reply<Page<DeadLetterView>> {
    let DeadLetterQuery { tenant, topic, error_class, subject, since, until } = params.query()?;
    let filter = DeadLetterFilter { tenant, topic, error_class, subject, since, until };
    app.dead_letters.list(&caller, &filter, params.page()?).await.map(Json)
}

/// Compare the broker, the catalog and the subscriptions now
#[utoipa::path(get, path = "/admin/drift", responses((status = 200, body = Drift)))]
pub async fn get_drift(app: App, caller: Caller) -> Reply<Arc<Drift>> {
    app.catalog.drift(&caller).await.map(Json)
}

/// Recover every subscription that failed in a range of time
///
/// For after an outage of your own. Each such subscription is resumed unless it is paused, its waiting retries become
/// due, and the jobs that gave up in that time are replayed. It goes on through a restart.
#[utoipa::path(
    post, path = "/admin/recover", request_body = RecoveryRequest,
    responses((status = 202, body = RecoveryView)),
)]
pub async fn create_recovery(
    app: App,
    caller: Caller,
    NewId(id): NewId,
    Input(request): Input<RecoveryRequest>,
) -> Result<(StatusCode, Json<RecoveryView>)> {
    Ok((StatusCode::ACCEPTED, Json(app.recoveries.start(&caller, id, request).await?)))
}

/// Get a recovery's progress
#[utoipa::path(get, path = "/admin/recover/{id}", responses((status = 200, body = RecoveryView)))]
pub async fn get_recovery(app: App, caller: Caller, params: Params) -> Reply<RecoveryView> {
    app.recoveries.get(&caller, params.path("id", "recovery")?).await.map(Json)
}

//! `/admin/rejected`, `/admin/dlq` and `/admin/drift`.

use std::sync::Arc;

use super::prelude::*;
use crate::time::moment::Moment;

/// List the records that the hub could not use, newest first
#[utoipa::path(get, path = "/admin/rejected", params(Paging), responses((status = 200, body = Page<RejectedView>)))]
pub async fn list_rejected(app: App, caller: Caller, params: Params) -> Reply<Page<RejectedView>> {
    app.rejected.list(&caller, params.only_page()?).await.map(Json)
}

/// Take a rejected record in again
///
/// It leaves the list once it is stored. If it is still of no use, the answer is 422 and it stays.
#[utoipa::path(post, path = "/admin/rejected/{id}/reingest", responses((status = 202, body = Receipt)))]
pub async fn reingest(app: App, caller: Caller, params: Params) -> Result<(StatusCode, Json<Receipt>)> {
    params.finish()?;
    let receipt = app.rejected.reingest(&caller, params.path("id", "rejected record")?).await?;
    Ok((StatusCode::ACCEPTED, Json(receipt)))
}

/// List producers' dead letters, of every tenant, newest first
#[utoipa::path(
    get, path = "/admin/dlq",
    params(
        Paging, ("tenant" = Option<String>, Query), ("topic" = Option<String>, Query),
        ("error_class" = Option<String>, Query), ("since" = Option<Moment>, Query), ("until" = Option<Moment>, Query),
    ),
    responses((status = 200, body = Page<DeadLetterView>)),
)]
pub async fn list_dead_letters(app: App, caller: Caller, mut params: Params) -> Reply<Page<DeadLetterView>> {
    let page = params.page()?;
    let filter = DeadLetterFilter {
        tenant: params.take("tenant")?,
        topic: params.take("topic")?,
        error_class: params.take("error_class")?,
        since: params.moment("since")?,
        until: params.moment("until")?,
    };
    params.finish()?;
    app.dead_letters.list(&caller, &filter, page).await.map(Json)
}

/// Compare the broker, the catalog and the subscriptions now
#[utoipa::path(get, path = "/admin/drift", responses((status = 200, body = Drift)))]
pub async fn get_drift(app: App, caller: Caller, params: Params) -> Reply<Arc<Drift>> {
    params.finish()?;
    app.catalog.drift(&caller).await.map(Json)
}

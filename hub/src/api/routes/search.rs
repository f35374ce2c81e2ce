//! `/v1/stored-events`.

use super::prelude::*;

/// Find stored events, newest first
///
/// An `id` or a `subject` is found at once. With neither, keep reading until `next_cursor` is null.
#[utoipa::path(
    get, path = "/v1/stored-events", params(Paging, EventFilter), responses((status = 200, body = Found)),
)]
pub async fn list_stored_events(app: App, caller: Caller, params: Params) -> Result<Response> {
    app.search.find(&caller, &params.query()?, params.page()?).await.map(body::respond)
}

/// Get a stored event, with its deliveries
#[utoipa::path(get, path = "/v1/stored-events/{ref}", responses((status = 200, body = StoredEvent)))]
pub async fn get_stored_event(app: App, caller: Caller, params: Params) -> Result<Response> {
    app.search.get(&caller, &params.path::<String>("ref", "event")?).await.map(body::respond)
}

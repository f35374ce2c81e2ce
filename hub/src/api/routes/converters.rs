//! A producer's converters.

use super::{plugins::PluginFile, prelude::*, producers::own_source};
use crate::event::major_of;

/// As a selector may name it.
const LONGEST_KEY: usize = crate::subscription::MAX_SELECTOR_BYTES;

/// The source, the event key and the major.
fn name_in(caller: &Caller, params: &Params) -> Result<(String, String, u32)> {
    let source = own_source(caller, params)?;
    let key = params.path::<String>("event_key", "converter")?.trim().to_owned();
    if key.is_empty()
        || key.len() > LONGEST_KEY
        || key.contains(|c: char| c.is_control() || c == '@' || c == '*')
    {
        return Err(Error::invalid("event_key", "must be one event's key, such as `transaction.posted`"));
    }
    let major = params.path::<String>("major", "converter")?;
    let major =
        major_of(&major).filter(|number| *number > 0 && !major.contains('.') && !major.trim().is_empty());
    Ok((
        source,
        key,
        major.ok_or_else(|| Error::invalid("major", "must be the major to convert from, such as 2"))?,
    ))
}

/// List the source's converters
#[utoipa::path(
    get, path = "/v1/producers/{source}/converters", params(Paging),
    responses((status = 200, description = "All of them, on one page.", body = Page<ConverterView>)),
)]
pub async fn list_converters(app: App, caller: Caller, params: Params) -> Reply<Page<ConverterView>> {
    let source = own_source(&caller, &params)?;
    params.page::<String>()?;
    app.converters.list(&caller, &source).await.map(Json)
}

/// Upload a converter
///
/// Its `transform` turns an event of this major into one of the major below, for the subscribers of that one. It is
/// refused if it fails on an example of the manifest's, or makes one that breaks the lower major's schema.
#[utoipa::path(
    put, path = "/v1/producers/{source}/converters/{event_key}/{major}",
    request_body(content = PluginFile, content_type = "application/octet-stream"),
    responses((status = 200, body = ConverterView)),
)]
pub async fn put_converter(
    app: App,
    caller: Caller,
    params: Params,
    request: Request,
) -> Reply<ConverterView> {
    let (source, event_key, major) = &name_in(&caller, &params)?;
    let file = body::read_plugin(&app, request).await?;
    app.converters
        .put(&caller, ConverterName { source, event_key, major: *major }, &file.bytes)
        .await
        .map(Json)
}

/// Get a converter, with its last failure
#[utoipa::path(
    get, path = "/v1/producers/{source}/converters/{event_key}/{major}",
    responses((status = 200, body = ConverterView)),
)]
pub async fn get_converter(app: App, caller: Caller, params: Params) -> Reply<ConverterView> {
    let (source, event_key, major) = &name_in(&caller, &params)?;
    app.converters.get(&caller, ConverterName { source, event_key, major: *major }).await.map(Json)
}

/// Delete a converter
///
/// Jobs that need it wait until it is uploaded again. Later events make none that would.
#[utoipa::path(delete, path = "/v1/producers/{source}/converters/{event_key}/{major}", responses((status = 204)))]
pub async fn delete_converter(app: App, caller: Caller, params: Params) -> Result<StatusCode> {
    let (source, event_key, major) = &name_in(&caller, &params)?;
    let name = ConverterName { source, event_key, major: *major };
    app.converters.delete(&caller, name).await.map(|()| StatusCode::NO_CONTENT)
}

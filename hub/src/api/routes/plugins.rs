//! `/v1/plugins` and `/admin/plugins`.

use super::prelude::*;

/// A WebAssembly component's bytes.
#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
#[expect(dead_code, reason = "it only describes a body")]
pub struct Wasm(Vec<u8>);

/// Upload a plugin
///
/// No subscription changes until it is saved again without the old `digest`.
#[utoipa::path(
    put, path = "/{name}",
    request_body(content = Wasm, content_type = "application/wasm"),
    responses((status = 200, body = PluginView)),
)]
pub async fn put_plugin(app: App, caller: Caller, params: Params, request: Request) -> Reply<PluginView> {
    let wasm = body::read_wasm(&app, request).await?;
    app.plugins.put(&caller, &params.path::<String>("name", "plugin")?, &wasm.bytes).await.map(Json)
}

/// Get a plugin
#[utoipa::path(get, path = "/{name}", responses((status = 200, body = PluginView)))]
pub async fn get_plugin(app: App, caller: Caller, params: Params) -> Reply<PluginView> {
    app.plugins.get(&caller, &params.path("name", "plugin")?).await.map(Json)
}

/// List plugins
#[utoipa::path(get, path = "/", params(Paging), responses((status = 200, body = Page<PluginView>)))]
pub async fn list_plugins(app: App, caller: Caller, params: Params) -> Reply<Page<PluginView>> {
    app.plugins.list(&caller, params.only_page()?).await.map(Json)
}

/// Delete a plugin that no subscription uses
#[utoipa::path(delete, path = "/{name}", responses((status = 204)))]
pub async fn delete_plugin(app: App, caller: Caller, params: Params) -> Result<StatusCode> {
    app.plugins.delete(&caller, &params.path("name", "plugin")?).await.map(|()| StatusCode::NO_CONTENT)
}

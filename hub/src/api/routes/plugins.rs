//! `/v1/plugins` and `/admin/plugins`.

use super::prelude::*;
use crate::subscription::Digest;

/// The bytes of a WebAssembly component or of a script. Any content type will do.
#[derive(ToSchema)]
#[schema(as = Wasm, value_type = String, format = Binary)]
#[expect(dead_code, reason = "it only describes a body")]
pub struct PluginFile(Vec<u8>);

/// Upload a plugin
///
/// It is a WebAssembly component or an ES module. No subscription changes until it is saved again without the old `digest`.
#[utoipa::path(
    put, path = "/{name}",
    request_body(content = PluginFile, content_type = "application/octet-stream"),
    responses((status = 200, body = PluginView)),
)]
pub async fn put_plugin(app: App, caller: Caller, params: Params, request: Request) -> Reply<PluginView> {
    let wasm = body::read_plugin(&app, request).await?;
    app.plugins.put(&caller, &params.path::<String>("name", "plugin")?, &wasm.bytes).await.map(Json)
}

/// Get a plugin
#[utoipa::path(get, path = "/{name}", responses((status = 200, body = PluginView)))]
pub async fn get_plugin(app: App, caller: Caller, params: Params) -> Reply<PluginView> {
    app.plugins.get(&caller, &params.path("name", "plugin")?).await.map(Json)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct SourceQuery {
    /// An earlier upload's. The default is the latest.
    #[serde(default, deserialize_with = "parameter::trimmed")]
    #[param(value_type = Option<String>)]
    digest: Option<Digest>,
}

/// Get the text of your own script
#[utoipa::path(
    get, path = "/{name}/source",
    params(SourceQuery),
    responses((status = 200, body = String, content_type = "text/plain")),
)]
pub async fn get_plugin_source(app: App, caller: Caller, params: Params) -> Result<String> {
    let SourceQuery { digest } = params.query()?;
    app.plugins.source(&caller, &params.path("name", "plugin")?, digest.as_ref()).await
}

/// List plugins
#[utoipa::path(get, path = "/", params(Paging), responses((status = 200, body = Page<PluginView>)))]
pub async fn list_plugins(app: App, caller: Caller, params: Params) -> Reply<Page<PluginView>> {
    app.plugins.list(&caller, params.page()?).await.map(Json)
}

/// Delete a plugin that no subscription uses
#[utoipa::path(delete, path = "/{name}", responses((status = 204)))]
pub async fn delete_plugin(app: App, caller: Caller, params: Params) -> Result<StatusCode> {
    app.plugins.delete(&caller, &params.path("name", "plugin")?).await.map(|()| StatusCode::NO_CONTENT)
}

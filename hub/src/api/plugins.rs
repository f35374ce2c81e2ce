//! `/v1/plugins` and `/admin/plugins`. The caller has no tenant under `/admin`, and so is the operator.

use std::sync::Arc;

use axum::{Json, body::Body, extract::State};
use chrono::{DateTime, Utc};
use http::{HeaderMap, StatusCode};
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    Api, Problem, Result,
    auth::Caller,
    body::{Held, Limit},
    query::{Page, Paging, Params},
};
use crate::{
    store::plugins::{Removal, UPLOADS_PER_PLUGIN, Upload},
    subscription::{Digest, PluginName},
    tenant::TenantId,
};

#[derive(Serialize, ToSchema)]
#[schema(as = Plugin)]
pub struct PluginView {
    name: PluginName,
    digest: Digest,
    hooks: Vec<String>,
    /// `tenant` or `operator`.
    owner: &'static str,
    uploaded_at: DateTime<Utc>,
}

/// A WebAssembly component's bytes.
#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
#[expect(dead_code, reason = "it only describes a body")]
pub struct Wasm(Vec<u8>);

impl From<Upload> for PluginView {
    fn from(Upload { owner, name, digest, hooks, uploaded_at }: Upload) -> Self {
        Self { name, digest, hooks, owner: if owner.is_empty() { "operator" } else { "tenant" }, uploaded_at }
    }
}

impl Api {
    pub async fn read_wasm(
        &self,
        tenant: Option<&TenantId>,
        headers: &HeaderMap,
        body: Body,
    ) -> Result<Held> {
        let limit = Limit { what: "a plugin's file", bytes: self.parts.config.plugins.file_bytes };
        self.read_body(tenant, headers, body, limit).await.map_err(|problem| {
            problem.advising(
                StatusCode::PAYLOAD_TOO_LARGE,
                "build it in release mode, with its symbols stripped",
            )
        })
    }

    pub async fn put_plugin(&self, caller: &Caller, name: &str, wasm: &[u8]) -> Result<Upload> {
        let name = name.parse().map_err(|why| Problem::invalid("name", why))?;
        self.refuse_installed(caller, &name)?;
        self.parts.plugins.upload(caller.tenant.as_ref(), &name, wasm).await?.ok_or_else(|| {
            let limit = self.parts.config.plugins.per_tenant;
            let uploads = limit * UPLOADS_PER_PLUGIN;
            Problem::invalid(
                "",
                format!("a tenant may have {limit} plugins and {uploads} kept uploads at most: delete one"),
            )
        })
    }

    pub async fn delete_plugin(&self, caller: &Caller, name: &PluginName) -> Result<()> {
        self.refuse_installed(caller, name)?;
        match self.parts.store.delete_plugin(caller.tenant.as_ref(), name).await? {
            Removal::Done => Ok(()),
            Removal::Missing => Err(Problem::not_found("plugin of yours")),
            Removal::InUse => Err(Problem::conflict("a subscription uses it: take it out of that first")),
        }
    }

    /// The next start would undo the change.
    fn refuse_installed(&self, caller: &Caller, name: &PluginName) -> Result<()> {
        match caller.tenant.is_none() && self.parts.installed_plugins.contains(name) {
            true => Err(Problem::new(
                StatusCode::CONFLICT,
                "it comes from STREAMING_HUB_PLUGIN_DIR: change it there",
            )),
            false => Ok(()),
        }
    }
}

/// Upload a plugin
///
/// No subscription changes until it is saved again without the old `digest`.
#[utoipa::path(
    put, path = "/{name}", operation_id = "putPlugin",
    request_body(content = Wasm, content_type = "application/wasm"),
    responses((status = 200, body = PluginView)),
)]
pub async fn put(
    State(api): State<Arc<Api>>,
    caller: Caller,
    params: Params,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<PluginView>> {
    let wasm = api.read_wasm(caller.tenant.as_ref(), &headers, body).await?;
    let upload = api.put_plugin(&caller, &params.path::<String>("name", "plugin")?, &wasm.bytes).await?;
    Ok(Json(upload.into()))
}

/// Get a plugin
#[utoipa::path(
    get, path = "/{name}", operation_id = "getPlugin", responses((status = 200, body = PluginView)),
)]
pub async fn get(State(api): State<Arc<Api>>, caller: Caller, params: Params) -> Result<Json<PluginView>> {
    let found =
        api.parts.store.find_plugin(caller.tenant.as_ref(), &params.path("name", "plugin")?, None).await?;
    Ok(Json(found.ok_or_else(|| Problem::not_found("plugin"))?.into()))
}

/// List plugins
#[utoipa::path(
    get, path = "/", operation_id = "listPlugins", params(Paging),
    responses((status = 200, body = Page<PluginView>)),
)]
pub async fn list(
    State(api): State<Arc<Api>>,
    caller: Caller,
    mut params: Params,
) -> Result<Json<Page<PluginView>>> {
    let (after, limit) = params.page()?;
    params.finish()?;
    let rows = api.parts.store.plugins(caller.tenant.as_ref(), after.as_ref(), limit + 1).await?;
    Ok(Json(Page::of(rows, limit, |row| row.name.clone(), PluginView::from)))
}

/// Delete a plugin that no subscription uses
#[utoipa::path(delete, path = "/{name}", operation_id = "deletePlugin", responses((status = 204)))]
pub async fn delete(State(api): State<Arc<Api>>, caller: Caller, params: Params) -> Result<StatusCode> {
    api.delete_plugin(&caller, &params.path("name", "plugin")?).await.map(|()| StatusCode::NO_CONTENT)
}

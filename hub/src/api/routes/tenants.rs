//! `/admin/tenants`, `/admin/subscriptions` and `/admin/keys`.

use super::prelude::*;
use crate::{
    subscription::{MAX_DOCUMENT_BYTES, Rules},
    tenant::TenantId,
};

const DOCUMENT: BodyLimit = BodyLimit { what: "a tenant's document", bytes: MAX_DOCUMENT_BYTES };

fn named(params: &Params) -> Result<TenantId> {
    params.path::<String>("tenant", "tenant")?.parse().map_err(|why| Error::invalid("tenant", why))
}

fn tagged(tenant: TenantView) -> impl IntoResponse {
    ([(header::ETAG, etag(tenant.version))], Json(tenant))
}

async fn revise(
    app: &Services,
    caller: &Caller,
    tenant: &TenantId,
    revision: Revision<'_>,
    if_match: &IfMatch,
) -> Result<TenantView> {
    let saved = app.tenants.revise(caller, tenant, revision, if_match).await?;
    // It has been saved, whether or not the warnings can be had.
    Ok(TenantView {
        warnings: app.samples.rule_warnings(caller, tenant, &saved.effective).await.unwrap_or_default(),
        ..saved
    })
}

/// Make a tenant, or replace its document
///
/// It is refused if it leaves out a rule that the tenant has: `null` removes one. Its rules take effect within 5 s,
/// for waiting jobs too.
#[utoipa::path(
    put, path = "/admin/tenants/{tenant}", request_body = Rules, params(Unchanged),
    responses((status = 200, body = TenantView)),
)]
pub async fn put_tenant(
    app: App,
    caller: Caller,
    params: Params,
    if_match: IfMatch,
    request: Request,
) -> Result<impl IntoResponse> {
    let document = body::read_json(&app, request, DOCUMENT).await?;
    revise(&app, &caller, &named(&params)?, Revision::Put(&document.bytes), &if_match).await.map(tagged)
}

/// Change a tenant's document
///
/// The body is a JSON merge patch.
#[utoipa::path(
    patch, path = "/admin/tenants/{tenant}", request_body = Rules, params(Unchanged),
    responses((status = 200, body = TenantView)),
)]
pub async fn patch_tenant(
    app: App,
    caller: Caller,
    params: Params,
    if_match: IfMatch,
    request: Request,
) -> Result<impl IntoResponse> {
    let patch = body::read_json(&app, request, DOCUMENT).await?;
    revise(&app, &caller, &named(&params)?, Revision::Patch(&patch.bytes), &if_match).await.map(tagged)
}

fn tagged_rules((rules, version): (Rules, i64)) -> impl IntoResponse {
    ([(header::ETAG, etag(version))], Json(rules))
}

/// Get the default rules
///
/// Each holds for every tenant that does not state that rule itself.
#[utoipa::path(get, path = "/admin/tenant-defaults", responses((status = 200, body = Rules)))]
pub async fn get_tenant_defaults(app: App, caller: Caller) -> Result<impl IntoResponse> {
    app.tenants.defaults(&caller).await.map(tagged_rules)
}

/// Replace the default rules
///
/// It is refused if it leaves out one of them: `null` removes one.
#[utoipa::path(
    put, path = "/admin/tenant-defaults", request_body = Rules, params(Unchanged),
    responses((status = 200, body = Rules)),
)]
pub async fn put_tenant_defaults(
    app: App,
    caller: Caller,
    if_match: IfMatch,
    request: Request,
) -> Result<impl IntoResponse> {
    let document = body::read_json(&app, request, DOCUMENT).await?;
    app.tenants.revise_defaults(&caller, Revision::Put(&document.bytes), &if_match).await.map(tagged_rules)
}

/// Change the default rules
///
/// The body is a JSON merge patch.
#[utoipa::path(
    patch, path = "/admin/tenant-defaults", request_body = Rules, params(Unchanged),
    responses((status = 200, body = Rules)),
)]
pub async fn patch_tenant_defaults(
    app: App,
    caller: Caller,
    if_match: IfMatch,
    request: Request,
) -> Result<impl IntoResponse> {
    let patch = body::read_json(&app, request, DOCUMENT).await?;
    app.tenants.revise_defaults(&caller, Revision::Patch(&patch.bytes), &if_match).await.map(tagged_rules)
}

/// Get a tenant
#[utoipa::path(get, path = "/admin/tenants/{tenant}", responses((status = 200, body = TenantView)))]
pub async fn get_tenant(app: App, caller: Caller, params: Params) -> Result<impl IntoResponse> {
    app.tenants.get(&caller, &named(&params)?).await.map(tagged)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct SortQuery {
    #[serde(default, deserialize_with = "parameter::trimmed")]
    #[param(inline)]
    sort: Option<TenantOrder>,
}

/// List tenants
///
/// Every tenant that has a document, a live key or a subscription. With `sort=backlog`, those that are
/// furthest behind come first, and then those with failing subscriptions.
#[utoipa::path(
    get, path = "/admin/tenants", params(Paging, SortQuery),
    responses((status = 200, body = Page<TenantView>)),
)]
pub async fn list_tenants(app: App, caller: Caller, params: Params) -> Reply<Page<TenantView>> {
    let order = params.query::<SortQuery>()?.sort.unwrap_or_default();
    app.tenants.list(&caller, order, TenantFilter::default(), params.page()?).await.map(Json)
}

/// Suspend a tenant
///
/// Its keys get 403 and its deliveries wait. Its events are still stored.
#[utoipa::path(post, path = "/admin/tenants/{tenant}/suspend", responses((status = 200, body = TenantView)))]
pub async fn suspend_tenant(app: App, caller: Caller, params: Params) -> Result<impl IntoResponse> {
    app.tenants.suspend(&caller, &named(&params)?, true).await.map(tagged)
}

/// Resume a suspended tenant
#[utoipa::path(post, path = "/admin/tenants/{tenant}/resume", responses((status = 200, body = TenantView)))]
pub async fn resume_tenant(app: App, caller: Caller, params: Params) -> Result<impl IntoResponse> {
    app.tenants.suspend(&caller, &named(&params)?, false).await.map(tagged)
}

/// Delete a tenant
///
/// Its keys and deliveries end at once, and its rules go too. When its status is `deleted`, the hub holds only its name.
#[utoipa::path(
    delete, path = "/admin/tenants/{tenant}",
    params(Unchanged),
    responses((status = 202, body = TenantView)),
)]
pub async fn delete_tenant(
    app: App,
    caller: Caller,
    params: Params,
    if_match: IfMatch,
) -> Result<impl IntoResponse> {
    Ok((StatusCode::ACCEPTED, Json(app.tenants.delete(&caller, &named(&params)?, &if_match).await?)))
}

/// Make a link to a tenant's portal
///
/// Show it in an `iframe`, or send the tenant to it. It opens that tenant's own pages, with no key.
#[utoipa::path(
    post, path = "/admin/tenants/{tenant}/portal", request_body = Option<PortalRequest>,
    responses((status = 201, body = PortalLink)),
)]
pub async fn create_portal(
    app: App,
    caller: Caller,
    params: Params,
    Input(request): Input<PortalRequest>,
) -> Result<impl IntoResponse> {
    Ok((StatusCode::CREATED, Json(app.portals.create(&caller, &named(&params)?, request).await?)))
}

/// Erase a subject's events, or one event
#[utoipa::path(
    post, path = "/admin/tenants/{tenant}/erasures", request_body = ErasureRequest,
    responses((status = 202, body = ErasureView)),
)]
pub async fn create_erasure(
    app: App,
    caller: Caller,
    params: Params,
    NewId(id): NewId,
    request: Request,
) -> Result<impl IntoResponse> {
    let limit = BodyLimit { what: "an erasure", bytes: 2 * MAX_ATTRIBUTE_BYTES };
    let request = body::read_json(&app, request, limit).await?.object()?;
    Ok((StatusCode::ACCEPTED, Json(app.erasures.start(&caller, &named(&params)?, id, request).await?)))
}

/// List a tenant's erasures, newest first
#[utoipa::path(
    get, path = "/admin/tenants/{tenant}/erasures", params(Paging),
    responses((status = 200, body = Page<ErasureView>)),
)]
pub async fn list_erasures(app: App, caller: Caller, params: Params) -> Reply<Page<ErasureView>> {
    let page = params.page()?;
    app.erasures.list(&caller, &named(&params)?, page).await.map(Json)
}

/// Get an erasure
#[utoipa::path(get, path = "/admin/tenants/{tenant}/erasures/{id}", responses((status = 200, body = ErasureView)))]
pub async fn get_erasure(app: App, caller: Caller, params: Params) -> Reply<ErasureView> {
    app.erasures.get(&caller, &named(&params)?, params.path("id", "erasure")?).await.map(Json)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct TenantQuery {
    #[serde(default, deserialize_with = "parameter::not_empty")]
    #[param(value_type = Option<String>)]
    tenant: Option<TenantId>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct FailingQuery {
    /// Only those whose `state` is `failing`.
    #[serde(default, deserialize_with = "parameter::switch")]
    failing: Option<bool>,
}

/// List the subscriptions of every tenant, with their health, newest first
#[utoipa::path(
    get, path = "/admin/subscriptions",
    params(Paging, TenantQuery, FailingQuery),
    responses((status = 200, body = Page<WatchedSubscription>)),
)]
pub async fn list_all_subscriptions(
    app: App,
    caller: Caller,
    params: Params,
) -> Reply<Page<WatchedSubscription>> {
    let TenantQuery { tenant } = params.query()?;
    let failing = params.query::<FailingQuery>()?.failing.unwrap_or_default();
    app.health.of_all(&caller, tenant.as_ref(), failing, params.page()?).await.map(Json)
}

/// Make a key for a tenant
///
/// The answer has the `key`, which is not shown again.
#[utoipa::path(post, path = "/admin/keys", request_body = KeyRequest, responses((status = 201, body = CreatedKey)))]
pub async fn create_key(
    app: App,
    caller: Caller,
    Input(request): Input<KeyRequest>,
) -> Result<impl IntoResponse> {
    let created = app.keys.create(&caller, request).await?;
    Ok((
        StatusCode::CREATED,
        [(header::LOCATION, format!("/admin/keys/{}", created.details.id))],
        Json(created),
    ))
}

/// List tenants' keys, without their secrets
#[utoipa::path(
    get, path = "/admin/keys", params(Paging, TenantQuery),
    responses((status = 200, body = Page<ApiKey>)),
)]
pub async fn list_keys(app: App, caller: Caller, params: Params) -> Reply<Page<ApiKey>> {
    let TenantQuery { tenant } = params.query()?;
    app.keys.list(&caller, tenant.as_ref(), params.page()?).await.map(Json)
}

/// Revoke a tenant's key
///
/// Every replica refuses it within 5 s. The tenant's deliveries go on: suspend or delete the tenant to end them.
#[utoipa::path(delete, path = "/admin/keys/{id}", responses((status = 204)))]
pub async fn revoke_key(app: App, caller: Caller, params: Params) -> Result<StatusCode> {
    app.keys.revoke(&caller, &params.path::<String>("id", "key")?).await.map(|()| StatusCode::NO_CONTENT)
}

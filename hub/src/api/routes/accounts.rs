//! The usage and the audit trail.

use super::prelude::*;
use crate::tenant::TenantId;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct OfTenant {
    #[serde(default, deserialize_with = "parameter::not_empty")]
    #[param(value_type = Option<String>)]
    tenant: Option<TenantId>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct OfTarget {
    /// Such as a subscription's id, or a plugin's name.
    #[serde(default, deserialize_with = "parameter::not_empty")]
    target: Option<String>,
}

/// List your usage by day, latest first
///
/// It has each day in UTC that the range touches, and is a minute behind at most.
#[utoipa::path(get, path = "/v1/usage", params(Paging, Period), responses((status = 200, body = Page<Usage>)))]
pub async fn list_usage(app: App, caller: Caller, params: Params) -> Reply<Page<Usage>> {
    app.accounts.usage(&caller, None, params.query()?, params.page()?).await.map(Json)
}

/// List the tenants' usage by day, latest first
///
/// Unlike a tenant's own, it counts the events that are withheld from the tenant.
#[utoipa::path(get, path = "/admin/usage", params(Paging, OfTenant, Period), responses((status = 200, body = Page<Usage>)))]
pub async fn list_all_usage(app: App, caller: Caller, params: Params) -> Reply<Page<Usage>> {
    let OfTenant { tenant } = params.query()?;
    app.accounts.usage(&caller, tenant.as_ref(), params.query()?, params.page()?).await.map(Json)
}

/// List who changed what of yours, newest first
#[utoipa::path(get, path = "/v1/audit", params(Paging, OfTarget, Period), responses((status = 200, body = Page<AuditEntry>)))]
pub async fn list_audit(app: App, caller: Caller, params: Params) -> Reply<Page<AuditEntry>> {
    let OfTarget { target } = params.query()?;
    app.accounts.audit(&caller, (None, target.as_deref()), params.query()?, params.page()?).await.map(Json)
}

/// List who changed what, newest first
#[utoipa::path(
    get, path = "/admin/audit", params(Paging, OfTenant, OfTarget, Period),
    responses((status = 200, body = Page<AuditEntry>)),
)]
pub async fn list_all_audit(app: App, caller: Caller, params: Params) -> Reply<Page<AuditEntry>> {
    let (OfTenant { tenant }, OfTarget { target }) = (params.query()?, params.query()?);
    app.accounts
        .audit(&caller, (tenant.as_ref(), target.as_deref()), params.query()?, params.page()?)
        .await
        .map(Json)
}

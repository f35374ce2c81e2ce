//! For operators with the `manage` scope: what can be done to a tenant.

use crate::console::prelude::*;

fn back_to(tenant: &TenantId) -> Done {
    Done::at(path_of(tenant.as_str()))
}

/// A tenant that exists is only opened, so that its rules stay.
pub async fn create(app: App, caller: Caller, form: Form) -> Result<Done> {
    let tenant: TenantId = form.get("tenant").parse().map_err(|why| Error::invalid("tenant", why))?;
    match app.tenants.get(&caller, &tenant).await {
        Err(error) if error.status == StatusCode::NOT_FOUND => {
            app.tenants.revise(&caller, &tenant, Revision::Put(b"{}"), &IfMatch(Some(etag(0)))).await?
        }
        found => found?,
    };
    Ok(back_to(&tenant))
}

pub async fn ask_to_suspend(caller: Caller, params: Params) -> Result<HtmlPage> {
    let tenant = named(&params)?;
    let (here, effect) = (
        path_of(tenant.as_str()),
        "Its keys and its portals stop working, and its deliveries wait until it is resumed. Its events are still stored.",
    );
    let form = change(&caller, &format!("{here}/suspend"), confirmation(effect, "Suspend it", &here));
    Ok(HtmlPage::new("Suspend", html! { h1 { "Suspend the tenant " (tenant) "?" } (form) }))
}

pub async fn suspend(app: App, caller: Caller, params: Params) -> Result<Done> {
    let tenant = named(&params)?;
    app.tenants.suspend(&caller, &tenant, true).await.map(|_| back_to(&tenant).saying("Suspended."))
}

pub async fn resume(app: App, caller: Caller, params: Params) -> Result<Done> {
    let tenant = named(&params)?;
    app.tenants.suspend(&caller, &tenant, false).await.map(|_| back_to(&tenant).saying("Resumed."))
}

pub async fn ask_to_delete(caller: Caller, params: Params) -> Result<HtmlPage> {
    let tenant = named(&params)?;
    let (here, effect) = (
        path_of(tenant.as_str()),
        "Its keys and deliveries end at once, and all its events and subscriptions are erased for good. \
         Its rules go too: if you make it again, it has only the defaults.",
    );
    let form = change(&caller, &format!("{here}/delete"), confirmation(effect, "Delete it", &here));
    Ok(HtmlPage::new("Delete", html! { h1 { "Delete the tenant " (tenant) "?" } (form) }))
}

pub async fn delete(app: App, caller: Caller, params: Params) -> Result<Done> {
    let tenant = named(&params)?;
    app.tenants.delete(&caller, &tenant, &IfMatch::default()).await.map(|_| back_to(&tenant))
}

pub async fn open_portal(app: App, caller: Caller, params: Params, form: Form) -> Result<Done> {
    let (tenant, read_only) = (named(&params)?, form.given("may_change").is_none());
    let request = PortalRequest { expires: None, read_only, actor: Some(caller.actor().into()) };
    let PortalLink { url, expires_at, .. } = app.portals.create(&caller, &tenant, request).await?;
    let body = html! {
        h1 { "The portal of " (tenant) }
        section.card {
            p { "The link works once, within ten minutes. The portal then lasts until " (time(expires_at)) "." }
            div.actions { a.button.primary href=(url) { "Go in" } a.button href=(path_of(tenant.as_str())) { "Back to the tenant" } }
        }
    };
    Ok(back_to(&tenant).showing(HtmlPage::new("Portal", body)))
}

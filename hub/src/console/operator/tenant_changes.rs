//! For operators with the `manage` scope: what can be done to a tenant.

use super::tenants::{named, path_of, rules_form};
use crate::console::{prelude::*, tenant::editor::outdated};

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

pub async fn save_rules(app: App, caller: Caller, params: Params, form: Form) -> Result<Done> {
    let tenant = named(&params)?;
    let current = app.tenants.get(&caller, &tenant).await?;
    if rules_form(&current).get("rules") == form.get("rules") && !current.status.is_deleted() {
        return Ok(back_to(&tenant));
    }
    let seen = IfMatch(Some(form.get("seen").into()));
    match app.tenants.revise(&caller, &tenant, Revision::Put(form.get("rules").as_bytes()), &seen).await {
        Err(error) if error.status == StatusCode::PRECONDITION_FAILED => Err(outdated("tenant")),
        saved => saved.map(|_| back_to(&tenant)).map_err(|error| error.at("rules")),
    }
}

pub async fn suspend(app: App, caller: Caller, params: Params) -> Result<Done> {
    let tenant = named(&params)?;
    app.tenants.suspend(&caller, &tenant, true).await.map(|_| back_to(&tenant))
}

pub async fn resume(app: App, caller: Caller, params: Params) -> Result<Done> {
    let tenant = named(&params)?;
    app.tenants.suspend(&caller, &tenant, false).await.map(|_| back_to(&tenant))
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

pub async fn create_key(app: App, caller: Caller, params: Params, form: Form) -> Result<Done> {
    let (tenant, name, expires) =
        (named(&params)?, form.given("name").map(String::from), form.duration("expires")?);
    let scopes = vec![form.get("scopes").into()];
    let request = KeyRequest { scopes, tenant: tenant.to_string(), source: None, name, expires };
    let CreatedKey { key, .. } = app.keys.create(&caller, request).await?;
    let body = html! {
        h1 { "A new key for " (tenant) }
        section.card {
            (labelled("Key", html! { input.secret readonly value=(key); }, "Copy it now: it is not shown again."))
            a.button.primary href=(path_of(tenant.as_str())) { "Back to the tenant" }
        }
    };
    Ok(back_to(&tenant).showing(HtmlPage::new("A new key", body)))
}

pub async fn ask_to_revoke(caller: Caller, params: Params) -> Result<HtmlPage> {
    let (here, id) = (path_of(named(&params)?.as_str()), params.path::<String>("id", "key")?);
    if !id.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return Err(Error::not_found("key"));
    }
    let controls = confirmation("It stops working within 5 s. Deliveries go on.", "Revoke it", &here);
    let form = change(&caller, &format!("{here}/keys/{id}/revoke"), controls);
    Ok(HtmlPage::new("Revoke", html! { h1 { "Revoke the key " (id) "?" } (form) }))
}

pub async fn revoke_key(app: App, caller: Caller, params: Params) -> Result<Done> {
    app.keys.revoke(&caller, &params.path::<String>("id", "key")?).await?;
    Ok(back_to(&named(&params)?))
}

pub async fn erase(
    app: App,
    caller: Caller,
    params: Params,
    NewId(erasure): NewId,
    form: Form,
) -> Result<Done> {
    form.given("confirmed").ok_or_else(|| Error::invalid("confirmed", "must be ticked"))?;
    let (tenant, [subject, source, id]) =
        (named(&params)?, ["subject", "source", "id"].map(|name| form.given_exactly(name)));
    app.erasures.start(&caller, &tenant, erasure, ErasureRequest { subject, source, id }).await?;
    Ok(back_to(&tenant))
}

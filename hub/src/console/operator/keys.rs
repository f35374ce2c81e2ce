//! A tenant's keys.

use crate::console::prelude::*;

pub async fn section(
    app: &Services,
    caller: &Caller,
    tenant: &TenantId,
    params: &mut Params,
) -> Result<Markup> {
    let (page, here) =
        (app.keys.list(caller, Some(tenant), paging(params)?).await?, path_of(tenant.as_str()));
    let rows = page.items.iter().map(|key| {
        [
            html! { (key.name.as_deref().unwrap_or_default()) small { (key.id) } },
            html! { (key.scopes.join(", ")) },
            time(key.created_at),
            key.expires_at.map_or(html! { "never" }, time),
            html! {
            @if key.revoked_at.is_some() { (badge("revoked")) }
            @else if key.expires_at.is_some_and(|end| end <= chrono::Utc::now()) { (badge("expired")) }
            @else { a.button href={ (here) "/keys/" (key.id) "/revoke" } { "Revoke" } } },
        ]
    });
    let form = Form::default();
    let controls = html! {
        div.inline {
            (form.text("name", "Key's name", "", ""))
            (form.choice("scopes", "It may", &[("tenant", "Subscribe"), ("read", "Only read"), ("producer", "Publish")]))
            (form.text("expires", "Expires after", "never", ""))
            button { "Make a key" }
        }
    };
    Ok(html! {
        section.card {
            h2 { "Keys" }
            @if !page.items.is_empty() { (table(["Key", "Scopes", "Made", "Expires", ""], rows)) }
            (pager(&here, &form, page.next_cursor.as_deref()))
            (change(caller, &format!("{here}/keys"), controls))
        }
    })
}

pub async fn create(app: App, caller: Caller, params: Params, form: Form) -> Result<Done> {
    let (tenant, name, expires) =
        (named(&params)?, form.given("name").map(String::from), form.duration("expires")?);
    let scopes = vec![form.get("scopes").into()];
    let request = KeyRequest { scopes, tenant: tenant.to_string(), source: None, name, expires };
    let CreatedKey { key, .. } = app.keys.create(&caller, request).await?;
    let body = html! {
        h1 { "A new key for " (tenant) }
        section.card {
            (copyable("Key", &key, "Copy it now: it is not shown again."))
            a.button.primary href=(path_of(tenant.as_str())) { "Back to the tenant" }
        }
    };
    Ok(Done::at(path_of(tenant.as_str())).showing(HtmlPage::new("A new key", body)))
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

pub async fn revoke(app: App, caller: Caller, params: Params) -> Result<Done> {
    app.keys.revoke(&caller, &params.path::<String>("id", "key")?).await?;
    Ok(Done::at(path_of(named(&params)?.as_str())).saying("The key is revoked."))
}

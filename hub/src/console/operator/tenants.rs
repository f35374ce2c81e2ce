//! For operators: how the tenants are doing, and each one's rules, keys and erasures.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{
    console::prelude::*,
    event::indent,
    subscription::{Rules, TenantStatus},
};

pub const PATH: &str = "tenants";

pub fn path_of(tenant: &str) -> String {
    format!("{PATH}/{}", utf8_percent_encode(tenant, NON_ALPHANUMERIC))
}

pub fn named(params: &Params) -> Result<TenantId> {
    params.path("tenant", "tenant")
}

pub async fn list(app: App, caller: Caller, mut params: Params) -> Result<HtmlPage> {
    let page = app.tenants.list(&caller, TenantOrder::Backlog, paging(&mut params)?).await?;
    let rows = page.items.iter().map(|view| {
        [
            html! { a.name href=(path_of(&view.tenant)) { (view.tenant) } small { (view.name.as_deref().unwrap_or_default()) } },
            html! { (badge(view.status)) @if view.transform_error.is_some() { small { "Its transform has failed" } } },
            html! { (view.subscriptions) },
            html! { @if view.failing > 0 { span.badge.bad { (view.failing) } } @else { "0" } },
            html! { (view.backlog) },
            html! { (age(view.oldest_age_ms)) },
        ]
    });
    let controls = html! { div.inline { (Form::default().text("tenant", "Tenant", "acme", "")) button { "Open or create" } } };
    let body = html! {
        header { h1 { "Tenants" } @if caller.scope() == Scope::Manage { (change(&caller, PATH, controls)) } }
        p.quiet { "The largest backlog comes first, and then the most failing subscriptions." }
        (table(["Tenant", "Status", "Subscriptions", "Failing", "Backlog", "Oldest waiting"], rows))
        (pager(PATH, &Form::default(), page.next_cursor.as_deref()))
    };
    Ok(HtmlPage::new("Tenants", body))
}

/// The rules as the form shows them.
pub fn rules_form(view: &TenantView) -> Form {
    let rules = serde_json::to_string(&Rules { name: view.name.clone(), ..view.document.clone() })
        .ok()
        .and_then(|rules| indent(&rules));
    Form::of(&[("rules", rules.as_deref()), ("seen", Some(&etag(view.version)))])
}

pub async fn show(app: App, caller: Caller, mut params: Params) -> Result<HtmlPage> {
    let tenant = named(&params)?;
    let (view, here) = (app.tenants.get(&caller, &tenant).await?, path_of(tenant.as_str()));
    let failing = app.health.of_all(&caller, Some(&tenant), true, Paging::first(PAGE_ROWS)).await?.items;
    let failing = Vec::from_iter(failing.iter().map(|one| {
        [
            html! { (one.name.as_deref().unwrap_or_default()) small { (one.id) } },
            html! { (one.hosts.join(", ")) },
            html! { (one.health.backlog) },
            html! { (one.health.waiting_reason.as_deref().or(one.health.last_error.as_deref()).unwrap_or_default()) },
        ]
    }));
    let (form, may_manage) = (rules_form(&view), caller.scope() == Scope::Manage);
    let (at, is_live) = (|tail| format!("{here}/{tail}"), !view.status.is_deleted());
    let rules = html! {
        (form.hidden("seen"))
        (form.lines("rules", "Its document, in JSON", "", "A rule that it does not state comes from the defaults, and `null` removes one. A change takes effect within 5 s."))
        button.primary { @if is_live { "Save the rules" } @else { "Make it again" } }
    };
    let body = html! {
        nav.trail aria-label="Breadcrumb" { a href=(PATH) { "Tenants" } }
        header {
            h1 { (tenant) " " (badge(view.status)) }
            @if may_manage && is_live {
                div.actions {
                    @if view.status == TenantStatus::Active { (action(&caller, &at("suspend"), "Suspend")) }
                    @else { (action(&caller, &at("resume"), "Resume")) }
                    a.button href=(at("delete")) { "Delete" }
                }
            }
        }
        @if let (Some(error), Some(at)) = (&view.transform_error, view.transform_error_at) { p.notice.bad { (time(at)) ": " (error) } }
        dl.stats {
            (stat("Subscriptions", view.subscriptions)) (stat("Failing", view.failing))
            (stat("Backlog", view.backlog)) (stat("Oldest waiting", age(view.oldest_age_ms)))
        }
        @if !failing.is_empty() { h2 { "Its newest failing subscriptions" } (table(["Subscription", "Hosts", "Backlog", "Last error"], failing)) }
        section.card {
            h2 { "Rules" }
            @if may_manage { (change(&caller, &at("rules"), rules)) } @else { (payload(form.get("rules").as_bytes())) }
        }
        @if may_manage && is_live {
            (keys(&app, &caller, &tenant, &mut params).await?)
            (erasures(&app, &caller, &tenant).await?)
        }
    };
    Ok(HtmlPage::new(tenant.as_str(), body))
}

async fn keys(app: &Services, caller: &Caller, tenant: &TenantId, params: &mut Params) -> Result<Markup> {
    let (page, here) =
        (app.keys.list(caller, Some(tenant), paging(params)?).await?, path_of(tenant.as_str()));
    let rows = page.items.iter().map(|key| {
        [
            html! { (key.name.as_deref().unwrap_or_default()) small { (key.id) } },
            html! { (key.scopes.join(", ")) },
            time(key.created_at),
            key.expires_at.map_or(html! { "never" }, time),
            html! { @if key.revoked_at.is_some() { (badge("revoked")) } @else { a.button href={ (here) "/keys/" (key.id) "/revoke" } { "Revoke" } } },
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

async fn erasures(app: &Services, caller: &Caller, tenant: &TenantId) -> Result<Markup> {
    let (latest, form) =
        (app.erasures.list(caller, tenant, Paging::first(PAGE_ROWS)).await?.items, Form::default());
    let rows = latest.iter().map(|one| [time(one.requested_at), badge(one.status), html! {
        (one.erased)
        @if one.unowned_records > 0 { small { (one.unowned_records) " records that name no tenant fit it too, and were kept: " (one.unowned.join(", ")) } }
    }]);
    let list = html! { @if !latest.is_empty() { (table(["Asked for", "Status", "Events erased"], rows)) } };
    let controls = html! {
        div.row {
            (form.text("subject", "Every event of this subject", "", ""))
            (form.text("source", "Or one event: its source", "", "")) (form.text("id", "And its id", "", ""))
        }
        (form.tick("confirmed", "I know that this cannot be undone"))
        button.danger { "Erase" }
    };
    Ok(html! {
        section.card {
            h2 { "Latest erasures" }
            (live(latest.iter().any(|one| one.status == ErasureStatus::Running), list))
            (change(caller, &format!("{}/erasures", path_of(tenant.as_str())), controls))
        }
    })
}

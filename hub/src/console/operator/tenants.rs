//! For operators: how the tenants are doing, and each one's page.

use super::{accounts, erasures, keys, rules};
use crate::{console::prelude::*, subscription::TenantStatus};

pub async fn list(app: App, caller: Caller, mut params: Params) -> Result<HtmlPage> {
    let form = Form::of_query(&mut params, &["q", "state"])?;
    let filter = TenantFilter { text: form.given("q"), state: form.given("state") };
    let states = ["failing"].into_iter().chain(TenantStatus::ALL.iter().map(|status| status.as_str()));
    let page = app.tenants.list(&caller, TenantOrder::Backlog, filter, paging(&mut params)?).await?;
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
    let controls = html! { div.inline { (Form::default().text("tenant", "Tenant", "acme", "")) button { "Open or create" } a.button href=(rules::DEFAULTS) { "Defaults" } } };
    let body = html! {
        header { h1 { "Tenants" } @if caller.scope() == Scope::Manage { (change(&caller, TENANTS, controls)) } }
        p.quiet { "The largest backlog comes first, and then the most failing subscriptions." }
        (filter_bar(TENANTS, html! { (form.text("q", "Id or name", "", "")) (form.one_of("state", "State", states)) }))
        @if page.items.is_empty() { (no_rows(TENANTS, &form, empty("No tenants yet", html! { "One shows here once it has rules, a key or a subscription." }))) }
        @else { (table(["Tenant", "Status", "Subscriptions", "Failing", "Backlog", "Oldest waiting"], rows)) }
        (pager(TENANTS, &form, page.next_cursor.as_deref()))
    };
    Ok(HtmlPage::new("Tenants", body))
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
    let (may_manage, is_live) = (caller.scope() == Scope::Manage, !view.status.is_deleted());
    let at = |tail| format!("{here}/{tail}");
    let standing = html! {
        header {
            h1 { (tenant) " " (badge(view.status)) @if view.over_limit { " " span.badge.warn { "over a limit" } } }
            @if may_manage && is_live {
                div.actions {
                    @if view.status == TenantStatus::Active { a.button href=(at("suspend")) { "Suspend" } }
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
    };
    let portal = html! {
        div.card {
            h2 { "Its portal" }
            (Form::default().tick("may_change", "Let me change things there. The audit trail names me"))
            button { "Open its portal" }
        }
    };
    let body = html! {
        nav.trail aria-label="Breadcrumb" { a href=(TENANTS) { "Tenants" } }
        (live("standing", view.status == TenantStatus::Deleting, standing))
        (warnings(&app.samples.rule_warnings(&caller, &tenant, &view.effective).await?))
        @if !failing.is_empty() { h2 { "Its newest failing subscriptions" } (table(["Subscription", "Hosts", "Backlog", "Last error"], failing)) }
        (accounts::usage(&app, &caller, &tenant).await?)
        (rules::section(&app, &caller, &view).await?)
        @if may_manage && is_live {
            (keys::section(&app, &caller, &tenant, &mut params).await?)
            @if view.status == TenantStatus::Active { (change(&caller, &at("portal"), portal)) }
            (accounts::latest_events(&app, &caller, &tenant).await?)
            (erasures::section(&app, &caller, &tenant).await?)
        }
        (accounts::latest_changes(&app, &caller, &tenant).await?)
    };
    Ok(HtmlPage::new(tenant.as_str(), body))
}

//! What a tenant has been doing: its usage, its events and its audit trail.

use chrono::{TimeDelta, Utc};

use crate::console::{prelude::*, tenant::events};

const DAYS: i64 = 30;
/// The rows of a list that has a page of its own.
const GLIMPSE: i64 = 5;
const SHOWN_CHARACTERS: usize = 200;

pub async fn usage(app: &Services, caller: &Caller, tenant: &TenantId) -> Result<Markup> {
    let since = Utc::now() - TimeDelta::days(DAYS - 1);
    let days = app
        .accounts
        .usage(caller, Some(tenant), Period { since: Some(since), until: None }, Paging::first(DAYS + 1))
        .await?
        .items;
    let chart = |title: &str, names, counts: fn(&Usage) -> [i64; 2]| {
        let bar = |day: chrono::NaiveDate| {
            (day.format("%b %-d").to_string(), days.iter().find(|it| it.day == day).map_or([0, 0], counts))
        };
        let bars = since.date_naive().iter_days().take(DAYS as usize).map(bar).collect();
        html! { section.card { h2 { (title) } (Chart { names, bars }.figure()) } }
    };
    let [stored, bytes, delivered] =
        [|day: &Usage| day.stored, |day: &Usage| day.bytes, |day: &Usage| day.delivered]
            .map(|of| days.iter().map(of).sum::<i64>());
    Ok(html! {
        div.pair {
            (chart(&format!("{stored} events in {DAYS} days, {:.1} MB", bytes as f64 / 1e6), ["stored", "rejected"], |day| [day.stored, day.rejected]))
            (chart(&format!("{delivered} delivered in {DAYS} days"), ["delivered", "failed or expired"], |day| [day.delivered, day.failed + day.expired]))
        }
    })
}

fn events_of(tenant: &TenantId) -> String {
    format!("{}/events", path_of(tenant.as_str()))
}

pub async fn latest_events(app: &Services, caller: &Caller, tenant: &TenantId) -> Result<Markup> {
    let (path, find) = (events_of(tenant), async {
        app.search
            .find(
                &app.access.as_reader_of(caller, tenant).await?,
                &EventFilter::default(),
                Paging::first(GLIMPSE),
            )
            .await
    });
    Ok(html! {
        section.card {
            header { h2 { "Its latest events, as it sees them" } a.button href=(path) { "Search its events" } }
            @match find.await {
                Ok((found, _share)) => (events::results(&path, &found, &Form::default())),
                Err(refusal) => p.quiet { "They cannot be shown: " (prose(&refusal.detail)) "." },
            }
        }
    })
}

fn under(tenant: &TenantId, HtmlPage { title, body }: HtmlPage) -> HtmlPage {
    let trail = html! { nav.trail aria-label="Tenant" { a href=(TENANTS) { "Tenants" } " / " a href=(path_of(tenant.as_str())) { (tenant) } } };
    HtmlPage::new(title, html! { (trail) (body) })
}

pub async fn search_events(app: App, caller: Caller, params: Params) -> Result<(StatusCode, HtmlPage)> {
    let tenant = named(&params)?;
    let (status, page) = events::search_at(
        &app,
        &app.access.as_reader_of(&caller, &tenant).await?,
        params,
        &events_of(&tenant),
    )
    .await?;
    Ok((status, under(&tenant, page)))
}

pub async fn show_event(app: App, caller: Caller, params: Params) -> Result<HtmlPage> {
    let tenant = named(&params)?;
    let page = events::show_under(
        &app,
        &app.access.as_reader_of(&caller, &tenant).await?,
        &params,
        &events_of(&tenant),
    )
    .await?;
    Ok(under(&tenant, page))
}

fn entries(all: &[AuditEntry]) -> Markup {
    let short = |json: &str| html! { code { (format!("{json:.SHOWN_CHARACTERS$}")) @if json.chars().count() > SHOWN_CHARACTERS { "…" } } };
    let rows = all.iter().map(|entry| {
        [
            time(entry.at),
            html! { (entry.actor) },
            html! { (entry.action) small { (entry.target) } },
            html! {
                @if !entry.changes.is_empty() {
                    details {
                        summary { (entry.changes.len()) @if entry.changes.len() == 1 { " field" } @else { " fields" } }
                        @for change in &entry.changes { p { (change.field) ": " (short(change.old.get())) " → " (short(change.new.get())) } }
                    }
                }
            },
        ]
    });
    html! { @if !all.is_empty() { (table(["When", "Who", "What", "Changes"], rows)) } }
}

pub async fn latest_changes(app: &Services, caller: &Caller, tenant: &TenantId) -> Result<Markup> {
    let latest = app
        .accounts
        .audit(caller, (Some(tenant), None), Period::default(), Paging::first(GLIMPSE))
        .await?
        .items;
    Ok(html! {
        section.card {
            header { h2 { "Audit trail" } a.button href={ (path_of(tenant.as_str())) "/audit" } { "See all of it" } }
            (entries(&latest))
        }
    })
}

pub async fn audit_page(app: App, caller: Caller, mut params: Params) -> Result<HtmlPage> {
    let (tenant, form) = (named(&params)?, Form::of_query(&mut params, &["target", "since", "until"])?);
    let ([since, until], here) = (form.range()?, format!("{}/audit", path_of(tenant.as_str())));
    let page = app
        .accounts
        .audit(&caller, (Some(&tenant), form.given("target")), Period { since, until }, paging(&mut params)?)
        .await?;
    let body = html! {
        h1 { "Audit trail" }
        (filter_bar(&here, html! {
            (form.text("target", "Id or name of what was changed", "", "")) (form.time("since", "From (UTC)", "")) (form.time("until", "Until (UTC)", ""))
        }))
        (entries(&page.items))
        @if page.items.is_empty() { (no_rows(&here, &form, empty("Nothing has been changed", html! { "Each change shows here, with who made it." }))) }
        (pager(&here, &form, page.next_cursor.as_deref()))
    };
    Ok(under(&tenant, HtmlPage::new("Audit trail", body)))
}

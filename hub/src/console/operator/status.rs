//! For operators: readiness and lag, producers, and drift.

use axum::Extension;

use crate::{api::gate::SignedIn, config::VERSION, console::prelude::*};

pub const STATUS: &str = "/status";

pub async fn status(app: App, Extension(SignedIn(principal)): Extension<SignedIn>) -> Result<HtmlPage> {
    let caller = app.access.admit(principal, &[Scope::Admin]).await?;
    let lag = app.replica.lag(&caller).await?;
    let (report, pool, config) = (app.replica.readiness(), app.replica.pool(), &app.config);
    let checks = report.checks.iter().map(|(name, check)| {
        [html! { strong { (name) } }, badge(word(&check.status)), html! { (check.detail) }]
    });
    let body = html! {
        h1 { "Status " (badge(word(&report.status))) }
        dl.stats {
            (stat("Deliveries waiting", lag.backlog.map_or("unknown".into(), |backlog| backlog.to_string())))
            (stat("Records behind", lag.topics.values().sum::<u64>()))
            (stat("Connections", format!("{} of {}", pool.open, pool.max)))
            (stat("Role", config.service.role))
            (stat("Up for", roughly(app.replica.started.elapsed())))
            (stat("Version", VERSION))
        }
        h2 { "Readiness of the replica that answered" }
        (table(["Check", "State", "Detail"], checks))
        h2 { "Consumer lag" }
        @if !config.reads_kafka() {
            (empty("This replica does not read Kafka", html! { "One that ingests shows its lag here." }))
        } @else if lag.topics.is_empty() {
            (empty("No partition is assigned to it yet", html! { "The checks above say whether it reaches the broker and finds its topics." }))
        } @else {
            (table(["Topic", "Records behind"], lag.topics.iter().map(|(topic, lag)| [html! { code { (topic) } }, html! { (lag) }])))
        }
    };
    Ok(HtmlPage::new("Status", live("status", true, body)))
}

pub async fn producers(app: App, caller: Caller, mut params: Params) -> Result<HtmlPage> {
    let form = Form::of_query(&mut params, &["q"])?;
    // A search looks through one page.
    let limit = if form.has_any() { 1000 } else { PAGE_ROWS };
    let mut page = app.producers.list(&caller, Paging { limit, ..params.page()? }).await?;
    page.items.retain(|it| {
        form.finds([it.source.as_deref(), it.url.as_deref(), Some(it.status.as_str())].into_iter().flatten())
    });
    let body = html! {
        header { h1 { "Producers" } (filter_bar("producers", form.text("q", "Source, URL or state", "", ""))) }
        @for producer in &page.items {
            section.card {
                h2 { (producer.source.as_deref().or(producer.url.as_deref()).unwrap_or_default()) " " (badge(producer.status.as_str())) }
                p.quiet {
                    (producer.events) " live events · " (word(&producer.mode))
                    @if let Some(url) = &producer.url { " from " (url) }
                    @if let Some(at) = producer.last_refresh_at { " · last tried " (time(at)) }
                    @if !producer.validators.is_empty() { " · its validators: " (producer.validators.join(", ")) }
                }
                @if !producer.findings.is_empty() {
                    (table(["Finding", "Message", "Where", "From"], producer.findings.iter().map(|reported| [
                        badge(word(&reported.finding.severity)),
                        prose(&reported.finding.message),
                        html! { (reported.finding.pointer) },
                        html! { (reported.check) },
                    ])))
                }
            }
        }
        @if page.items.is_empty() {
            (no_rows("producers", &form, empty("No producer has a manifest", prose("List their URLs in `STREAMING_HUB_MANIFEST_SOURCES`, or give each a `producer` key to push its own with."))))
        }
        (pager("producers", &form, page.next_cursor.as_deref()))
    };
    Ok(HtmlPage::new("Producers", body))
}

/// One card of the drift page. `found` is `None` if the check could not be made.
fn findings<T, const N: usize>(
    [title, advice]: [&str; 2],
    found: &Option<Vec<T>>,
    columns: [&str; N],
    row: impl Fn(&T) -> [Markup; N],
) -> Markup {
    html! {
        section.card {
            h2 { (title) " " @match found { None => (badge("unknown")), Some(found) if found.is_empty() => span.badge.good { "none" }, Some(found) => span.badge.warn { (found.len()) } } }
            p.quiet { (advice) }
            @if let Some(found) = found.as_ref().filter(|found| !found.is_empty()) { (table(columns, found.iter().map(row))) }
        }
    }
}

pub async fn drift(app: App, caller: Caller) -> Result<HtmlPage> {
    let drift = app.catalog.drift(&caller).await?;
    let ghosts = [
        "Ghost topics",
        "The hub follows them, and no manifest declares them. Ask their producer for a manifest.",
    ];
    let dead = [
        "Dead subscriptions",
        "They ask for a type that the catalog does not offer. Tell their tenant, or its producer.",
    ];
    let breaches = [
        "Retention",
        "The broker may delete these records before the hub reads them. Raise the retention, or add ingest replicas.",
    ];
    let unserved = [
        "Unserved tenants",
        "Their events are stored, and nobody can read them. Look for a producer that misspells a tenant.",
    ];
    let unread = [
        "Unread topics",
        "A manifest names them, and the hub does not read them. Check its topics and ACLs.",
    ];
    let body = html! {
        h1 { "Drift" }
        @if let Some(reason) = &drift.reason { p.notice.warn { (reason) } }
        (findings(ghosts, &drift.ghost_topics, ["Topic"], |ghost| [html! { code { (ghost.topic) } }]))
        (findings(dead, &drift.dead_subscriptions, ["Subscription", "Tenant", "Types"], |dead| [
            html! { (dead.name.as_deref().unwrap_or_default()) small { (dead.id) } },
            html! { (dead.tenant) },
            html! { @for selector in &dead.types { code { (selector) } " " } },
        ]))
        (findings(breaches, &drift.retention_breaches, ["Topic", "State", "Lag", "Detail"], |breach| [
            html! { code { (breach.topic) } },
            badge(word(&breach.status)),
            html! { (breach.lag) },
            html! { (breach.detail) },
        ]))
        (findings(unserved, &drift.unserved_tenants, ["Tenant", "Events in the last week"], |one| [
            html! { code { (one.tenant) } },
            html! { (one.events) },
        ]))
        (findings(unread, &drift.unread_topics, ["Topic", "Source"], |one| [
            html! { code { (one.topic) } },
            html! { (one.source) },
        ]))
    };
    Ok(HtmlPage::new("Drift", body))
}

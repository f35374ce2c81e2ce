//! For operators: readiness and lag, producers, and drift.

use std::sync::Arc;

use axum::extract::State;
use maud::{Markup, html};

use super::{
    frame::Page,
    widgets::{PAGE_ROWS, badge, empty, pager, prose, roughly, stat, table, time, word},
};
use crate::{
    VERSION,
    api::{Api, Result, query::Params},
};

pub async fn status(State(api): State<Arc<Api>>) -> Result<Page> {
    let (report, lag) = (api.readiness.report(), api.readiness.kafka.events.lock().lag.clone());
    let (backlog, pool, config) =
        (api.parts.store.backlog().await?, api.parts.store.pool_state(), &api.parts.config);
    let checks = report.checks.iter().map(|(name, check)| {
        [html! { strong { (name) } }, badge(word(&check.status)), html! { (check.detail) }]
    });
    let body = html! {
        h1 { "Status " (badge(word(&report.status))) }
        dl.stats {
            (stat("Deliveries waiting", backlog))
            (stat("Records behind", lag.values().sum::<u64>()))
            (stat("Connections", format!("{} of {}", pool.open, pool.max)))
            (stat("Role", config.service.role))
            (stat("Up for", roughly(api.started.elapsed())))
            (stat("Version", VERSION))
        }
        h2 { "Readiness of the replica that answered" }
        (table(["Check", "State", "Detail"], checks))
        h2 { "Consumer lag" }
        @if !config.reads_kafka() {
            (empty("This replica does not read Kafka", html! { "One that ingests shows its lag here." }))
        } @else if lag.is_empty() {
            (empty("No partition is assigned to it yet", html! { "The checks above say whether it reaches the broker and finds its topics." }))
        } @else {
            (table(["Topic", "Records behind"], lag.iter().map(|(topic, lag)| [html! { code { (topic) } }, html! { (lag) }])))
        }
    };
    Ok(Page::new("Status", body))
}

pub async fn producers(State(api): State<Arc<Api>>, mut params: Params) -> Result<Page> {
    let page = api.producers(None, params.page()?.0, PAGE_ROWS).await?;
    let body = html! {
        h1 { "Producers" }
        @for producer in &page.items {
            section.card {
                h2 { (producer.source.as_deref().or(producer.url.as_deref()).unwrap_or_default()) " " (badge(producer.status.as_str())) }
                p.quiet {
                    (producer.events) " live events · " (word(&producer.mode))
                    @if let Some(url) = &producer.url { " from " (url) }
                    @if let Some(at) = producer.last_refresh_at { " · last tried " (time(at)) }
                    @if producer.validator.is_some() { " · has its own validator" }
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
            (empty("No producer has a manifest", prose("List their URLs in `STREAMING_HUB_MANIFEST_SOURCES`, or have them push to `/v1/producers/{source}/manifest`.")))
        }
        (pager("/console/producers", &[], page.next_cursor.as_deref()))
    };
    Ok(Page::new("Producers", body))
}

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

pub async fn drift(State(api): State<Arc<Api>>) -> Result<Page> {
    let drift = api.parts.catalog.drift().await?;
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
    };
    Ok(Page::new("Drift", body))
}

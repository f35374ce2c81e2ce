//! One subscription: its health, and what can be done to it.

use super::{deliveries, replay, subscription_changes::offer_updates};
use crate::console::prelude::*;

pub async fn show(app: App, Owned(caller, subscription): Owned, mut params: Params) -> Result<HtmlPage> {
    let (here, document) = (path(&subscription), &subscription.document);
    let health = app.health.get(&caller, &subscription).await?;
    let range = params.take::<Range>("range")?.unwrap_or_default();
    let buckets = app.health.buckets(&caller, &subscription, range.buckets()).await?;
    let doubts = app.samples.warnings(&caller, &subscription).await?;
    let history = deliveries::list(&app, &caller, &subscription, &mut params).await?;
    let is_replaying = health.replay.as_ref().is_some_and(|replay| replay.status == "running");
    let (at, period) = (|tail| format!("{here}/{tail}"), roughly(health.window.0));
    let standing = html! {
        nav.trail aria-label="Breadcrumb" { a href=(SUBSCRIPTIONS) { "Subscriptions" } }
        header {
            h1 { (name(&subscription)) " " (state(&health)) }
            @if caller.scope() == Scope::Tenant {
                div.actions {
                    @if !document.sink.is_pull() { (action(&caller, &at("ping"), "Ping")) }
                    @if subscription.status == Status::Active { (action(&caller, &at("pause"), "Pause")) }
                    @else { (action(&caller, &at("resume"), "Resume")) }
                    a.button href=(at("replay")) { "Replay" }
                    a.button href=(at("edit")) { "Edit" }
                    @if matches!(document.sink, Sink::Webhook(_)) { a.button href=(at("rotate-secret")) { "Rotate secret" } }
                    a.button href=(at("delete")) { "Delete" }
                }
            }
        }
        (trouble(&health))
        (warnings(doubts.iter().chain(&health.warnings)))
        @if let Some(replay) = health.replay.as_ref().filter(|_| is_replaying) {
            section.card { (replay::progress(replay)) a href=(at("replay")) { "Follow the replay" } }
        }
        (replay::offer_recovery(&caller, &subscription, &health))
        dl.stats {
            (stat("Backlog", health.backlog))
            (stat("Oldest waiting", age(health.oldest_age_ms)))
            (stat("Outstanding failures", health.outstanding))
            (stat(&format!("Delivered in {period}"), health.delivered))
            (stat(&format!("Good attempts in {period}"), percent(health.success_rate)))
            (stat(&format!("Mean latency in {period}"), health.latency_ms.map_or("–".into(), |ms| format!("{ms:.0} ms"))))
        }
    };
    let body = html! {
        (live("standing", is_replaying || (health.backlog > 0 && health.status == Status::Active), standing))
        (offer_updates(&app, &caller, &subscription).await?)
        div.pair {
            section.card {
                header {
                    h2 { "Activity" }
                    nav.tabs aria-label="Range" {
                        @for &other in Range::ALL { a href={ (here) "?range=" (other) } aria-current=[(other == range).then_some("true")] { (other) } }
                    }
                }
                (live("chart", false, Chart::of_attempts(&buckets).figure()))
            }
            section.card { h2 { "Settings" } (settings(&subscription)) }
        }
        (history)
    };
    Ok(HtmlPage::new(name(&subscription), body))
}

fn trouble(health: &HealthView) -> Markup {
    html! {
        @if let Some(reason) = &health.disabled_reason {
            p.notice.bad { "Disabled: " (reason) ". Events keep queueing. Mend the receiver, then resume." }
        } @else if health.status == Status::Paused {
            p.notice.warn { "Paused. Events keep queueing until you resume." }
        }
        @if let (Some(since), Some(error)) = (health.failing_since, &health.last_error) {
            p.notice.bad {
                "Failing since " (time(since)) ": " strong { (error) }
                @if health.breaker == Breaker::Open { ". The hub now tries one event at a time, and a good ping lets the rest go." }
            }
        } @else if let (Some(reason), None) = (&health.state_reason, &health.waiting_reason) {
            p.notice.warn {
                "Needs attention: " (prose(reason)) "."
                @if let Some(error) = &health.last_error { " The last error: " strong { (error) } }
            }
        }
        @if let (Some(until), Some(reason)) = (health.waiting_until, &health.waiting_reason) {
            p.notice.warn { "Waiting until " (time(until)) ": " (prose(reason)) ". A good ping ends the wait." }
        } @else if let Some(reason) = &health.waiting_reason {
            p.notice.warn { "Events keep queueing: " (prose(reason)) "." }
        }
        @if health.poisoned { p.notice.warn { "Replicas kept stopping while they had this subscription, so it sends one event at a time." } }
    }
}

fn settings(Subscription { id, document, secrets, .. }: &Subscription) -> Markup {
    let Document { types, source, filters, sink, delivery, .. } = document;
    html! {
        dl.facts {
            dt { "Sends to" } dd { (sink.label()) }
            dt { "Types" } dd { @for selector in types { code { (selector) } " " } }
            @if let Some(source) = source { dt { "Source" } dd { code { (source) } } }
            @if !filters.is_empty() {
                dt { "Filters" }
                dd { @for filter in filters { code { (filter) } " " } }
            }
            @for (hook, links) in document.chains().into_iter().filter(|(_, links)| !links.is_empty()) {
                dt.word { (hook) } dd { @for link in links { code { (link.plugin) } " " } }
            }
            @if let Some(key) = secrets.public_key() { dt { "Public key" } dd { code { (key) } } }
            @if let Some(until) = secrets.overlap_end(chrono::Utc::now()) { dt { "Earlier secret" } dd { "Also signs until " (time(until)) } }
            @if sink.is_pull() {
                dt { "Read with" } dd { code { "GET /v1/events?subscription=" (id) } }
            } @else {
                dt { "Ordering" } dd { (delivery.ordering) }
                dt { "Id" } dd { code { (id) } }
            }
        }
    }
}

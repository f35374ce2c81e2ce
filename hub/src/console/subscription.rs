//! One subscription: its health, and what can be done to it.

use std::time::Duration;

use super::{deliveries, prelude::*, replay};
use crate::time::duration::Span;

pub async fn show(app: App, Owned(caller, subscription): Owned, mut params: Params) -> Result<HtmlPage> {
    let (here, document) = (path(&subscription), &subscription.document);
    let health = app.health.get(&caller, &subscription).await?;
    let range = params.take::<Range>("range")?.unwrap_or_default();
    let buckets = app.health.buckets(&caller, &subscription, range.buckets()).await?;
    let warnings = app.catalog.warnings(&caller, &subscription).await?;
    let history = deliveries::list(&app, &caller, &subscription, &mut params).await?;
    let at = |tail| format!("{here}/{tail}");
    let body = html! {
        nav.trail aria-label="Breadcrumb" { a href=(SUBSCRIPTIONS) { "Subscriptions" } }
        header {
            h1 { (name(&subscription)) " " (state(&health)) }
            div.actions {
                @if !document.sink.is_pull() { (action(&at("ping"), "Ping")) }
                @if subscription.status == Status::Active { (action(&at("pause"), "Pause")) } @else { (action(&at("resume"), "Resume")) }
                a.button href=(at("replay")) { "Replay" }
                a.button href=(at("edit")) { "Edit" }
                @if matches!(document.sink, Sink::Webhook(_)) { a.button href=(at("rotate-secret")) { "Rotate secret" } }
                a.button href=(at("delete")) { "Delete" }
            }
        }
        (trouble(&health))
        @for warning in warnings.iter().chain(&health.warnings) { p.notice.warn { (prose(warning)) } }
        @if let Some(replay) = health.replay.as_ref().filter(|replay| replay.status == "running") {
            section.card { (replay::progress(replay)) a href=(at("replay")) { "Follow the replay" } }
        }
        dl.stats {
            (stat("Success rate", percent(health.success_rate)))
            (stat("Delivered", health.delivered))
            (stat("Failed", health.failed))
            (stat("Backlog", health.backlog))
            (stat("Oldest waiting", health.oldest_age_ms.map_or("–".into(), |ms| roughly(Duration::from_millis(ms as u64)))))
            (stat("Mean latency", health.latency_ms.map_or("–".into(), |ms| format!("{ms:.0} ms"))))
        }
        div.pair {
            section.card {
                header {
                    h2 { "Activity" }
                    nav.tabs aria-label="Range" {
                        @for &other in Range::ALL { a href={ (here) "?range=" (other) } aria-current=[(other == range).then_some("true")] { (other) } }
                    }
                }
                (chart::figure(&buckets))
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
        } @else if let (HealthState::Degraded | HealthState::Failing, Some(error)) = (health.state, &health.last_error) {
            p.notice.warn { "Recent attempts have failed. The last error: " strong { (error) } }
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
            dt { "Sends to" } dd { (destination(sink)) }
            dt { "Types" } dd { @for selector in types { code { (selector) } " " } }
            @if let Some(source) = source { dt { "Source" } dd { code { (source) } } }
            @if !filters.is_empty() {
                dt { "Filters" }
                dd { @for filter in filters.iter().map(|filter| serde_json::json!(filter)) {
                    code { (filter["sql"].as_str().map_or(filter.to_string(), String::from)) } " "
                } }
            }
            @for (hook, links) in document.chains().into_iter().filter(|(_, links)| !links.is_empty()) {
                dt.word { (hook) } dd { @for link in links { code { (link.plugin) } " " } }
            }
            @if let Some(key) = secrets.public_key() { dt { "Public key" } dd { code { (key) } } }
            @if sink.is_pull() {
                dt { "Read with" } dd { code { "GET /v1/events?subscription=" (id) } }
            } @else {
                dt { "Ordering" } dd { (delivery.ordering) }
                dt { "Id" } dd { code { (id) } }
            }
        }
    }
}

pub async fn pause(app: App, Owned(caller, subscription): Owned) -> Result<Redirect> {
    Ok(Redirect::to(&path(&app.subscriptions.change(&caller, subscription.id, Change::Pause).await?)))
}

pub async fn resume(app: App, Owned(caller, subscription): Owned) -> Result<Redirect> {
    Ok(Redirect::to(&path(&app.subscriptions.change(&caller, subscription.id, Change::Resume).await?)))
}

pub async fn ping(app: App, Owned(caller, subscription): Owned) -> Result<HtmlPage> {
    let (attempt, here) =
        (app.pings.send(&caller, &subscription, PingRequest::default()).await?, path(&subscription));
    let body = html! {
        (heading(&subscription, "Ping"))
        p { "A test event went to " code { (destination(&subscription.document.sink)) } "." }
        (deliveries::attempt(&attempt, false))
        div.actions { (action(&format!("{here}/ping"), "Ping again")) a.button href=(here) { "Back to the subscription" } }
    };
    Ok(HtmlPage::new("Ping", body))
}

/// The one place where a secret is shown.
pub fn secret(subscription: &Subscription, title: &str) -> HtmlPage {
    let body = html! {
        (heading(subscription, title))
        section.card {
            @if let Some(key) = subscription.secrets.public_key() {
                label { span { "Public key" } input.secret readonly value=(key); small { "Your receiver verifies each request with it." } }
            } @else {
                label {
                    span { "Signing secret" }
                    input.secret readonly value=[subscription.secrets.to_show()];
                    small { "Your receiver verifies each request with it. Copy it now: it is not shown again." }
                }
            }
            @if let Some(until) = subscription.secrets.overlap_end(chrono::Utc::now()) {
                p { "The earlier secret also signs until " (time(until)) "." }
            }
            a.button.primary href=(path(subscription)) { "Go to the subscription" }
        }
    };
    HtmlPage::new(title, body)
}

fn rotation(subscription: &Subscription, form: &Form, refusal: Option<&Error>) -> HtmlPage {
    let body = html! {
        (heading(subscription, "Rotate the secret"))
        form.card method="post" {
            (problem(refusal))
            (form.text("overlap", "Overlap", "24h", "Both secrets sign for this long. `0s` ends the old one at once."))
            button.primary { "Make a new secret" }
        }
    };
    HtmlPage::new("Rotate the secret", body)
}

pub async fn ask_to_rotate(Owned(_, subscription): Owned) -> HtmlPage {
    rotation(&subscription, &Form::of(&[("overlap", Some("24h"))]), None)
}

pub async fn rotate(app: App, Owned(caller, subscription): Owned, form: Form) -> Response {
    let rotate = async {
        let overlap = form.get("overlap").parse::<Span>().map_err(|why| Error::invalid("overlap", why))?;
        app.subscriptions.change(&caller, subscription.id, Change::RotateSecret(overlap, None)).await
    };
    match rotate.await {
        Ok(rotated) => secret(&rotated, "The secret is rotated").into_response(),
        Err(refusal) => (refusal.status, rotation(&subscription, &form, Some(&refusal))).into_response(),
    }
}

pub async fn ask_to_delete(Owned(_, subscription): Owned) -> HtmlPage {
    let body = html! {
        (heading(&subscription, "Delete this subscription?"))
        form.card method="post" {
            p { "Its history goes too, and so do the deliveries that it is still owed. To stop it for a while, pause it instead." }
            div.actions { button.danger { "Delete it" } a.button href=(path(&subscription)) { "Keep it" } }
        }
    };
    HtmlPage::new("Delete", body)
}

pub async fn delete(app: App, Owned(caller, subscription): Owned) -> Result<Redirect> {
    app.subscriptions
        .delete(&caller, subscription.id, &IfMatch::default())
        .await
        .map(|()| Redirect::to(SUBSCRIPTIONS))
}

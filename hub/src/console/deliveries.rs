//! A subscription's deliveries, and each one with its attempts and its payload.

use std::sync::Arc;

use axum::{extract::State, response::Redirect};
use maud::{Markup, html};

use super::{
    form::Form,
    frame::Page,
    subscription::heading,
    subscriptions::path,
    widgets::{PAGE_ROWS, action, badge, empty, pager, payload, table, time},
};
use crate::{
    api::{Api, Result, extract::Owned, query::Params},
    store::{
        deliveries::{Delivery, DeliveryFilter, DeliveryStatus},
        jobs::ReadLimit,
        progress::Attempt,
    },
    subscription::Subscription,
};

const STATUSES: [&str; 6] = ["pending", "retrying", "delivered", "skipped", "failed", "expired"];

pub async fn list(api: &Api, subscription: &Subscription, params: &mut Params) -> Result<Markup> {
    let (status, event_id) = (params.take::<DeliveryStatus>("status")?, params.take::<String>("event_id")?);
    let (filter, before) =
        (DeliveryFilter { status, event_id: event_id.as_deref() }, params.page::<i64>()?.0);
    let before = before.map_or(i64::MAX, |before| before.max(0));
    let (deliveries, next) = api.parts.store.deliveries(subscription, &filter, before, PAGE_ROWS).await?;

    let (here, status, mut form) =
        (path(subscription), status.map(|status| status.to_string()), Form::default());
    let filters = [("status", status.as_deref()), ("event_id", event_id.as_deref())];
    filters.iter().for_each(|(name, value)| form.add(name, value.unwrap_or_default()));
    let choices = [&[("", "any")][..], &STATUSES.map(|status| (status, status))].concat();
    let row = |delivery: &Delivery| {
        let last = delivery.attempts.last();
        [
            html! { a.name href={ (here) "/deliveries/" (delivery.sequence) } { "#" (delivery.sequence) } },
            badge(delivery.status),
            html! { (delivery.event_type.as_deref().unwrap_or("–")) small { (delivery.event_id.as_deref().unwrap_or_default()) } },
            html! { @if let Some(last) = last { (time(last.at)) } },
            html! { @if let Some(last) = last { (last.error.clone().or(last.status_code.map(|code| code.to_string())).unwrap_or_default()) } },
        ]
    };
    Ok(html! {
        section #deliveries {
            header {
                h2 { "Deliveries" }
                form.inline action={ (here) "#deliveries" } {
                    (form.choice("status", "Status", &choices))
                    (form.text("event_id", "Event id", "", ""))
                    button { "Filter" }
                }
            }
            @if !deliveries.is_empty() {
                (table(["Delivery", "Status", "Event", "Last attempt", "Result"], deliveries.iter().map(row)))
            } @else if status.is_some() || event_id.is_some() {
                (empty("No delivery matches", html! { a href=(here) { "Show them all" } }))
            } @else {
                (empty("Nothing has been sent yet", html! {
                    "New events that match show up when you " a href=(here) { "reload" } ". To send earlier ones, "
                    a href={ (here) "/replay" } { "replay them" } "."
                }))
            }
            (pager(&here, &filters, next.map(|next| next.to_string()).as_deref()))
        }
    })
}

pub fn attempt(attempt: &Attempt, was_skipped: bool) -> Markup {
    let is_accepted = attempt.status_code.map_or(attempt.error.is_none(), |code| (200..300).contains(&code));
    html! {
        article.card.attempt {
            p {
                (badge(if was_skipped { "skipped" } else if is_accepted { "delivered" } else { "failed" })) " " (time(attempt.at))
                span.quiet {
                    " · " (attempt.duration_ms) " ms"
                    @if let Some(code) = attempt.status_code { " · HTTP " (code) }
                }
            }
            @if let Some(error) = &attempt.error { p { strong { (error) } } }
            @if let Some(response) = &attempt.response { h3 { "Response" } (payload(response)) }
            @if let Some(log) = &attempt.log { h3 { "Plugin log" } (payload(log)) }
        }
    }
}

pub async fn show(State(api): State<Arc<Api>>, Owned(subscription): Owned, params: Params) -> Result<Page> {
    let delivery = api.delivery(&subscription, params.path("sequence", "delivery")?).await?;
    let (sequence, here, document) = (delivery.sequence, path(&subscription), &subscription.document);
    let _share = api.reserve(Some(&subscription.tenant), api.parts.config.limits.data_bytes).await?;
    let job = api
        .parts
        .store
        .pull_jobs(&subscription, sequence - 1, sequence, ReadLimit { jobs: 1, bytes: 0 })
        .await?
        .pop();
    let title = format!("Delivery #{sequence}");
    let body = html! {
        (heading(&subscription, &title))
        header {
            p {
                (badge(delivery.status)) " " (delivery.event_type.as_deref().unwrap_or_default())
                @if let Some(next) = delivery.next_attempt_at { span.quiet { " · next attempt " (time(next)) } }
            }
            div.actions {
                @if !document.sink.is_pull() && delivery.status != DeliveryStatus::Expired {
                    (action(&format!("{here}/deliveries/{sequence}/retry"), "Retry now"))
                }
                a.button href={ (here) "/replay" } { "Replay a time range" }
            }
        }
        div.pair {
            section {
                h2 { "Attempts, newest first" }
                @for (age, one) in delivery.attempts.iter().rev().enumerate() {
                    (attempt(one, age == 0 && delivery.status == DeliveryStatus::Skipped))
                }
                @if delivery.attempts.is_empty() {
                    (empty("No attempts", html! { @if document.sink.is_pull() { "Its reader pulls it." } @else { "It waits its turn." } }))
                }
            }
            section {
                h2 { @if document.transform.is_empty() { "Payload" } @else { "Payload, before the transforms" } }
                @match job.and_then(|job| job.event) {
                    Some(event) => (payload(&event.to_structured())),
                    None => (empty("The event is gone", html! { "It is past the retention horizon." })),
                }
            }
        }
    };
    let is_due = delivery.next_attempt_at.is_some_and(|next| next <= chrono::Utc::now());
    Ok(Page::new(title, body).reloading_if(is_due && params.has("retried")))
}

pub async fn retry(
    State(api): State<Arc<Api>>,
    Owned(subscription): Owned,
    params: Params,
) -> Result<Redirect> {
    let delivery = api.retry(&subscription, params.path("sequence", "delivery")?).await?;
    Ok(Redirect::to(&format!("{}/deliveries/{}?retried", path(&subscription), delivery.sequence)))
}

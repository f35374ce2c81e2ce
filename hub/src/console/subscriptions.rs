//! The list of subscriptions, with their health at a glance.

use std::sync::Arc;

use axum::extract::State;
use maud::{Markup, html};

use super::{
    chart::{self, Range},
    frame::Page,
    widgets::{PAGE_ROWS, badge, empty, pager, percent, table},
};
use crate::{
    api::{
        Api, Result,
        auth::Tenant,
        health::HealthView,
        query::{self, Params},
    },
    subscription::{Sink, Status, Subscription},
};

pub const PATH: &str = "/console/subscriptions";
const SHOWN_TYPES: usize = 3;

pub fn path(subscription: &Subscription) -> String {
    format!("{PATH}/{}", subscription.id)
}

pub fn name(subscription: &Subscription) -> String {
    subscription.document.name.clone().unwrap_or_else(|| destination(&subscription.document.sink))
}

/// Without credentials.
pub fn destination(sink: &Sink) -> String {
    let mut sink = sink.clone();
    sink.take_credentials();
    match sink {
        Sink::Webhook(webhook) => webhook.url.into(),
        Sink::Pull(_) => "Pull API".into(),
        Sink::Sqs(sqs) => sqs.queue_url,
        Sink::EventBridge(bus) => format!("EventBridge: {}", bus.event_bus),
        Sink::RabbitMq(broker) => format!("{} {}", broker.url, broker.exchange),
    }
}

pub fn state(health: &HealthView) -> Markup {
    match health.status {
        Status::Active if health.waiting_until.is_some() => badge("waiting"),
        Status::Active => badge(health.state),
        status => badge(status),
    }
}

pub async fn list(State(api): State<Arc<Api>>, Tenant(tenant): Tenant, mut params: Params) -> Result<Page> {
    let store = &api.parts.store;
    let found = store.subscriptions(&api.parts.vault, &tenant, params.page()?.0, PAGE_ROWS + 1).await?;
    let (page, mut rows) = (query::Page::of(found, PAGE_ROWS, |row| row.id, |row| row), Vec::new());
    for subscription in &page.items {
        // It may have been deleted since.
        let Some(health) = api.try_health(subscription).await? else { continue };
        let (document, buckets) =
            (&subscription.document, store.buckets(subscription.lane, Range::Day.buckets()).await?);
        rows.push([
            html! {
                a.name href=(path(subscription)) { (name(subscription)) }
                @if document.name.is_some() { small { (destination(&document.sink)) } }
            },
            state(&health),
            html! {
                @for selector in document.types.iter().take(SHOWN_TYPES) { code { (selector) } " " }
                @if document.types.len() > SHOWN_TYPES { span.quiet { "+" (document.types.len() - SHOWN_TYPES) } }
            },
            html! { (percent(health.success_rate)) },
            html! { (health.backlog) },
            html! { div.spark { (chart::bars(&buckets)) } },
        ]);
    }
    let body = html! {
        header { h1 { "Subscriptions" } a.button.primary href={ (PATH) "/new" } { "New subscription" } }
        @if rows.is_empty() {
            (empty("No subscriptions yet", html! {
                "A subscription sends the events that you choose to a webhook or a queue. "
                a href={ (PATH) "/new" } { "Create the first" } "."
            }))
        } @else {
            (table(["Subscription", "State", "Types", "Success", "Backlog", "Last 24 hours"], rows))
            (pager(PATH, &[], page.next_cursor.as_deref()))
        }
    };
    Ok(Page::new("Subscriptions", body))
}

//! How pages name a subscription, and link to it.

use maud::{Markup, html};

use super::widgets::badge;
use crate::{
    service::HealthView,
    subscription::{Sink, Status, Subscription},
};

pub const SUBSCRIPTIONS: &str = "subscriptions";

pub fn path(subscription: &Subscription) -> String {
    format!("{SUBSCRIPTIONS}/{}", subscription.id)
}

pub fn name(subscription: &Subscription) -> String {
    subscription.document.name.clone().unwrap_or_else(|| destination(&subscription.document.sink))
}

/// The heading of a page under a subscription.
pub fn heading(subscription: &Subscription, title: &str) -> Markup {
    html! {
        nav.trail aria-label="Breadcrumb" { a href=(SUBSCRIPTIONS) { "Subscriptions" } " / " a href=(path(subscription)) { (name(subscription)) } }
        h1 { (title) }
    }
}

/// Without credentials, and without the values of a query.
pub fn destination(sink: &Sink) -> String {
    let mut sink = sink.clone();
    sink.take_credentials();
    sink.take_query_values();
    match sink {
        Sink::Webhook(webhook) => webhook.url.into(),
        Sink::Pull(_) => "Pull API".into(),
        Sink::Sqs(sqs) => sqs.queue_url,
        Sink::EventBridge(bus) => format!("EventBridge: {}", bus.event_bus),
        Sink::RabbitMq(broker) => format!("{} {}", broker.url, broker.exchange),
        Sink::Kafka(kafka) => format!("Kafka: {} on {}", kafka.topic, kafka.broker_list()),
    }
}

pub fn state(health: &HealthView) -> Markup {
    match health.status {
        Status::Active if health.waiting_until.is_some() => badge("waiting"),
        Status::Active => badge(health.state),
        Status::Paused if health.failing_since.is_some() => {
            html! { (badge(health.status)) " " (badge("failing")) }
        }
        status => badge(status),
    }
}

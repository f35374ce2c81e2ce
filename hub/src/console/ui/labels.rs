//! How pages name a subscription or a tenant, and link to it.

use maud::{Markup, html};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::widgets::badge;
use crate::{
    api::Params,
    service::{HealthView, Result},
    subscription::{Status, Subscription},
    tenant::TenantId,
};

pub const SUBSCRIPTIONS: &str = "subscriptions";

pub const TENANTS: &str = "tenants";

pub fn path_of(tenant: &str) -> String {
    format!("{TENANTS}/{}", utf8_percent_encode(tenant, NON_ALPHANUMERIC))
}

/// The tenant that the request's path names.
pub fn named(params: &Params) -> Result<TenantId> {
    params.path("tenant", "tenant")
}

pub fn path(subscription: &Subscription) -> String {
    format!("{SUBSCRIPTIONS}/{}", subscription.id)
}

pub fn name(subscription: &Subscription) -> String {
    subscription.document.name.clone().unwrap_or_else(|| subscription.document.sink.label())
}

/// The heading of a page under a subscription.
pub fn heading(subscription: &Subscription, title: &str) -> Markup {
    html! {
        nav.trail aria-label="Breadcrumb" { a href=(SUBSCRIPTIONS) { "Subscriptions" } " / " a href=(path(subscription)) { (name(subscription)) } }
        h1 { (title) }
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

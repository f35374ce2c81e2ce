//! A page's own content, and the sections that lead to it. `frame` draws the rest.

use axum::response::{IntoResponse, Response};
use maud::Markup;

use crate::tenant::access::{
    Principal,
    Scope::{self, Admin, Manage, Read, Tenant},
};

/// Any one of a section's scopes is enough.
const SECTIONS: [(&[Scope], &str, &str); 10] = [
    (&[Tenant, Read], "subscriptions", "Subscriptions"),
    (&[Tenant, Read], "events", "Events"),
    (&[Tenant, Read], "catalog", "Catalog"),
    (&[Tenant, Read], "plugins", "Plugins"),
    (&[Admin], "status", "Status"),
    (&[Admin, Manage], "tenants", "Tenants"),
    (&[Admin], "producers", "Producers"),
    (&[Admin], "drift", "Drift"),
    (&[Admin], "dead-letters", "Dead letters"),
    (&[Admin], "rejected", "Rejected"),
];

#[derive(Clone)]
pub struct HtmlPage {
    pub title: String,
    pub body: Markup,
}

impl HtmlPage {
    pub fn new(title: impl Into<String>, body: Markup) -> Self {
        Self { title: title.into(), body }
    }
}

impl IntoResponse for HtmlPage {
    fn into_response(self) -> Response {
        axum::Extension(self).into_response()
    }
}

pub fn sections(principal: &Principal) -> impl Iterator<Item = (&'static str, &'static str)> {
    let allowed = SECTIONS
        .into_iter()
        .filter(|(scopes, ..)| scopes.iter().any(|scope| principal.scopes.contains(scope)));
    allowed.map(|(_, path, name)| (path, name))
}

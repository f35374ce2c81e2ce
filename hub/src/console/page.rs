//! A page's own content, and the sections that lead to it. `frame` draws the rest.

use axum::response::{IntoResponse, Response};
use maud::Markup;

use crate::tenant::access::{Principal, Scope};

const SECTIONS: [(Scope, &str, &str); 8] = [
    (Scope::Tenant, "/console/subscriptions", "Subscriptions"),
    (Scope::Tenant, "/console/catalog", "Catalog"),
    (Scope::Tenant, "/console/plugins", "Plugins"),
    (Scope::Admin, "/console/status", "Status"),
    (Scope::Admin, "/console/producers", "Producers"),
    (Scope::Admin, "/console/drift", "Drift"),
    (Scope::Admin, "/console/dead-letters", "Dead letters"),
    (Scope::Admin, "/console/rejected", "Rejected"),
];

#[derive(Clone)]
pub struct HtmlPage {
    pub title: String,
    pub body: Markup,
    pub reloads: bool,
}

impl HtmlPage {
    pub fn new(title: impl Into<String>, body: Markup) -> Self {
        Self { title: title.into(), body, reloads: false }
    }

    /// Has the browser load it again every two seconds.
    pub fn reloading_if(self, reloads: bool) -> Self {
        Self { reloads, ..self }
    }
}

impl IntoResponse for HtmlPage {
    fn into_response(self) -> Response {
        axum::Extension(self).into_response()
    }
}

pub fn sections(principal: &Principal) -> impl Iterator<Item = (&'static str, &'static str)> {
    let allowed = SECTIONS.into_iter().filter(|(scope, ..)| principal.scopes.contains(scope));
    allowed.map(|(_, path, name)| (path, name))
}

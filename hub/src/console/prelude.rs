//! What most pages use.

pub use axum::{
    extract::Request,
    response::{IntoResponse, Redirect, Response},
};
pub use http::{HeaderMap, StatusCode, header};
pub use maud::{Markup, html};
pub use serde_json::{Value, json};

pub(super) use super::ui::{
    change::{Done, action, change, insist},
    chart::{Chart, Range},
    form::{Form, labelled},
    labels::*,
    page::HtmlPage,
    widgets::*,
};
pub use crate::{
    api::{App, NewId, Owned, Params, Past},
    service::*,
    subscription::{Document, Hook, Kind, MAX_CHAIN, Sink, Status, Subscription},
    tenant::{TenantId, access::Scope},
};

pub type Routes = axum::Router<std::sync::Arc<Services>>;

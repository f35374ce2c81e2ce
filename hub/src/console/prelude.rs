//! What most pages use.

pub use axum::response::{IntoResponse, Redirect, Response};
pub use http::StatusCode;
pub use maud::{Markup, html};

pub use super::{
    form::{Form, labelled},
    labels::*,
    page::HtmlPage,
    widgets::*,
};
pub use crate::{
    api::{App, Owned, Params},
    service::*,
    subscription::Subscription,
};

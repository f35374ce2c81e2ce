//! What most pages use.

pub use axum::{
    extract::Request,
    response::{IntoResponse, Redirect, Response},
};
pub use http::{HeaderMap, StatusCode, header};
pub use maud::{Markup, html};

pub(super) use super::{
    chart::{self, Range},
    form::{Form, labelled},
    labels::*,
    page::HtmlPage,
    widgets::*,
};
pub use crate::{
    api::{App, Owned, Params},
    service::*,
    subscription::{Delivery, Document, Hook, Kind, MAX_CHAIN, Sink, Status, Subscription},
};

//! `/console` and `/portal`: pages drawn on the server, over the same gate and the same services as the API.
//!
//! A handler returns an [`ui::page::HtmlPage`], or for a change a [`change::Done`], and [`frame`] makes either a
//! document. Every link is relative to the site's base, so the portal serves the tenant's pages as they are.
//! `assets/console.js` sends the forms, so that a refusal leaves all that was typed where it is.

mod frame;
mod operator;
mod portal;
mod prelude;
mod sign_in;
mod site;
mod tenant;
mod ui;

use std::sync::Arc;

use axum::{
    Router,
    extract::DefaultBodyLimit,
    middleware::{from_fn, from_fn_with_state},
    response::Redirect,
    routing::{any, get, post},
};
use http::header::{CACHE_CONTROL, CONTENT_TYPE};

use self::{prelude::Routes, ui::change};
use crate::{
    api::{
        gate::{Gate, guard},
        idempotency,
    },
    service::Error,
    tenant::access::Scope::{self, Admin, Manage, Read, Tenant},
};

const STYLE: &str = include_str!("../../assets/console.css");
const SCRIPT: &str = include_str!("../../assets/console.js");
const ICON: &str = include_str!("../../assets/icon.svg");

pub fn router(gate: &Arc<Gate>) -> Router {
    let guarded = |scopes: &'static [Scope], routes: Routes| {
        let once = (from_fn(change::check), from_fn_with_state(gate.clone(), idempotency::once));
        routes.route_layer((from_fn_with_state((gate.clone(), scopes), guard), once))
    };
    let asset = |kind, text| get(([(CONTENT_TYPE, kind), (CACHE_CONTROL, "no-cache")], text));
    let site = |own: Routes| {
        own.merge(guarded(&[Tenant, Read], tenant::reading()))
            .merge(guarded(&[Tenant], tenant::changing()))
            .route("/", get(sign_in::home))
            .route("/{*rest}", any(async || Error::not_found("page")))
            .route_layer((
                from_fn_with_state(gate.services.clone(), frame::frame),
                DefaultBodyLimit::disable(),
            ))
            .route("/style.css", asset("text/css", STYLE))
            .route("/console.js", asset("text/javascript", SCRIPT))
            .route("/icon.svg", asset("image/svg+xml", ICON))
    };
    let console = Routes::new()
        .route(sign_in::PATH, get(sign_in::show).post(sign_in::submit))
        .route(sign_in::OIDC, get(sign_in::with_oidc))
        // It must open also while the gate refuses everything.
        .route(operator::status::STATUS, get(operator::status::status))
        .route("/sign-out", post(sign_in::sign_out))
        .merge(guarded(&[Admin], operator::admin()))
        .merge(guarded(&[Manage, Admin], operator::overview()))
        .merge(guarded(&[Manage], operator::manage()));
    Routes::new()
        .route("/", get(async || Redirect::to("/console")))
        .nest("/console", site(console))
        .nest("/portal/{portal}", site(Routes::new().route(portal::OPEN, get(portal::open))))
        .with_state(gate.services.clone())
}

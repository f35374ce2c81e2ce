//! `/console`: pages drawn on the server, over the same gate and the same services as the API.
//!
//! It has no script. A handler returns a [`page::HtmlPage`] or an error, and [`frame`] makes either a document.

mod catalog;
mod chart;
mod deliveries;
mod editor;
mod form;
mod frame;
mod labels;
mod operator;
mod page;
mod plugins;
mod prelude;
mod records;
mod replay;
mod sign_in;
mod subscription;
mod subscriptions;
mod widgets;

use std::sync::Arc;

use axum::{
    Router,
    extract::DefaultBodyLimit,
    middleware::from_fn_with_state,
    routing::{any, get, post},
};
use http::header::{CACHE_CONTROL, CONTENT_TYPE};

use crate::{
    api::gate::{Gate, guard},
    service::{Error, Services},
    tenant::access::Scope,
};

const STYLE: &str = include_str!("../../assets/console.css");
const ICON: &str = include_str!("../../assets/icon.svg");

type Routes = Router<Arc<Services>>;

fn tenant() -> Routes {
    let one = Routes::new()
        .route("/", get(subscription::show))
        .route("/edit", get(editor::edit).post(editor::submit_edit))
        .route("/pause", post(subscription::pause))
        .route("/resume", post(subscription::resume))
        .route("/ping", post(subscription::ping))
        .route("/rotate-secret", get(subscription::ask_to_rotate).post(subscription::rotate))
        .route("/delete", get(subscription::ask_to_delete).post(subscription::delete))
        .route("/replay", get(replay::show).post(replay::start))
        .route("/replay/cancel", post(replay::cancel))
        .route("/deliveries/{sequence}", get(deliveries::show))
        .route("/deliveries/{sequence}/retry", post(deliveries::retry));
    Routes::new()
        .route("/console/subscriptions", get(subscriptions::list))
        .route("/console/subscriptions/new", get(editor::new).post(editor::submit_new))
        .nest("/console/subscriptions/{id}", one)
        .route("/console/catalog", get(catalog::list))
        .route("/console/plugins", get(plugins::list).post(plugins::upload))
        .route("/console/plugins/{name}/delete", post(plugins::delete))
}

fn operator() -> Routes {
    Routes::new()
        .route("/console/status", get(operator::status))
        .route("/console/producers", get(operator::producers))
        .route("/console/drift", get(operator::drift))
        .route("/console/dead-letters", get(records::dead_letters))
        .route("/console/rejected", get(records::rejected))
        .route("/console/rejected/{id}/reingest", post(records::reingest))
}

pub fn router(gate: &Arc<Gate>) -> Router {
    let guard = |scopes: &'static [Scope]| from_fn_with_state((gate.clone(), scopes), guard);
    let asset = |kind, text| get(([(CONTENT_TYPE, kind), (CACHE_CONTROL, "max-age=300")], text));
    Routes::new()
        .merge(tenant().route_layer(guard(&[Scope::Tenant])))
        .merge(operator().route_layer(guard(&[Scope::Admin])))
        .route("/console", get(sign_in::home))
        .route(sign_in::PATH, get(sign_in::show).post(sign_in::submit))
        .route("/console/sign-out", post(sign_in::sign_out))
        .route("/console/{*rest}", any(async || Error::not_found("page")))
        .route_layer((from_fn_with_state(gate.services.clone(), frame::frame), DefaultBodyLimit::disable()))
        .route("/console/style.css", asset("text/css", STYLE))
        .route("/console/icon.svg", asset("image/svg+xml", ICON))
        .with_state(gate.services.clone())
}

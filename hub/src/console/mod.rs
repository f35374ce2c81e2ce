//! `/console` and `/portal`: pages drawn on the server, over the same gate and the same services as the API.
//!
//! A handler returns an [`page::HtmlPage`], or for a change a [`change::Done`], and [`frame`] makes either a
//! document. Every link is relative to the site's base, so the portal serves the tenant's pages as they are.
//! `assets/console.js` sends the forms, so that a refusal leaves all that was typed where it is.

mod catalog;
mod change;
mod chart;
mod deliveries;
mod editor;
mod events;
mod form;
mod frame;
mod labels;
mod operator;
mod page;
mod plugins;
mod portal;
mod prelude;
mod preview;
mod records;
mod replay;
mod scripts;
mod sign_in;
mod site;
mod subscription;
mod subscription_changes;
mod subscriptions;
mod tenant_changes;
mod tenants;
mod widgets;

use std::sync::Arc;

use axum::{
    Router,
    extract::DefaultBodyLimit,
    middleware::{from_fn, from_fn_with_state},
    routing::{any, get, post},
};
use http::header::{CACHE_CONTROL, CONTENT_TYPE};

use crate::{
    api::{
        gate::{Gate, guard},
        idempotency,
    },
    service::{Error, Services},
    tenant::access::Scope::{self, Admin, Manage, Read, Tenant},
};

const STYLE: &str = include_str!("../../assets/console.css");
const SCRIPT: &str = include_str!("../../assets/console.js");
const ICON: &str = include_str!("../../assets/icon.svg");

type Routes = Router<Arc<Services>>;

fn reader() -> Routes {
    Routes::new()
        .route("/subscriptions", get(subscriptions::list))
        .route("/subscriptions/{id}", get(subscription::show))
        .route("/subscriptions/{id}/replay", get(replay::show))
        .route("/subscriptions/{id}/deliveries/{sequence}", get(deliveries::show))
        .route("/events", get(events::search))
        .route("/events/{ref}", get(events::show))
        .route("/catalog", get(catalog::list))
        .route("/plugins", get(plugins::list))
}

fn tenant() -> Routes {
    use subscription_changes as changes;
    Routes::new()
        .route("/subscriptions/new", get(editor::new).post(editor::create))
        .route("/subscriptions/preview", post(editor::preview))
        .route("/subscriptions/{id}/edit", get(editor::edit).post(editor::save))
        .route("/subscriptions/{id}/pause", post(changes::pause))
        .route("/subscriptions/{id}/resume", post(changes::resume))
        .route("/subscriptions/{id}/ping", post(changes::ping))
        .route("/subscriptions/{id}/update-plugins", post(changes::update_plugins))
        .route("/subscriptions/{id}/rotate-secret", get(changes::ask_to_rotate).post(changes::rotate))
        .route("/subscriptions/{id}/delete", get(changes::ask_to_delete).post(changes::delete))
        .route("/subscriptions/{id}/recover", post(replay::recover))
        .route("/subscriptions/{id}/replay", post(replay::start))
        .route("/subscriptions/{id}/replay/cancel", post(replay::cancel))
        .route("/subscriptions/{id}/deliveries/{sequence}/retry", post(deliveries::retry))
        .route("/plugins", post(plugins::upload))
        .route("/plugins/{name}/delete", get(plugins::ask_to_delete).post(plugins::delete))
        .route("/plugins/{name}/edit", get(scripts::edit))
        .route("/scripts", get(scripts::new).post(scripts::save))
        .route("/scripts/preview", post(scripts::preview))
}

fn admin() -> Routes {
    Routes::new()
        .route(operator::STATUS, get(operator::status))
        .route("/producers", get(operator::producers))
        .route("/drift", get(operator::drift))
        .route("/dead-letters", get(records::dead_letters))
        .route("/dead-letters/{id}/value", get(records::dead_letter_value))
        .route("/rejected", get(records::rejected))
        .route("/rejected/reingest", post(records::reingest_all))
        .route("/rejected/{id}/value", get(records::rejected_value))
        .route("/rejected/{id}/reingest", post(records::reingest))
}

fn overview() -> Routes {
    Routes::new().route("/tenants", get(tenants::list)).route("/tenants/{tenant}", get(tenants::show))
}

fn manage() -> Routes {
    use tenant_changes as changes;
    Routes::new()
        .route("/tenants", post(changes::create))
        .route("/tenants/{tenant}/rules", post(changes::save_rules))
        .route("/tenants/{tenant}/suspend", post(changes::suspend))
        .route("/tenants/{tenant}/resume", post(changes::resume))
        .route("/tenants/{tenant}/delete", get(changes::ask_to_delete).post(changes::delete))
        .route("/tenants/{tenant}/keys", post(changes::create_key))
        .route("/tenants/{tenant}/keys/{id}/revoke", get(changes::ask_to_revoke).post(changes::revoke_key))
        .route("/tenants/{tenant}/erasures", post(changes::erase))
}

pub fn router(gate: &Arc<Gate>) -> Router {
    let guarded = |scopes: &'static [Scope], routes: Routes| {
        let once = (from_fn(change::check), from_fn_with_state(gate.clone(), idempotency::once));
        routes.route_layer((from_fn_with_state((gate.clone(), scopes), guard), once))
    };
    let asset = |kind, text| get(([(CONTENT_TYPE, kind), (CACHE_CONTROL, "no-cache")], text));
    let site = |own: Routes| {
        own.merge(guarded(&[Tenant, Read], reader()))
            .merge(guarded(&[Tenant], tenant()))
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
        .route("/sign-out", post(sign_in::sign_out))
        .merge(guarded(&[Admin], admin()))
        .merge(guarded(&[Manage, Admin], overview()))
        .merge(guarded(&[Manage], manage()));
    Routes::new()
        .nest("/console", site(console))
        .nest("/portal/{portal}", site(Routes::new().route(portal::OPEN, get(portal::open))))
        .with_state(gate.services.clone())
}

//! A tenant's pages, which the portal shows too.

pub mod catalog;
pub mod deliveries;
pub mod editor;
pub mod events;
pub mod plugins;
pub mod preview;
pub mod replay;
pub mod scripts;
pub mod subscription;
pub mod subscription_changes;
pub mod subscriptions;

use axum::routing::{get, post};

use super::prelude::Routes;

pub fn reading() -> Routes {
    Routes::new()
        .route("/subscriptions", get(subscriptions::list))
        .route("/subscriptions/{id}", get(subscription::show))
        .route("/subscriptions/{id}/replay", get(replay::show))
        .route("/subscriptions/{id}/deliveries/{sequence}", get(deliveries::show))
        .route("/events", get(events::search))
        .route("/events/{ref}", get(events::show))
        .route("/catalog", get(catalog::list))
        .route("/catalog/type", get(catalog::show))
        .route("/catalog/asyncapi.json", get(catalog::as_asyncapi))
        .route("/plugins", get(plugins::list))
}

pub fn changing() -> Routes {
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
        .route("/catalog/test", post(catalog::send_test))
        .route("/plugins", post(plugins::upload))
        .route("/plugins/{name}/delete", get(plugins::ask_to_delete).post(plugins::delete))
        .route("/plugins/{name}/edit", get(scripts::edit))
        .route("/scripts", get(scripts::new).post(scripts::save))
        .route("/scripts/preview", post(scripts::preview))
}

//! Every route, by scope. A handler's `#[utoipa::path]` gives both its route and its documentation,
//! and its name, in camel case, is the operation's id. Generated clients depend on those ids.

mod deliveries;
mod events;
mod operator;
mod plugins;
mod prelude;
mod probes;
mod producers;
mod subscriptions;
mod views;

use std::sync::Arc;

use axum::{Router, middleware, response, routing::get};
use bytes::Bytes;
use http::{StatusCode, header};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{gate, gate::Gate, idempotency, openapi, reference};
use crate::{
    service::{Error, Services},
    tenant::access::Scope,
};

type Routes = OpenApiRouter<Arc<Services>>;

fn tenant() -> Routes {
    Routes::default()
        .routes(routes!(subscriptions::create_subscription, subscriptions::list_subscriptions))
        .routes(routes!(
            subscriptions::get_subscription,
            subscriptions::patch_subscription,
            subscriptions::delete_subscription
        ))
        .routes(routes!(subscriptions::pause_subscription))
        .routes(routes!(subscriptions::resume_subscription))
        .routes(routes!(subscriptions::rotate_secret))
        .routes(routes!(deliveries::list_deliveries))
        .routes(routes!(deliveries::get_delivery))
        .routes(routes!(deliveries::retry_delivery))
        .routes(routes!(deliveries::replay, deliveries::cancel_replays))
        .routes(routes!(deliveries::get_health))
        .routes(routes!(deliveries::ping))
        .routes(routes!(subscriptions::preview))
        .routes(routes!(events::pull))
        .routes(routes!(events::acknowledge))
        .routes(routes!(producers::list_catalog))
        .routes(routes!(subscriptions::get_aws_trust))
        .nest("/v1/plugins", plugin_store())
}

fn producer() -> Routes {
    Routes::default()
        .routes(routes!(events::publish))
        .routes(routes!(producers::get_manifest, producers::push_manifest))
        .routes(routes!(producers::get_validator, producers::put_validator, producers::delete_validator))
}

fn admin() -> Routes {
    Routes::default()
        .routes(routes!(operator::list_rejected))
        .routes(routes!(operator::reingest))
        .routes(routes!(operator::list_dead_letters))
        .routes(routes!(operator::get_drift))
        .routes(routes!(producers::list_producers))
        .routes(routes!(producers::retire_producer))
        .nest("/admin/plugins", plugin_store())
}

fn plugin_store() -> Routes {
    let one = routes!(plugins::get_plugin, plugins::put_plugin, plugins::delete_plugin);
    Routes::default().routes(routes!(plugins::list_plugins)).routes(one)
}

fn public() -> Routes {
    Routes::default()
        .routes(routes!(events::handshake))
        .routes(routes!(probes::healthz))
        .routes(routes!(probes::readyz))
        .routes(routes!(probes::version))
        .routes(routes!(probes::runtime))
        .routes(routes!(probes::metrics))
}

pub fn router(gate: &Arc<Gate>) -> Router {
    let (mut router, mut documents) = (Router::new(), Vec::new());
    let scoped = [(Scope::Tenant, tenant()), (Scope::Producer, producer()), (Scope::Admin, admin())];
    for (scope, routes) in scoped {
        let (routes, document) = routes.split_for_parts();
        let guard = middleware::from_fn_with_state((gate.clone(), scope), gate::guard);
        let once = middleware::from_fn_with_state(gate.clone(), idempotency::once);
        // The guard is the outer layer, so a response is repeated only to a caller with the scope.
        router = router.merge(routes.route_layer((guard, once)));
        documents.push((Some(scope), document));
    }
    let (probes, document) = public().split_for_parts();
    documents.push((None, document));
    router
        .merge(probes)
        .merge(documentation(&gate.services, &openapi::document(documents)))
        .fallback(async || Error::not_found("route"))
        .method_not_allowed_fallback(async || {
            Error::new(StatusCode::METHOD_NOT_ALLOWED, "see the Allow header")
        })
        .with_state(gate.services.clone())
}

fn documentation(app: &Services, document: &serde_json::Value) -> Router<Arc<Services>> {
    let json = ([(header::CONTENT_TYPE, "application/json")], Bytes::from(document.to_string()));
    let router = Router::new().route("/openapi.json", get(json));
    if !app.config.service.reference_page {
        return router;
    }
    let page = response::Html(Bytes::from(reference::page(document).into_string()));
    let usual_place = get(response::Redirect::permanent("/docs"));
    router
        .route("/docs", get(([(header::CONTENT_SECURITY_POLICY, reference::POLICY)], page)))
        .route("/swagger", usual_place.clone())
        .route("/swagger/index.html", usual_place)
}

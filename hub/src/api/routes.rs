//! Every route, by scope. A handler's `#[utoipa::path]` gives both its route and its documentation.

use std::sync::Arc;

use axum::{
    Router, middleware,
    response::{Html, Redirect},
    routing::get,
};
use bytes::Bytes;
use http::{
    StatusCode,
    header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE},
};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::*;

type Routes = OpenApiRouter<Arc<Api>>;

fn tenant() -> Routes {
    Routes::default()
        .routes(routes!(subscriptions::create, subscriptions::list))
        .routes(routes!(subscriptions::get, subscriptions::patch, subscriptions::delete))
        .routes(routes!(subscriptions::pause))
        .routes(routes!(subscriptions::resume))
        .routes(routes!(subscriptions::rotate_secret))
        .routes(routes!(deliveries::list))
        .routes(routes!(deliveries::get))
        .routes(routes!(deliveries::retry))
        .routes(routes!(replays::start, replays::cancel))
        .routes(routes!(health::get))
        .routes(routes!(ping::ping))
        .routes(routes!(preview::preview))
        .routes(routes!(pull::read))
        .routes(routes!(pull::ack))
        .routes(routes!(catalog::list))
        .routes(routes!(aws_trust::get))
        .nest("/v1/plugins", plugin_store())
}

fn producer() -> Routes {
    Routes::default()
        .routes(routes!(events::publish))
        .routes(routes!(manifests::get, manifests::put))
        .routes(routes!(validators::get, validators::put, validators::delete))
}

fn admin() -> Routes {
    Routes::default()
        .routes(routes!(rejected::list))
        .routes(routes!(rejected::reingest))
        .routes(routes!(dead_letters::list))
        .routes(routes!(catalog::drift))
        .routes(routes!(producers::list))
        .routes(routes!(producers::delete))
        .nest("/admin/plugins", plugin_store())
}

fn plugin_store() -> Routes {
    Routes::default().routes(routes!(plugins::list)).routes(routes!(
        plugins::get,
        plugins::put,
        plugins::delete
    ))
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

impl Api {
    pub fn router(self: &Arc<Self>) -> Router {
        let (mut router, mut documents) = (Router::new(), Vec::new());
        let scoped = [(Scope::Tenant, tenant()), (Scope::Producer, producer()), (Scope::Admin, admin())];
        for (scope, routes) in scoped {
            let (routes, document) = routes.split_for_parts();
            let gate = middleware::from_fn_with_state((self.clone(), scope), auth::guard);
            let once = middleware::from_fn_with_state(self.clone(), idempotency::once);
            router = router.merge(routes.route_layer((gate, once)));
            documents.push((Some(scope), document));
        }
        let (probes, document) = public().split_for_parts();
        documents.push((None, document));
        router
            .merge(probes)
            .merge(self.documentation(&openapi::document(documents)))
            .fallback(async || Problem::not_found("route"))
            .method_not_allowed_fallback(async || {
                Problem::new(StatusCode::METHOD_NOT_ALLOWED, "see the Allow header")
            })
            .with_state(self.clone())
    }

    fn documentation(&self, document: &serde_json::Value) -> Router<Arc<Self>> {
        let json = ([(CONTENT_TYPE, "application/json")], Bytes::from(document.to_string()));
        let router = Router::new().route("/openapi.json", get(json));
        if !self.parts.config.service.reference_page {
            return router;
        }
        let page = Html(Bytes::from(reference::page(document).into_string()));
        let usual_place = get(Redirect::permanent("/docs"));
        router
            .route("/docs", get(([(CONTENT_SECURITY_POLICY, reference::POLICY)], page)))
            .route("/swagger", usual_place.clone())
            .route("/swagger/index.html", usual_place)
    }
}

//! Every route, by scope. A handler's `#[utoipa::path]` gives both its route and its documentation,
//! and its name, in camel case, is the operation's id. Generated clients depend on those ids.

mod accounts;
mod checks;
mod converters;
mod deliveries;
mod events;
mod operator;
mod plugins;
mod prelude;
mod probes;
mod producers;
mod search;
mod subscriptions;
mod tenants;
mod validators;
mod views;

use std::sync::Arc;

use axum::{Router, middleware, response, routing::get};
use bytes::Bytes;
use http::{StatusCode, header};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{declared, declared::Declared, gate, gate::Gate, idempotency, openapi, reference};
use crate::{
    service::{Error, Services},
    tenant::access::Scope,
};

type Routes = OpenApiRouter<Arc<Services>>;

/// What a tenant may read without changing anything.
fn reader() -> Routes {
    Routes::default()
        .routes(routes!(subscriptions::list_subscriptions))
        .routes(routes!(subscriptions::get_subscription))
        .routes(routes!(deliveries::list_deliveries))
        .routes(routes!(deliveries::get_delivery))
        .routes(routes!(deliveries::get_payload))
        .routes(routes!(deliveries::get_sent))
        .routes(routes!(deliveries::get_health))
        .routes(routes!(accounts::list_usage))
        .routes(routes!(accounts::list_audit))
        .routes(routes!(subscriptions::preview))
        .routes(routes!(search::list_stored_events))
        .routes(routes!(search::get_stored_event))
        .routes(routes!(producers::list_catalog))
        .routes(routes!(producers::get_asyncapi))
        .routes(routes!(subscriptions::get_aws_trust))
        .nest("/v1/plugins", plugin_reads())
}

fn tenant() -> Routes {
    Routes::default()
        .routes(routes!(subscriptions::create_subscription))
        .routes(routes!(subscriptions::patch_subscription, subscriptions::delete_subscription))
        .routes(routes!(subscriptions::pause_subscription))
        .routes(routes!(subscriptions::resume_subscription))
        .routes(routes!(subscriptions::rotate_secret))
        .routes(routes!(deliveries::retry_delivery))
        .routes(routes!(deliveries::replay, deliveries::cancel_replays))
        .routes(routes!(deliveries::recover))
        .routes(routes!(deliveries::ping))
        .routes(routes!(checks::check_subscription))
        .routes(routes!(checks::check_patch))
        .routes(routes!(checks::check_plugin))
        .routes(routes!(events::pull))
        .routes(routes!(events::acknowledge))
        .nest("/v1/plugins", plugin_changes())
}

fn producer() -> Routes {
    Routes::default()
        .routes(routes!(events::publish))
        .routes(routes!(producers::get_manifest, producers::push_manifest))
        .routes(routes!(converters::list_converters))
        .routes(routes!(converters::get_converter, converters::put_converter, converters::delete_converter))
        .routes(routes!(validators::list_validators))
        .routes(routes!(validators::get_validator, validators::put_validator, validators::delete_validator))
        .routes(routes!(
            validators::get_named_validator,
            validators::put_named_validator,
            validators::delete_named_validator
        ))
}

fn admin() -> Routes {
    Routes::default()
        .routes(routes!(operator::list_rejected))
        .routes(routes!(operator::reingest))
        .routes(routes!(operator::reingest_all))
        .routes(routes!(operator::get_rejected_value))
        .routes(routes!(operator::get_dead_letter_value))
        .routes(routes!(operator::list_dead_letters))
        .routes(routes!(operator::get_drift))
        .routes(routes!(producers::list_producers))
        .routes(routes!(producers::retire_producer))
        .nest("/admin/plugins", plugin_reads().merge(plugin_changes()))
}

fn overview() -> Routes {
    Routes::default()
        .routes(routes!(tenants::list_tenants))
        .routes(routes!(tenants::get_tenant))
        .routes(routes!(tenants::list_all_subscriptions))
        .routes(routes!(accounts::list_all_usage))
        .routes(routes!(accounts::list_all_audit))
}

fn manage() -> Routes {
    Routes::default()
        .routes(routes!(tenants::put_tenant, tenants::patch_tenant, tenants::delete_tenant))
        .routes(routes!(
            tenants::get_tenant_defaults,
            tenants::put_tenant_defaults,
            tenants::patch_tenant_defaults
        ))
        .routes(routes!(operator::create_recovery))
        .routes(routes!(operator::get_recovery))
        .routes(routes!(operator::delete_rejected))
        .routes(routes!(operator::delete_dead_letter))
        .routes(routes!(tenants::suspend_tenant))
        .routes(routes!(tenants::resume_tenant))
        .routes(routes!(tenants::create_erasure, tenants::list_erasures))
        .routes(routes!(tenants::get_erasure))
        .routes(routes!(tenants::create_key, tenants::list_keys))
        .routes(routes!(tenants::revoke_key))
        .routes(routes!(tenants::create_portal))
}

fn plugin_reads() -> Routes {
    Routes::default()
        .routes(routes!(plugins::list_plugins))
        .routes(routes!(plugins::get_plugin))
        .routes(routes!(plugins::get_plugin_source))
}

fn plugin_changes() -> Routes {
    Routes::default().routes(routes!(plugins::put_plugin, plugins::delete_plugin))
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
    // Any one of a group's scopes is enough.
    let scoped: [(&'static [Scope], _); 6] = [
        (&[Scope::Tenant, Scope::Read], reader()),
        (&[Scope::Tenant], tenant()),
        (&[Scope::Producer], producer()),
        (&[Scope::Admin], admin()),
        (&[Scope::Admin, Scope::Manage], overview()),
        (&[Scope::Manage], manage()),
    ];
    let mut groups = Vec::new();
    for (scopes, routes) in scoped {
        let (routes, document) = routes.split_for_parts();
        groups.push((scopes, routes));
        documents.push((scopes, document));
    }
    let (probes, document) = public().split_for_parts();
    documents.push((&[], document));
    let document = openapi::document(documents);

    let declared = (gate.services.clone(), Arc::new(Declared::in_document(&document)));
    for (scopes, routes) in groups {
        let guard = middleware::from_fn_with_state((gate.clone(), scopes), gate::guard);
        let declared = middleware::from_fn_with_state(declared.clone(), declared::check);
        let once = middleware::from_fn_with_state(gate.clone(), idempotency::once);
        // The guard is the outer layer, so a response is repeated only to a caller with the scope.
        router = router.merge(routes.route_layer((guard, declared, once)));
    }
    router
        .merge(probes)
        .merge(documentation(&gate.services, &document))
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
    router.route("/docs", get(([(header::CONTENT_SECURITY_POLICY, reference::POLICY)], page)))
}

//! The HTTP API. Handlers are thin, and hold no SQL.

mod auth;
mod body;
mod changes;
mod deliveries;
mod events;
mod extract;
mod health;
mod idempotency;
mod limits;
mod ping;
mod plugins;
mod preview;
mod probes;
mod problem;
mod pull;
mod query;
mod rejected;
mod replays;
pub mod server;
mod subscriptions;
mod views;

use std::{sync::Arc, time::Instant};

use axum::{
    Router, middleware,
    routing::{get, post},
};
use http::StatusCode;
use problem::{Problem, Result};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    access::Scope, ingest::Ingest, ops::readiness::Readiness, parts::Parts, platform::auth::Authorizer,
    share::Budget, store::schema,
};

pub struct Api {
    parts: Parts,
    ingest: Ingest,
    readiness: Arc<Readiness>,
    authorizer: Option<Authorizer>,
    keys: auth::Keys,
    bodies: Arc<Budget>,
    /// Requests under way. Once it is closed, `/v1` and `/admin` answer 503 and only the probes work.
    requests: TaskTracker,
    /// Ends the long polls.
    closing: CancellationToken,
    limits: limits::Limits,
    started: Instant,
    schema_version: i64,
}

impl Api {
    pub fn new(parts: Parts, ingest: Ingest, readiness: Arc<Readiness>) -> reqwest::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            authorizer: Authorizer::new(&parts.config.auth)?,
            keys: auth::key_cache(),
            bodies: Budget::new(parts.config.limits.request_bytes),
            requests: TaskTracker::new(),
            closing: CancellationToken::new(),
            limits: limits::Limits::new(&parts.config.requests),
            started: Instant::now(),
            schema_version: schema::known_version(),
            parts,
            ingest,
            readiness,
        }))
    }

    /// Refuses new requests and waits for those under way.
    pub async fn stop(&self) {
        self.requests.close();
        self.closing.cancel();
        self.requests.wait().await;
    }

    pub fn router(self: &Arc<Self>) -> Router {
        let gate = |scope| {
            (
                middleware::from_fn_with_state((self.clone(), scope), auth::guard),
                middleware::from_fn_with_state(self.clone(), idempotency::once),
            )
        };
        let plugins = || {
            Router::new()
                .route("/", get(plugins::list))
                .route("/{name}", get(plugins::get).put(plugins::put).delete(plugins::delete))
        };
        let tenant = Router::new()
            .route("/v1/subscriptions", post(subscriptions::create).get(subscriptions::list))
            .route(
                "/v1/subscriptions/{id}",
                get(subscriptions::get).patch(subscriptions::patch).delete(subscriptions::delete),
            )
            .route("/v1/subscriptions/{id}/pause", post(subscriptions::pause))
            .route("/v1/subscriptions/{id}/resume", post(subscriptions::resume))
            .route("/v1/subscriptions/{id}/deliveries", get(deliveries::list))
            .route("/v1/subscriptions/{id}/deliveries/{sequence}", get(deliveries::get))
            .route("/v1/subscriptions/{id}/deliveries/{sequence}/retry", post(deliveries::retry))
            .route("/v1/subscriptions/{id}/rotate-secret", post(subscriptions::rotate_secret))
            .route("/v1/subscriptions/{id}/ping", post(ping::ping))
            .route("/v1/subscriptions/{id}/replay", post(replays::start).delete(replays::cancel))
            .route("/v1/subscriptions/{id}/health", get(health::get))
            .route("/v1/subscriptions/{id}/ack", post(pull::ack))
            .route("/v1/subscriptions/preview", post(preview::preview))
            .route("/v1/events", get(pull::read));
        let tenant = tenant.nest("/v1/plugins", plugins());
        let producer = Router::new().route("/v1/events", post(events::publish));
        let admin =
            Router::new().route("/admin/rejected", get(rejected::list)).nest("/admin/plugins", plugins());
        Router::new()
            .route("/healthz", get(probes::healthz))
            .route("/readyz", get(probes::readyz))
            .route("/version", get(probes::version))
            .route("/runtime", get(probes::runtime))
            .route("/metrics", get(probes::metrics))
            .merge(tenant.route_layer(gate(Scope::Tenant)))
            .merge(producer.route_layer(gate(Scope::Producer)))
            .merge(admin.route_layer(gate(Scope::Admin)))
            .fallback(async || Problem::not_found("route"))
            .method_not_allowed_fallback(async || {
                Problem::new(StatusCode::METHOD_NOT_ALLOWED, "see the Allow header")
            })
            .with_state(self.clone())
    }
}

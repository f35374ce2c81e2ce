//! The HTTP API. Handlers are thin, and hold no SQL.

mod audit;
pub mod auth;
mod aws_trust;
pub mod body;
mod catalog;
pub mod changes;
mod dead_letters;
mod deliveries;
mod events;
pub mod extract;
mod head_limits;
pub mod health;
mod idempotency;
mod limits;
mod manifests;
mod openapi;
mod ping;
mod plugins;
pub mod preview;
mod probes;
mod problem;
mod producers;
mod pull;
pub mod query;
mod reference;
pub mod rejected;
pub mod replays;
mod routes;
pub mod server;
mod subscriptions;
mod validators;
mod views;

use std::{sync::Arc, time::Instant};

pub use problem::{Problem, Result};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    ingest::Ingest,
    ops::readiness::Readiness,
    platform::auth::Authorizer,
    service::Parts,
    store::schema,
    tenant::{access::Scope, share::Budget},
};

pub struct Api {
    pub parts: Parts,
    ingest: Ingest,
    pub readiness: Arc<Readiness>,
    authorizer: Option<Authorizer>,
    keys: auth::Keys,
    bodies: Arc<Budget>,
    /// Requests under way. Once it is closed, `/v1` and `/admin` answer 503 and only the probes work.
    requests: TaskTracker,
    /// Ends the long polls.
    closing: CancellationToken,
    limits: limits::Limits,
    pub started: Instant,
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
            limits: limits::Limits::new(&parts.config),
            started: Instant::now(),
            schema_version: schema::known_version(),
            parts,
            ingest,
            readiness,
        }))
    }

    pub fn end_long_polls(&self) {
        self.closing.cancel();
    }

    /// Refuses new requests and waits for those under way.
    pub async fn stop(&self) {
        self.requests.close();
        self.end_long_polls();
        self.requests.wait().await;
    }
}

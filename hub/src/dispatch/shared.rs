//! What all the lanes of a replica use.

use std::sync::Arc;

use opentelemetry::metrics::Meter;
use parking_lot::Mutex;
use uuid::Uuid;

use super::{logging::LogLimit, metrics::Metrics, queries::Queries, recorder::Recorder};
use crate::{
    config::Config,
    platform::tenants::Tenants,
    plugin::Host,
    sink::Outbound,
    store::{Store, wakeups::Wakeups},
    telemetry::Tracer,
    tenant::{share::Budget, vault::Vault},
};

/// What dispatch is given by the rest of the hub.
#[derive(Clone)]
pub struct Parts {
    pub config: Arc<Config>,
    pub store: Store,
    pub vault: Arc<Vault>,
    pub wakeups: Arc<Wakeups>,
    pub tenants: Arc<Tenants>,
    pub outbound: Arc<Outbound>,
    pub plugins: Arc<Host>,
    /// The id under which this process last took a lease. It outlives a failover.
    pub last_lease: Arc<Mutex<Option<Uuid>>>,
    pub meter: Meter,
    pub tracer: Tracer,
}

pub struct Shared {
    pub parts: Parts,
    pub queries: Queries,
    pub recorder: Recorder,
    /// The budgets of attempts in flight and of buffered bytes.
    pub slots: Arc<Budget>,
    pub bytes: Arc<Budget>,
    pub metrics: Metrics,
    pub log_limit: LogLimit,
}

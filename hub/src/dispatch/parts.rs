//! The long-lived parts that dispatch uses.

use std::sync::Arc;

use opentelemetry::metrics::Meter;
use parking_lot::Mutex;
use uuid::Uuid;

use crate::{
    config::Config,
    platform::tenants::Tenants,
    plugin::Host,
    sink::Outbound,
    store::{Store, wakeups::Wakeups},
    telemetry::Tracer,
    tenant::vault::Vault,
};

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

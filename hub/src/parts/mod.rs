//! The long-lived parts of a running hub. `serve` makes them anew after a failover.

use std::sync::Arc;

use opentelemetry::metrics::Meter;
use parking_lot::Mutex;
use uuid::Uuid;

use crate::{
    catalog::Catalog,
    config::Config,
    platform::{tenants::Tenants, tokens::Tokens},
    plugin::Host,
    sink::Outbound,
    store::Store,
    subscription::PluginName,
    telemetry::{Conditions, Tracer},
    tenant::vault::Vault,
    wakeups::Wakeups,
};

#[derive(Clone)]
pub struct Parts {
    pub config: Arc<Config>,
    pub store: Store,
    pub vault: Arc<Vault>,
    pub wakeups: Arc<Wakeups>,
    pub tenants: Arc<Tenants>,
    pub tokens: Arc<Tokens>,
    pub outbound: Arc<Outbound>,
    pub plugins: Arc<Host>,
    /// Those that came from `PLUGIN_DIR`.
    pub installed_plugins: Arc<[PluginName]>,
    pub catalog: Arc<Catalog>,
    /// The id under which this process last took a lease. It outlives a failover.
    pub last_lease: Arc<Mutex<Option<Uuid>>>,
    /// These outlive a failover too.
    pub conditions: Conditions,
    pub meter: Meter,
    pub tracer: Tracer,
}

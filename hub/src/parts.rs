//! The long-lived parts that `serve` makes once and every worker draws from.

use std::sync::Arc;

use opentelemetry::metrics::Meter;

use crate::{
    config::Config, ops::telemetry::Tracer, sink::Outbound, store::Store, vault::Vault, wake::Wakeups,
};

#[derive(Clone)]
pub struct Parts {
    pub config: Arc<Config>,
    pub store: Store,
    pub vault: Arc<Vault>,
    pub wakeups: Arc<Wakeups>,
    pub outbound: Arc<Outbound>,
    pub meter: Meter,
    pub tracer: Tracer,
}

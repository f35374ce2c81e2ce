//! The long-lived parts that ingest uses.

use std::sync::Arc;

use opentelemetry::metrics::Meter;

use crate::{
    catalog::Catalog,
    config::Config,
    store::{Store, wakeups::Wakeups},
    telemetry::Tracer,
};

#[derive(Clone)]
pub struct Parts {
    pub config: Arc<Config>,
    pub store: Store,
    pub wakeups: Arc<Wakeups>,
    pub catalog: Arc<Catalog>,
    pub meter: Meter,
    pub tracer: Tracer,
}

//! Tells the operator that memory has been short.

use std::time::Duration;

use opentelemetry::metrics::Meter;

use crate::{memory, telemetry::Conditions};

/// Readiness says so until there has been no shortage for this long.
const REMEMBERED: Duration = Duration::from_secs(60);

const DETAIL: &str =
    "it has come close to STREAMING_HUB_MEMORY_LIMIT_BYTES, so work was put off and connections closed";

/// Runs for ever.
pub async fn report(conditions: Conditions, meter: Meter) {
    let counter = meter.u64_observable_counter("streaming_hub_memory_shortages_total");
    counter.with_callback(|counter| counter.observe(memory::shortages(), &[])).build();
    loop {
        memory::shortage().await;
        conditions.note("memory", Err(DETAIL.into()));
        while tokio::time::timeout(REMEMBERED, memory::shortage()).await.is_ok() {}
        conditions.forget("memory");
    }
}

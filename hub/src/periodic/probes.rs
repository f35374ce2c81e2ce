//! The jobs that change nothing, and report to readiness or to the gauges.

use anyhow::Result;
use opentelemetry::KeyValue;

use crate::{parts::Parts, store::bounded};

pub async fn check_plugins(Parts { plugins, conditions, .. }: Parts) -> Result<()> {
    let fault = plugins.fault().await?;
    conditions.note("plugins", fault.map_or_else(|| Ok("none has failed to load".into()), Err));
    Ok(())
}

/// Measures what only the database knows.
pub async fn measure_backlog(Parts { store, meter, .. }: Parts) -> Result<()> {
    let backlog = bounded(store.backlog()).await?;
    meter.i64_gauge("streaming_hub_backlog_jobs").build().record(backlog, &[]);

    let (disabled, held) = bounded(store.disabled_and_held()).await?;
    let stopped = meter.i64_gauge("streaming_hub_stopped_subscriptions").build();
    stopped.record(disabled, &[KeyValue::new("cause", "disabled")]);
    stopped.record(held, &[KeyValue::new("cause", "held")]);
    Ok(())
}

pub async fn find_drift(Parts { catalog, .. }: Parts) -> Result<()> {
    catalog.drift().await?;
    Ok(())
}

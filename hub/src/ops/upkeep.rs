//! The periodic jobs that keep the database in shape. Any number of replicas may run them at once.

use opentelemetry::{KeyValue, metrics::Meter};
use tokio::sync::watch;

use crate::{
    config::Partitions,
    store::{Result, Store, bounded},
};

pub async fn partitions(store: &Store, settings: &Partitions, meter: &Meter) -> Result<()> {
    bounded(store.create_weeks(settings.future_weeks)).await?;
    while bounded(store.prune_deleted()).await? {}
    if !settings.retention {
        return Ok(());
    }
    let (cutoff, weeks) = bounded(store.weeks_past(settings.horizon)).await?;
    // The dispatcher's own counter, so that one series has every job that expires.
    let outcomes = meter.u64_counter("streaming_hub_delivery_attempts_total").build();
    for week in weeks {
        let mut expired_jobs = 0;
        for (lane, through) in bounded(store.lanes_in_week(week)).await? {
            while let Some(count) = bounded(store.expire_jobs(lane, through)).await? {
                outcomes.add(count, &[KeyValue::new("outcome", "expired")]);
                expired_jobs += count;
            }
        }
        bounded(store.drop_week(week)).await?;
        tracing::info!(%week, expired_jobs, "dropped a week that is past the retention horizon");
    }
    while bounded(store.prune_history(cutoff)).await? {}
    Ok(())
}

/// Measures what only the database knows.
pub async fn measure(store: &Store, meter: &Meter) -> Result<()> {
    let backlog = bounded(store.backlog()).await?;
    meter.i64_gauge("streaming_hub_backlog_jobs").build().record(backlog, &[]);
    Ok(())
}

pub fn observe_pool(store: watch::Receiver<Store>, meter: &Meter) {
    let gauge = meter.u64_observable_gauge("streaming_hub_pool_connections").with_callback(move |gauge| {
        let pool = store.borrow().pool_state();
        let (open, idle) = (u64::from(pool.open), pool.idle as u64);
        for (state, count) in [("used", open.saturating_sub(idle)), ("idle", idle), ("max", pool.max.into())]
        {
            gauge.observe(count, &[KeyValue::new("state", state)]);
        }
    });
    gauge.build();
}

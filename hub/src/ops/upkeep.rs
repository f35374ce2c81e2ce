//! The periodic jobs that keep the database in shape. Any number of replicas may run them at once.

use std::time::Duration;

use chrono::NaiveDate;
use opentelemetry::{KeyValue, metrics::Meter};
use tokio::sync::watch;

use crate::{
    config::Partitions,
    parts::Parts,
    store::{Result, Store, bounded},
};

/// How often a week is tried in one run, and how long reads and writes are left alone in between.
const DROP_TRIES: usize = 5;
const DROP_PAUSE: Duration = Duration::from_secs(1);

pub async fn partitions(Parts { config, store, meter, .. }: Parts) -> Result<()> {
    let settings = &config.partitions;
    bounded(store.create_weeks(settings.future_weeks)).await?;
    let retained = if settings.retention { drop_old_weeks(&store, settings, &meter).await } else { Ok(()) };
    while bounded(store.prune_deleted()).await? {}
    retained
}

async fn drop_old_weeks(store: &Store, settings: &Partitions, meter: &Meter) -> Result<()> {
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
        drop_week(store, week).await?;
        tracing::info!(%week, expired_jobs, "dropped a week that is past the retention horizon");
    }
    while let lanes @ [_, ..] = &bounded(store.make_orphans_due(cutoff)).await?[..] {
        for lane in lanes {
            bounded(store.request_reload(*lane)).await?;
        }
    }
    while bounded(store.prune_history(cutoff)).await? {}
    Ok(())
}

async fn drop_week(store: &Store, week: NaiveDate) -> Result<()> {
    for _ in 1..DROP_TRIES {
        match bounded(store.drop_week(week)).await {
            Err(error) if error.is_lock_timeout() => tokio::time::sleep(DROP_PAUSE).await,
            outcome => return outcome,
        }
    }
    bounded(store.drop_week(week)).await
}

pub async fn reap_idempotency_keys(Parts { store, .. }: Parts) -> Result<()> {
    while bounded(store.reap_keys()).await? {}
    Ok(())
}

/// Does for the rows of earlier releases what their migration could not, since it has no key.
pub async fn convert_older_rows(Parts { store, .. }: Parts) -> Result<()> {
    while bounded(store.seal_older_subscriptions()).await? {}
    while bounded(store.label_older_records()).await? {}
    Ok(())
}

pub async fn check_plugins(Parts { plugins, conditions, .. }: Parts) -> Result<()> {
    let fault = plugins.fault().await?;
    conditions.note("plugins", fault.map_or_else(|| Ok("none has failed to load".into()), Err));
    Ok(())
}

/// Measures what only the database knows.
pub async fn measure(Parts { store, meter, .. }: Parts) -> Result<()> {
    let backlog = bounded(store.backlog()).await?;
    meter.i64_gauge("streaming_hub_backlog_jobs").build().record(backlog, &[]);
    let (disabled, held) = bounded(store.disabled_and_held()).await?;
    let stopped = meter.i64_gauge("streaming_hub_stopped_subscriptions").build();
    stopped.record(disabled, &[KeyValue::new("cause", "disabled")]);
    stopped.record(held, &[KeyValue::new("cause", "held")]);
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

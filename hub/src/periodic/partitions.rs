//! Creates the coming weeks' partitions, and drops those that are past the retention horizon.

use std::time::Duration;

use anyhow::Result;
use chrono::{DateTime, NaiveDate, Utc};
use opentelemetry::{KeyValue, metrics::Meter};

use crate::{
    parts::Parts,
    store::{
        self, Store, bounded,
        history::retention::{Horizon, ReplayedJob},
    },
};

/// How often a week is tried in one run, and how long reads and writes are left alone in between.
const DROP_TRIES: usize = 5;
const DROP_PAUSE: Duration = Duration::from_secs(1);

pub async fn run_once(Parts { config, store, meter, .. }: Parts) -> Result<()> {
    let settings = &config.partitions;
    bounded(store.create_weeks(settings.future_weeks)).await?;
    let retained =
        if settings.retention { drop_old_weeks(&store, settings.horizon, &meter).await } else { Ok(()) };
    while bounded(store.prune_deleted()).await? {}
    while bounded(store.prune_evidence()).await? {}
    while bounded(store.prune_audit(settings.accounts_kept_for)).await? {}
    while bounded(store.prune_usage(settings.accounts_kept_for)).await? {}
    Ok(retained?)
}

/// On the dispatcher's own counter, so that one series has every job that expires.
pub(super) fn count_expired(meter: &Meter, jobs: u64) {
    if jobs > 0 {
        let outcomes = meter.u64_counter("streaming_hub_delivery_attempts_total").build();
        outcomes.add(jobs, &[KeyValue::new("outcome", "expired")]);
    }
}

async fn drop_old_weeks(store: &Store, kept_for: Duration, meter: &Meter) -> store::Result<()> {
    let Horizon { cutoff, past_weeks } = bounded(store.horizon(kept_for)).await?;
    let count_expired = |jobs| count_expired(meter, jobs);
    expire_replayed_jobs(store, cutoff, count_expired).await?;
    for week in past_weeks {
        let mut expired_jobs = 0;
        for (lane, through) in bounded(store.lanes_in_week(week)).await? {
            while let Some(jobs) = bounded(store.expire_jobs(lane, through)).await? {
                count_expired(jobs);
                expired_jobs += jobs;
            }
        }
        drop_week(store, week).await?;
        tracing::info!(%week, expired_jobs, "dropped a week that is past the retention horizon");
    }
    while bounded(store.prune_history(cutoff)).await? {}
    Ok(())
}

/// Every run does this, since a replay can add such a job until the moment that its event's week is dropped.
async fn expire_replayed_jobs(
    store: &Store,
    cutoff: DateTime<Utc>,
    count_expired: impl Fn(u64),
) -> store::Result<()> {
    for lane in bounded(store.replayed_lanes()).await? {
        let mut after = ReplayedJob::default();
        while let Some((jobs, last)) = bounded(store.expire_replayed_jobs(lane, cutoff, after)).await? {
            count_expired(jobs);
            after = last;
        }
    }
    Ok(())
}

async fn drop_week(store: &Store, week: NaiveDate) -> store::Result<()> {
    for _ in 1..DROP_TRIES {
        match bounded(store.drop_week(week)).await {
            Err(error) if error.is_lock_timeout() => tokio::time::sleep(DROP_PAUSE).await,
            outcome => return outcome,
        }
    }
    bounded(store.drop_week(week)).await
}

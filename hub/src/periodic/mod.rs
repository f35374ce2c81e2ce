//! The periodic jobs. Each is a function that runs once and returns, and [`start`] lists them.
//!
//! Any number of replicas may run a job at the same time.

mod erasures;
mod notices;
mod partitions;
mod probes;
mod recoveries;
mod replays;
mod retention;
mod upkeep;

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::{task::JoinSet, time::sleep};

use crate::{ingest::Ingest, parts::Parts};

const SECOND: Duration = Duration::from_secs(1);

/// A job that has failed is run again within this time.
const RETRY_WITHIN: Duration = Duration::from_secs(30);

/// The reconciler waits this long at start, or it would report every topic before the manifests arrive.
const FIRST_DRIFT_AFTER: Duration = Duration::from_secs(30);

/// Starts the jobs of this replica's role. They run until the set is dropped.
pub fn start(parts: &Parts, ingest: &Ingest) -> Result<JoinSet<()>> {
    let config = &parts.config;
    let mut jobs = Jobs { parts, tasks: JoinSet::new() };

    jobs.every("catalog", SECOND, |parts| async move { Ok(parts.catalog.sync().await?) });
    jobs.every("counts", SECOND, upkeep::fold_counts);
    jobs.every("plugins", 5 * SECOND, probes::check_plugins);
    if config.telemetry.has_metrics() {
        jobs.every("backlog", 15 * SECOND, probes::measure_backlog);
    }
    if config.producers.reconciles {
        let period = config.producers.reconcile_every;
        jobs.after(period.min(FIRST_DRIFT_AFTER), "reconciler", period, probes::find_drift);
    }

    if config.service.role.ingests() {
        jobs.every("partitions", config.partitions.interval, partitions::run_once);
        jobs.every("dead letters", config.dead_letters.prune_every, upkeep::prune_dead_letters);
        let pollers =
            parts.catalog.pollers(&parts.tokens).context("cannot set up the polling of manifests")?;
        for poller in pollers {
            jobs.every("manifests", poller.period(), move |_| poller.clone().run_once());
        }
    }

    if config.service.role.delivers() {
        jobs.every("replays", replays::PERIOD, replays::run_once);
        jobs.every("recoveries", SECOND, recoveries::run_once);
        jobs.every("erasure", SECOND, erasures::run_once);
        jobs.every("retention", SECOND, retention::run_once);
        jobs.every("idempotency", config.requests.reap_interval, upkeep::reap_idempotency_keys);
        jobs.every("older rows", config.partitions.interval, upkeep::convert_older_rows);
        let ingest = ingest.clone();
        jobs.every("watch", SECOND, move |parts| notices::run_once(parts, ingest.clone()));
    }
    Ok(jobs.tasks)
}

struct Jobs<'a> {
    parts: &'a Parts,
    tasks: JoinSet<()>,
}

impl Jobs<'_> {
    /// Runs a job now, and again each time that `period` has passed since its last run ended.
    fn every<F: Future<Output = Result<()>> + Send>(
        &mut self,
        job: &'static str,
        period: Duration,
        run_once: impl Fn(Parts) -> F + Send + 'static,
    ) {
        self.after(Duration::ZERO, job, period, run_once);
    }

    /// As [`Self::every`], but the first run waits.
    fn after<F: Future<Output = Result<()>> + Send>(
        &mut self,
        first_wait: Duration,
        job: &'static str,
        period: Duration,
        run_once: impl Fn(Parts) -> F + Send + 'static,
    ) {
        let parts = self.parts.clone();
        self.tasks.spawn(async move {
            sleep(first_wait).await;
            loop {
                let run = run_once(parts.clone());
                let error = run.await.err().map(|error| error.to_string());
                if let Some(error) = &error {
                    tracing::warn!(job, error, "a periodic job failed, and will run again");
                }
                let pause = if error.is_some() { period.min(RETRY_WITHIN) } else { period };
                parts.conditions.note_run(job, error);
                sleep(pause).await;
            }
        });
    }
}

//! What `/readyz` says. Facts are gathered in the background, so that a probe never waits.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use opentelemetry::{KeyValue, metrics::Meter};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::timeout;

use crate::{
    config::Config,
    ingest::topics,
    store::{Store, server::Server},
};

const PROBE_EVERY: Duration = Duration::from_secs(1);
const POOL_TIMEOUT: Duration = Duration::from_secs(2);
const DIRECT_TIMEOUT: Duration = Duration::from_secs(5);

/// A consumer is dead once it has missed this many looks at the broker.
const MISSED_LOOKS: u32 = 6;

/// How long a refusal by the broker is held against it.
const DENIED_FOR: Duration = Duration::from_secs(60);

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Health {
    Ready,
    Degraded,
    Down,
    NotReady,
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub status: Health,
    pub detail: String,
}

#[derive(Serialize)]
pub struct Report {
    pub status: Health,
    pub checks: BTreeMap<&'static str, Check>,
}

/// The last probe of Postgres: how long it took and how many weeks are ready, or why it failed.
type Probe = Result<(Duration, u32), String>;

pub struct Readiness {
    config: Arc<Config>,
    postgres: Mutex<Probe>,
    pub kafka: Arc<Mutex<topics::Status>>,
    draining: AtomicBool,
    /// Services that the hub can do without for a while.
    services: Mutex<BTreeMap<&'static str, Result<String, String>>>,
    /// The checks that were not `Ready` when the log last spoke of them.
    logged: Mutex<Option<Vec<(&'static str, Health)>>>,
}

impl Readiness {
    pub fn new(config: Arc<Config>) -> Arc<Self> {
        let postgres = Mutex::new(Err("not probed yet".into()));
        Arc::new(Self {
            config,
            postgres,
            kafka: Arc::default(),
            draining: false.into(),
            services: Mutex::default(),
            logged: Mutex::default(),
        })
    }

    /// A service that fails makes the hub `Degraded`.
    pub fn note(&self, service: &'static str, state: Result<String, String>) {
        self.services.lock().insert(service, state);
    }

    pub fn forget(&self, service: &str) {
        self.services.lock().remove(service);
    }

    pub fn drain(&self) {
        self.draining.store(true, Relaxed);
    }

    pub fn is_draining(&self) -> bool {
        self.draining.load(Relaxed)
    }

    pub async fn probe(&self, store: &Store) {
        let started = Instant::now();
        let weeks = match timeout(POOL_TIMEOUT, store.probe()).await {
            Ok(Ok(weeks)) => Ok(weeks),
            _ => self.probe_directly(store).await,
        };
        *self.postgres.lock() = weeks.map(|weeks| (started.elapsed(), weeks));
    }

    /// A connection of its own tells a busy pool from a lost server, has the cause, and finds a failover
    /// to another host.
    async fn probe_directly(&self, store: &Store) -> Result<u32, String> {
        let (_server, mut db) =
            Server::find(&self.config.database).await.map_err(|error| error.to_string())?;
        match timeout(DIRECT_TIMEOUT, store.probe_on(&mut db)).await {
            Ok(weeks) => weeks.map_err(|error| error.to_string()),
            Err(_) => Err(format!("no answer in {DIRECT_TIMEOUT:?}")),
        }
    }

    /// For the time between one store and the next, when nothing probes.
    pub fn postgres_is_down(&self, cause: impl ToString) {
        *self.postgres.lock() = Err(cause.to_string());
        self.log_changes();
    }

    /// Probes for ever.
    pub async fn watch(&self, store: &Store) {
        loop {
            tokio::time::sleep(PROBE_EVERY).await;
            self.probe(store).await;
            self.log_changes();
        }
    }

    fn log_changes(&self) {
        let Report { status, mut checks } = self.report();
        checks.retain(|_, check| check.status != Health::Ready);
        let states = Vec::from_iter(checks.iter().map(|(name, check)| (*name, check.status)));
        if self.logged.lock().replace(states.clone()) == Some(states) {
            return;
        }
        let causes = checks.iter().map(|(name, check)| format!("{name}: {}", check.detail));
        let causes = causes.collect::<Vec<_>>().join("; ");
        match status {
            Health::Degraded | Health::Down => tracing::warn!(?status, causes, "readiness changed"),
            Health::Ready | Health::NotReady => tracing::info!(?status, causes, "readiness changed"),
        }
    }

    pub fn report(&self) -> Report {
        let Config { service, partitions, kafka, .. } = &*self.config;
        let probe = self.postgres.lock().clone();
        let mut checks = BTreeMap::from([("postgres", postgres(&probe, service.degraded_latency))]);
        if let Some((_, weeks)) = probe.ok().filter(|_| service.role.ingests()) {
            checks.insert("partitions", weeks_ahead(weeks, partitions.future_weeks));
        }
        if self.config.reads_kafka() {
            let (status, now) = (self.kafka.lock(), Instant::now());
            checks.insert("consumer", consumer(&status, kafka.discovery * MISSED_LOOKS, now));
            if status.contact.is_some() {
                checks.insert("topics", followed(&status, now));
                checks.insert("lag", lag(status.lag.values().sum(), service.degraded_lag));
            }
        }
        for (service, state @ (Ok(detail) | Err(detail))) in &*self.services.lock() {
            checks.insert(service, degraded_if(state.is_err(), detail.clone()));
        }
        if self.is_draining() {
            checks.insert("shutdown", check(Health::NotReady, "this replica is draining"));
        }
        Report { status: checks.values().map(|check| check.status).max().unwrap_or(Health::Ready), checks }
    }

    pub fn observe(self: &Arc<Self>, meter: &Meter) {
        let readiness = self.clone();
        let states = meter.u64_observable_gauge("streaming_hub_readiness").with_callback(move |gauge| {
            for (name, check) in readiness.report().checks {
                gauge.observe(check.status as u64, &[KeyValue::new("check", name)]);
            }
        });
        states.build();
        let kafka = self.kafka.clone();
        let lag =
            meter.u64_observable_gauge("streaming_hub_consumer_lag_records").with_callback(move |gauge| {
                for (topic, lag) in &kafka.lock().lag {
                    gauge.observe(*lag, &[KeyValue::new("topic", topic.clone())]);
                }
            });
        lag.build();
    }
}

fn check(status: Health, detail: impl Into<String>) -> Check {
    Check { status, detail: detail.into() }
}

fn degraded_if(condition: bool, detail: String) -> Check {
    check(if condition { Health::Degraded } else { Health::Ready }, detail)
}

fn postgres(probe: &Probe, slow: Duration) -> Check {
    match probe {
        Ok((took, _)) => degraded_if(*took > slow, format!("answered in {} ms", took.as_millis())),
        Err(cause) => check(Health::Down, cause),
    }
}

/// Until the job next runs after a week's end, the buffer is one week short. That is not thin.
fn weeks_ahead(ready: u32, wanted: u32) -> Check {
    let ahead = ready.saturating_sub(1);
    degraded_if(ready == 0 || ahead < wanted / 2, format!("{ahead} of {wanted} future weeks are ready"))
}

fn consumer(status: &topics::Status, patience: Duration, now: Instant) -> Check {
    let cause =
        [&status.error, &status.complaint].into_iter().flatten().cloned().collect::<Vec<_>>().join("; ");
    match (status.contact, &status.error) {
        (None, None) if cause.is_empty() => check(Health::Down, "has not reached a broker yet"),
        (Some(_), None) => check(Health::Ready, "connected"),
        (Some(contact), Some(_)) if now - contact <= patience => check(Health::Degraded, cause),
        _ => check(Health::Down, cause),
    }
}

fn followed(status: &topics::Status, now: Instant) -> Check {
    let topics::Status { followed, missing, refused, denied, .. } = status;
    let faults = [
        (!missing.is_empty()).then(|| format!("missing or not visible: {}", missing.join(", "))),
        (!refused.is_empty()).then(|| format!("refused: {}", refused.join(", "))),
        denied.as_ref().filter(|(at, _)| now - *at < DENIED_FOR).map(|(_, why)| format!("refused: {why}")),
        followed.is_empty().then(|| "no topic matches STREAMING_HUB_KAFKA_TOPICS".into()),
    ];
    match faults.into_iter().flatten().collect::<Vec<_>>() {
        faults if faults.is_empty() => check(Health::Ready, format!("following {}", followed.len())),
        faults => check(Health::Degraded, faults.join("; ")),
    }
}

fn lag(records: u64, limit: u64) -> Check {
    degraded_if(records > limit, format!("{records} records behind"))
}

#[cfg(test)]
mod tests {
    use super::{Health::*, *};

    #[test]
    fn the_partition_buffer_is_thin_below_half() {
        for (ready, wanted, expected) in [
            (5, 4, Ready),
            (3, 4, Ready),
            (2, 4, Degraded),
            (1, 1, Ready),
            (0, 1, Degraded),
            (1, 2, Degraded),
        ] {
            assert_eq!(weeks_ahead(ready, wanted).status, expected, "{ready} ready, {wanted} wanted");
        }
    }

    #[test]
    fn a_consumer_that_loses_its_broker_is_degraded_before_it_is_down() {
        let (then, patience) = (Instant::now(), Duration::from_secs(30));
        for (contact, failed, seconds, expected) in [
            (None, false, 0, Down),
            (None, true, 0, Down),
            (Some(then), false, 0, Ready),
            (Some(then), true, 30, Degraded),
            (Some(then), true, 31, Down),
        ] {
            let status = topics::Status { contact, error: failed.then(String::new), ..Default::default() };
            assert_eq!(consumer(&status, patience, then + Duration::from_secs(seconds)).status, expected);
        }
    }
}

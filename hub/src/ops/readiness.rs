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
use tokio::time::{sleep, timeout};

pub use super::check::Health;
use super::{
    check::{Check, check, degraded_if},
    kafka_checks::Consumers,
};
use crate::{
    config::Config,
    store::{Store, Witness, postgres::server::Server},
    telemetry::Conditions,
};

const PROBE_EVERY: Duration = Duration::from_secs(1);
const POOL_TIMEOUT: Duration = Duration::from_secs(2);

/// How long the witness still gets to answer, once a new connection has.
const LAST_CHANCE: Duration = Duration::from_secs(1);
const DIRECT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Serialize)]
pub struct Report {
    pub status: Health,
    pub checks: BTreeMap<&'static str, Check>,
}

/// The last probe of Postgres: how long it took and how many weeks are ready, or why it failed.
type Probe = Result<(Duration, u32), String>;

pub struct Readiness {
    config: Arc<Config>,
    pub started: Instant,
    postgres: Mutex<Probe>,
    /// When the probe under way began.
    probing_since: Mutex<Option<Instant>>,
    pub kafka: Consumers,
    draining: AtomicBool,
    /// What the workers report about things that the hub can do without for a while.
    conditions: Conditions,
    /// The checks that were not `Ready` when a change was last logged.
    logged: Mutex<Option<Vec<(&'static str, Health)>>>,
}

impl Readiness {
    pub fn new(config: Arc<Config>, conditions: Conditions) -> Arc<Self> {
        Arc::new(Self {
            config,
            started: Instant::now(),
            probing_since: Mutex::default(),
            postgres: Mutex::new(Err("not probed yet".into())),
            kafka: Consumers::default(),
            draining: false.into(),
            conditions,
            logged: Mutex::default(),
        })
    }

    pub fn drain(&self) {
        self.draining.store(true, Relaxed);
    }

    pub fn is_draining(&self) -> bool {
        self.draining.load(Relaxed)
    }

    /// Takes the witness of the last probe, and returns that for the next.
    pub async fn probe(&self, store: &Store, witness: Option<Witness>) -> Option<Witness> {
        let started = Instant::now();
        *self.probing_since.lock() = Some(started);
        let witness = match witness {
            Some(witness) => Some(witness),
            None => timeout(POOL_TIMEOUT, store.witness()).await.ok().and_then(Result::ok),
        };
        let answer = match witness {
            Some(witness) => tokio::select! {
                answer = store.probe(witness) => answer.ok(),
                () = self.outwait_silence(store) => None,
            },
            None => None,
        };

        let (weeks, witness) = match answer {
            // The wait for the pool counts too, so that one with every connection in use shows as slow.
            Some((weeks, witness)) => {
                let _ = timeout(POOL_TIMEOUT, store.wait_for_pool()).await;
                (Ok(weeks), witness)
            }
            None => (self.probe_directly(store).await, None),
        };
        *self.postgres.lock() = weeks.map(|weeks| (started.elapsed(), weeks));
        *self.probing_since.lock() = None;
        witness
    }

    /// Runs while the witness does not answer. If a new connection does, the old ones are dead.
    async fn outwait_silence(&self, store: &Store) {
        sleep(POOL_TIMEOUT).await;
        while let Err(cause) = self.probe_directly(store).await {
            self.postgres_is_down(cause);
            sleep(PROBE_EVERY).await;
        }
        sleep(LAST_CHANCE).await;
        tracing::warn!("Postgres answers on a new connection, and not on the old ones");
        store.abandon();
    }

    /// Opens a connection outside the pool. That tells a busy pool from a lost server, gives the real
    /// error, and finds another host, which the pool then uses too.
    async fn probe_directly(&self, store: &Store) -> Result<u32, String> {
        let (server, mut db) =
            Server::find(&self.config.database).await.map_err(|error| error.to_string())?;
        store.reroute(server);
        match timeout(DIRECT_TIMEOUT, store.probe_on(&mut db)).await {
            Ok(weeks) => weeks.map_err(|error| error.to_string()),
            Err(_) => Err(format!("no answer in {DIRECT_TIMEOUT:?}")),
        }
    }

    /// For a time in which no probe ends, as between a failover and the restart of the workers.
    pub fn postgres_is_down(&self, cause: impl ToString) {
        *self.postgres.lock() = Err(cause.to_string());
        self.log_changes();
    }

    /// Probes for ever.
    pub async fn watch(&self, store: &Store, mut witness: Option<Witness>) {
        loop {
            sleep(PROBE_EVERY).await;
            witness = self.probe(store, witness).await;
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
        let Config { service, partitions, .. } = &*self.config;
        let probe = self.postgres.lock().clone();
        let silence =
            self.probing_since.lock().map(|since| since.elapsed()).filter(|silence| *silence > POOL_TIMEOUT);
        let mut checks = BTreeMap::from([("postgres", postgres(&probe, silence, service.degraded_latency))]);
        if let Some((_, weeks)) = probe.ok().filter(|_| service.role.ingests()) {
            checks.insert("partitions", weeks_ahead(weeks, partitions.future_weeks));
        }
        if self.config.reads_kafka() {
            checks.extend(self.kafka.checks(&self.config));
        }
        for (name, condition @ (Ok(detail) | Err(detail))) in &self.conditions.all() {
            checks.insert(name, degraded_if(condition.is_err(), detail.clone()));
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
        self.kafka.observe(meter);
    }
}

/// `silence` is how long the next probe has gone unanswered, if that is long.
fn postgres(probe: &Probe, silence: Option<Duration>, slow: Duration) -> Check {
    match (probe, silence) {
        (Ok(_), Some(silence)) => degraded_if(true, format!("has not answered for {} s", silence.as_secs())),
        (Ok((took, _)), None) => degraded_if(*took > slow, format!("answered in {} ms", took.as_millis())),
        (Err(cause), _) => check(Health::Down, cause),
    }
}

/// When a week ends there is one future week fewer until the job next runs, so only under half is a fault.
fn weeks_ahead(ready: u32, wanted: u32) -> Check {
    let ahead = ready.saturating_sub(1);
    degraded_if(ready == 0 || ahead < wanted / 2, format!("{ahead} of {wanted} future weeks are ready"))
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
}

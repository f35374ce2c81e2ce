//! Delivery: one lane per subscription, leased to one replica at a time.

mod allotment;
mod balance;
mod breaker;
mod courier;
mod lane;
mod lease;
mod logging;
mod metrics;
#[cfg(test)]
mod model;
mod owner;
mod pace;
mod parts;
mod recorder;
pub mod replay;
mod retry;
mod steps;
pub mod watch;
mod window;

use std::{sync::Arc, time::Duration};

pub use parts::Parts;
use tokio::{sync::Semaphore, task::JoinSet};
use tokio_util::sync::CancellationToken;

use self::{lease::Lease, logging::LogLimit, metrics::Metrics, owner::Owner, recorder::Recorder};
use crate::{
    config::Dispatch,
    platform::tenants::Tenants,
    plugin::Host,
    sink::Outbound,
    store::{self, Store, bounded, wakeups::Wakeups},
    telemetry::Tracer,
    tenant::{share::Budget, vault::Vault},
    time::Backoff,
};

/// What every lane of this replica uses.
struct Shared {
    settings: Dispatch,
    queries: Queries,
    recorder: Recorder,
    vault: Arc<Vault>,
    wakeups: Arc<Wakeups>,
    outbound: Arc<Outbound>,
    plugins: Arc<Host>,
    tenants: Arc<Tenants>,
    slots: Arc<Budget>,
    bytes: Arc<Budget>,
    metrics: Metrics,
    tracer: Tracer,
    log_limit: LogLimit,
}

/// Names stored data that this replica cannot read. A later release may have written it.
struct Unreadable(String);

/// The store, for a limited number of callers at once.
#[derive(Clone)]
struct Queries {
    store: Store,
    workers: Arc<Semaphore>,
}

impl Queries {
    /// As [`Self::persist`], but trying again does not help with data that this replica cannot read.
    async fn read<T, F: Future<Output = store::Result<T>>>(
        &self,
        purpose: &str,
        call: impl Fn() -> F,
    ) -> Result<T, Unreadable> {
        let call = || async {
            match call().await {
                Err(store::Error::Corrupt(what)) => Ok(Err(Unreadable(what))),
                outcome => outcome.map(Ok),
            }
        };
        self.persist(purpose, call).await
    }

    /// Calls until it succeeds.
    async fn persist<T, F: Future<Output = store::Result<T>>>(
        &self,
        purpose: &str,
        call: impl Fn() -> F,
    ) -> T {
        let mut backoff = Backoff::default();
        loop {
            let worker = self.workers.acquire().await;
            match bounded(call()).await.inspect_err(|error| self.store.note_failure(error)) {
                Ok(value) => return value,
                Err(error) if backoff.is_worth_logging() => {
                    tracing::warn!(%error, "could not {purpose}; trying again")
                }
                Err(_) => {}
            }
            drop(worker);
            backoff.pause().await;
        }
    }
}

/// Delivers until `stop`; then lets the sends in flight finish, for `grace` at most, and hands back the leases.
pub async fn run(parts: Parts, stop: CancellationToken, grace: Duration) {
    let Parts { config, store, vault, wakeups, outbound, plugins, tenants, meter, tracer, last_lease } =
        parts;
    let settings = config.dispatch.clone();
    // Listening and renewing the lease each need a connection, however many lanes are busy.
    let workers = settings.workers.min(config.database.settings.max_open as usize - 3);
    let queries = Queries { store: store.clone(), workers: Arc::new(Semaphore::new(workers)) };
    let (recorder, recording) = Recorder::new(queries.clone());

    let mut helpers = JoinSet::new();
    helpers.spawn(recording);
    helpers.spawn({
        let (wakeups, store) = (wakeups.clone(), store.clone());
        async move { wakeups.listen(&store).await }
    });
    let (slots, bytes) = (Budget::new(settings.max_in_flight), Budget::new(settings.buffer_bytes));
    let metrics = Metrics::new(&meter);
    let shared = Arc::new(Shared {
        settings,
        queries,
        recorder,
        vault,
        wakeups,
        outbound,
        plugins,
        tenants,
        slots,
        bytes,
        metrics,
        tracer,
        log_limit: LogLimit::default(),
    });

    while let Some(lease) = stop.run_until_cancelled(Lease::acquire(&store, shared.settings.lease)).await {
        let lease = Arc::new(lease);
        // Nothing is sent under an earlier lease of this process, so its lanes need not wait for it to lapse.
        let earlier = last_lease.lock().replace(lease.replica);
        if let Some(earlier) = earlier {
            let _ = bounded(store.remove_replica(earlier)).await;
        }
        let overdue = async {
            stop.cancelled().await;
            tokio::time::sleep(grace).await;
        };
        tokio::select! {
            () = Owner::new(shared.clone(), lease.clone()).run(&stop) => {}
            () = overdue => tracing::warn!("some sends did not finish in time, and will be repeated"),
            () = lease.keep(&store) => {
                tracing::warn!("this replica's lease lapsed and its lanes were given up; starting afresh");
                continue;
            }
        }
        if let Err(error) = bounded(store.remove_replica(lease.replica)).await {
            tracing::warn!(%error, "the lease was not handed back, and will lapse");
        }
    }
}

//! Delivery: one lane per subscription, leased to one replica at a time.
//!
//! [`ownership`] finds the lanes that have work, claims them and starts a task for each. That task is [`lane`].
//! Lanes share the [`reader`] and the [`recorder`], which put many lanes' calls into one statement.

mod documents;
mod first_load;
mod lane;
mod metrics;
mod ownership;
mod queries;
mod reader;
mod recorder;
mod shared;
mod threads;

use std::{sync::Arc, time::Duration};

use tokio::{sync::Semaphore, task::JoinSet, time::Instant};
use tokio_util::sync::CancellationToken;

pub use self::threads::Threads;
use self::{
    metrics::Metrics,
    ownership::{lease::Lease, owner::Owner},
    queries::Queries,
    reader::Reader,
    recorder::Recorder,
    shared::Shared,
};
use crate::{parts::Parts, store::bounded, tenant::share::Budget};

/// Delivers until `stop`; then lets the sends in flight finish, for `grace` at most, and hands back the leases.
pub async fn run(parts: Parts, stop: CancellationToken, grace: Duration) {
    let Parts { config, store, wakeups, last_lease, .. } = parts.clone();
    let settings = &config.dispatch;
    let queries = Queries::new(store.clone(), settings.workers);
    let (reader, reading) = Reader::new(queries.clone());
    let (recorder, recording) = Recorder::new(&store);
    let store = store.vital();

    let (mut background, listening) = (JoinSet::new(), store.clone());
    background.spawn(reading);
    background.spawn(recording);
    background.spawn(async move { wakeups.listen(&listening).await });
    let shared = Arc::new(Shared {
        slots: Budget::new(settings.max_in_flight),
        bytes: Budget::new(settings.buffer_bytes),
        documents: documents::Documents::new(),
        idle_bytes: Arc::new(Semaphore::new(settings.idle_bytes)),
        started: Instant::now(),
        metrics: Metrics::new(&parts.meter),
        log_limit: Default::default(),
        parts,
        queries,
        reader,
        recorder,
    });

    while let Some(lease) = stop.run_until_cancelled(Lease::acquire(&store, settings.lease)).await {
        let lease = Arc::new(lease);
        // Nothing is sent under an earlier lease of this process, so its lanes need not wait for it to lapse.
        let earlier = last_lease.lock().replace(lease.replica);
        if let Some(earlier) = earlier {
            let _ = bounded(store.give_up_lanes(earlier)).await;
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

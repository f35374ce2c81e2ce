//! Commits many lanes' progress in one transaction. Tenants take turns when more waits than fits in one.

use std::{collections::HashSet, time::Duration};

use tokio::{
    sync::{mpsc, oneshot},
    task::JoinSet,
    time::{Instant, sleep_until},
};

use super::queries::Queries;
use crate::{
    store::{self, CachedConnection, CachedConnections, Fence, Store, Write, bounded},
    tenant::{TenantId, turns::Turns},
    time::Backoff,
};

/// A transaction takes no further write once it has this many rows. A lane's own row counts as several.
const BATCH_ROWS: u64 = 8192;
const LANE_ROWS: usize = 16;

/// Writes gather behind a transaction for this long at most. Then the next starts beside it, so that where
/// Postgres is far away an ordered lane does not wait for another lane's commit as well as for its own.
const GATHER: Duration = Duration::from_millis(2);
const MOST_TRANSACTIONS: usize = 3;

struct Request {
    tenant: TenantId,
    write: Write,
    /// Whether the write was recorded, or the write itself if Postgres refused a row of its batch.
    reply: oneshot::Sender<Result<bool, Write>>,
}

pub struct Recorder {
    /// It holds at most one write for each lane, since a lane waits for its answer.
    queue: mpsc::UnboundedSender<Request>,
}

impl Recorder {
    /// Also returns the task that does the writing.
    pub fn new(store: &Store) -> (Self, impl Future<Output = ()> + use<>) {
        let (queue, requests) = mpsc::unbounded_channel();
        (Self { queue }, write_batches(store.vital(), requests))
    }

    /// Waits out any outage. Returns false if the lane has another owner, and nothing was written.
    pub async fn record(&self, queries: &Queries, write: Write) -> bool {
        let (reply, answer) = oneshot::channel();
        let _ = self.queue.send(Request { tenant: queries.tenant.clone(), write, reply });
        match answer.await {
            Ok(Ok(is_recorded)) => is_recorded,
            Ok(Err(write)) => Box::pin(record_alone(queries, write)).await,
            Err(_) => false,
        }
    }
}

/// If Postgres refuses this lane's own rows, the lane is held until it takes them, and no other lane waits.
async fn record_alone(queries: &Queries, write: Write) -> bool {
    let writes = [&write];
    let record = || async { queries.store.record(&mut CachedConnection::default(), &writes).await };
    let unless_refused = || async {
        match record().await {
            Err(error) if error.blames_a_row() => Ok(Err(error)),
            outcome => outcome.map(Ok),
        }
    };
    let recorded = match queries.retry("record deliveries", unless_refused).await {
        Ok(recorded) => recorded,
        Err(error) => {
            tracing::error!(lane = write.fence.lane.0, %error, "Postgres refuses a lane's deliveries");
            let reason = "the database refuses the record of its deliveries; the operator's log says why";
            queries.hold_lane(write.fence, Some(reason)).await;
            let recorded = queries.retry("record deliveries", record).await;
            queries.hold_lane(write.fence, None).await;
            recorded
        }
    };
    recorded.contains(&write.fence)
}

async fn write_batches(store: Store, mut queue: mpsc::UnboundedReceiver<Request>) {
    let mut waiting = Turns::default();
    let mut arrived = Vec::<Request>::new();
    let mut connections = CachedConnections::default();
    let mut transactions = JoinSet::new();
    let mut gathers_until = Instant::now();
    loop {
        arrived.extend(std::iter::from_fn(|| queue.try_recv().ok()));
        for request in arrived.drain(..) {
            let progress = &request.write.progress;
            let rows = LANE_ROWS + progress.attempts.len() + progress.retries.len();
            waiting.push(request.tenant.clone(), rows as u64, request);
        }

        let has_room = transactions.len() < MOST_TRANSACTIONS;
        let is_gathering = !transactions.is_empty() && Instant::now() < gathers_until;
        if has_room && !is_gathering && !waiting.is_empty() {
            transactions.spawn(write_batch(
                store.clone(),
                connections.take(),
                waiting.take(BATCH_ROWS, |_, _| true),
            ));
            gathers_until = Instant::now() + GATHER;
            continue;
        }

        let next_change = async {
            tokio::select! {
                Some(ended) = transactions.join_next() => return Some(ended.expect("a batch is never cancelled")),
                Some(request) = queue.recv(), if has_room && !is_gathering => {
                    arrived.push(request);
                    // Lanes write at the same moments, so let the others that were woken with this one join it.
                    tokio::task::yield_now().await;
                }
                () = sleep_until(gathers_until), if has_room && is_gathering => {}
                else => std::future::pending().await,
            }
            None
        };
        if let Some(cached) = connections.idle_during(next_change).await {
            connections.put(cached);
        }
    }
}

async fn write_batch(store: Store, mut cached: CachedConnection, batch: Vec<Request>) -> CachedConnection {
    let writes = Vec::from_iter(batch.iter().map(|request| &request.write));
    let recorded = record_unless_refused(&store, &mut cached, &writes).await;
    for Request { write, reply, .. } in batch {
        let _ = reply.send(match &recorded {
            Ok(recorded) => Ok(recorded.contains(&write.fence)),
            Err(_) => Err(write),
        });
    }
    cached
}

/// Waits out an outage, but not the refusal of a row.
async fn record_unless_refused(
    store: &Store,
    cached: &mut CachedConnection,
    writes: &[&Write],
) -> store::Result<HashSet<Fence>> {
    let mut backoff = Backoff::default();
    loop {
        match bounded(store.record(cached, writes)).await {
            Err(error) if !error.blames_a_row() => {
                store.note_failure(&error);
                if backoff.is_worth_logging() {
                    tracing::warn!(%error, "could not record deliveries; trying again");
                }
            }
            outcome => return outcome,
        }
        backoff.pause().await;
    }
}

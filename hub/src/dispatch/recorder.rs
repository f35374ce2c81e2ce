//! Commits many lanes' progress in one transaction.

use std::collections::HashSet;

use tokio::sync::{mpsc, oneshot};

use super::queries::Queries;
use crate::store::{self, Fence, Write};

const BATCH_LANES: usize = 512;
const BATCH_ROWS: usize = 8192;

/// The answer is whether the write was recorded, or the write itself if Postgres refused a row of its batch.
type Request = (Write, oneshot::Sender<Result<bool, Write>>);

pub struct Recorder {
    queries: Queries,
    /// It holds at most one write for each lane, since a lane waits for its answer.
    queue: mpsc::UnboundedSender<Request>,
}

impl Recorder {
    /// Also returns the task that does the writing.
    pub fn new(queries: Queries) -> (Self, impl Future<Output = ()>) {
        let (queue, requests) = mpsc::unbounded_channel();
        (Self { queries: queries.clone(), queue }, write(queries, requests))
    }

    /// Waits out any outage. Returns false if the lane has another owner, and nothing was written.
    pub async fn record(&self, write: Write) -> bool {
        let (reply, answer) = oneshot::channel();
        let _ = self.queue.send((write, reply));
        match answer.await {
            Ok(Ok(is_recorded)) => is_recorded,
            Ok(Err(write)) => Box::pin(self.record_alone(write)).await,
            Err(_) => false,
        }
    }

    /// If Postgres refuses this lane's own rows, the lane is held until it takes them, and no other lane waits.
    async fn record_alone(&self, write: Write) -> bool {
        let (queries, writes) = (&self.queries, [&write]);
        let recorded = match record_unless_refused(queries, &writes).await {
            Ok(recorded) => recorded,
            Err(error) => {
                tracing::error!(lane = write.fence.lane.0, %error, "Postgres refuses a lane's deliveries");
                let reason = "the database refuses the record of its deliveries; the operator's log says why";
                queries.hold_lane(write.fence, Some(reason)).await;
                let recorded = queries.retry("record deliveries", || queries.store.record(&writes)).await;
                queries.hold_lane(write.fence, None).await;
                recorded
            }
        };
        recorded.contains(&write.fence)
    }
}

/// Waits out an outage, but not the refusal of a row.
async fn record_unless_refused(queries: &Queries, writes: &[&Write]) -> store::Result<HashSet<Fence>> {
    let record = || async {
        match queries.store.record(writes).await {
            Err(error) if error.blames_a_row() => Ok(Err(error)),
            outcome => outcome.map(Ok),
        }
    };
    queries.retry("record deliveries", record).await
}

async fn write(queries: Queries, mut queue: mpsc::UnboundedReceiver<Request>) {
    let rows = |(write, _): &Request| write.progress.attempts.len() + write.progress.retries.len();
    while let Some(first) = queue.recv().await {
        // Lanes write at the same moments, so let the others that were woken with this one join it.
        tokio::task::yield_now().await;
        let mut total = rows(&first);
        let mut batch = vec![first];
        while batch.len() < BATCH_LANES
            && total < BATCH_ROWS
            && let Ok(next) = queue.try_recv()
        {
            total += rows(&next);
            batch.push(next);
        }
        let writes: Vec<&Write> = batch.iter().map(|(write, _)| write).collect();
        let recorded = record_unless_refused(&queries, &writes).await;
        for (write, reply) in batch {
            let _ = reply.send(match &recorded {
                Ok(recorded) => Ok(recorded.contains(&write.fence)),
                Err(_) => Err(write),
            });
        }
    }
}

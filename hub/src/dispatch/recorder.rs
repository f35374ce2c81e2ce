//! Commits many lanes' progress in one transaction.

use tokio::sync::{mpsc, oneshot};

use super::queries::Queries;
use crate::store::Write;

const BATCH_LANES: usize = 512;
const BATCH_ROWS: usize = 8192;

type Request = (Write, oneshot::Sender<bool>);

/// The queue holds at most one write for each lane, since a lane waits for its answer.
pub struct Recorder(mpsc::UnboundedSender<Request>);

impl Recorder {
    /// Also returns the task that does the writing.
    pub fn new(queries: Queries) -> (Self, impl Future<Output = ()>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(sender), write(queries, receiver))
    }

    /// Waits out any outage. Returns false if the lane has another owner, and nothing was written.
    pub async fn record(&self, write: Write) -> bool {
        let (reply, answer) = oneshot::channel();
        self.0.send((write, reply)).is_ok() && answer.await.unwrap_or(false)
    }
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
        let held = queries.retry("record deliveries", || queries.store.record(&writes)).await;
        for (write, reply) in batch {
            let _ = reply.send(held.contains(&write.fence));
        }
    }
}

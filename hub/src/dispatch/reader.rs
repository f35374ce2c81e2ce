//! Reads many lanes' new jobs with the same statements. A lane needs that when another replica stored them.

use tokio::sync::{mpsc, oneshot};

use super::queries::{Queries, Unreadable};
use crate::{
    store::{LogPage, LogRead, ReadLimit},
    tenant::turns::Turns,
};

/// A larger read goes by itself, so that no other lane waits for it.
const SMALL: ReadLimit = ReadLimit { jobs: 32, bytes: 64 << 10 };
const BATCH_LANES: u64 = 128;

type Request = (LogRead, oneshot::Sender<Option<LogPage>>);

pub struct Reader {
    /// It holds at most one read for each lane, since a lane waits for its answer.
    queue: mpsc::UnboundedSender<Request>,
}

impl Reader {
    /// Also returns the task that does the small reads.
    pub fn new(queries: Queries) -> (Self, impl Future<Output = ()>) {
        let (queue, requests) = mpsc::unbounded_channel();
        (Self { queue }, read_together(queries, requests))
    }

    /// Waits out any outage. Returns `None` if the subscription has been deleted.
    pub async fn read(&self, queries: &Queries, read: LogRead) -> Result<Option<LogPage>, Unreadable> {
        let (reply, answer) = oneshot::channel();
        if read.limit.jobs <= SMALL.jobs
            && read.limit.bytes <= SMALL.bytes
            && self.queue.send((read.clone(), reply)).is_ok()
            && let Ok(page) = answer.await
        {
            return Ok(page);
        }
        let reads = [read];
        Ok(queries.read("read jobs", || queries.store.read_logs(&reads)).await?.pop().flatten())
    }
}

async fn read_together(queries: Queries, mut queue: mpsc::UnboundedReceiver<Request>) {
    let mut waiting = Turns::default();
    loop {
        let mut first = None;
        if waiting.is_empty() {
            let Some(request) = queue.recv().await else { return };
            first = Some(request);
            // One `NOTIFY` wakes many lanes, so let the others join this one.
            tokio::task::yield_now().await;
        }
        for request in first.into_iter().chain(std::iter::from_fn(|| queue.try_recv().ok())) {
            waiting.push(request.0.tenant.clone(), 1, request);
        }

        let (reads, replies): (Vec<_>, Vec<_>) = waiting.take(BATCH_LANES, |_, _| true).into_iter().unzip();
        // After an error each lane reads by itself, so that one lane's fault holds up no other.
        let pages = queries.try_once(|| queries.store.read_logs(&reads)).await.unwrap_or_default();
        for (reply, page) in replies.into_iter().zip(pages) {
            let _ = reply.send(page);
        }
    }
}

//! The batch writer: whatever arrived during the last commit goes into the next, with no timer.

use std::{ops::Range, sync::Arc};

use opentelemetry::metrics::Histogram;
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use super::{IngestError, Receipt, index::Index};
use crate::{
    event::Event,
    ops::telemetry::seconds_histogram,
    parts::Parts,
    store::{self, Kept, Store, bounded, inbox::Incoming},
    wake::Wakeups,
};

/// A batch takes no further submission once it has this much.
const BATCH_BYTES: usize = 4 << 20;
const BATCH_JOBS: usize = 20_000;

/// What one submission may make.
pub const MAX_JOBS: usize = 200_000;

const INDEX_PAGE: i64 = 500;

pub type Reply = oneshot::Sender<Result<Receipt, IngestError>>;

/// Events that are stored all together or not at all.
pub struct Submission {
    pub events: Vec<Arc<Event>>,
    pub reply: Reply,
}

#[derive(Default)]
struct Batch {
    events: Vec<Incoming>,
    submissions: Vec<(Range<usize>, Reply)>,
    bytes: usize,
    jobs: usize,
}

pub struct Writer {
    store: Store,
    kept: Kept,
    wakeups: Arc<Wakeups>,
    index: Index,
    commit_time: Histogram<f64>,
    is_failing: bool,
}

impl Writer {
    pub fn new(parts: &Parts) -> Self {
        Self {
            store: parts.store.clone(),
            kept: Kept::default(),
            wakeups: parts.wakeups.clone(),
            index: Index::default(),
            commit_time: seconds_histogram(&parts.meter, "streaming_hub_ingest_commit_seconds"),
            is_failing: false,
        }
    }

    pub async fn run(mut self, mut queue: mpsc::Receiver<Submission>) {
        // Should this fail, the first batch finds the index behind and tries again.
        let _ = self.reload().await;
        while let Some(first) = self.next(&mut queue).await {
            let mut batch = Batch::default();
            self.add(&mut batch, first);
            while batch.bytes < BATCH_BYTES
                && batch.jobs < BATCH_JOBS
                && let Ok(next) = queue.try_recv()
            {
                self.add(&mut batch, next);
            }
            let Batch { mut events, submissions, .. } = batch;
            match self.commit(&mut events).await {
                // One value can sink a batch. Its neighbours must not suffer for it.
                Err(IngestError::Refused(_)) if submissions.len() > 1 => {
                    for (range, reply) in submissions {
                        let _ = reply
                            .send(self.commit(&mut events[range]).await.map(|fresh| Receipt::of(&fresh)));
                    }
                }
                outcome => {
                    for (range, reply) in submissions {
                        let _ = reply.send(
                            outcome.as_ref().map(|fresh| Receipt::of(&fresh[range])).map_err(Clone::clone),
                        );
                    }
                }
            }
        }
    }

    async fn next(&mut self, queue: &mut mpsc::Receiver<Submission>) -> Option<Submission> {
        if queue.is_empty() {
            self.kept = Kept::default();
        }
        queue.recv().await
    }

    fn add(&self, batch: &mut Batch, Submission { events, reply }: Submission) {
        let (start, mut jobs) = (batch.events.len(), 0);
        let is_single = events.len() == 1;
        for event in events {
            let lanes = self.index.select(&event);
            jobs += lanes.len();
            if jobs > MAX_JOBS && !is_single {
                batch.events.truncate(start);
                let _ = reply.send(Err(IngestError::TooManyJobs));
                return;
            }
            batch.bytes += event.size();
            batch.events.push(Incoming { key: event.key(), event, lanes });
        }
        batch.jobs += jobs;
        batch.submissions.push((start..batch.events.len(), reply));
    }

    /// Returns which events were new.
    async fn commit(&mut self, events: &mut [Incoming]) -> Result<Vec<bool>, IngestError> {
        let started = Instant::now();
        match self.append(events).await {
            Ok(fresh) => {
                self.commit_time.record(started.elapsed().as_secs_f64(), &[]);
                if std::mem::take(&mut self.is_failing) {
                    tracing::info!("events are being stored again");
                }
                Ok(fresh)
            }
            Err(error) if error.is_refusal() => Err(IngestError::Refused(error.to_string())),
            Err(error) => {
                if !std::mem::replace(&mut self.is_failing, true) {
                    tracing::warn!(%error, "events cannot be stored; Kafka waits and HTTP answers 503");
                }
                Err(IngestError::Unavailable)
            }
        }
    }

    async fn append(&mut self, events: &mut [Incoming]) -> store::Result<Vec<bool>> {
        let mut expected = Some(self.index.revision);
        loop {
            match bounded(self.store.append(&mut self.kept, events, expected)).await? {
                Ok(committed) => {
                    self.wakeups.appended(committed.lanes);
                    return Ok(committed.fresh);
                }
                // The database was restored from an earlier time.
                Err(counter) if counter < self.index.revision => self.index = Index::default(),
                Err(_) => {}
            }
            self.reload().await?;
            events.iter_mut().for_each(|incoming| incoming.lanes = self.index.select(&incoming.event));
            // The index is now newer than these events, so constant writes to subscriptions cannot starve them.
            expected = None;
        }
    }

    async fn reload(&mut self) -> store::Result<()> {
        self.kept = Kept::default();
        loop {
            let page = bounded(self.store.subscriptions_since(self.index.revision, INDEX_PAGE)).await?;
            let is_last = (page.len() as i64) < INDEX_PAGE;
            page.into_iter().for_each(|written| self.index.apply(written));
            if is_last {
                return Ok(());
            }
        }
    }
}

//! The batch writer: whatever arrived during the last commit goes into the next, with no timer.

use std::{ops::Range, sync::Arc, time::Duration};

use opentelemetry::metrics::Histogram;
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use super::index::Index;
use crate::{
    event::Event,
    parts::Parts,
    store::{self, CachedConnection, Store, bounded, inbox::Incoming, wakeups::Wakeups},
    telemetry::{Conditions, seconds_histogram},
    tenant::{TenantId, share::Share},
};

/// A batch takes no further submission once it has this much.
const BATCH_BYTES: usize = 4 << 20;
const BATCH_JOBS: usize = 20_000;

/// The most jobs that one submission of several events may make.
const MAX_JOBS: usize = 200_000;

const INDEX_PAGE: i64 = 500;

/// While a subscription is unreadable, the index is brought up to date this often even without events.
const RECHECK_UNREADABLE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, thiserror::Error)]
pub enum IngestError {
    #[error("the event cannot be stored: {0}")]
    Refused(String),
    #[error("a batch may make {MAX_JOBS} deliveries at most: send fewer events at a time")]
    TooManyJobs,
    #[error(
        "this replica cannot read one of the tenant's subscriptions, so it cannot match the event; send it again"
    )]
    Unmatchable(TenantId),
    #[error("the database is unavailable")]
    Unavailable,
}

/// Where a submission's answer goes.
pub struct Reply {
    /// For each event, whether it was new.
    pub sender: oneshot::Sender<Result<Vec<bool>, IngestError>>,
    /// The events count against this until the writer is done with them, even if their sender has hung up.
    pub _memory: Option<Arc<Share>>,
}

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
    cached: CachedConnection,
    wakeups: Arc<Wakeups>,
    conditions: Conditions,
    index: Index,
    commit_time: Histogram<f64>,
    is_failing: bool,
}

impl Writer {
    pub fn new(parts: &Parts, conditions: Conditions) -> Self {
        Self {
            store: parts.store.clone(),
            cached: CachedConnection::default(),
            wakeups: parts.wakeups.clone(),
            conditions,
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
            if submissions.is_empty() {
                continue;
            }
            match self.commit(&mut events).await {
                // One bad event fails the whole statement, so each submission is tried again by itself.
                Err(IngestError::Refused(_) | IngestError::Unmatchable(_)) if submissions.len() > 1 => {
                    for (range, reply) in submissions {
                        let events = &mut events[range];
                        let _ = reply.sender.send(match self.select_again(events) {
                            Ok(()) => self.commit(events).await,
                            Err(error) => Err(error),
                        });
                    }
                }
                outcome => {
                    for (range, reply) in submissions {
                        let own = outcome.as_ref().map(|is_new| is_new[range].to_vec());
                        let _ = reply.sender.send(own.map_err(Clone::clone));
                    }
                }
            }
        }
    }

    /// Waits for a submission. An idle writer first gives its connection back to the pool.
    async fn next(&mut self, queue: &mut mpsc::Receiver<Submission>) -> Option<Submission> {
        if queue.is_empty() {
            self.cached = CachedConnection::default();
        }
        // `add` refuses a tenant with an unreadable subscription without asking Postgres, so reload first.
        while self.index.unreadable().len() > 0 {
            let next = tokio::time::timeout(RECHECK_UNREADABLE, queue.recv()).await;
            let _ = self.reload().await;
            if let Ok(next) = next {
                return next;
            }
        }
        queue.recv().await
    }

    /// Selects the lanes of each event and adds it to the batch, or answers the submission with an error.
    fn add(&self, batch: &mut Batch, Submission { events, reply }: Submission) {
        if let Err(error) = events.iter().try_for_each(|event| self.require_readable_subscriptions(event)) {
            let _ = reply.sender.send(Err(error));
            return;
        }
        let (start, mut jobs) = (batch.events.len(), 0);
        let is_single = events.len() == 1;
        for event in events {
            let lanes = self.index.select(&event);
            jobs += lanes.len();
            if jobs > MAX_JOBS && !is_single {
                batch.events.truncate(start);
                let _ = reply.sender.send(Err(IngestError::TooManyJobs));
                return;
            }
            batch.bytes += event.size();
            batch.events.push(Incoming { key: event.key(), event, lanes });
        }
        batch.jobs += jobs;
        batch.submissions.push((start..batch.events.len(), reply));
    }

    fn require_readable_subscriptions(&self, event: &Event) -> Result<(), IngestError> {
        if self.index.can_match(event) {
            Ok(())
        } else {
            Err(IngestError::Unmatchable(event.tenant().clone()))
        }
    }

    fn select_again(&self, events: &mut [Incoming]) -> Result<(), IngestError> {
        for incoming in events {
            self.require_readable_subscriptions(&incoming.event)?;
            incoming.lanes = self.index.select(&incoming.event);
        }
        Ok(())
    }

    /// Stores the events and their jobs, and wakes their lanes. Returns which events were new.
    async fn commit(&mut self, events: &mut [Incoming]) -> Result<Vec<bool>, IngestError> {
        let (started, mut expected) = (Instant::now(), Some(self.index.revision));
        let committed = loop {
            let appended = bounded(self.store.append(&mut self.cached, events, expected)).await;
            if let Some(committed) = appended.map_err(|error| self.note_failure(error))? {
                break committed;
            }
            // Nothing was stored, because a subscription has changed since the index was loaded.
            self.reload().await.map_err(|error| self.note_failure(error))?;
            self.select_again(events)?;
            // The index is now newer than the events. Checking again would let constant changes starve them.
            expected = None;
        };
        self.wakeups.appended(committed.lanes);
        self.commit_time.record(started.elapsed().as_secs_f64(), &[]);
        if std::mem::take(&mut self.is_failing) {
            tracing::info!("events are being stored again");
        }
        Ok(committed.is_new)
    }

    /// Tells an event that Postgres refuses from an outage, and logs the start of an outage.
    fn note_failure(&mut self, error: store::Error) -> IngestError {
        if error.is_refusal() {
            return IngestError::Refused(error.to_string());
        }
        if !std::mem::replace(&mut self.is_failing, true) {
            tracing::warn!(%error, "events cannot be stored; Kafka waits and HTTP answers 503");
        }
        IngestError::Unavailable
    }

    /// Applies to the index every write to a subscription since its revision.
    async fn reload(&mut self) -> store::Result<()> {
        self.cached = CachedConnection::default();
        loop {
            let page = bounded(self.store.subscriptions_since(self.index.revision, INDEX_PAGE)).await?;
            let is_last = (page.len() as i64) < INDEX_PAGE;
            page.into_iter().for_each(|written| self.index.apply(written));
            if is_last {
                break;
            }
        }
        let mut unreadable = self.index.unreadable();
        if let (count, Some(first)) = (unreadable.len(), unreadable.next()) {
            let why =
                format!("this replica cannot read {count}, such as {first}, so their tenants' events wait");
            self.conditions.note("subscriptions", Err(why));
        } else {
            self.conditions.forget("subscriptions");
        }
        Ok(())
    }
}

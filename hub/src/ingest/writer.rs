//! The batch writer: whatever arrived during the last commit goes into the next, with no timer.

use std::sync::Arc;

use opentelemetry::metrics::Histogram;
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinSet,
    time::Instant,
};

use super::{error::IngestError, loader::Loader};
use crate::{
    parts::Parts,
    store::{self, CachedConnection, bounded, events::inbox::Incoming},
    telemetry::seconds_histogram,
    tenant::share::Share,
    wakeups::Wakeups,
};

/// What became of one submitted event.
#[derive(Clone, Copy, PartialEq)]
pub enum EventOutcome {
    Accepted,
    Duplicate,
    /// A duplicate that differs from the stored event.
    Conflict,
    /// Its tenant has been deleted.
    Dropped,
}

/// A batch takes no further submission once it has this much.
const BATCH_BYTES: usize = 4 << 20;
const BATCH_JOBS: usize = 20_000;

/// Whether a submission's lanes can be trusted. They must come from an index that has every subscription
/// which was written before the events arrived.
#[derive(Clone, Copy, PartialEq)]
pub enum Selected {
    /// They hold if no subscription has been written since this revision.
    AtRevision(i64),
    /// None were selected: the submission only asks for the index to be reloaded.
    NotYet,
    /// The index was reloaded after the events arrived. Checking again would let constant changes starve them.
    AfterReload,
}

pub enum Written {
    /// No event is known to be a conflict yet.
    Stored(Vec<EventOutcome>),
    /// Nothing was stored. The index has been reloaded, so select again.
    Reloaded,
}

/// Where a submission's answer goes.
pub struct Reply {
    pub sender: oneshot::Sender<Result<Written, IngestError>>,
    /// The events count against this until the writer is done with them, even if their sender has hung up.
    pub _memory: Option<Arc<Mutex<Share>>>,
}

/// Events that are stored all together or not at all.
pub struct Submission {
    pub events: Vec<Incoming>,
    pub selected: Selected,
    pub reply: Reply,
}

pub struct Writer {
    cached: CachedConnection,
    wakeups: Arc<Wakeups>,
    loader: Loader,
    commit_time: Histogram<f64>,
    is_failing: bool,
}

impl Writer {
    pub fn new(parts: &Parts, loader: Loader) -> Self {
        Self {
            cached: CachedConnection::default(),
            wakeups: parts.wakeups.clone(),
            loader,
            commit_time: seconds_histogram(&parts.meter, "streaming_hub_ingest_commit_seconds"),
            is_failing: false,
        }
    }

    pub async fn run(mut self, mut queue: mpsc::Receiver<Submission>) {
        // Should this fail, the first batch finds the index behind and tries again.
        let _ = self.loader.reload().await;
        let (mut reloading, loader) = (JoinSet::new(), self.loader.clone());
        reloading.spawn(async move { loader.keep_current().await });
        while let Some(first) = self.cached.idle_during(queue.recv()).await {
            let current = [Selected::AtRevision(self.loader.index.read().revision), Selected::AfterReload];
            let (batch, mut outdated): (Vec<_>, Vec<_>) =
                gather(first, &mut queue).into_iter().partition(|one| current.contains(&one.selected));
            let (trusted, behind): (Vec<_>, Vec<_>) =
                self.write(batch).await.into_iter().partition(|one| one.selected == Selected::AfterReload);
            self.write(trusted).await;
            outdated.extend(behind);
            if !outdated.is_empty() {
                let reloaded = self.cached.idle_during(self.loader.reload()).await;
                let reloaded = reloaded.map_err(|error| self.note_failure(error));
                for one in outdated {
                    let _ = one.reply.sender.send(reloaded.clone().map(|()| Written::Reloaded));
                }
            }
        }
    }

    /// Stores and answers the submissions. Returns those that it did not, because the index is behind.
    async fn write(&mut self, batch: Vec<Submission>) -> Vec<Submission> {
        if batch.is_empty() {
            return batch;
        }
        let revision = batch.iter().find_map(|one| match one.selected {
            Selected::AtRevision(revision) => Some(revision),
            Selected::NotYet | Selected::AfterReload => None,
        });
        let events = Vec::from_iter(batch.iter().flat_map(|one| &one.events));
        let mut behind = Vec::new();
        match self.commit(&events, revision).await.transpose() {
            None => behind = batch,
            // One bad event fails the whole statement, so each submission is tried again by itself.
            Some(Err(IngestError::Refused(_))) if batch.len() > 1 => {
                for one in batch {
                    behind.extend(Box::pin(self.write(vec![one])).await);
                }
            }
            Some(outcome) => {
                let mut outcomes = outcome.map(Vec::into_iter);
                for one in batch {
                    let own = outcomes.as_mut().map(|outcomes| outcomes.take(one.events.len()).collect());
                    let _ = one.reply.sender.send(own.map(Written::Stored).map_err(|error| error.clone()));
                }
            }
        }
        behind
    }

    /// Stores the events and their jobs, and wakes their lanes. Returns what became of each, or `None` if a
    /// subscription has been written since `revision`.
    async fn commit(
        &mut self,
        events: &[&Incoming],
        revision: Option<i64>,
    ) -> Result<Option<Vec<EventOutcome>>, IngestError> {
        let started = Instant::now();
        let appended = bounded(self.loader.store.append(&mut self.cached, events, revision)).await;
        let Some(committed) = appended.map_err(|error| self.note_failure(error))? else { return Ok(None) };
        let held = events.iter().filter(|incoming| !incoming.lanes.is_empty());
        self.wakeups.appended(committed.lanes, held.map(|incoming| incoming.event.size()).sum());
        self.commit_time.record(started.elapsed().as_secs_f64(), &[]);
        if std::mem::take(&mut self.is_failing) {
            tracing::info!("events are being stored again");
        }
        let outcome = |(incoming, is_new): (&&Incoming, bool)| match is_new {
            true => EventOutcome::Accepted,
            false if incoming.is_dropped => EventOutcome::Dropped,
            false => EventOutcome::Duplicate,
        };
        Ok(Some(events.iter().zip(committed.is_new).map(outcome).collect()))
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
}

/// Takes the submissions that are waiting, up to a full batch.
fn gather(first: Submission, queue: &mut mpsc::Receiver<Submission>) -> Vec<Submission> {
    let (mut batch, mut next, mut bytes, mut jobs) = (Vec::new(), Some(first), 0, 0);
    while let Some(one) = next {
        for incoming in &one.events {
            (bytes, jobs) =
                (bytes + incoming.event.size(), jobs + incoming.lanes.len() + incoming.filter_errors.len());
        }
        batch.push(one);
        next = (bytes < BATCH_BYTES && jobs < BATCH_JOBS).then(|| queue.try_recv().ok()).flatten();
    }
    batch
}

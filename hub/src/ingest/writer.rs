//! Writes the batches that the [`Schedule`] makes of the waiting submissions, and answers each submission.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use opentelemetry::metrics::Histogram;
use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{Instant, sleep_until},
};

use super::{
    error::IngestError,
    gathering::Gathering,
    loader::Loader,
    matcher::{IfCostly, Matcher},
    schedule::Schedule,
    submission::{EventOutcome, Submission, Written},
};
use crate::{
    memory::Step,
    parts::Parts,
    store::{
        self, CachedConnection, CachedConnections, Store, bounded,
        events::inbox::{Incoming, Missed},
    },
    telemetry::seconds_histogram,
    wakeups::Wakeups,
};

pub struct Writer {
    store: Store,
    wakeups: Arc<Wakeups>,
    loader: Loader,
    matcher: Matcher,
    commit_time: Histogram<f64>,
    is_failing: AtomicBool,
}

impl Writer {
    pub fn new(parts: &Parts, loader: Loader, matcher: Matcher) -> Arc<Self> {
        Arc::new(Self {
            store: parts.store.vital(),
            wakeups: parts.wakeups.clone(),
            loader,
            matcher,
            commit_time: seconds_histogram(&parts.meter, "streaming_hub_ingest_commit_seconds"),
            is_failing: false.into(),
        })
    }

    pub async fn run(self: Arc<Self>, mut queue: mpsc::UnboundedReceiver<Submission>) {
        // Should this fail, the first batch finds the index behind and tries again.
        let _ = self.loader.reload().await;
        tokio::select! {
            () = self.loader.keep_current() => {}
            () = self.write_batches(&mut queue) => {}
        }
    }

    async fn write_batches(self: &Arc<Self>, queue: &mut mpsc::UnboundedReceiver<Submission>) {
        let mut schedule = Schedule::new();
        let mut connections = CachedConnections::default();
        let mut batches = JoinSet::new();
        let (mut gathering, mut arrived) = (Gathering::new(Instant::now()), None::<Submission>);
        loop {
            let now = Instant::now();
            for submission in arrived.take().into_iter().chain(std::iter::from_fn(|| queue.try_recv().ok())) {
                let is_unhurried = submission.is_unhurried;
                gathering.push(submission, is_unhurried, !batches.is_empty(), now);
            }
            for submission in gathering.take_due(now) {
                schedule.push(submission.tenant(), submission.cost(), submission);
            }

            while let Some((number, batch)) = schedule.start(now) {
                let (writer, mut cached) = (self.clone(), connections.take());
                batches.spawn(async move {
                    writer.write(&mut cached, batch).await;
                    (number, cached)
                });
            }

            let gathers_until = schedule.gathers_until(now);
            let wake_at = gathers_until.or(gathering.ends_at());
            let next_change = async {
                tokio::select! {
                    Some(ended) = batches.join_next() => return Some(ended.expect("a batch is never cancelled")),
                    Some(submission) = queue.recv(), if gathers_until.is_none() => arrived = Some(submission),
                    () = sleep_until(wake_at.unwrap_or(now)), if wake_at.is_some() => {}
                    else => std::future::pending().await,
                }
                None
            };
            if let Some((number, cached)) = connections.idle_during(next_change).await {
                schedule.end(number);
                connections.put(cached);
            }
        }
    }

    /// Stores and answers the submissions.
    async fn write(&self, cached: &mut CachedConnection, mut batch: Vec<Submission>) {
        let mut outcome = self.commit(cached, &batch).await;
        if let Ok(Err(Missed(writes))) = outcome {
            outcome = match self.loader.catch_up(writes).await {
                Ok(()) => {
                    batch = self.select_again(batch).await;
                    self.commit(cached, &batch).await
                }
                Err(error) => Err(self.note_failure(error)),
            };
        }

        match outcome {
            Ok(Ok(outcomes)) => {
                let mut outcomes = outcomes.into_iter();
                for one in batch {
                    let own = outcomes.by_ref().take(one.events.len()).collect();
                    one.answer(Ok(Written::Stored(own)));
                }
            }
            // One bad event fails the whole statement, so each submission is tried again by itself.
            Err(IngestError::Refused(_)) if batch.len() > 1 => {
                for one in batch {
                    Box::pin(self.write(cached, vec![one])).await;
                }
            }
            Err(error) => batch.into_iter().for_each(|one| one.answer(Err(error.clone()))),
            Ok(Err(_)) => unreachable!("lanes that were selected again are not checked"),
        }
    }

    /// The index is now newer than the events, so these lanes need no check. Checking again would let constant
    /// changes starve the events. A submission whose selection is costly, or fails, goes back to its sender.
    async fn select_again(&self, batch: Vec<Submission>) -> Vec<Submission> {
        let mut selected = Vec::with_capacity(batch.len());
        for mut one in batch {
            if one.revision.take().is_some() {
                let events = Vec::from_iter(one.events.iter().map(|incoming| incoming.event.clone()));
                let Ok(incoming) = self.matcher.select(&events, IfCostly::Refuse).await else {
                    one.answer(Ok(Written::Reloaded));
                    continue;
                };
                one.events = incoming;
            }
            selected.push(one);
        }
        selected
    }

    /// Stores the events and their jobs, wakes their lanes, and returns what became of each event.
    async fn commit(
        &self,
        cached: &mut CachedConnection,
        batch: &[Submission],
    ) -> Result<Result<Vec<EventOutcome>, Missed>, IngestError> {
        let started = Instant::now();
        let events = Vec::from_iter(batch.iter().flat_map(|one| &one.events));
        let revision = batch.iter().filter_map(|one| one.revision).min();
        // The statement's arguments, and their copy in the connection's buffer.
        let bytes = events.iter().map(|incoming| 2 * incoming.event.size() + 64 * incoming.lanes.len());
        let _step = Step::of(bytes.sum()).await;
        let committed = match bounded(self.store.append(cached, &events, revision)).await {
            Ok(Ok(committed)) => committed,
            Ok(Err(missed)) => return Ok(Err(missed)),
            Err(error) => return Err(self.note_failure(error)),
        };

        let held = events.iter().filter(|incoming| !incoming.lanes.is_empty());
        self.wakeups.appended(committed.lanes, held.map(|incoming| incoming.event.size()).sum());
        self.commit_time.record(started.elapsed().as_secs_f64(), &[]);
        if self.is_failing.swap(false, Relaxed) {
            tracing::info!("events are being stored again");
        }

        let outcome = |(incoming, is_new): (&&Incoming, bool)| match is_new {
            true => EventOutcome::Accepted,
            false if incoming.is_dropped => EventOutcome::Dropped,
            false => EventOutcome::Duplicate,
        };
        Ok(Ok(events.iter().zip(committed.is_new).map(outcome).collect()))
    }

    /// Tells an event that Postgres refuses from an outage, and logs the start of an outage.
    pub fn note_failure(&self, error: store::Error) -> IngestError {
        if error.is_refusal() {
            return IngestError::Refused(error.to_string());
        }
        if !self.is_failing.swap(true, Relaxed) {
            tracing::warn!(%error, "events cannot be stored; Kafka waits and HTTP answers 503");
        }
        IngestError::Unavailable
    }
}

//! Takes events in. Every event is stored through [`Ingest`]:
//!
//! 1. HTTP submits each request's events. For Kafka, `consumer` polls a batch, which `records` parses and submits.
//! 2. `matcher` asks `index` which lanes each event is for. A lane is one subscription's queue, and a job is
//!    one event in that queue. `loader` keeps the index up to date.
//! 3. `gathering` may hold a submission for a moment. `schedule` joins the waiting ones into batches, with tenants
//!    taking turns. `writer` stores each batch's events and their jobs with one statement, `Store::append`.
//! 4. Only after that commit does HTTP answer 202, or the consumer commit its offsets.

mod candidates;
pub mod consumer;
pub mod dead_letters;
mod error;
mod gathering;
mod index;
mod loader;
mod matcher;
pub mod records;
mod schedule;
mod submission;
mod writer;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

pub use error::IngestError;
pub use gathering::UNHURRIED_AFTER;
pub use index::Index;
use opentelemetry::{KeyValue, metrics::Counter, trace::SpanKind};
use parking_lot::Mutex;
pub use submission::EventOutcome;
use tokio::sync::{mpsc, oneshot};

use self::{
    loader::Loader,
    matcher::{IfCostly, Matcher},
    submission::{Submission, Written},
    writer::Writer,
};
use crate::{
    event::{Event, kafka::Record},
    parts::Parts,
    store::{
        self, Store,
        accounts::usage::Account,
        bounded,
        events::{inbox::Incoming, rejected::Rejection},
    },
    subscription::TenantLimits,
    telemetry::Tracer,
    tenant::{
        TenantId,
        share::{Budget, Class, Share},
    },
};

/// Queries that compare duplicates at once. Without a bound, a burst of resent events would take the whole pool.
const COMPARISONS: usize = 2;

#[derive(Clone, Debug, serde::Serialize, utoipa::ToSchema)]
pub struct Receipt {
    pub accepted: usize,
    pub duplicates: usize,
    /// How many of the `duplicates` differ from the stored event in type, `subject`, `schemaversion` or data.
    /// They are not delivered, and the operator has them among the rejected records.
    pub conflicts: usize,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    pub conflicting: Vec<EventName>,
    /// Events of a deleted tenant, if there were any. They were not stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dropped: Option<usize>,
}

#[derive(Clone, Debug, serde::Serialize, utoipa::ToSchema)]
pub struct EventName {
    pub source: String,
    pub id: String,
}

pub const CONFLICT: &str = "conflict: an event with this `source` and `id` is stored, with another type, `subject`, `schemaversion` or data";

impl Receipt {
    fn of(outcomes: &[EventOutcome]) -> Self {
        let count = |wanted| outcomes.iter().filter(|outcome| **outcome == wanted).count();
        let conflicts = count(EventOutcome::Conflict);
        Self {
            accepted: count(EventOutcome::Accepted),
            duplicates: count(EventOutcome::Duplicate) + conflicts,
            conflicts,
            conflicting: Vec::new(),
            dropped: Some(count(EventOutcome::Dropped)).filter(|dropped| *dropped > 0),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Transport {
    /// A request is unhurried if its connection had been idle for [`UNHURRIED_AFTER`].
    Http {
        is_unhurried: bool,
    },
    Kafka,
    /// The hub's own notices.
    Hub,
}

/// The handle through which events reach the replica's one writer.
#[derive(Clone)]
pub struct Ingest {
    /// The HTTP server and the consumer bound the bytes that wait here.
    queue: mpsc::UnboundedSender<Submission>,
    writer: Arc<Writer>,
    loader: Loader,
    matcher: Matcher,
    store: Store,
    comparisons: Arc<Budget>,
    events: Counter<u64>,
    tracer: Tracer,
}

impl Ingest {
    /// Also returns the task that does the writing.
    pub fn new(parts: &Parts) -> (Self, impl Future<Output = ()> + use<>) {
        let (queue, submissions) = mpsc::unbounded_channel();
        let events = parts.meter.u64_counter("streaming_hub_ingest_events_total").build();
        let comparisons = Budget::new(COMPARISONS);
        let matcher =
            Matcher { index: Arc::default(), plugins: parts.plugins.clone(), vault: parts.vault.clone() };
        let (store, tracer) = (parts.store.clone(), parts.tracer.clone());
        let loader = Loader {
            store: store.clone(),
            index: matcher.index.clone(),
            conditions: parts.conditions.clone(),
        };
        let writer = Writer::new(parts, Loader { store: store.vital(), ..loader.clone() }, matcher.clone());
        let writing = writer.clone().run(submissions);
        (Self { queue, writer, loader, matcher, comparisons, store, events, tracer }, writing)
    }

    /// Stores all the events or none, in this order. A receipt means that they are committed.
    /// `memory` is the share of a budget that the events take up.
    pub async fn submit(
        &self,
        events: Vec<Arc<Event>>,
        transport: Transport,
        memory: Option<Share>,
    ) -> Result<Receipt, IngestError> {
        let memory = memory.map(|share| Arc::new(Mutex::new(share)));
        let outcomes = self.submit_with_outcomes(&events, transport, &memory, IfCostly::Wait).await?;
        let conflicts =
            events.iter().zip(&outcomes).filter(|(_, outcome)| **outcome == EventOutcome::Conflict);
        let conflicts = Vec::from_iter(conflicts.map(|(event, _)| &**event));
        // A Kafka record is kept as it came, by whoever has it.
        if matches!(transport, Transport::Http { .. }) && !conflicts.is_empty() {
            Box::pin(self.keep_conflicts(&conflicts)).await?;
        }
        let name = |event: &&Event| EventName { source: event.source().into(), id: event.id().into() };
        Ok(Receipt { conflicting: conflicts.iter().map(name).collect(), ..Receipt::of(&outcomes) })
    }

    /// As this replica last heard them, which is half a second ago at most.
    pub fn limits_of(&self, tenant: &TenantId) -> TenantLimits {
        self.matcher.index.read().limits_of(tenant)
    }

    /// Makes this replica act on a change at once. Should that fail, the next reload follows soon.
    pub async fn reload_index(&self) {
        let _ = self.loader.reload().await;
    }

    fn rejection(&self, tenant: TenantId, event: Option<&Event>, reason: String) -> Rejection {
        let is_withheld = self.matcher.index.read().withholds(&tenant, event);
        Rejection { account: Account { tenant, is_withheld }, reason }
    }

    async fn keep_conflicts(&self, conflicts: &[&Event]) -> Result<(), IngestError> {
        let records = Vec::from_iter(conflicts.iter().map(|event| Record::of_published(event)));
        let rejection = |event: &&Event| self.rejection(event.tenant().clone(), Some(event), CONFLICT.into());
        let rejected = Vec::from_iter(records.iter().zip(conflicts.iter().map(rejection)));
        if let Err(error) = bounded(self.store.reject(&rejected)).await {
            tracing::warn!(%error, "conflicting events could not be kept");
            return Err(IngestError::Unavailable);
        }
        let (count, tenant) = (conflicts.len(), conflicts[0].tenant());
        tracing::warn!(count, %tenant, "published events conflict with stored ones; see /admin/rejected");
        Ok(())
    }

    /// As [`Self::submit`], with the outcome of each event.
    async fn submit_with_outcomes(
        &self,
        events: &[Arc<Event>],
        transport: Transport,
        memory: &Option<Arc<Mutex<Share>>>,
        if_costly: IfCostly,
    ) -> Result<Vec<EventOutcome>, IngestError> {
        let traced = events.iter().filter(|event| self.tracer.is_on() && event.get("traceparent").is_some());
        let spans: Vec<_> =
            traced.map(|event| self.tracer.span("ingest", SpanKind::Consumer, event, || [])).collect();

        let outcomes = self.store_events(events, transport, memory, if_costly).await;
        let error = outcomes.as_ref().err().map(ToString::to_string);
        spans.into_iter().for_each(|span| span.end(error.as_deref()));
        let mut outcomes = outcomes?;
        let Receipt { accepted, duplicates, dropped, .. } = Receipt::of(&outcomes);
        self.count(transport, "accepted", accepted);
        self.count(transport, "dropped", dropped.unwrap_or(0));
        if duplicates > 0 && transport != Transport::Hub {
            // Few submissions come here, so this future is kept out of the others.
            Box::pin(bounded(self.find_conflicts(events, &mut outcomes))).await.map_err(|error| {
                tracing::warn!(%error, "duplicates could not be compared");
                IngestError::Unavailable
            })?;
        }
        let conflicts = Receipt::of(&outcomes).conflicts;
        self.count(transport, "duplicate", duplicates - conflicts);
        self.count(transport, "conflict", conflicts);
        Ok(outcomes)
    }

    /// Duplicates are compared here and not in the writer, so that new events do not wait for it.
    async fn find_conflicts(
        &self,
        events: &[Arc<Event>],
        outcomes: &mut [EventOutcome],
    ) -> store::Result<()> {
        let places = Vec::from_iter((0..events.len()).filter(|at| outcomes[*at] == EventOutcome::Duplicate));
        let duplicates = Vec::from_iter(places.iter().map(|at| &*events[*at]));
        let _turn = self.comparisons.take(duplicates[0].tenant(), Class::Prompt, 1).await;
        for (at, differs) in places.into_iter().zip(self.store.conflicts(&duplicates).await?) {
            outcomes[at] = if differs { EventOutcome::Conflict } else { EventOutcome::Duplicate };
        }
        Ok(())
    }

    /// Costly filters run only once the index is known to be new enough, so that they run once.
    async fn store_events(
        &self,
        events: &[Arc<Event>],
        transport: Transport,
        memory: &Option<Arc<Mutex<Share>>>,
        if_costly: IfCostly,
    ) -> Result<Vec<EventOutcome>, IngestError> {
        let write = async |incoming: Vec<Incoming>, revision, selected_in| {
            if let Some(memory) = memory {
                memory.lock().raise_to(incoming.iter().map(Incoming::size).sum());
            }
            let (reply, answer) = oneshot::channel();
            let is_unhurried = transport == Transport::Http { is_unhurried: true };
            let submission = Submission {
                events: incoming,
                revision,
                selected_in,
                is_unhurried,
                reply,
                _memory: memory.clone(),
            };
            self.queue.send(submission).map_err(|_| IngestError::Unavailable)?;
            answer.await.unwrap_or(Err(IngestError::Unavailable))
        };

        let revision = self.matcher.index.read().revision;
        let started = Instant::now();
        let mut written = match self.matcher.select(events, IfCostly::Refuse).await {
            Ok(incoming) => write(incoming, Some(revision), started.elapsed()).await?,
            Err(_) => {
                Box::pin(self.loader.reload()).await.map_err(|error| self.writer.note_failure(error))?;
                Written::Reloaded
            }
        };
        loop {
            written = match written {
                Written::Stored(outcomes) => return Ok(outcomes),
                Written::Reloaded => {
                    write(self.matcher.select(events, if_costly).await?, None, Duration::ZERO).await?
                }
            };
        }
    }

    fn count(&self, transport: Transport, outcome: &'static str, events: usize) {
        let transport = match transport {
            Transport::Http { .. } => "http",
            Transport::Kafka => "kafka",
            Transport::Hub => "hub",
        };
        if events > 0 {
            let labels = [KeyValue::new("transport", transport), KeyValue::new("outcome", outcome)];
            self.events.add(events as u64, &labels);
        }
    }
}

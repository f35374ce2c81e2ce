//! Takes events in. Every event is stored through [`Ingest`]:
//!
//! 1. HTTP submits each request's events. For Kafka, `consumer` polls a batch, which `records` parses and submits.
//! 2. `writer` joins the waiting submissions into one batch, and asks `index` which lanes each event is for.
//!    A lane is one subscription's queue, and a job is one event in that queue.
//! 3. One statement, `Store::append`, stores the events and their jobs.
//! 4. Only after that commit does HTTP answer 202, or the consumer commit its offsets.

pub mod consumer;
pub mod dead_letters;
mod index;
pub mod records;
mod writer;

use std::sync::Arc;

pub use index::Index;
use opentelemetry::{KeyValue, metrics::Counter, trace::SpanKind};
use tokio::sync::{Semaphore, mpsc, oneshot};
pub use writer::IngestError;
use writer::{Reply, Submission, Writer};

use crate::{
    event::Event,
    parts::Parts,
    store::{Store, bounded},
    telemetry::{Conditions, Tracer},
    tenant::share::Share,
};

/// Submissions that wait for the writer. The HTTP server and the consumer bound their bytes.
const QUEUE: usize = 4096;

/// Queries that compare duplicates at once. Without a bound, a burst of resent events would take the whole pool.
const COMPARISONS: usize = 2;

#[derive(Clone, Copy, Debug, serde::Serialize, utoipa::ToSchema)]
pub struct Receipt {
    pub accepted: usize,
    pub duplicates: usize,
    /// How many of the `duplicates` differ in type or data from the stored event. They were not stored.
    pub conflicts: usize,
}

/// What became of one submitted event.
#[derive(Clone, Copy, PartialEq)]
pub enum EventOutcome {
    Accepted,
    Duplicate,
    /// A duplicate that differs from the stored event.
    Conflict,
}

pub const CONFLICT: &str =
    "conflict: an event with this `source` and `id` is stored, with another type or other data";

impl Receipt {
    fn of(outcomes: &[EventOutcome]) -> Self {
        let count = |wanted| outcomes.iter().filter(|outcome| **outcome == wanted).count();
        let accepted = count(EventOutcome::Accepted);
        Self { accepted, duplicates: outcomes.len() - accepted, conflicts: count(EventOutcome::Conflict) }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Transport {
    Http,
    Kafka,
    /// The hub's own notices.
    Hub,
}

/// The handle through which events reach the replica's one writer.
#[derive(Clone)]
pub struct Ingest {
    queue: mpsc::Sender<Submission>,
    store: Store,
    comparisons: Arc<Semaphore>,
    events: Counter<u64>,
    tracer: Tracer,
}

impl Ingest {
    /// Also returns the task that does the writing.
    pub fn new(parts: &Parts, conditions: Conditions) -> (Self, impl Future<Output = ()> + use<>) {
        let (queue, submissions) = mpsc::channel(QUEUE);
        let events = parts.meter.u64_counter("streaming_hub_ingest_events_total").build();
        let comparisons = Arc::new(Semaphore::new(COMPARISONS));
        let ingest =
            Self { queue, comparisons, store: parts.store.clone(), events, tracer: parts.tracer.clone() };
        (ingest, Writer::new(parts, conditions).run(submissions))
    }

    /// Stores all the events or none, in this order. A receipt means that they are committed.
    /// `memory` is the share of a budget that the events take up.
    pub async fn submit(
        &self,
        events: Vec<Arc<Event>>,
        transport: Transport,
        memory: Option<Share>,
    ) -> Result<Receipt, IngestError> {
        self.submit_with_outcomes(events, transport, memory).await.map(|outcomes| Receipt::of(&outcomes))
    }

    /// As [`Self::submit`], with the outcome of each event.
    async fn submit_with_outcomes(
        &self,
        events: Vec<Arc<Event>>,
        transport: Transport,
        memory: Option<Share>,
    ) -> Result<Vec<EventOutcome>, IngestError> {
        let traced = events.iter().filter(|event| self.tracer.is_on() && event.get("traceparent").is_some());
        let spans: Vec<_> =
            traced.map(|event| self.tracer.span("ingest", SpanKind::Consumer, event, || [])).collect();

        let ((sender, committed), memory) = (oneshot::channel(), memory.map(Arc::new));
        let submission =
            Submission { events: events.clone(), reply: Reply { sender, _memory: memory.clone() } };
        self.queue.send(submission).await.map_err(|_| IngestError::Unavailable)?;
        let is_new = committed.await.unwrap_or(Err(IngestError::Unavailable));
        let error = is_new.as_ref().err().map(ToString::to_string);
        spans.into_iter().for_each(|span| span.end(error.as_deref()));
        let is_new = is_new?;
        self.count(transport, "accepted", is_new.iter().filter(|is_new| **is_new).count());

        // Duplicates are compared here and not in the writer, so that new events do not wait for it.
        let duplicates = Vec::from_iter(
            events.iter().zip(&is_new).filter(|(_, is_new)| !**is_new).map(|(event, _)| &**event),
        );
        let compare = async {
            let _turn = self.comparisons.acquire().await;
            self.store.conflicts(&duplicates).await
        };
        let differs = match duplicates.is_empty() || transport == Transport::Hub {
            true => Vec::new(),
            false => bounded(compare).await.map_err(|error| {
                tracing::warn!(%error, "duplicates could not be compared");
                IngestError::Unavailable
            })?,
        };
        let mut differs = differs.into_iter();
        let outcomes = Vec::from_iter(is_new.into_iter().map(|is_new| match is_new {
            true => EventOutcome::Accepted,
            false if differs.next() == Some(true) => EventOutcome::Conflict,
            false => EventOutcome::Duplicate,
        }));
        let Receipt { duplicates, conflicts, .. } = Receipt::of(&outcomes);
        self.count(transport, "duplicate", duplicates - conflicts);
        self.count(transport, "conflict", conflicts);
        Ok(outcomes)
    }

    fn count(&self, transport: Transport, outcome: &'static str, events: usize) {
        let transport = match transport {
            Transport::Http => "http",
            Transport::Kafka => "kafka",
            Transport::Hub => "hub",
        };
        if events > 0 {
            let labels = [KeyValue::new("transport", transport), KeyValue::new("outcome", outcome)];
            self.events.add(events as u64, &labels);
        }
    }
}

//! Taking events in: the batch writer, the selector index and the Kafka consumer.

pub mod consumer;
pub mod dead_letters;
mod index;
pub mod records;
pub mod topics;
mod writer;

use std::sync::Arc;

pub use index::Index;
use opentelemetry::{KeyValue, metrics::Counter, trace::SpanKind};
use tokio::sync::{mpsc, oneshot};
use writer::{MAX_JOBS, Submission, Writer};

use crate::{event::Event, ops::telemetry::Tracer, parts::Parts};

/// Submissions that wait for the writer. Their bytes are bounded where they are read.
const QUEUE: usize = 4096;

#[derive(Clone, Copy, Debug, serde::Serialize, utoipa::ToSchema)]
pub struct Receipt {
    pub accepted: usize,
    pub duplicates: usize,
}

impl Receipt {
    fn of(fresh: &[bool]) -> Self {
        let accepted = fresh.iter().filter(|fresh| **fresh).count();
        Self { accepted, duplicates: fresh.len() - accepted }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum IngestError {
    #[error("the event cannot be stored: {0}")]
    Refused(String),
    #[error("a batch may make {MAX_JOBS} deliveries at most: send fewer events at a time")]
    TooManyJobs,
    #[error("the database is unavailable")]
    Unavailable,
}

#[derive(Clone, Copy)]
pub enum Transport {
    Http,
    Kafka,
    /// The hub's own notices.
    Hub,
}

#[derive(Clone)]
pub struct Ingest {
    queue: mpsc::Sender<Submission>,
    events: Counter<u64>,
    tracer: Tracer,
}

impl Ingest {
    /// Also returns the task that does the writing.
    pub fn new(parts: &Parts) -> (Self, impl Future<Output = ()> + use<>) {
        let (queue, submissions) = mpsc::channel(QUEUE);
        let events = parts.meter.u64_counter("streaming_hub_ingest_events_total").build();
        (Self { queue, events, tracer: parts.tracer.clone() }, Writer::new(parts).run(submissions))
    }

    /// Stores all the events or none, in this order. A receipt means that they are committed.
    pub async fn submit(
        &self,
        events: Vec<Arc<Event>>,
        transport: Transport,
    ) -> Result<Receipt, IngestError> {
        let traced = events.iter().filter(|event| self.tracer.is_on() && event.get("traceparent").is_some());
        let spans: Vec<_> =
            traced.map(|event| self.tracer.span("ingest", SpanKind::Consumer, event, || [])).collect();

        let (reply, receipt) = oneshot::channel();
        self.queue.send(Submission { events, reply }).await.map_err(|_| IngestError::Unavailable)?;
        let receipt = receipt.await.unwrap_or(Err(IngestError::Unavailable));

        let error = receipt.as_ref().err().map(ToString::to_string);
        spans.into_iter().for_each(|span| span.end(error.as_deref()));
        if let Ok(Receipt { accepted, duplicates }) = receipt {
            self.count(transport, "accepted", accepted);
            self.count(transport, "duplicate", duplicates);
        }
        receipt
    }

    fn count(&self, transport: Transport, outcome: &'static str, events: usize) {
        if events > 0 {
            let transport = match transport {
                Transport::Http => "http",
                Transport::Kafka => "kafka",
                Transport::Hub => "hub",
            };
            self.events.add(
                events as u64,
                &[KeyValue::new("transport", transport), KeyValue::new("outcome", outcome)],
            );
        }
    }
}

//! Turns a batch of Kafka records into stored events and rejected records.

use std::sync::Arc;

use super::{Ingest, IngestError, Transport};
use crate::{
    config::Config,
    event::{Event, EventError, kafka::Record},
    ops::Backoff,
    parts::Parts,
    store::bounded,
};

pub fn admit(config: &Config, record: &Record) -> Result<Arc<Event>, EventError> {
    Ok(Arc::new(record.parse()?.admit(config.tenancy.fallback.as_ref(), config.limits.data_bytes)?))
}

/// Returns once every record is committed as one or the other. An outage only makes it wait.
pub async fn store(parts: &Parts, ingest: &Ingest, records: &[Record]) {
    let (mut usable, mut rejected) = (Vec::new(), Vec::new());
    let catalog = parts.catalog.snapshot();
    for record in records {
        let checked = admit(&parts.config, record).map_err(|error| error.to_string()).and_then(|event| {
            catalog.check(&event).map_err(|violation| violation.to_string())?;
            Ok(event)
        });
        match checked {
            Ok(event) => usable.push((record, event)),
            Err(reason) => rejected.push((record, reason)),
        }
    }

    let mut backoff = Backoff::default();
    let mut remaining = Vec::from_iter((!usable.is_empty()).then_some(&usable[..]));
    while let Some(part) = remaining.pop() {
        let events = part.iter().map(|(_, event)| event.clone()).collect();
        match (ingest.submit(events, Transport::Kafka).await, part) {
            (Ok(_), _) => {}
            (Err(IngestError::Unavailable), _) => {
                remaining.push(part);
                backoff.pause().await;
            }
            (Err(error), [(record, _)]) => rejected.push((record, error.to_string())),
            // Halving isolates the record at fault. The first half goes first, to keep the order.
            (Err(_), _) => {
                let (first, second) = part.split_at(part.len() / 2);
                remaining.extend([second, first]);
            }
        }
    }

    let Some((Record { topic, partition, offset, .. }, reason)) = rejected.first() else { return };
    while let Err(error) = bounded(parts.store.reject(&rejected)).await {
        if backoff.is_worth_logging() {
            tracing::warn!(%error, "could not store rejected records; trying again");
        }
        backoff.pause().await;
    }
    ingest.count(Transport::Kafka, "rejected", rejected.len());
    let count = rejected.len();
    tracing::warn!(count, topic, partition, offset, reason, "records were rejected; see /admin/rejected");
}

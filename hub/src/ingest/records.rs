//! Turns a batch of Kafka records into stored events and rejected records.

use std::{collections::HashMap, sync::Arc};

use super::{CONFLICT, EventOutcome, Ingest, IngestError, Transport};
use crate::{
    config::Config,
    event::{Event, EventError, kafka::Record},
    parts::Parts,
    store::{bounded, until_ok},
    time::Backoff,
};

/// Parses a record, gives it its tenant and checks its size.
pub fn admit(config: &Config, record: &Record) -> Result<Arc<Event>, EventError> {
    Ok(Arc::new(record.parse()?.admit(config.tenancy.fallback.as_ref(), config.limits.data_bytes)?))
}

/// For each partition that must wait, the record at which it stops.
#[derive(Default)]
struct StoppedPartitions<'a>(HashMap<(&'a str, i32), &'a Record>);

impl<'a> StoppedPartitions<'a> {
    /// Whether the record is at or after the one at which its partition stopped.
    fn blocks(&self, record: &'a Record) -> bool {
        self.0.get(&(&*record.topic, record.partition)).is_some_and(|first| first.offset <= record.offset)
    }

    fn stop_at(&mut self, record: &'a Record) {
        if !self.blocks(record) {
            self.0.insert((&record.topic, record.partition), record);
        }
    }
}

/// Stores each record as an event or as a rejected record. An outage only makes it wait.
///
/// The exception is an event that this replica cannot match. Its partition stops there, and the record is
/// returned: neither it nor any later one of that partition has been stored.
pub async fn store<'a>(parts: &Parts, ingest: &Ingest, records: &'a [Record]) -> Vec<&'a Record> {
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

    let (mut backoff, mut stopped, mut remaining) =
        (Backoff::default(), StoppedPartitions::default(), vec![usable]);
    while let Some(mut part) = remaining.pop() {
        part.retain(|(record, _)| !stopped.blocks(record));
        if part.is_empty() {
            continue;
        }
        let events = part.iter().map(|(_, event)| event.clone()).collect();
        match ingest.submit_with_outcomes(events, Transport::Kafka, None).await {
            Ok(outcomes) => {
                let conflicts =
                    part.iter().zip(outcomes).filter(|(_, outcome)| *outcome == EventOutcome::Conflict);
                rejected.extend(conflicts.map(|((record, _), _)| (*record, CONFLICT.to_owned())));
            }
            Err(IngestError::Unavailable) => {
                remaining.push(part);
                backoff.pause().await;
            }
            Err(IngestError::Unmatchable(tenant)) => {
                let theirs = part.iter().filter(|(_, event)| *event.tenant() == tenant && !event.is_system());
                theirs.for_each(|(record, _)| stopped.stop_at(record));
                remaining.push(part);
            }
            Err(error) if part.len() == 1 => rejected.push((part[0].0, error.to_string())),
            // Halving isolates the record at fault. The first half goes first, to keep the order.
            Err(_) => {
                let second = part.split_off(part.len() / 2);
                remaining.extend([second, part]);
            }
        }
    }

    rejected.retain(|(record, _)| !stopped.blocks(record));
    reject(parts, ingest, &rejected).await;
    stopped.0.into_values().collect()
}

async fn reject(parts: &Parts, ingest: &Ingest, rejected: &[(&Record, String)]) {
    let Some((Record { topic, partition, offset, .. }, reason)) = rejected.first() else { return };
    until_ok("store rejected records", || bounded(parts.store.reject(rejected))).await;
    ingest.count(Transport::Kafka, "rejected", rejected.len());
    let count = rejected.len();
    tracing::warn!(count, topic, partition, offset, reason, "records were rejected; see /admin/rejected");
}

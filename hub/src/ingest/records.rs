//! Turns a batch of Kafka records into stored events and rejected records.

use std::{collections::HashMap, sync::Arc};

use super::{CONFLICT, EventOutcome, IfCostly, Ingest, IngestError, Transport};
use crate::{
    catalog::step_for_checks,
    config::Config,
    event::{
        Event, EventError,
        kafka::{Partition, Record},
    },
    parts::Parts,
    store::{bounded, events::rejected::Rejection, until_ok},
    tenant::TenantId,
    time::Backoff,
};

/// Parses a record, gives it its tenant and checks its size.
pub fn admit(config: &Config, record: &Record) -> Result<Arc<Event>, EventError> {
    Ok(Arc::new(record.parse()?.admit(config.tenancy.fallback.as_ref(), config.limits.data_bytes)?))
}

/// Where a partition stopped. Neither this record nor any later one of the partition has been stored.
pub struct Stop {
    pub partition: Partition,
    pub offset: i64,
    /// The event's filters are costly. If not, this replica cannot match the event at all.
    pub is_costly: bool,
}

#[derive(Default)]
struct StoppedPartitions<'a>(HashMap<(&'a str, i32), Stop>);

impl<'a> StoppedPartitions<'a> {
    /// Whether the record is at or after the one at which its partition stopped.
    fn blocks(&self, record: &'a Record) -> bool {
        self.0.get(&(&*record.topic, record.partition)).is_some_and(|first| first.offset <= record.offset)
    }

    fn stop_at(&mut self, record: &'a Record, is_costly: bool) {
        if !self.blocks(record) {
            let stop = Stop { partition: record.topic_partition(), offset: record.offset, is_costly };
            self.0.insert((&record.topic, record.partition), stop);
        }
    }
}

/// Stores each record as an event or as a rejected record, except where its partition stops. An outage only
/// makes it wait.
pub(super) async fn store(
    parts: &Parts,
    ingest: &Ingest,
    records: &[Record],
    if_costly: IfCostly,
) -> Vec<Stop> {
    let (mut usable, mut rejected) = (Vec::new(), Vec::new());
    let catalog = parts.catalog.snapshot();
    let step = step_for_checks(records.iter().map(Record::size)).await;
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

    drop(step);

    let (mut backoff, mut stopped, mut remaining) =
        (Backoff::default(), StoppedPartitions::default(), vec![usable]);
    while let Some(mut part) = remaining.pop() {
        part.retain(|(record, _)| !stopped.blocks(record));
        if part.is_empty() {
            continue;
        }
        let events = Vec::from_iter(part.iter().map(|(_, event)| event.clone()));
        match ingest.submit_with_outcomes(&events, Transport::Kafka, &None, if_costly).await {
            Ok(outcomes) => {
                let conflicts =
                    part.iter().zip(outcomes).filter(|(_, outcome)| *outcome == EventOutcome::Conflict);
                rejected.extend(conflicts.map(|((record, _), _)| (*record, CONFLICT.to_owned())));
            }
            Err(IngestError::Unavailable | IngestError::ShortOfMemory) => {
                remaining.push(part);
                backoff.pause().await;
            }
            Err(IngestError::Unmatchable(tenant)) => {
                let theirs = part.iter().filter(|(_, event)| *event.tenant() == tenant && !event.is_system());
                theirs.for_each(|(record, _)| stopped.stop_at(record, false));
                remaining.push(part);
            }
            Err(IngestError::Costly(place)) => {
                stopped.stop_at(part[place].0, true);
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
    let count = rejected.len();
    drop_of_deleted(parts, &mut rejected).await;
    ingest.count(Transport::Kafka, "dropped", count - rejected.len());
    reject(parts, ingest, rejected).await;
    stopped.0.into_values().collect()
}

/// The hub keeps nothing of a deleted tenant, not even a record that it cannot use.
pub(super) async fn drop_of_deleted<T: Send>(
    Parts { config, store, .. }: &Parts,
    records: &mut Vec<(&Record, T)>,
) {
    let owner = |(record, _): &(&Record, T)| record.claims().tenant(config.tenancy.owner_of_unnamed());
    let owners = Vec::from_iter(records.iter().map(owner));
    let names = Vec::from_iter(owners.iter().flatten().map(TenantId::as_str));
    if names.is_empty() {
        return;
    }
    let deleted = until_ok("look up tenants", || bounded(store.deleted_among(&names))).await;
    let is_deleted = |owner: &TenantId| deleted.iter().any(|name| name == owner.as_str());
    let mut is_kept = owners.iter().map(|owner| !owner.as_ref().is_some_and(is_deleted));
    records.retain(|_| is_kept.next() == Some(true));

    let dropped = Vec::from_iter(owners.iter().flatten().filter(|owner| is_deleted(owner)).cloned());
    if !dropped.is_empty() {
        until_ok("count dropped records", || bounded(store.count_dropped(&dropped))).await;
    }
}

async fn reject(parts: &Parts, ingest: &Ingest, rejected: Vec<(&Record, String)>) {
    let rejection = |record: &Record, reason| {
        let tenant = record.claims().tenant(parts.config.tenancy.owner_of_unnamed());
        let event = admit(&parts.config, record).ok();
        ingest.rejection(tenant.unwrap_or_else(TenantId::nobody), event.as_deref(), reason)
    };
    let rejected =
        Vec::from_iter(rejected.into_iter().map(|(record, reason)| (record, rejection(record, reason))));
    let Some((Record { topic, partition, offset, .. }, Rejection { reason, .. })) = rejected.first() else {
        return;
    };
    until_ok("store rejected records", || bounded(parts.store.reject(&rejected))).await;

    let count = rejected.len();
    ingest.count(Transport::Kafka, "rejected", count);
    tracing::warn!(count, topic, partition, offset, reason, "records were rejected; see /admin/rejected");
}

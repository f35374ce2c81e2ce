//! Stores the records of the dead-letter topics, even those that are no usable event. They are never delivered.

use super::{Ingest, Transport};
use crate::{
    event::kafka::Record,
    parts::Parts,
    store::{bounded, events::dead_letters::Labels, until_ok},
    tenant::TenantId,
};

const LONGEST_TEXT: usize = 4096;

/// A header as text, unless it is absent or blank.
fn header(record: &Record, name: &str) -> Option<String> {
    let value = record.header(name)?;
    let text = String::from_utf8_lossy(&value[..value.len().min(LONGEST_TEXT)]);
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

/// One of the `x-lerian-dlq-` headers.
pub fn detail(record: &Record, name: &str) -> Option<String> {
    header(record, &format!("x-lerian-dlq-{name}"))
}

/// An attribute of the undelivered event, even if the rest of it cannot be read.
pub fn attribute(record: &Record, name: &str) -> Option<String> {
    let binary = header(record, &format!("ce-{name}")).or_else(|| header(record, &format!("ce_{name}")));
    binary.or_else(|| Some(record.parse().ok()?.attributes.get(name)?.to_owned()))
}

fn labels(record: &Record) -> Labels {
    let canonical = |text: String| text.parse::<TenantId>().map_or(text, |tenant| tenant.to_string());
    Labels {
        tenant: attribute(record, "tenantid").map(canonical),
        source_topic: detail(record, "source-topic"),
        error_class: detail(record, "error-class"),
    }
}

/// Returns once the records are committed. An outage only makes it wait.
pub async fn store(parts: &Parts, ingest: &Ingest, records: &[Record]) {
    let mut letters = Vec::from_iter(records.iter().map(|record| (record, labels(record))));
    super::records::drop_of_deleted(parts, &mut letters).await;
    ingest.count(Transport::Kafka, "dropped", records.len() - letters.len());
    let new = until_ok("store dead letters", || bounded(parts.store.add_dead_letters(&letters))).await;
    if new > 0 {
        parts.meter.u64_counter("streaming_hub_dead_letters_total").build().add(new, &[]);
        tracing::warn!(count = new, topic = records[0].topic, "dead letters arrived; see /admin/dlq");
    }
}

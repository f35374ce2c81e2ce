//! Stores the records of the dead-letter topics, even those that are no usable event. They are never delivered.

use crate::{
    event::kafka::Record,
    parts::Parts,
    store::{self, bounded, dead_letters::Labels, until_ok},
    tenant::TenantId,
    time::every,
};

const LONGEST_TEXT: usize = 4096;

/// A header as text that Postgres will take, unless it is absent or blank.
fn header(record: &Record, name: &str) -> Option<String> {
    let value = record.header(name)?;
    let text = String::from_utf8_lossy(&value[..value.len().min(LONGEST_TEXT)]).replace('\0', "\u{fffd}");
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
pub async fn store(parts: &Parts, records: &[Record]) {
    let mut letters = Vec::from_iter(records.iter().map(|record| (record, labels(record))));
    super::records::drop_of_deleted(parts, &mut letters).await;
    let new = until_ok("store dead letters", || bounded(parts.store.add_dead_letters(&letters))).await;
    parts.meter.u64_counter("streaming_hub_dead_letters_total").build().add(new, &[]);
}

/// Runs for ever. Any number of replicas may do so at once.
pub async fn keep_pruned(Parts { store, config, .. }: Parts) {
    let prune = || async {
        while bounded(store.prune_dead_letters(config.dead_letters.retention)).await? {}
        store::Result::Ok(())
    };
    every("dead letters", config.dead_letters.prune_every, prune).await
}

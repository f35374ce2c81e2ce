//! A manifest's examples, as events.

use serde::Serialize;
use serde_json::value::RawValue;

use super::{Snapshot, snapshot::names_of};
use crate::{
    event::{Event, EventError, json},
    store::catalog::manifests::LiveEntry,
    tenant::TenantId,
};

#[derive(Serialize)]
struct Structured<'a> {
    specversion: &'a str,
    id: String,
    source: &'a str,
    r#type: &'a str,
    subject: &'a str,
    time: &'a str,
    resourcetype: &'a str,
    eventtype: &'a str,
    schemaversion: &'a str,
    dataschema: Option<&'a str>,
    datacontenttype: &'a str,
    data: &'a RawValue,
}

/// An entry's examples. A manifest does not say what `type` its events have, so they get the likeliest one that
/// `is_wanted`, and there are none if it wants none. Their other attributes are made up, and are the same each time.
pub fn examples_of(
    entry: &LiveEntry,
    tenant: &TenantId,
    is_wanted: impl Fn(&Event) -> bool,
) -> impl Iterator<Item = Result<Event, EventError>> {
    let mut types = names_of(&entry.source, &entry.event_key);
    // A producer that names a topic uses Lerian's library.
    if entry.topic.is_some() {
        types.swap(0, 1);
    }
    let (resourcetype, eventtype) = entry.event_key.rsplit_once('.').unwrap_or_default();
    entry.examples.iter().enumerate().filter_map(move |(at, data)| {
        let event = |kind: &String| {
            let structured = Structured {
                specversion: "1.0",
                id: format!("example-{}", at + 1),
                source: &entry.source,
                r#type: kind,
                subject: "example",
                time: "2026-01-15T12:00:00Z",
                resourcetype,
                eventtype,
                schemaversion: &entry.schema_version,
                dataschema: entry.data_schema.as_deref(),
                datacontenttype: entry.content_type.as_deref().unwrap_or("application/json"),
                data,
            };
            json::parse(&serde_json::to_vec(&structured).expect("string keys always serialize"))?
                .admit(Some(tenant), usize::MAX)
        };
        types.iter().map(event).find(|event| event.as_ref().map_or(true, &is_wanted))
    })
}

impl Snapshot {
    /// Every source's examples that are wanted.
    pub fn examples<'a>(
        &'a self,
        tenant: &'a TenantId,
        is_wanted: &'a (impl Fn(&Event) -> bool + Sync),
    ) -> impl Iterator<Item = Event> + Send {
        let entries = self.producers.values().flat_map(|producer| &producer.with_examples);
        entries.flat_map(move |entry| examples_of(entry, tenant, is_wanted).flatten())
    }
}

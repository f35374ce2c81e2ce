//! A producer's manifest, as a validator sees it.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{Context, Result, json};

/// The events that a producer declares.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Manifest {
    /// The producer's CloudEvents `source`.
    pub source: String,
    /// Its events, in the manifest's order.
    pub events: Vec<Entry>,
    pub(crate) document: String,
}

/// One event that a manifest declares.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// Where the entry is in the manifest, as a JSON pointer: `/events/3`.
    pub pointer: String,
    /// `resourceType.eventType`.
    pub event_key: String,
    /// As the manifest spells it; `1.0.0` when it gives none.
    pub schema_version: String,
    /// The first number of `schema_version`.
    pub major: u32,
    /// `fact` or `command`.
    pub class: String,
    /// Whether it is a platform event, which is never delivered.
    pub system_event: bool,
    /// Whether the producer has announced its removal.
    pub deprecated: bool,
    /// What the event means.
    pub description: Option<String>,
    /// The media type of its data.
    pub data_content_type: Option<String>,
    /// The `dataSchema` URI.
    pub data_schema: Option<String>,
    /// Its JSON Schema, as JSON text.
    pub schema: Option<String>,
}

impl Manifest {
    /// Reads a manifest document, for tests. It needs no more than each event's `resourceType`
    /// and `eventType`; the hub checks a manifest's structure before any validator runs.
    pub fn from_json(document: impl ToString) -> Result<Self> {
        let document = document.to_string();
        let Document { publisher, events } = json::parse(&document)?;
        let events = events.into_iter().enumerate().map(|(index, event)| event.into_entry(index));
        Ok(Self {
            source: publisher.source.or(publisher.source_base).unwrap_or_else(|| "test".into()),
            events: events.collect::<Result<_>>()?,
            document,
        })
    }

    /// The entry with this key and major.
    pub fn find(&self, event_key: &str, major: u32) -> Option<&Entry> {
        self.events.iter().find(|entry| entry.event_key == event_key && entry.major == major)
    }

    /// Deserialises the whole document, for fields that have no name here.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        json::parse(&self.document).context("the manifest")
    }
}

impl Entry {
    /// Deserialises the entry's JSON Schema, if it has one.
    pub fn schema_json<'a, T: Deserialize<'a>>(&'a self) -> Result<Option<T>> {
        let schema = self.schema.as_deref().map(json::parse).transpose();
        schema.with_context(|| format!("the schema of {}", self.event_key))
    }
}

#[derive(Deserialize)]
struct Document {
    #[serde(default)]
    publisher: Publisher,
    events: Vec<Declared>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Publisher {
    source: Option<String>,
    source_base: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Declared {
    resource_type: String,
    event_type: String,
    schema_version: Option<String>,
    class: Option<String>,
    #[serde(default)]
    system_event: bool,
    #[serde(default)]
    deprecated: bool,
    description: Option<String>,
    data_content_type: Option<String>,
    data_schema: Option<String>,
    schema: Option<Box<RawValue>>,
}

impl Declared {
    fn into_entry(self, index: usize) -> Result<Entry> {
        let schema_version = self.schema_version.unwrap_or_else(|| "1.0.0".into());
        let major = schema_version.trim_start_matches(['v', 'V']).split('.').next();
        let major = major
            .and_then(|major| major.parse().ok())
            .with_context(|| format!("events[{index}].schemaVersion: expected a version"))?;
        Ok(Entry {
            pointer: format!("/events/{index}"),
            event_key: format!("{}.{}", self.resource_type, self.event_type),
            schema_version,
            major,
            class: self.class.unwrap_or_else(|| "fact".into()),
            system_event: self.system_event,
            deprecated: self.deprecated,
            description: self.description,
            data_content_type: self.data_content_type,
            data_schema: self.data_schema,
            schema: self.schema.map(|schema| schema.get().to_owned()),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn reads_entries_with_their_defaults() -> Result<()> {
        let manifest = Manifest::from_json(json!({
            "publisher": {"sourceBase": "cards"},
            "topic": "cards",
            "events": [
                {"resourceType": "card", "eventType": "issued"},
                {"resourceType": "card", "eventType": "issued", "schemaVersion": "v2", "schema": true},
            ],
        }))?;
        assert_eq!(manifest.source, "cards");
        assert_eq!(manifest.json::<Value>()?["topic"], "cards");

        let first = manifest.find("card.issued", 1).context("major 1")?;
        assert_eq!((first.schema_version.as_str(), first.class.as_str()), ("1.0.0", "fact"));
        assert_eq!(first.schema_json::<Value>()?, None);

        let second = manifest.find("card.issued", 2).context("major 2")?;
        assert_eq!(second.pointer, "/events/1");
        assert_eq!(second.schema_json()?, Some(true));
        assert_eq!(manifest.find("card.issued", 3), None);
        Ok(())
    }
}

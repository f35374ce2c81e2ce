//! A producer's manifest, in either of Lerian's shapes. No I/O.

#[cfg(test)]
mod tests;
mod verdict;

use std::{collections::BTreeSet, sync::LazyLock};

use serde::Deserialize;
use serde_json::{Value, value::RawValue};
pub use verdict::{Finding, MAX_FINDINGS, Outcome, Reported, Severity, Verdict, one_line};

use crate::event::{
    json::{essence, without_bom},
    major_of,
};

pub const MAX_MANIFEST_BYTES: usize = 4 << 20;

/// This bounds memory: a JSON object of a few bytes takes several hundred once it is parsed.
pub const MAX_OBJECTS: usize = 100_000;

/// The same limit as in the manifest's JSON Schema.
const MAX_EVENTS: usize = 5000;

static STRUCTURE: LazyLock<jsonschema::Validator> = LazyLock::new(|| {
    let schema = serde_json::from_str(include_str!("../../assets/manifest.schema.json")).expect("valid JSON");
    jsonschema::validator_for(&schema).expect("a valid schema")
});

#[derive(Clone)]
pub struct Manifest {
    pub source: String,
    pub entries: Vec<Entry>,
    /// The document as it came.
    pub json: String,
}

#[derive(Clone)]
pub struct Entry {
    pub pointer: String,
    pub event_key: String,
    pub schema_version: String,
    pub major: u32,
    pub is_command: bool,
    pub is_system: bool,
    pub deprecated: bool,
    pub description: Option<String>,
    pub content_type: Option<String>,
    pub schema_uri: Option<String>,
    /// JSON text.
    pub schema: Option<String>,
    pub topic: Option<String>,
    /// Each is data, as in a structured event.
    pub examples: Vec<Box<RawValue>>,
}

#[derive(Deserialize)]
struct RawManifest {
    publisher: Publisher,
    topic: Option<String>,
    /// Go writes an empty list as null.
    events: Option<Vec<RawEntry>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Publisher {
    source: Option<String>,
    source_base: Option<String>,
    service_name: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RawEntry {
    resource_type: String,
    event_type: String,
    schema_version: Option<String>,
    class: Option<String>,
    system_event: Option<bool>,
    deprecated: Option<bool>,
    description: Option<String>,
    data_content_type: Option<String>,
    data_schema: Option<String>,
    schema: Option<Box<RawValue>>,
    examples: Option<Vec<Box<RawValue>>>,
    topic: Option<String>,
}

/// Go writes an absent string as an empty one.
fn given(text: Option<String>) -> Option<String> {
    text.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
}

/// A brace within a string counts too, which errs on the safe side.
pub fn has_too_many_objects(json: &[u8]) -> bool {
    json.len() > MAX_OBJECTS && json.iter().filter(|byte| **byte == b'{').count() > MAX_OBJECTS
}

/// Whether an entry with this `dataContentType` has data that a JSON Schema can describe.
pub fn is_json(content_type: Option<&str>) -> bool {
    content_type.is_none_or(|kind| essence(kind).ends_with("json"))
}

impl Entry {
    /// Its `dataSchema`, unless it has an inline schema or its events are never checked.
    pub fn schema_to_fetch(&self) -> Option<&str> {
        let is_wanted = self.schema.is_none() && !self.is_command && is_json(self.content_type.as_deref());
        self.schema_uri.as_deref().filter(|_| is_wanted)
    }
}

impl Manifest {
    pub fn parse(bytes: &[u8]) -> Result<Self, Vec<Finding>> {
        let whole = |message: String| vec![Finding::error("", message)];
        if bytes.len() > MAX_MANIFEST_BYTES {
            return Err(whole(format!("a manifest may be {MAX_MANIFEST_BYTES} bytes at most")));
        }
        if has_too_many_objects(bytes) {
            return Err(whole(format!("a manifest may have {MAX_OBJECTS} JSON objects at most")));
        }
        let json =
            str::from_utf8(without_bom(bytes)).map_err(|_| whole("the manifest is not UTF-8".into()))?;

        let malformed = |error: serde_json::Error| match crate::subscription::too_deep(&error) {
            Some(problem) => whole(format!("the manifest {problem}")),
            None => whole(format!("malformed JSON: {error}")),
        };
        let value: Value = serde_json::from_str(json).map_err(malformed)?;
        // This limit is checked before the schema, which would collect a fault for every entry.
        if value["events"].as_array().is_some_and(|events| events.len() > MAX_EVENTS) {
            let problem = format!("a manifest may have {MAX_EVENTS} events at most");
            return Err(vec![Finding::error("/events", problem)]);
        }
        let faults = STRUCTURE.iter_errors(&value).take(MAX_FINDINGS);
        let mut findings: Vec<_> = faults
            .map(|fault| Finding::error(fault.instance_path().as_str(), fault.masked().to_string()))
            .collect();
        if !findings.is_empty() {
            return Err(findings);
        }

        let RawManifest { publisher, topic, events } = serde_json::from_str(json).map_err(malformed)?;
        let source =
            [publisher.source, publisher.source_base, publisher.service_name].into_iter().find_map(given);
        findings.extend(
            source.is_none().then(|| Finding::error("/publisher", "has no `source` or `sourceBase`")),
        );
        let (mut entries, mut seen) = (Vec::new(), BTreeSet::new());
        for (index, raw) in events.into_iter().flatten().enumerate() {
            match raw.into_entry(format!("/events/{index}"), &topic) {
                Ok(entry) if seen.insert((entry.event_key.clone(), entry.major, entry.is_command)) => {
                    entries.push(entry)
                }
                Ok(Entry { pointer, event_key, major, .. }) => {
                    findings.push(Finding::error(pointer, format!("{event_key}@{major} is declared twice")));
                }
                Err(finding) => findings.push(finding),
            }
        }
        findings.truncate(MAX_FINDINGS);
        match source {
            Some(source) if findings.is_empty() => Ok(Self { source, entries, json: json.into() }),
            _ => Err(findings),
        }
    }
}

impl RawEntry {
    fn into_entry(self, pointer: String, topic: &Option<String>) -> Result<Entry, Finding> {
        let schema_version = given(self.schema_version).unwrap_or_else(|| "1.0.0".into());
        let major = major_of(&schema_version).ok_or_else(|| {
            Finding::error(format!("{pointer}/schemaVersion"), "must be a version such as 1.0.0")
        })?;
        let is_command = match given(self.class).map(|class| class.to_ascii_lowercase()).as_deref() {
            None | Some("fact") => false,
            Some("command") => true,
            Some(_) => return Err(Finding::error(format!("{pointer}/class"), "must be `fact` or `command`")),
        };
        Ok(Entry {
            event_key: format!("{}.{}", self.resource_type.trim(), self.event_type.trim()),
            is_system: self.system_event.unwrap_or_default(),
            deprecated: self.deprecated.unwrap_or_default(),
            description: given(self.description),
            content_type: given(self.data_content_type),
            schema_uri: given(self.data_schema),
            schema: self.schema.map(|schema| schema.get().to_owned()),
            topic: given(self.topic).or_else(|| given(topic.clone())),
            examples: self.examples.unwrap_or_default(),
            pointer,
            schema_version,
            major,
            is_command,
        })
    }
}

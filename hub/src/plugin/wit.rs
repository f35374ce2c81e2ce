//! The types that the WIT generates, and conversions between them and the hub's own.

use bytes::Bytes;

pub use self::{
    exports::streaming_hub::plugin::*,
    streaming_hub::plugin::{log, types},
};
use super::webhook::{Outgoing, ReceiverAnswer, Ruling};
use crate::{
    event::{Draft, Event, EventError},
    manifest::{Entry, Finding, Manifest},
};

wasmtime::component::bindgen!({ path: "assets/sdk/wit", world: "plugin", imports: { default: trappable } });

/// The attributes that identify an event and its tenant. A transform may not change them.
const FIXED: [&str; 7] = ["specversion", "id", "source", "type", "subject", "time", "tenantid"];

impl From<&Event> for types::Event {
    fn from(event: &Event) -> Self {
        let attributes = event.attributes().iter().map(|(name, value)| (name.to_owned(), value.to_owned()));
        Self { attributes: attributes.collect(), data: event.data().map(|data| data.to_vec()) }
    }
}

impl types::Event {
    pub fn into_transformed(self, original: &Event, max_data: usize) -> Result<Event, EventError> {
        let mut draft = Draft::with_data(self.data.map(Bytes::from));
        for (name, value) in self.attributes {
            draft.attributes.set_like(original.attributes(), &name, value)?;
        }
        finish_transformed(draft, original, max_data)
    }
}

/// Takes what a transform returned for `original`, if it changed only what it may.
pub fn finish_transformed(draft: Draft, original: &Event, max_data: usize) -> Result<Event, EventError> {
    match FIXED.into_iter().find(|name| draft.attributes.get(name) != original.get(name)) {
        Some(name) => Err(EventError::invalid(name, "may not be changed by a transform")),
        None => draft.finish(None, max_data),
    }
}

impl From<&Outgoing> for request::Delivery {
    fn from(Outgoing { id, timestamp, body }: &Outgoing) -> Self {
        Self { id: id.clone(), timestamp: *timestamp as u64, body: body.to_vec() }
    }
}

impl From<&ReceiverAnswer> for response::Answer {
    fn from(answer: &ReceiverAnswer) -> Self {
        let ReceiverAnswer { status, headers, body } = answer.clone();
        Self { status, headers: headers.into_iter().collect(), body }
    }
}

impl From<response::Verdict> for Ruling {
    fn from(verdict: response::Verdict) -> Self {
        match verdict {
            response::Verdict::Delivered => Self::Delivered,
            response::Verdict::Retry => Self::Retry,
            response::Verdict::Failed => Self::Failed,
        }
    }
}

impl From<&Manifest> for validate::Manifest {
    fn from(manifest: &Manifest) -> Self {
        let entry = |entry: Entry| validate::Entry {
            pointer: entry.pointer,
            event_key: entry.event_key,
            schema_version: entry.schema_version,
            major: entry.major,
            class: if entry.is_command { "command" } else { "fact" }.into(),
            system_event: entry.is_system,
            deprecated: entry.deprecated,
            description: entry.description,
            data_content_type: entry.content_type,
            data_schema: entry.schema_uri,
            schema: entry.schema,
        };
        let Manifest { source, entries, json } = manifest.clone();
        Self { source, events: entries.into_iter().map(entry).collect(), json }
    }
}

impl From<validate::Finding> for Finding {
    fn from(finding: validate::Finding) -> Self {
        let (pointer, message) = (finding.pointer.trim(), finding.message.trim());
        match finding.severity {
            validate::Severity::Error => Self::error(pointer, message),
            validate::Severity::Warning => Self::warning(pointer, message),
        }
    }
}

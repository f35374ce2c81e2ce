//! Checks arriving events against their schemas, as `SCHEMA_VALIDATION` says.

use std::time::{Duration, Instant};

use opentelemetry::{KeyValue, metrics::Counter};
use parking_lot::Mutex;

use super::schema::{Fault, Schema};
use crate::{config::SchemaValidation, event::Event, store::catalog::manifests::LiveEntry};

/// Each schema's violations are logged this often at most. All are counted.
const LOG_EVERY: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
#[error("the data breaks the schema of {entry} at `{}`: {}", .fault.pointer, .fault.message)]
pub struct Violation {
    entry: String,
    pub fault: Fault,
}

/// One catalog entry's schema.
pub struct Checker {
    schema: Schema,
    /// `key@major`.
    entry: String,
    mode: SchemaValidation,
    violations: Counter<u64>,
    logged: Mutex<Option<Instant>>,
}

impl Checker {
    pub fn new(entry: &LiveEntry, schema: Schema, mode: SchemaValidation, violations: Counter<u64>) -> Self {
        let entry = format!("{}@{}", entry.event_key, entry.major);
        Self { schema, entry, mode, violations, logged: Mutex::default() }
    }

    /// An error only if the event is to be rejected.
    pub fn check(&self, event: &Event) -> Result<(), Violation> {
        let Err(fault) = self.schema.check(event.data().map(|data| &data[..])) else { return Ok(()) };
        let (source, entry) = (event.source(), self.entry.clone());
        self.violations.add(1, &[KeyValue::new("source", source.to_owned())]);
        let mut logged = self.logged.lock();
        if logged.is_none_or(|at| at.elapsed() >= LOG_EVERY) {
            *logged = Some(Instant::now());
            let (id, Fault { pointer, message }) = (event.id(), &fault);
            tracing::warn!(source, entry, id, pointer, fault = message, mode = %self.mode, "an event breaks its schema");
        }
        if self.mode == SchemaValidation::Enforce { Err(Violation { entry, fault }) } else { Ok(()) }
    }
}

//! Estimates a schema's memory, here called its weight, and compiles it if it is within the limits.

use std::{collections::HashMap, sync::Arc};

use jsonschema::{PatternOptions, ValidationError, error::ValidationErrorKind};
use parking_lot::Mutex;
use serde_json::Value;

use super::{
    Fault, Schema,
    meter::{Metered, StepCosts},
    pattern::{BoundedRegex, CACHE_BYTES, PROGRAM_BYTES},
};

/// The estimated memory of one schema without its patterns, and of all of a manifest's with them.
const SCHEMA_WEIGHT: usize = 4 << 20;
const MANIFEST_WEIGHT: usize = 16 << 20;

/// The estimated memory of one compiled JSON value, without its text and its pointer.
const VALUE_WEIGHT: usize = 256;

/// References and branches lead to other schemas without reading the data, so the meter cannot count them.
const MAX_BRANCHES: usize = 1000;

const COMPILER_STACK_BYTES: usize = 64 << 20;

/// What a schema would cost, from a walk over its JSON.
#[derive(Default)]
struct Estimate<'a> {
    weight: usize,
    branches: usize,
    /// The weight of the largest part that an error may copy.
    quoted: usize,
    name_patterns: Vec<&'a str>,
    has_dynamic_reference: bool,
}

impl<'a> Estimate<'a> {
    /// `place` is the length of the value's URI, of which the library keeps copies.
    fn walk(&mut self, value: &'a Value, place: usize) {
        self.weight += VALUE_WEIGHT + 2 * place + value.as_str().map_or(0, str::len);
        for item in value.as_array().into_iter().flatten() {
            self.walk(item, place + 4);
        }
        let Some(members) = value.as_object() else { return };
        let place =
            place + ["$id", "id"].iter().filter_map(|id| value[id].as_str()).map(str::len).sum::<usize>();
        for (name, member) in members {
            let before = self.weight;
            self.walk(member, place + name.len() + 1);
            match (name.as_str(), member) {
                ("$ref", Value::String(_)) | ("not" | "if" | "then" | "else", _) => self.branches += 1,
                ("allOf" | "anyOf" | "oneOf", Value::Array(list)) => self.branches += list.len(),
                ("dependentSchemas" | "dependencies", Value::Object(cases)) => self.branches += cases.len(),
                ("$dynamicRef" | "$recursiveRef", Value::String(_)) => self.has_dynamic_reference = true,
                ("patternProperties", Value::Object(cases)) => {
                    self.name_patterns.extend(cases.keys().map(String::as_str));
                }
                _ => {}
            }
            if matches!(name.as_str(), "enum" | "const" | "not" | "required") {
                self.quoted = self.quoted.max((self.weight - before) / 4);
            }
        }
    }
}

#[derive(Default)]
struct Usage {
    weight: usize,
    patterns: HashMap<String, BoundedRegex>,
}

impl Usage {
    fn add(&mut self, weight: usize) -> Result<(), String> {
        self.weight += weight;
        match self.weight <= MANIFEST_WEIGHT {
            true => Ok(()),
            false => Err(format!("a manifest's schemas may compile to {MANIFEST_WEIGHT} bytes in all")),
        }
    }

    fn pattern(&mut self, text: &str) -> Result<BoundedRegex, String> {
        if let Some(known) = self.patterns.get(text) {
            return Ok(known.clone());
        }
        self.add(0)?;
        let pattern = BoundedRegex::new(text).inspect_err(|_| self.weight += CACHE_BYTES)?;
        self.add(pattern.weight())?;
        self.patterns.insert(text.to_owned(), pattern.clone());
        Ok(pattern)
    }
}

/// Compiles the schemas of one manifest, which share their patterns and their limit.
pub struct Compiler(Arc<Mutex<Usage>>);

impl Compiler {
    /// Runs `work` on a thread with a large stack, since compiling recurses deeply. `None` if that failed.
    pub async fn on_own_thread<T: Send + 'static>(
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Option<T> {
        let (reply, done) = tokio::sync::oneshot::channel();
        let thread = std::thread::Builder::new().name("schemas".into()).stack_size(COMPILER_STACK_BYTES);
        thread.spawn(move || _ = reply.send(work(&Self(Arc::default())))).ok()?;
        done.await.ok()
    }

    pub fn weight(&self) -> usize {
        self.0.lock().weight
    }

    pub fn compile(&self, text: &str) -> Result<Schema, Fault> {
        let whole = |message: String| Fault::new("", message);
        self.0.lock().add(0).map_err(whole)?;
        let schema = super::parse(text.as_bytes()).map_err(|why| whole(format!("the schema {why}")))?;
        let mut estimate = Estimate::default();
        estimate.walk(&schema, 0);
        if estimate.weight > SCHEMA_WEIGHT {
            return Err(whole(format!("a schema may compile to {SCHEMA_WEIGHT} bytes at most")));
        } else if estimate.branches > MAX_BRANCHES {
            return Err(whole(format!("a schema may have {MAX_BRANCHES} references and branches at most")));
        } else if estimate.has_dynamic_reference {
            return Err(whole("`$dynamicRef` and `$recursiveRef` are not supported: use `$ref`".into()));
        }

        let mut costs =
            StepCosts { value: estimate.branches / 16, name_byte: 0, error_bytes: estimate.quoted };
        self.0.lock().add(estimate.weight).map_err(whole)?;
        for text in estimate.name_patterns {
            // The library compiles these itself, each time that it meets one.
            let mut usage = self.0.lock();
            let pattern =
                usage.pattern(text).map_err(|why| whole(format!("in `patternProperties`: {why}")))?;
            usage.add(pattern.weight()).map_err(whole)?;
            costs.name_byte += pattern.width;
        }

        let usage = self.0.clone();
        let options = jsonschema::options_for::<Metered>()
            .offline()
            .with_pattern_options(
                PatternOptions::regex().size_limit(PROGRAM_BYTES).dfa_size_limit(CACHE_BYTES),
            )
            // Checking this format would compile a pattern out of each event.
            .with_format("regex", |_| true)
            .with_keyword("pattern", move |_, text, _| {
                let pattern = usage.lock().pattern(text.as_str().unwrap_or_default());
                Ok(Box::new(pattern.map_err(ValidationError::schema)?))
            });
        let validator = options.build(&schema).map_err(|error| {
            let message = match error.kind() {
                ValidationErrorKind::Referencing(why) => {
                    format!("a reference must lead to a part of the same schema, as none is fetched: {why}")
                }
                _ => format!("the schema is not valid: {}", error.masked()),
            };
            Fault::new(error.instance_path().as_str(), message)
        })?;
        Ok(Schema { validator, costs })
    }
}

//! Producers' JSON Schemas, compiled within limits and checked at a cost that follows the data's size.

mod compile;
mod meter;
mod pattern;
#[cfg(test)]
mod tests;

pub use compile::Compiler;
use jsonschema::{ValidationError, Validator, error::ValidationErrorKind};
use meter::{Metered, MeteredValue, StepCosts};
use serde_json::Value;

use crate::{
    event::json::without_bom,
    manifest::{MAX_OBJECTS, has_too_many_objects, one_line},
    subscription::too_deep,
};

/// What one check may spend. A step is one look at a value, or one byte through one state of a pattern.
const BASE_STEPS: usize = 100_000;
const STEPS_PER_BYTE: usize = 32;

/// A place in a schema or in an event's data, and what is wrong there. It never quotes a value of the data.
#[derive(Debug, PartialEq)]
pub struct Fault {
    pub pointer: String,
    pub message: String,
}

impl Fault {
    fn new(pointer: &str, message: impl AsRef<str>) -> Self {
        Self { pointer: one_line(pointer), message: one_line(message.as_ref()) }
    }

    fn of(error: &ValidationError) -> Self {
        let place = error.instance_path();
        match error.kind() {
            ValidationErrorKind::Required { property: Value::String(name) } => {
                Self::new(place.join(name).as_str(), "is required")
            }
            _ => Self::new(place.as_str(), error.masked().to_string()),
        }
    }
}

pub struct Schema {
    validator: Validator<Metered>,
    costs: StepCosts,
}

fn parse(json: &[u8]) -> Result<Value, String> {
    if has_too_many_objects(json) {
        return Err(format!("has over {MAX_OBJECTS} objects"));
    }
    serde_json::from_slice(without_bom(json))
        .map_err(|error| too_deep(&error).map_or_else(|| format!("is not JSON: {error}"), Into::into))
}

impl Schema {
    /// An event with no data counts as `null`. A check that runs out of steps has failed.
    pub fn check(&self, data: Option<&[u8]>) -> Result<(), Fault> {
        let data = data.filter(|data| !data.is_empty()).unwrap_or(b"null");
        let value = parse(data).map_err(|why| Fault::new("", format!("the data {why}")))?;
        let steps = BASE_STEPS + STEPS_PER_BYTE * data.len();
        let costs = |error_bytes| StepCosts { error_bytes, ..self.costs };
        match meter::run(steps, costs(0), || self.validator.is_valid(MeteredValue(&value))) {
            Some(true) => Ok(()),
            Some(false) => {
                // An error holds its pointer, which can be as long as the data.
                let costs = costs(1024 + self.costs.error_bytes + data.len());
                let explain =
                    || self.validator.validate(MeteredValue(&value)).err().map(|error| Fault::of(&error));
                let fault = meter::run(steps, costs, explain).flatten();
                Err(fault.unwrap_or_else(|| Fault::new("", "it has too many faults to name one")))
            }
            None => Err(Fault::new(
                "",
                format!("the check was stopped at its limit of {steps} steps or of depth"),
            )),
        }
    }
}

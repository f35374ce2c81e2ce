//! JSON parsing whose errors name the field.

use serde::Deserialize;

use crate::{Error, Result, anyhow};

pub(crate) fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T> {
    // Tracking the path allocates for every key, so only a failure pays for it.
    serde_json::from_str(text).map_err(|error| locate::<T>(text, &error))
}

#[cold]
fn locate<'a, T: Deserialize<'a>>(text: &'a str, error: &serde_json::Error) -> Error {
    let full = error.to_string();
    if full.starts_with("recursion limit exceeded") {
        return anyhow!("nested too deeply: JSON may have 127 levels at most");
    }
    if !error.is_data() {
        return anyhow!("not valid JSON: {full}");
    }
    let position = format!(" at line {} column {}", error.line(), error.column());
    let message = full.strip_suffix(&position).unwrap_or(&full);
    let mut deserializer = serde_json::Deserializer::from_str(text);
    match serde_path_to_error::deserialize::<_, T>(&mut deserializer) {
        Err(tracked) if tracked.path().iter().len() > 0 => {
            // serde quotes an unknown field's name, with which the path ends already.
            let name = tracked.path().iter().next_back().map(ToString::to_string).unwrap_or_default();
            let message = message.replacen(&format!("unknown field `{name}`"), "unknown field", 1);
            anyhow!("{}: {message}", tracked.path())
        }
        _ => anyhow!("{message}"),
    }
}

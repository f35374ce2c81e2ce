//! Events for tests, read from the CloudEvents JSON format.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::value::RawValue;

use super::Event;
use crate::{Context, Result, bail, ensure, json};

impl Event {
    /// Reads a structured CloudEvent, from JSON text or a [`serde_json::json!`] value.
    ///
    /// Only `type` is required: the rest defaults as in [`Event::builder`]. JSON data is kept byte
    /// for byte.
    pub fn from_json(event: impl ToString) -> Result<Self> {
        let text = event.to_string();
        let mut members: BTreeMap<String, &RawValue> = json::parse(&text)?;
        members.retain(|_, value| value.get() != "null");
        ensure!(members.contains_key("type"), "missing field `type`");
        let (data, base64) = (members.remove("data"), members.remove("data_base64"));

        let mut event = Event::builder("").build();
        for (name, value) in members {
            ensure!(!value.get().starts_with(['{', '[']), "{name}: expected a string");
            event.put(&name, Some(unquoted(value)));
        }
        match (data, base64) {
            (Some(_), Some(_)) => bail!("an event has `data` or `data_base64`, not both"),
            (Some(data), None) if event.content_type().is_none_or(is_json) => {
                event.set_data(data.get());
            }
            (Some(data), None) => event.set_data(unquoted(data)),
            (None, Some(data)) => {
                let decoded = BASE64_STANDARD.decode(unquoted(data));
                event.set_data(decoded.ok().context("data_base64: expected base64")?);
            }
            (None, None) => {}
        }
        Ok(event)
    }
}

/// A string's contents, or any other value's JSON text.
fn unquoted(value: &RawValue) -> String {
    serde_json::from_str(value.get()).unwrap_or_else(|_| value.get().to_owned())
}

fn is_json(content_type: &str) -> bool {
    let essence = content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    essence.ends_with("/json") || essence.ends_with("+json")
}

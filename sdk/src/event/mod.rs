//! A CloudEvent, as a plugin sees it.

mod builder;
mod structured;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

pub use builder::EventBuilder;

use crate::{Context, Result, ensure};

/// Names that `set_extension` and `remove_extension` may not touch.
const RESERVED: [&str; 10] = [
    "specversion",
    "id",
    "source",
    "type",
    "subject",
    "time",
    "datacontenttype",
    "dataschema",
    "data",
    "tenantid",
];

/// A CloudEvent: its attributes as text, and its data byte for byte.
///
/// The setters cover what a transform may change: the data, its content type and schema, and
/// extensions other than `tenantid`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Event {
    pub(crate) attributes: Vec<(String, String)>,
    pub(crate) data: Option<Vec<u8>>,
}

impl Event {
    /// The `id`, unique within its source.
    pub fn id(&self) -> &str {
        self.attribute("id").unwrap_or_default()
    }

    /// The `source`.
    pub fn source(&self) -> &str {
        self.attribute("source").unwrap_or_default()
    }

    /// The `type`, such as `studio.lerian.ledger.transaction.posted`.
    pub fn event_type(&self) -> &str {
        self.attribute("type").unwrap_or_default()
    }

    /// The `subject`.
    pub fn subject(&self) -> Option<&str> {
        self.attribute("subject")
    }

    /// The `tenantid`.
    pub fn tenant(&self) -> &str {
        self.attribute("tenantid").unwrap_or_default()
    }

    /// `resourcetype.eventtype`, such as `transaction.posted`, when the event has both.
    pub fn key(&self) -> Option<String> {
        Some([self.attribute("resourcetype")?, self.attribute("eventtype")?].join("."))
    }

    /// The `datacontenttype`.
    pub fn content_type(&self) -> Option<&str> {
        self.attribute("datacontenttype")
    }

    /// Any context attribute or extension, by its lower-case name.
    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes().find(|(key, _)| *key == name).map(|(_, value)| value)
    }

    /// Every context attribute and extension, as name and value.
    pub fn attributes(&self) -> impl Iterator<Item = (&str, &str)> {
        self.attributes.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// The data, byte for byte.
    pub fn data(&self) -> Option<&[u8]> {
        self.data.as_deref()
    }

    /// Deserialises the data as JSON, whatever its content type. An error names the field.
    ///
    /// An event with no data reads as `null`, so `json::<Option<T>>()` accepts it. A struct of
    /// only the fields that you need is much faster than a [`serde_json::Value`].
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        match self.data() {
            None | Some([]) => serde_json::from_str("null").ok().context("the event has no data"),
            Some(data) => {
                let text = str::from_utf8(data).context("the event's data: not valid JSON")?;
                crate::json::parse(text).context("the event's data")
            }
        }
    }

    /// Replaces the data and leaves the content type alone.
    pub fn set_data(&mut self, data: impl Into<Vec<u8>>) {
        self.data = Some(data.into());
    }

    /// Replaces the data with `value` as JSON, and sets the content type to `application/json`.
    ///
    /// A round trip through [`serde_json::Value`] sorts keys and rounds numbers to floats. Hold
    /// what must not change in a [`serde_json::value::RawValue`].
    pub fn set_json<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        self.set_data(serde_json::to_vec(value)?);
        self.set_content_type("application/json");
        Ok(())
    }

    /// Sets the `datacontenttype`.
    pub fn set_content_type(&mut self, content_type: impl Into<String>) {
        self.put("datacontenttype", Some(content_type.into()));
    }

    /// Sets the `dataschema`, or with `None` removes it.
    pub fn set_data_schema(&mut self, uri: Option<&str>) {
        self.put("dataschema", uri.map(str::to_owned));
    }

    /// Sets an extension. Its name must be lower-case letters and digits, and neither a context
    /// attribute nor `tenantid`. Its value may hold no control characters.
    pub fn set_extension(&mut self, name: &str, value: impl Into<String>) -> Result<()> {
        check_extension_name(name)?;
        let value = value.into();
        ensure!(!value.contains(char::is_control), "extension `{name}` has a control character");
        self.put(name, Some(value));
        Ok(())
    }

    /// Removes an extension, if the event has it. The name is checked as in `set_extension`.
    pub fn remove_extension(&mut self, name: &str) -> Result<()> {
        check_extension_name(name)?;
        self.put(name, None);
        Ok(())
    }

    fn put(&mut self, name: &str, value: Option<String>) {
        let position = self.attributes.iter().position(|(key, _)| key == name);
        match (position, value) {
            (Some(position), Some(value)) => self.attributes[position].1 = value,
            (Some(position), None) => drop(self.attributes.remove(position)),
            (None, Some(value)) => self.attributes.push((name.to_owned(), value)),
            (None, None) => {}
        }
    }
}

fn check_extension_name(name: &str) -> Result<()> {
    ensure!(
        !name.is_empty() && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9')),
        "{name:?} is not an extension name: use lower-case letters and digits"
    );
    ensure!(!RESERVED.contains(&name), "`{name}` is not an extension that a plugin may change");
    Ok(())
}

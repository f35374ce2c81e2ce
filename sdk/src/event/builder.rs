//! Events for tests, built piece by piece.

use super::Event;

/// Builds an [`Event`] for a test. See [`Event::builder`].
#[derive(Debug, Clone)]
#[must_use]
pub struct EventBuilder(Event);

impl Event {
    /// Starts an event of this type, with id `1`, source `test`, tenant `default` and no data.
    pub fn builder(event_type: &str) -> EventBuilder {
        EventBuilder(Event { attributes: Vec::new(), data: None })
            .attribute("specversion", "1.0")
            .attribute("id", "1")
            .attribute("source", "test")
            .attribute("type", event_type)
            .attribute("tenantid", "default")
    }
}

impl EventBuilder {
    /// Sets any context attribute or extension.
    pub fn attribute(mut self, name: &str, value: impl Into<String>) -> Self {
        self.0.put(name, Some(value.into()));
        self
    }

    /// Sets the data and its content type.
    pub fn data(mut self, content_type: &str, data: impl Into<Vec<u8>>) -> Self {
        self.0.set_content_type(content_type);
        self.0.set_data(data);
        self
    }

    /// Sets `application/json` data, from JSON text or a [`serde_json::json!`] value.
    pub fn json(self, json: impl ToString) -> Self {
        self.data("application/json", json.to_string())
    }

    /// The event.
    pub fn build(self) -> Event {
        self.0
    }
}

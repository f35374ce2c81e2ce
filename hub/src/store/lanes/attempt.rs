//! One try at a job, as it is stored and shown.

use chrono::{DateTime, Utc};
use serde::Serialize;

/// What an attempt meant for its job. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, sqlx::Type)]
#[repr(i16)]
pub enum Outcome {
    Retry = 0,
    Delivered = 1,
    Skipped = 2,
    Failed = 3,
    Expired = 4,
}

#[derive(Clone, Debug, Default, sqlx::FromRow, Serialize, utoipa::ToSchema)]
pub struct Attempt {
    pub at: DateTime<Utc>,
    pub status_code: Option<i16>,
    pub duration_ms: i32,
    pub error: Option<String>,
    #[serde(serialize_with = "as_text")]
    #[schema(value_type = Option<String>)]
    pub response: Option<Vec<u8>>,
    #[serde(serialize_with = "as_text", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub log: Option<Vec<u8>>,
}

impl Attempt {
    /// Leaves out all that may quote the event.
    pub fn hide_event(&mut self) {
        (self.response, self.log) = (None, None);
        self.error = self.error.take().map(without_plugin_message);
    }
}

/// As the SQL function of this name. A plugin's own words may quote an event.
pub fn without_plugin_message(mut error: String) -> String {
    const FAILED: &str = "` failed";
    error.truncate(error.find(FAILED).map_or(error.len(), |at| at + FAILED.len()));
    error
}

fn as_text<S: serde::Serializer>(
    bytes: &Option<Vec<u8>>,
    serializer: S,
) -> std::result::Result<S::Ok, S::Error> {
    bytes.as_deref().map(String::from_utf8_lossy).serialize(serializer)
}

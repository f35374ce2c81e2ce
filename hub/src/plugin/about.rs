//! What a plugin says of itself.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use crate::subscription::from_json;

const MAX_BYTES: usize = 8192;

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = PluginAbout)]
pub struct About {
    pub description: String,
    /// A config that it takes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Value>)]
    pub example: Option<Box<RawValue>>,
}

impl About {
    /// `null` is no description.
    pub fn parse(json: &[u8]) -> Result<Option<Self>, String> {
        match json {
            b"null" => Ok(None),
            _ if json.len() > MAX_BYTES => Err(format!("its `about` may be {MAX_BYTES} bytes at most")),
            _ => from_json(json)
                .map(Some)
                .map_err(|why| format!("its `about` must be {{description, example}}: {why}")),
        }
    }
}

//! JSON merge patches (RFC 7396) on a document.

use std::collections::BTreeMap;

use serde_json::{
    Value,
    value::{RawValue, to_raw_value},
};

use super::{Document, InputError, MAX_DOCUMENT_BYTES, from_json, sink::parse_url};

/// What a response adds, so that a response can be edited and sent back.
const READ_ONLY: [&str; 7] =
    ["id", "status", "disabled_reason", "secret", "created_at", "updated_at", "warnings"];

/// Members stay raw unless they are objects to merge, so their numbers never pass through a float.
type Members = BTreeMap<String, Box<RawValue>>;

impl Document {
    pub fn patched(&self, patch: &[u8]) -> Result<Self, InputError> {
        let broken = |error: serde_json::Error| InputError::Malformed(error.to_string());
        let mut members: Members = from_json(&serde_json::to_vec(self).map_err(broken)?)?;
        for (name, change) in from_json::<Members>(patch)? {
            if READ_ONLY.contains(&name.as_str()) {
                continue;
            }
            match members.remove(&name) {
                Some(old) if old.get().starts_with('{') && change.get().starts_with('{') => {
                    let mut value: Value = serde_json::from_str(old.get()).map_err(broken)?;
                    let mut change: Value = serde_json::from_str(change.get()).map_err(broken)?;
                    if name == "sink" {
                        self.prepare_sink(&mut value, &mut change);
                    }
                    json_patch::merge(&mut value, &change);
                    members.insert(name, to_raw_value(&value).map_err(broken)?);
                }
                Some(_) if change.get() == "null" => {}
                _ => _ = members.insert(name, change),
            }
        }
        let merged = serde_json::to_vec(&members).map_err(broken)?;
        if merged.len() > MAX_DOCUMENT_BYTES {
            let limit = format!("a subscription's document may be {MAX_DOCUMENT_BYTES} bytes at most");
            return Err(InputError::invalid("", limit));
        }
        Self::parse(&merged)
    }

    fn prepare_sink(&self, sink: &mut Value, change: &mut Value) {
        let (Some(sink), Some(change)) = (sink.as_object_mut(), change.as_object_mut()) else { return };
        change.remove("header_names");
        if let Some(Value::Object(headers)) = change.get_mut("headers") {
            let typed = std::mem::take(headers).into_iter();
            *headers = typed.map(|(name, value)| (name.trim().to_ascii_lowercase(), value)).collect();
        }
        // Credentials that were given for one origin never follow the sink to another.
        let url = change.get("url").and_then(Value::as_str).and_then(|url| parse_url(url).ok());
        if url.is_some_and(|url| url.origin() != self.sink.url.origin()) {
            sink.remove("headers");
        }
    }
}

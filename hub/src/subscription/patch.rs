//! JSON merge patches (RFC 7396) on a document.

use std::collections::BTreeMap;

use serde_json::{
    Value,
    value::{RawValue, to_raw_value},
};

use super::{Document, InputError, MAX_DOCUMENT_BYTES, from_json, too_deep};

/// The fields that only a response has. A patch may hold them, so that a response can be edited and sent back.
const READ_ONLY: &[&str] = &[
    "id",
    "status",
    "disabled_reason",
    "secret",
    "previous_secret_expires_at",
    "created_at",
    "updated_at",
    "warnings",
];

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
                    let mut change: Value =
                        serde_json::from_str(change.get()).map_err(|error| match too_deep(&error) {
                            Some(problem) => InputError::invalid(&name, problem),
                            None => broken(error),
                        })?;
                    if let ("sink", Value::Object(old), Value::Object(change)) =
                        (&*name, &mut value, &mut change)
                    {
                        self.sink.prepare_patch(old, change);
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
}

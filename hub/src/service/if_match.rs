//! `If-Match`: a change that may be made only to the version that its caller has seen.

use http::StatusCode;

use super::{Error, Result};

/// The header's value, if there is one.
#[derive(Default)]
pub struct IfMatch(pub Option<String>);

/// The `ETag` header for a version.
pub fn etag(version: i64) -> String {
    format!("\"{version:x}\"")
}

impl IfMatch {
    /// A tag also counts without its quotes, or with the `W/` that a compressing proxy adds.
    pub fn accepts(&self, version: i64) -> bool {
        let bare = |tag: &str| tag.trim().trim_start_matches("W/").trim_matches('"').to_ascii_lowercase();
        let is_current = |tag: &str| tag.trim() == "*" || bare(tag) == bare(&etag(version));
        self.0.as_ref().is_none_or(|tags| tags.split(',').any(is_current))
    }

    pub fn require(&self, version: i64) -> Result<()> {
        if self.accepts(version) { Ok(()) } else { Err(Self::refusal()) }
    }

    pub fn refusal() -> Error {
        let detail = "it has changed since it had that ETag: get it again";
        Error::new(StatusCode::PRECONDITION_FAILED, detail).at("If-Match")
    }
}

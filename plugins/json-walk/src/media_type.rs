//! What a content type says of the data.

/// The families of content type that the plugins treat differently.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MediaType {
    Json,
    /// HTML or XML.
    Markup,
    Form,
    Other,
}

impl MediaType {
    pub fn of(content_type: &str) -> Self {
        let essence = content_type.split(';').next().unwrap_or_default().trim();
        match essence.to_ascii_lowercase().rsplit(['/', '+']).next() {
            Some("json") => Self::Json,
            Some("html" | "xml") => Self::Markup,
            Some("x-www-form-urlencoded") => Self::Form,
            _ => Self::Other,
        }
    }
}

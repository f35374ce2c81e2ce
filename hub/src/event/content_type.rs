//! What a content type says about an event's data.

/// How data is embedded in a structured event.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DataForm {
    Json,
    Text,
    Binary,
}

/// A content type without its parameters, in lower case.
pub fn essence(content_type: &str) -> String {
    content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

/// Whether the bindings take a body of this type for whole events, rather than for one event's data.
pub fn is_event_format(content_type: &str) -> bool {
    essence(content_type).starts_with("application/cloudevents")
}

/// The form that a content type declares. With none, the JSON format implies JSON.
pub(super) fn declared_form(content_type: Option<&str>) -> DataForm {
    match content_type.map(essence) {
        None => DataForm::Json,
        Some(kind) if kind.ends_with("/json") || kind.ends_with("+json") => DataForm::Json,
        Some(kind) if kind.starts_with("text/") || kind.ends_with("/xml") || kind.ends_with("+xml") => {
            DataForm::Text
        }
        Some(_) => DataForm::Binary,
    }
}

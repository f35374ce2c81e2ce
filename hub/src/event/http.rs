//! The HTTP binding's binary mode, in both directions.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, header::CONTENT_TYPE};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, utf8_percent_encode};

use super::{Draft, Event, EventError, json::DataForm};

/// What the binding escapes in a header, beside everything outside ASCII.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%');

pub fn parse_binary(headers: &HeaderMap, body: Bytes) -> Result<Draft, EventError> {
    let mut draft = Draft::with_data((!body.is_empty()).then_some(body));
    if let Some(kind) = headers.get(CONTENT_TYPE) {
        let kind = kind.to_str().map_err(|_| EventError::invalid("content-type", "is not ASCII"))?;
        draft.attributes.set("datacontenttype", kind)?;
    }
    for (header, value) in headers {
        let Some(name) = header.as_str().strip_prefix("ce-") else { continue };
        let text = percent_decode(value.as_bytes()).decode_utf8();
        draft.attributes.set(name, text.map_err(|_| EventError::invalid(name, "is not UTF-8"))?)?;
    }
    Ok(draft)
}

/// Keeps the transport's trace context as the tracing extension, unless the event has its own.
pub fn adopt_trace<'a>(draft: &mut Draft, header: impl Fn(&str) -> Option<&'a [u8]>) {
    if draft.attributes.get("traceparent").is_some() {
        return;
    }
    for name in ["traceparent", "tracestate"] {
        // A broken trace header is no reason to refuse an event.
        let Some(text) = header(name).and_then(|value| str::from_utf8(value).ok()) else { return };
        if draft.attributes.set(name, text).is_err() {
            return;
        }
    }
}

impl Event {
    /// Adds the headers of binary mode, whose body is the data.
    pub fn write_binary_headers(&self, headers: &mut HeaderMap) -> Result<(), http::Error> {
        for (name, value) in self.attributes.iter().filter(|(name, _)| *name != "datacontenttype") {
            let value = HeaderValue::try_from(utf8_percent_encode(value, ESCAPED).to_string())?;
            headers.try_insert(HeaderName::try_from(format!("ce-{name}"))?, value)?;
        }
        let implied = || (self.data_form() == DataForm::Json).then_some("application/json");
        if let Some(kind) = self.get("datacontenttype").or_else(implied) {
            headers.try_insert(CONTENT_TYPE, HeaderValue::from_bytes(kind.as_bytes())?)?;
        }
        Ok(())
    }
}

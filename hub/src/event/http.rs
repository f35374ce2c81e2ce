//! The HTTP binding's binary mode, in both directions.

use std::borrow::Cow;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, header::CONTENT_TYPE};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, utf8_percent_encode};

use super::{
    Draft, Event, EventError, REQUIRED,
    content_type::{DataForm, is_event_format},
};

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
        let value = value.as_bytes();
        // `""` would unquote to nothing, which means absent. A required attribute keeps the two quotes.
        let unquoted = unquote(value).filter(|text| !text.is_empty() || !REQUIRED.contains(&name));
        let text = decode_value(unquoted.as_deref().unwrap_or(value));
        draft.attributes.set(name, text.map_err(|problem| EventError::invalid(name, problem))?)?;
    }
    Ok(draft)
}

/// The contents of a value that is one quoted string (RFC 9110, section 5.6.4). Any other quote is text.
fn unquote(value: &[u8]) -> Option<Vec<u8>> {
    let mut rest = value.strip_prefix(b"\"")?.iter();
    let mut text = Vec::new();
    loop {
        match rest.next()? {
            b'"' => return rest.next().is_none().then_some(text),
            b'\\' => text.push(*rest.next()?),
            byte => text.push(*byte),
        }
    }
}

/// A `%` that two hex digits do not follow is text, since several SDKs never encode one.
fn decode_value(value: &[u8]) -> Result<Cow<'_, str>, String> {
    let is_text = |text: &str| !text.contains(char::is_control);
    let advice = "write `%` as `%25`, or use structured mode";
    match (percent_decode(value).decode_utf8(), str::from_utf8(value)) {
        (Ok(text), Ok(typed)) if !is_text(&text) && is_text(typed) => {
            Err(format!("contains a control character once its header is percent-decoded: {advice}"))
        }
        (Ok(text), _) => Ok(text),
        (Err(_), Ok(_)) => Err(format!("is not UTF-8 once its header is percent-decoded: {advice}")),
        (Err(_), Err(_)) => {
            Err("is not UTF-8: percent-encode its UTF-8 bytes, or use structured mode".into())
        }
    }
}

pub fn encode_value(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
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
    /// False if the data's type would make a receiver take the data for the event.
    pub fn fits_binary_mode(&self) -> bool {
        !self.get("datacontenttype").is_some_and(is_event_format)
    }

    /// Adds the headers of binary mode, whose body is the data.
    pub fn write_binary_headers(&self, headers: &mut HeaderMap) -> Result<(), http::Error> {
        let attributes = self.outgoing();
        for (name, value) in attributes.iter().filter(|(name, _)| *name != "datacontenttype") {
            headers
                .try_insert(HeaderName::try_from(format!("ce-{name}"))?, encode_value(value).try_into()?)?;
        }
        self.write_content_type(headers)
    }

    /// Adds the type of the data, if that is known.
    pub fn write_content_type(&self, headers: &mut HeaderMap) -> Result<(), http::Error> {
        if let Some(kind) = self.content_type() {
            headers.try_insert(CONTENT_TYPE, HeaderValue::try_from(kind)?)?;
        }
        Ok(())
    }

    pub fn content_type(&self) -> Option<String> {
        let implied = || (self.data_form() == DataForm::Json).then_some("application/json");
        self.outgoing().get("datacontenttype").or_else(implied).map(Into::into)
    }
}

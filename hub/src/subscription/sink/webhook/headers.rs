//! The headers that a tenant gives a webhook.

use std::collections::BTreeMap;

use http::{HeaderName, HeaderValue};
use serde_json::Value;

use crate::subscription::InputError;

const MAX_HEADERS: usize = 32;
const MAX_HEADER_BYTES: usize = 16 * 1024;

/// Checks them, and trims their names and values. A name that `is_free` may be one that the hub sets.
pub fn clean(
    field: &str,
    headers: &mut BTreeMap<String, String>,
    is_free: fn(&str) -> bool,
) -> Result<(), InputError> {
    let bytes: usize = headers.iter().map(|(name, value)| name.len() + value.len()).sum();
    if headers.len() > MAX_HEADERS || bytes > MAX_HEADER_BYTES {
        let limit = format!("may have {MAX_HEADERS} entries and {MAX_HEADER_BYTES} bytes at most");
        return Err(InputError::invalid(field, limit));
    }
    for (typed, value) in std::mem::take(headers) {
        let refuse = |problem| InputError::invalid(format!("{field}.{typed}"), problem);
        let name = HeaderName::try_from(typed.trim()).map_err(|_| refuse("is not a valid header name"))?;
        if is_reserved(name.as_str()) && !is_free(name.as_str()) {
            let instead = if name == http::header::CONTENT_TYPE { ": use `content_type`" } else { "" };
            return Err(InputError::invalid(
                format!("{field}.{typed}"),
                format!("is set by the hub{instead}"),
            ));
        }
        if !value.trim().is_ascii() {
            return Err(refuse(
                "may have only ASCII characters: leave out the accents, or percent-encode it",
            ));
        } else if HeaderValue::try_from(value.trim()).is_err() {
            return Err(refuse("may not contain a line break or another control character"));
        }
        if headers.keys().any(|earlier| earlier.eq_ignore_ascii_case(name.as_str())) {
            return Err(refuse("is given twice"));
        }
        headers.insert(typed.trim().to_owned(), value.trim().to_owned());
    }
    Ok(())
}

/// Removes the stored headers that a patch names, however it spells them.
pub fn drop_replaced(stored: Option<&mut Value>, change: Option<&Value>) {
    if let (Some(Value::Object(stored)), Some(Value::Object(change))) = (stored, change) {
        stored.retain(|name, _| !change.keys().any(|typed| typed.trim().eq_ignore_ascii_case(name)));
    }
}

fn is_reserved(name: &str) -> bool {
    const NAMES: &str = "host content-length content-type content-encoding transfer-encoding connection \
        keep-alive upgrade te trailer expect proxy-authorization proxy-connection traceparent tracestate \
        webhook-id webhook-timestamp webhook-signature \
        x-webhook-signature x-webhook-signature-next x-webhook-timestamp x-webhook-event";
    name.starts_with("ce-") || NAMES.split(' ').any(|reserved| reserved == name)
}

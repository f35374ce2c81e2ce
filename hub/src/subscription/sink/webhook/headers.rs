//! The headers that a tenant gives a webhook.

use std::collections::BTreeMap;

use http::{HeaderName, HeaderValue};
use serde_json::Value;

use crate::subscription::InputError;

const MAX_HEADERS: usize = 32;
const MAX_HEADER_BYTES: usize = 16 * 1024;

/// Checks them, and gives their names and values one spelling. A name that `is_free` may be one that the hub sets.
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
            return Err(refuse("is set by the hub"));
        }
        if HeaderValue::try_from(value.trim()).is_err() {
            return Err(refuse("may not contain a line break or another control character"));
        }
        if headers.insert(name.to_string(), value.trim().to_owned()).is_some() {
            return Err(refuse("is given twice"));
        }
    }
    Ok(())
}

/// Spells the names in a patch as they are stored, so that they replace or remove the stored ones.
pub fn respell(change: Option<&mut Value>) {
    if let Some(Value::Object(headers)) = change {
        let typed = std::mem::take(headers).into_iter();
        *headers = typed.map(|(name, value)| (name.trim().to_ascii_lowercase(), value)).collect();
    }
}

fn is_reserved(name: &str) -> bool {
    const NAMES: &str = "host content-length content-type content-encoding transfer-encoding connection \
        keep-alive upgrade te trailer expect proxy-authorization proxy-connection traceparent tracestate \
        webhook-id webhook-timestamp webhook-signature \
        x-webhook-signature x-webhook-signature-next x-webhook-timestamp x-webhook-event";
    name.starts_with("ce-") || NAMES.split(' ').any(|reserved| reserved == name)
}

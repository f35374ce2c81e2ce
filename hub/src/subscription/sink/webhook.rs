//! A sink that takes a signed HTTP POST.

use std::collections::BTreeMap;

use http::{HeaderName, HeaderValue};
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::{Map, Value};
use url::Url;
use utoipa::ToSchema;

use crate::subscription::{InputError, keyword};

const MAX_URL_BYTES: usize = 4096;
const MAX_HEADERS: usize = 32;
const MAX_HEADER_BYTES: usize = 16 * 1024;
const LARGEST_BATCH: BatchLimits = BatchLimits { max_events: 1000, max_bytes: 16 << 20 };

keyword!(Format { Structured = "structured", Binary = "binary", Batch = "batch" });
keyword!(Signature { Standard = "standard", Lerian = "lerian" });

#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    #[serde(deserialize_with = "webhook_url", serialize_with = "as_text")]
    #[schema(value_type = String, example = "https://example.com/hook")]
    pub url: Url,
    /// Secret: stored sealed, and never returned.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    #[serde(default)]
    pub format: Format,
    /// Only with the format `batch`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub batch: Option<BatchLimits>,
    #[serde(default)]
    pub signature: Signature,
}

/// The most that one request may hold. A larger event goes alone.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields, expecting = "an object")]
pub struct BatchLimits {
    #[schema(minimum = 1, maximum = 1000)]
    pub max_events: u64,
    #[schema(minimum = 1, maximum = 16777216)]
    pub max_bytes: u64,
}

impl Default for BatchLimits {
    fn default() -> Self {
        Self { max_events: 100, max_bytes: 1 << 20 }
    }
}

impl BatchLimits {
    fn check(self) -> Result<(), InputError> {
        let within = |field, value, most| match (1..=most).contains(&value) {
            true => Ok(()),
            false => Err(InputError::invalid(field, format!("must be from 1 to {most}"))),
        };
        within("sink.batch.max_events", self.max_events, LARGEST_BATCH.max_events)?;
        within("sink.batch.max_bytes", self.max_bytes, LARGEST_BATCH.max_bytes)
    }
}

impl Webhook {
    pub(super) fn prepare_patch(&self, old: &mut Map<String, Value>, change: &mut Map<String, Value>) {
        if let Some(Value::Object(headers)) = change.get_mut("headers") {
            let typed = std::mem::take(headers).into_iter();
            *headers = typed.map(|(name, value)| (name.trim().to_ascii_lowercase(), value)).collect();
        }
        // Credentials that were given for one origin never follow the sink to another.
        let url = change.get("url").and_then(Value::as_str).and_then(|url| parse_url(url).ok());
        if url.is_some_and(|url| url.origin() != self.url.origin()) {
            old.remove("headers");
        }
        // The limits of a batch go with its format.
        let format = change.get("format").map(|format| Format::deserialize(format).unwrap_or_default());
        if self.format == Format::Batch && format.is_some_and(|format| format != Format::Batch) {
            change.insert("batch".into(), Value::Null);
        }
    }

    /// Checks the batch's limits and the headers, and gives the headers' names and values one spelling.
    pub(super) fn clean(&mut self) -> Result<(), InputError> {
        if self.format == Format::Batch {
            self.batch.get_or_insert_default().check()?;
        } else if self.batch.is_some() {
            return Err(InputError::invalid("sink.batch", r#"needs "format": "batch""#));
        }
        let bytes: usize = self.headers.iter().map(|(name, value)| name.len() + value.len()).sum();
        if self.headers.len() > MAX_HEADERS || bytes > MAX_HEADER_BYTES {
            let limit = format!("may have {MAX_HEADERS} entries and {MAX_HEADER_BYTES} bytes at most");
            return Err(InputError::invalid("sink.headers", limit));
        }
        for (typed, value) in std::mem::take(&mut self.headers) {
            let refuse = |problem| InputError::invalid(format!("sink.headers.{typed}"), problem);
            let name =
                HeaderName::try_from(typed.trim()).map_err(|_| refuse("is not a valid header name"))?;
            if is_reserved(name.as_str()) {
                return Err(refuse("is set by the hub"));
            }
            if HeaderValue::try_from(value.trim()).is_err() {
                return Err(refuse("may not contain a line break or another control character"));
            }
            if self.headers.insert(name.to_string(), value.trim().to_owned()).is_some() {
                return Err(refuse("is given twice"));
            }
        }
        Ok(())
    }
}

fn is_reserved(name: &str) -> bool {
    const NAMES: &str = "host content-length content-type content-encoding transfer-encoding connection \
        keep-alive upgrade te trailer expect proxy-authorization proxy-connection traceparent tracestate \
        webhook-id webhook-timestamp webhook-signature \
        x-webhook-signature x-webhook-signature-next x-webhook-timestamp x-webhook-event";
    name.starts_with("ce-") || NAMES.split(' ').any(|reserved| reserved == name)
}

pub(super) fn as_text<S: serde::Serializer>(url: &Url, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(url)
}

fn webhook_url<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Url, D::Error> {
    parse_url(&String::deserialize(deserializer)?).map_err(de::Error::custom)
}

fn parse_url(text: &str) -> Result<Url, String> {
    let text = text.trim();
    if text.contains(char::is_control) {
        return Err("may not contain a line break or another control character".into());
    }
    let mut url =
        Url::parse(text).map_err(|why| format!("is not a URL such as https://example.com/hook: {why}"))?;
    url.set_fragment(None);
    if !matches!(url.scheme(), "http" | "https") {
        Err("must begin with https:// or http://".into())
    } else if !url.username().is_empty() || url.password().is_some() {
        Err("may not hold credentials, since it is shown: put them in an Authorization header".into())
    } else if url.as_str().len() > MAX_URL_BYTES {
        Err(format!("may be {MAX_URL_BYTES} bytes at most"))
    } else if url.port() == Some(0) || url.as_str().parse::<http::Uri>().is_err() {
        Err("has a host, port or path that HTTP cannot carry".into())
    } else {
        Ok(url)
    }
}

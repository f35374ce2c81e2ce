//! A sink that takes a signed HTTP POST.

mod headers;
mod oauth2;
mod shape;
mod signing;

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::{Map, Value};
use url::Url;
use utoipa::ToSchema;

pub use self::{
    oauth2::{ClientAuth, OAuth2},
    shape::{RequestChanges, Shape, below},
    signing::{Algorithm, Encoding, Piece, Placeholder, Signing, has, pieces},
};
use super::Tls;
use crate::{
    event::{Event, json::essence},
    subscription::{Credentials, InputError, clean_name, keyword},
};

/// Their names among the credentials, beside the headers'. No header can have them.
const SECRET_URL: &str = ":url";
const TOKEN_URL: &str = ":token_url";
const CLIENT_SECRET: &str = ":client_secret";

const MAX_URL_BYTES: usize = 4096;
const LARGEST_BATCH: BatchLimits = BatchLimits { max_events: 1000, max_bytes: 16 << 20 };

keyword!(Format { Structured = "structured", Binary = "binary", Batch = "batch", Data = "data" });
keyword!(Signature { Standard = "standard", Lerian = "lerian", Ed25519 = "ed25519", Custom = "custom" });

#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    /// Required. A response leaves it out if it is secret. A `read` key gets it without the values of its query.
    #[serde(deserialize_with = "webhook_url", serialize_with = "as_text")]
    #[schema(value_type = String, example = "https://example.com/hook", required = false)]
    pub url: Url,
    /// Secret: stored sealed, and never returned.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    #[serde(default)]
    pub format: Format,
    /// Replaces the `Content-Type` of the formats `structured` and `batch`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(example = "application/json")]
    pub content_type: Option<String>,
    /// Only with the format `batch`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub batch: Option<BatchLimits>,
    #[serde(default)]
    pub signature: Signature,
    /// Only with the signature `custom`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signing: Option<Box<Signing>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls: Option<Box<Tls>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub oauth2: Option<Box<OAuth2>>,
    /// The URL is stored sealed, and responses show only its `origin`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub secret_url: bool,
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

impl Format {
    /// An event whose attributes cannot be headers goes whole in the body.
    pub fn for_event(self, event: &Event) -> Self {
        if self == Self::Binary && !event.fits_binary_mode() { Self::Structured } else { self }
    }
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
    pub fn has_client_certificate(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.client_cert.is_some())
    }

    /// Whether the URL has something like `{{subject}}`, which would be sent as it stands. A path has it escaped.
    pub(super) fn has_placeholder(&self) -> bool {
        let url = percent_encoding::percent_decode_str(self.url.path()).decode_utf8_lossy()
            + self.url.query().unwrap_or_default();
        url.split_once("{{").is_some_and(|(_, rest)| rest.contains("}}"))
    }

    /// A secret URL leaves its origin behind.
    pub(super) fn take_credentials(&mut self) -> Credentials {
        let mut credentials = std::mem::take(&mut self.headers);
        if self.secret_url {
            credentials.insert(SECRET_URL.into(), self.url.to_string());
            self.url.set_path("");
            self.url.set_query(None);
        }
        let secret = self.oauth2.as_mut().and_then(|grant| grant.client_secret.take());
        credentials.extend(secret.map(|secret| (CLIENT_SECRET.into(), secret)));
        self.tls.iter_mut().for_each(|tls| tls.take_credentials(&mut credentials));
        credentials
    }

    /// Many receivers take a token in the query. This leaves the names in each URL's query, and returns the whole URLs.
    pub fn take_query_values(&mut self) -> Credentials {
        let token_url = self.oauth2.as_mut().map(|grant| (TOKEN_URL, &mut grant.token_url));
        let mut whole_urls = Credentials::new();
        for (name, url) in [(SECRET_URL, &mut self.url)].into_iter().chain(token_url) {
            let Some(query) = url.query() else { continue };
            // A part with no `=` may be a token by itself.
            let names =
                Vec::from_iter(query.split('&').filter_map(|part| Some(&part[..=part.find('=')?]))).join("&");
            if names != query {
                whole_urls.insert(name.into(), url.to_string());
                url.set_query(Some(&names));
            }
        }
        whole_urls
    }

    pub(super) fn restore_credentials(&mut self, mut credentials: Credentials) {
        if let Some(url) = credentials.remove(SECRET_URL).and_then(|url| url.parse().ok()) {
            self.url = url;
        }
        if let Some(grant) = &mut self.oauth2 {
            grant.client_secret = credentials.remove(CLIENT_SECRET);
            if let Some(url) = credentials.remove(TOKEN_URL).and_then(|url| url.parse().ok()) {
                grant.token_url = url;
            }
        }
        self.tls.iter_mut().for_each(|tls| tls.restore_credentials(&mut credentials));
        self.headers = credentials;
    }

    pub(super) fn prepare_patch(&self, old: &mut Map<String, Value>, change: &mut Map<String, Value>) {
        headers::drop_replaced(old.get_mut("headers"), change.get("headers"));
        headers::drop_replaced(
            old.get_mut("signing").and_then(|signing| signing.get_mut("headers")),
            change.get("signing").and_then(|signing| signing.get("headers")),
        );
        // Credentials that were given for one origin never follow the sink to another.
        let has_moved = |from: &Url, to: Option<&Value>| {
            to.and_then(|url| parse_url(url.as_str()?).ok()).is_some_and(|url| url.origin() != from.origin())
        };
        let token_url = change.get("oauth2").and_then(|grant| grant.get("token_url"));
        let has_new_origin = has_moved(&self.url, change.get("url"));
        let has_any_new = has_new_origin
            || has_moved(self.oauth2.as_ref().map_or(&self.url, |grant| &grant.token_url), token_url);
        if has_new_origin {
            old.remove("headers");
        }
        if let Some(Value::Object(grant)) = old.get_mut("oauth2").filter(|_| has_any_new) {
            grant.remove("client_secret");
        }
        Tls::prepare_patch(old, change, has_any_new);
        // Otherwise turning it off would show the URL to someone who never knew it.
        if self.secret_url && change.get("secret_url").is_some_and(|is_secret| *is_secret != true) {
            old.remove("url");
        }
        // The limits of a batch and `content_type` go with their formats, and `signing` with its signature.
        let format = change.get("format").map(|format| Format::deserialize(format).unwrap_or_default());
        if self.format == Format::Batch && format.is_some_and(|format| format != Format::Batch) {
            change.insert("batch".into(), Value::Null);
        }
        if matches!(format, Some(Format::Binary | Format::Data))
            && change.get("content_type").is_none_or(|given| given.as_str() == self.content_type.as_deref())
        {
            change.insert("content_type".into(), Value::Null);
        }
        let signature =
            change.get("signature").map(|scheme| Signature::deserialize(scheme).unwrap_or_default());
        if self.signature == Signature::Custom && signature.is_some_and(|scheme| scheme != Signature::Custom)
        {
            change.insert("signing".into(), Value::Null);
        }
    }

    /// Checks each part, and that the parts fit together.
    pub(super) fn clean(&mut self) -> Result<(), InputError> {
        let refuse = |field: &str, problem| Err(InputError::invalid(format!("sink.{field}"), problem));
        if self.format == Format::Batch {
            self.batch.get_or_insert_default().check()?;
        } else if self.batch.is_some() {
            return refuse("batch", r#"needs "format": "batch""#);
        }
        clean_name("sink.content_type", &mut self.content_type)?;
        if let Some(kind) = &self.content_type {
            if matches!(self.format, Format::Binary | Format::Data) {
                return refuse(
                    "content_type",
                    "is only for the formats `structured` and `batch`: the others send the data's own type",
                );
            } else if !kind.is_ascii()
                || !essence(kind)
                    .split_once('/')
                    .is_some_and(|(kind, subtype)| is_token(kind) && is_token(subtype))
            {
                return refuse("content_type", "must be a media type, such as `application/json`");
            }
        }
        headers::clean("sink.headers", &mut self.headers, |_| false)?;
        match (&mut self.signing, self.signature == Signature::Custom) {
            (Some(signing), true) => signing.clean(self.format == Format::Batch)?,
            (Some(_), false) => return refuse("signing", r#"needs "signature": "custom""#),
            (None, true) => return refuse("signing", r#"is required with "signature": "custom""#),
            (None, false) => {}
        }
        let signed = || self.signing.iter().flat_map(|signing| signing.headers.keys());
        if let Some(name) =
            signed().find(|name| self.headers.keys().any(|own| own.eq_ignore_ascii_case(name)))
        {
            return refuse(&format!("headers.{name}"), "is set by `signing` too");
        }
        if self.oauth2.is_some()
            && signed().chain(self.headers.keys()).any(|name| name.eq_ignore_ascii_case("authorization"))
        {
            return refuse("headers.authorization", "is set by `oauth2`");
        }
        if self.tls.is_some() && self.urls().iter().all(|(_, url)| url.scheme() != "https") {
            return refuse("tls", "needs a URL that begins with https://");
        }
        self.oauth2.as_deref_mut().map_or(Ok(()), OAuth2::clean)?;
        self.tls.as_deref_mut().map_or(Ok(()), Tls::clean)
    }

    /// Each URL that the hub will call, with its field.
    pub fn urls(&self) -> Vec<(&'static str, &Url)> {
        let token_url = self.oauth2.as_ref().map(|grant| ("sink.oauth2.token_url", &grant.token_url));
        [("sink.url", &self.url)].into_iter().chain(token_url).collect()
    }
}

fn is_token(text: &str) -> bool {
    http::HeaderName::try_from(text).is_ok()
}

pub(super) fn as_text<S: serde::Serializer>(url: &Url, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(url)
}

fn webhook_url<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Url, D::Error> {
    parse_url(&String::deserialize(deserializer)?).map_err(de::Error::custom)
}

pub fn parse_url(text: &str) -> Result<Url, String> {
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
        Err("may not hold credentials: put them in an Authorization header".into())
    } else if url.as_str().len() > MAX_URL_BYTES {
        Err(format!("may be {MAX_URL_BYTES} bytes at most"))
    } else if url.port() == Some(0) || url.as_str().parse::<http::Uri>().is_err() {
        Err("has a host, port or path that HTTP cannot carry".into())
    } else {
        Ok(url)
    }
}

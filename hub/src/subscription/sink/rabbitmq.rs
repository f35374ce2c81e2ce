//! A sink that is an exchange of a RabbitMQ broker.

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::{Map, Value};
use url::{Host, Url};
use utoipa::ToSchema;

use super::{aws::typed, webhook::as_text};
use crate::subscription::{Credentials, InputError};

/// The longest text that AMQP 0-9-1 carries as a name.
pub const SHORT_STRING_BYTES: usize = 255;
const MAX_URL_BYTES: usize = 4096;

/// An exchange of a RabbitMQ broker.
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RabbitMq {
    /// `amqps://user:password@host:port/vhost`. The user and password are stored sealed, and never returned.
    #[serde(deserialize_with = "broker_url", serialize_with = "as_text")]
    #[schema(value_type = String)]
    pub url: Url,
    /// Empty for the default exchange, where the routing key is a queue's name.
    #[serde(default)]
    pub exchange: String,
    /// Without one, each event's `type`.
    #[serde(default)]
    pub routing_key: Option<String>,
}

impl RabbitMq {
    /// The user and the password.
    pub fn login(&self) -> (String, String) {
        (decode(self.url.username()), decode(self.url.password().unwrap_or_default()))
    }

    pub fn port(&self) -> u16 {
        port(&self.url)
    }

    /// A bare trailing slash also means `/`. By the AMQP URI rules it would mean a host with an empty name.
    pub fn vhost(&self) -> String {
        match self.url.path().trim_matches('/') {
            "" => "/".into(),
            name => decode(name),
        }
    }

    pub(super) fn clean(&mut self) -> Result<(), InputError> {
        let refuse = |field, problem: &str| Err(InputError::invalid(format!("sink.{field}"), problem));
        if self.url.password().is_none() {
            let problem = "needs a user and password, as in amqps://user:password@host; \
                they must be sent again when the scheme, host or port changes";
            return refuse("url", problem);
        }
        if self.vhost().len() > SHORT_STRING_BYTES {
            return refuse("url", &format!("has a virtual host of more than {SHORT_STRING_BYTES} bytes"));
        }
        for (field, name) in
            [("exchange", Some(&mut self.exchange)), ("routing_key", self.routing_key.as_mut())]
        {
            let Some(name) = name else { continue };
            *name = name.trim().to_owned();
            if name.len() > SHORT_STRING_BYTES || name.contains(char::is_control) {
                let limit = format!("may be {SHORT_STRING_BYTES} bytes at most, with no control character");
                return refuse(field, &limit);
            }
        }
        match self.exchange.is_empty() && self.routing_key.as_ref().is_none_or(String::is_empty) {
            true => refuse("routing_key", "must name a queue when there is no exchange"),
            false => Ok(()),
        }
    }

    pub(super) fn take_credentials(&mut self) -> Credentials {
        let parts = [("user", self.url.username()), ("password", self.url.password().unwrap_or_default())];
        let credentials = parts.map(|(name, encoded)| (name.to_owned(), encoded.to_owned())).into();
        set_login(&mut self.url, "", None);
        credentials
    }

    pub(super) fn restore_credentials(&mut self, credentials: Credentials) {
        let part = |name| credentials.get(name).map(String::as_str);
        set_login(&mut self.url, part("user").unwrap_or_default(), part("password"));
    }

    /// A URL without credentials, as a response shows it, keeps those of the same broker.
    pub(super) fn prepare_patch(&self, change: &mut Map<String, Value>) {
        let Some(mut url) = typed(change, "url").and_then(|url| parse_url(url).ok()) else { return };
        let broker = |url: &Url| (url.scheme().to_owned(), url.host_str().map(str::to_owned), port(url));
        if url.username().is_empty() && url.password().is_none() && broker(&url) == broker(&self.url) {
            set_login(&mut url, self.url.username(), self.url.password());
            change.insert("url".into(), url.as_str().into());
        }
    }
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn port(url: &Url) -> u16 {
    url.port().unwrap_or(if url.scheme() == "amqps" { 5671 } else { 5672 })
}

fn set_login(url: &mut Url, user: &str, password: Option<&str>) {
    url.set_username(user).and(url.set_password(password)).expect("the URL has a host");
}

fn broker_url<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Url, D::Error> {
    parse_url(&String::deserialize(deserializer)?).map_err(de::Error::custom)
}

/// No error quotes the text.
fn parse_url(text: &str) -> Result<Url, String> {
    const ESCAPE: &str = "in a password, write / ? # and @ as %2F %3F %23 and %40";
    let text = text.trim();
    if text.len() > MAX_URL_BYTES || text.contains(char::is_control) {
        return Err(format!("may be {MAX_URL_BYTES} bytes at most, with no control character"));
    }
    let malformed = |why| format!("is not a URL such as amqps://user:password@host/vhost: {why}; {ESCAPE}");
    let mut url = Url::parse(text).map_err(malformed)?;
    if !matches!(url.scheme(), "amqp" | "amqps") {
        return Err("must begin with amqps:// or amqp://".into());
    }
    // Any of these may be the end of a password, which a response would then show.
    if url.query().is_some() || url.fragment().is_some() || url.path().contains('@') {
        return Err(format!("takes nothing after the virtual host; {ESCAPE}"));
    }
    // The URL standard leaves the host as it was typed, for a scheme that it does not know.
    let host = Host::parse(url.host_str().unwrap_or_default()).map_err(malformed)?;
    url.set_host(Some(&host.to_string())).map_err(malformed)?;
    if url.port() == Some(0) { Err("cannot have port 0".into()) } else { Ok(url) }
}

//! A sink that is a topic of a Kafka cluster.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use url::Host;
use utoipa::ToSchema;

use super::Tls;
use crate::subscription::{Credentials, InputError};

const MAX_BROKERS: usize = 16;
const MAX_TOPIC_BYTES: usize = 249;
const MAX_LOGIN_BYTES: usize = 4096;
const MECHANISMS: [&str; 3] = ["SCRAM-SHA-256", "SCRAM-SHA-512", "PLAIN"];
const PASSWORD: &str = ":password";

/// A topic of a Kafka cluster.
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Kafka {
    /// Each is `host:port`, and one that the operator allows.
    #[schema(value_type = Vec<String>, min_items = 1, example = json!(["kafka.example.com:9093"]))]
    pub brokers: Vec<Broker>,
    pub topic: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sasl: Option<Sasl>,
    /// With it, even if it is empty, connections use TLS.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls: Option<Tls>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct Sasl {
    /// `SCRAM-SHA-256`, `SCRAM-SHA-512` or `PLAIN`.
    pub mechanism: String,
    pub username: String,
    /// Secret: stored sealed, and never returned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub password: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Broker {
    pub host: String,
    port: u16,
}

impl FromStr for Broker {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = text.trim().trim_end_matches('/').rsplit_once(':').and_then(|(host, port)| {
            let host = Host::parse(host).ok().filter(|_| !host.contains([',', ';']))?.to_string();
            Some(Self { host, port: port.parse().ok().filter(|port| *port > 0)? })
        });
        parsed.ok_or("must be one `host:port`, with no scheme".into())
    }
}

impl fmt::Display for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

impl TryFrom<String> for Broker {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Broker> for String {
    fn from(broker: Broker) -> Self {
        broker.to_string()
    }
}

impl Kafka {
    /// With commas between them.
    pub fn broker_list(&self) -> String {
        Vec::from_iter(self.brokers.iter().map(Broker::to_string)).join(",")
    }

    pub(super) fn clean(&mut self) -> Result<(), InputError> {
        let refuse =
            |field: &str, problem: String| Err(InputError::invalid(format!("sink.{field}"), problem));
        if !(1..=MAX_BROKERS).contains(&self.brokers.len()) {
            return refuse("brokers", format!("must list 1 to {MAX_BROKERS} brokers"));
        }
        self.topic = self.topic.trim().to_owned();
        let is_plain = self.topic.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        if !is_plain || self.topic.len() > MAX_TOPIC_BYTES || ["", ".", ".."].contains(&&*self.topic) {
            return refuse(
                "topic",
                format!("must be 1 to {MAX_TOPIC_BYTES} letters, digits, `.`, `_` or `-`"),
            );
        }
        if let Some(Sasl { mechanism, username, password }) = &mut self.sasl {
            *mechanism = mechanism.trim().to_ascii_uppercase().replace('_', "-");
            if !MECHANISMS.contains(&&**mechanism) {
                return refuse("sasl.mechanism", format!("must be one of: {}", MECHANISMS.join(", ")));
            }
            for (field, text) in [("sasl.username", Some(username)), ("sasl.password", password.as_mut())] {
                let Some(text) = text else { continue };
                *text = text.trim().to_owned();
                if !(1..=MAX_LOGIN_BYTES).contains(&text.len()) || text.contains(char::is_control) {
                    return refuse(
                        field,
                        format!("must be 1 to {MAX_LOGIN_BYTES} bytes, with no control character"),
                    );
                }
            }
        }
        self.tls.as_mut().map_or(Ok(()), Tls::clean)
    }

    pub(super) fn take_credentials(&mut self) -> Credentials {
        let password = self.sasl.as_mut().and_then(|sasl| sasl.password.take());
        let mut credentials = Credentials::from_iter(password.map(|password| (PASSWORD.into(), password)));
        self.tls.iter_mut().for_each(|tls| tls.take_credentials(&mut credentials));
        credentials
    }

    pub(super) fn restore_credentials(&mut self, mut credentials: Credentials) {
        self.sasl.iter_mut().for_each(|sasl| sasl.password = credentials.remove(PASSWORD));
        self.tls.iter_mut().for_each(|tls| tls.restore_credentials(&mut credentials));
    }

    /// Credentials never follow the sink to a broker that it did not have, and the password never into plain text.
    pub(super) fn prepare_patch(&self, old: &mut Map<String, Value>, change: &Map<String, Value>) {
        let brokers = change.get("brokers").and_then(|brokers| Vec::<Broker>::deserialize(brokers).ok());
        let has_moved =
            brokers.is_some_and(|brokers| brokers.iter().any(|broker| !self.brokers.contains(broker)));
        let loses_tls = self.tls.is_some() && change.get("tls").is_some_and(Value::is_null);
        if let Some(Value::Object(sasl)) = old.get_mut("sasl").filter(|_| has_moved || loses_tls) {
            sasl.remove("password");
        }
        Tls::prepare_patch(old, change, has_moved);
    }
}

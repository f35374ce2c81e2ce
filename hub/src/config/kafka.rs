//! The Kafka settings, and the librdkafka configuration that they make.

use std::time::Duration;

use rdkafka::{ClientConfig, error::KafkaError};
use regex::Regex;
use secrecy::{ExposeSecret, SecretString};

use super::{
    Env,
    env::{at_least, settings},
    values::{Pem, Setting, choice},
};

choice!(Start { Earliest = "earliest", Latest = "latest" });
choice!(Scram {
    Sha256 = "SCRAM-SHA-256" | "SHA-256" | "SHA256",
    Sha512 = "SCRAM-SHA-512" | "SHA-512" | "SHA512"
});

settings!(Kafka {
    /// `false` runs on HTTP ingest alone.
    enabled: bool = "STREAMING_HUB_KAFKA_ENABLED" or "true",
    /// Comma-separated `host:port`. Required on a replica that ingests.
    brokers: Vec<String> = "STREAMING_HUB_KAFKA_BROKERS" or "",
    /// Comma-separated names, or patterns that start with `^`. A topic that ends in `.dlq` or
    /// `.commands` is never ingested.
    topics: Vec<TopicRule> = "STREAMING_HUB_KAFKA_TOPICS" or r"^lerian\.streaming\..+",
    /// The consumer group; `streaming-hub.<ENV>` if unset. Never share it with another hub.
    group: Option<String> = "STREAMING_HUB_KAFKA_GROUP" or "",
    /// Where a new group begins: `earliest` or `latest`. A topic that appears later is always read whole.
    start: Start = "STREAMING_HUB_KAFKA_START" or "earliest",
    /// How often the hub looks for new topics and measures its lag.
    discovery: Duration = "STREAMING_HUB_KAFKA_DISCOVERY_INTERVAL" or "5s" if at_least(Duration::from_millis(100)),
    /// Connect over TLS.
    tls: bool = "STREAMING_HUB_KAFKA_TLS_ENABLED" or "false",
    /// The brokers' CA, as PEM or PEM in base64. Unset, the system's CAs are used.
    ca: Option<Pem> = "STREAMING_HUB_KAFKA_CA_CERT" or "",
    /// `SHA-256` or `SHA-512`.
    scram: Option<Scram> = "STREAMING_HUB_KAFKA_SCRAM_MECHANISM" or "",
    /// The SCRAM user.
    username: Option<String> = "STREAMING_HUB_KAFKA_SCRAM_USERNAME" or "",
    /// Its password.
    password: Option<SecretString> = "STREAMING_HUB_KAFKA_SCRAM_PASSWORD" or "",
    /// Further librdkafka settings, `key=value;key=value`. Those that govern offsets, the group or
    /// transport security are refused.
    options: Options = "STREAMING_HUB_KAFKA_OPTIONS" or "",
    /// Development only: lets Kafka be reached without TLS.
    allow_insecure: bool = "STREAMING_HUB_ALLOW_INSECURE_KAFKA" or "false",
});

impl Kafka {
    /// For a replica that will connect.
    pub(super) fn check(&self, env: &mut Env) {
        if self.brokers.is_empty() {
            env.problem(
                "STREAMING_HUB_KAFKA_BROKERS",
                "is required, unless STREAMING_HUB_KAFKA_ENABLED=false",
            );
        } else if !self.tls && !self.allow_insecure {
            let remedy = "must be true, or outside production set STREAMING_HUB_ALLOW_INSECURE_KAFKA=true";
            env.problem("STREAMING_HUB_KAFKA_TLS_ENABLED", remedy);
        }
        if self.ca.is_some() && !self.tls {
            env.problem(
                "STREAMING_HUB_KAFKA_CA_CERT",
                "has no use unless STREAMING_HUB_KAFKA_TLS_ENABLED=true",
            );
        }
        // A chart may name the mechanism by default and leave the credentials empty.
        if self.username.is_some() || self.password.is_some() {
            let parts = [
                ("STREAMING_HUB_KAFKA_SCRAM_MECHANISM", self.scram.is_some()),
                ("STREAMING_HUB_KAFKA_SCRAM_USERNAME", self.username.is_some()),
                ("STREAMING_HUB_KAFKA_SCRAM_PASSWORD", self.password.is_some()),
            ];
            for (name, _) in parts.iter().filter(|(_, given)| !given) {
                env.problem(name, "is required beside the other SCRAM settings");
            }
        }
    }

    /// Where and how to connect, with the operator's options over `tuning`.
    pub fn client(&self, tuning: &[(&str, &str)]) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", self.brokers.join(",")).set("client.id", "streaming-hub");
        config.set("allow.auto.create.topics", "false");
        if let Some(Pem(pem)) = &self.ca {
            config.set("ssl.ca.pem", pem);
        }
        if let (Some(scram), Some(username), Some(password)) = (self.scram, &self.username, &self.password) {
            config.set("sasl.mechanism", scram.to_string()).set("sasl.username", username);
            config.set("sasl.password", password.expose_secret());
        }
        let options = self.options.0.iter().map(|(key, value)| (key.as_str(), value.expose_secret()));
        for (key, value) in tuning.iter().copied().chain(options) {
            config.set(key, value);
        }
        let sasl = config.get("sasl.mechanism").or(config.get("sasl.mechanisms")).map_or("", |_| "sasl_");
        config.set("security.protocol", format!("{sasl}{}", if self.tls { "ssl" } else { "plaintext" }));
        config
    }
}

#[derive(Clone)]
pub enum TopicRule {
    Name(String),
    Pattern(Regex),
}

impl TopicRule {
    pub fn matches(&self, topic: &str) -> bool {
        match self {
            Self::Name(name) => name == topic,
            Self::Pattern(pattern) => pattern.is_match(topic),
        }
    }
}

impl Setting for TopicRule {
    fn parse(text: &str) -> Result<Self, String> {
        if text.starts_with('^') {
            Regex::new(text).map(Self::Pattern).map_err(|_| "is not a valid regular expression".into())
        } else if text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte)) {
            Ok(Self::Name(text.into()))
        } else {
            Err("is not a topic name; a pattern starts with ^".into())
        }
    }
}

#[derive(Clone)]
pub struct Options(Vec<(String, SecretString)>);

/// What the promise of no loss rests on, and what has a setting of its own.
const OWNED: [&str; 11] = [
    "enable.auto.commit",
    "auto.commit.enable",
    "auto.commit.interval.ms",
    "enable.auto.offset.store",
    "offset.store.method",
    "auto.offset.reset",
    "group.id",
    "bootstrap.servers",
    "metadata.broker.list",
    "security.protocol",
    "allow.auto.create.topics",
];

impl Setting for Options {
    fn parse(text: &str) -> Result<Self, String> {
        let parse = |pair: &str| {
            let (key, value) = pair.split_once('=').ok_or("must be key=value pairs separated by `;`")?;
            let (key, value) = (key.trim().to_ascii_lowercase(), value.trim());
            if OWNED.contains(&key.trim_start_matches("topic.")) {
                return Err(format!("may not set `{key}`: the hub manages it"));
            }
            match ClientConfig::new().set(&key, value).create_native_config() {
                Ok(_) => Ok((key, value.into())),
                Err(KafkaError::ClientConfig(_, why, ..)) if why.starts_with("No such") => {
                    Err(format!("`{key}` is not a librdkafka setting"))
                }
                Err(_) => Err(format!("librdkafka refuses the value of `{key}`")),
            }
        };
        text.split(';').filter(|pair| !pair.trim().is_empty()).map(parse).collect::<Result<_, _>>().map(Self)
    }
}

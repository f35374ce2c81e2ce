//! The Kafka settings, and the librdkafka configuration that they make.

use std::time::Duration;

use rdkafka::{ClientConfig, error::KafkaError};
use regex::Regex;
use secrecy::{ExposeSecret, SecretString};

use super::{
    Env, KafkaLogin,
    env::{at_least, settings},
    values::{Pem, Setting, choice},
};

choice!(Start { Earliest = "earliest", Latest = "latest" });
choice!(GroupProtocol { Classic = "classic", Consumer = "consumer" });

settings!(Kafka {
    /// With `false`, the hub takes events only over HTTP.
    enabled: bool = "STREAMING_HUB_KAFKA_ENABLED" or "true",
    /// Comma-separated `host:port`. Required on a replica that ingests.
    brokers: Vec<String> = "STREAMING_HUB_KAFKA_BROKERS" or "",
    /// Comma-separated names, or patterns that start with `^`. A topic that ends in `.dlq` or
    /// `.commands` is never ingested.
    topics: Vec<TopicRule> = "STREAMING_HUB_KAFKA_TOPICS" or r"^lerian\.streaming\..+",
    /// The consumer group; `streaming-hub.<ENV>` if unset. Never share it with another hub.
    group: Option<String> = "STREAMING_HUB_KAFKA_GROUP" or "",
    /// `classic`, which is the default, or `consumer`, which needs Kafka 4.
    group_protocol: Option<GroupProtocol> = "STREAMING_HUB_KAFKA_GROUP_PROTOCOL" or "",
    /// Where a new group begins: `earliest` or `latest`. A topic that appears later is always read whole.
    start: Start = "STREAMING_HUB_KAFKA_START" or "earliest",
    /// How often the hub looks for new topics and measures its lag.
    discovery: Duration = "STREAMING_HUB_KAFKA_DISCOVERY_INTERVAL" or "5s" if at_least(Duration::from_millis(100)),
    /// A partition that has records to read and does not move for this long makes the hub `Degraded`.
    stall_timeout: Duration = "STREAMING_HUB_KAFKA_STALL_TIMEOUT" or "60s" if at_least(Duration::from_secs(1)),
    /// Connect over TLS.
    tls: bool = "STREAMING_HUB_KAFKA_TLS_ENABLED" or "false",
    /// The brokers' CA, as PEM or PEM in base64. Unset, the system's CAs are used.
    ca: Option<Pem> = "STREAMING_HUB_KAFKA_CA_CERT" or "",
    /// Further librdkafka settings, `key=value;key=value`. Those that govern offsets, the group or
    /// transport security are refused, and in production so are those that turn verification off.
    options: KafkaOptions = "STREAMING_HUB_KAFKA_OPTIONS" or "",
    /// Development only: lets Kafka and its token endpoint be reached without TLS.
    allow_insecure: bool = "STREAMING_HUB_ALLOW_INSECURE_KAFKA" or "false",
});

impl Kafka {
    /// Checks the settings against each other. Only a replica that will connect needs this.
    pub(super) fn check(&self, env: &mut Env, is_production: bool) {
        let mut problem =
            |name: &str, problem: &str| env.problem(&format!("STREAMING_HUB_KAFKA_{name}"), problem);
        if self.brokers.is_empty() {
            problem("BROKERS", "is required, unless STREAMING_HUB_KAFKA_ENABLED=false");
        } else if !self.tls && !self.allow_insecure {
            let remedy = "must be true, or outside production set STREAMING_HUB_ALLOW_INSECURE_KAFKA=true";
            problem("TLS_ENABLED", remedy);
        }
        if self.ca.is_some() && !self.tls {
            problem("CA_CERT", "has no use unless STREAMING_HUB_KAFKA_TLS_ENABLED=true");
        }
        if let Some((key, effect)) = self.options.unsafe_option().filter(|_| is_production) {
            let refusal = "is refused while STREAMING_HUB_ENV is production";
            problem("OPTIONS", &format!("this value of `{key}` {effect}, and {refusal}"));
        }
        let protocols = self.group_protocol.zip(self.options.effective("group.protocol"));
        if protocols.is_some_and(|(setting, option)| setting.to_string() != option) {
            problem("GROUP_PROTOCOL", "differs from `group.protocol` in STREAMING_HUB_KAFKA_OPTIONS");
        }
    }

    /// Where and how to connect, with `tuning` as defaults that the operator's options override.
    pub(super) fn client(&self, login: &KafkaLogin, tuning: &[(&str, &str)]) -> ClientConfig {
        let Kafka { brokers, ca, group_protocol, options, tls, .. } = self;
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", brokers.join(",")).set("client.id", "streaming-hub");
        config.set("allow.auto.create.topics", "false");
        config.set("group.protocol", group_protocol.unwrap_or(GroupProtocol::Classic).to_string());
        if let Some(Pem(pem)) = ca {
            config.set("ssl.ca.pem", pem);
        }
        login.configure(&mut config);
        let options = options.0.iter().map(|(key, value)| (key.as_str(), value.expose_secret()));
        for (key, value) in tuning.iter().copied().chain(options) {
            config.set(key, value);
        }
        let sasl = config.get("sasl.mechanism").or(config.get("sasl.mechanisms")).map_or("", |_| "sasl_");
        config.set("security.protocol", format!("{sasl}{}", if *tls { "ssl" } else { "plaintext" }));
        config
    }
}

#[derive(Clone)]
pub enum TopicRule {
    Name(String),
    Pattern(Regex),
}

pub fn is_never_read(topic: &str) -> bool {
    topic.ends_with(".commands") || topic.starts_with("__")
}

pub fn any_matches(rules: &[TopicRule], topic: &str) -> bool {
    rules.iter().any(|rule| match rule {
        TopicRule::Name(name) => name == topic,
        TopicRule::Pattern(pattern) => pattern.is_match(topic),
    })
}

/// The topics that the rules give by name, and not by a pattern.
pub fn named_topics(rules: &[TopicRule]) -> impl Iterator<Item = &String> {
    rules.iter().filter_map(|rule| match rule {
        TopicRule::Name(name) => Some(name),
        TopicRule::Pattern(_) => None,
    })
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
pub struct KafkaOptions(Vec<(String, SecretString)>);

/// Options that the operator may not set: they could lose records, or they have a setting of their own.
const MANAGED_BY_HUB: [&str; 11] = [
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

/// Values that turn a check off, as librdkafka spells them once it has read them.
const UNSAFE: [(&str, &str, &str); 5] = [
    ("enable.ssl.certificate.verification", "false", "accepts any broker's certificate"),
    ("ssl.endpoint.identification.algorithm", "none", "accepts a certificate for another host"),
    ("enable.sasl.oauthbearer.unsecure.jwt", "true", "logs in with an unsigned token"),
    ("check.crcs", "false", "accepts damaged records"),
    ("isolation.level", "read_uncommitted", "accepts aborted records"),
];

impl KafkaOptions {
    /// The value that librdkafka makes of an option, if it is given. `F` and `0` are both `false`.
    fn effective(&self, name: &str) -> Option<String> {
        let (key, value) = self.0.iter().rfind(|(key, _)| key == name)?;
        let read = ClientConfig::new().set(key, value.expose_secret()).create_native_config().ok()?.get(key);
        Some(read.ok()?.trim_end_matches('\0').to_owned())
    }

    /// The first option that turns a check off, and what it does.
    fn unsafe_option(&self) -> Option<(&'static str, &'static str)> {
        let found = UNSAFE.iter().find(|(key, value, _)| self.effective(key).as_deref() == Some(value));
        // OpenSSL offers ciphers that have no certificate only at this level.
        let is_anonymous =
            self.effective("ssl.cipher.suites").is_some_and(|list| list.contains("SECLEVEL=0"));
        let anonymous = is_anonymous.then_some(("ssl.cipher.suites", "accepts a broker with no certificate"));
        found.map(|(key, _, effect)| (*key, *effect)).or(anonymous)
    }
}

impl Setting for KafkaOptions {
    fn parse(text: &str) -> Result<Self, String> {
        let parse = |pair: &str| {
            let (key, value) = pair.split_once('=').ok_or("must be key=value pairs separated by `;`")?;
            let (key, value) = (key.trim().to_ascii_lowercase(), value.trim());
            if MANAGED_BY_HUB.contains(&key.trim_start_matches("topic.")) {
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

//! Where a subscription's events go: one file per kind.

mod aws;
mod credentials;
mod eventbridge;
mod kafka;
mod pull;
mod rabbitmq;
mod sqs;
#[cfg(test)]
mod tests;
mod tls;
mod webhook;

pub use aws::{Arn, AwsAccess, is_region};
use chrono::{DateTime, Utc};
pub use credentials::Credentials;
pub use eventbridge::EventBridge;
pub use kafka::{Broker, Kafka, Sasl};
pub use pull::Pull;
pub use rabbitmq::{RabbitMq, SHORT_STRING_BYTES};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};
pub use sqs::{QUEUE_URL_FORM, Sqs};
pub use tls::{Tls, to_pem};
use url::Url;
use utoipa::ToSchema;
pub use webhook::*;

use super::{InputError, input::nested, keyword};

/// Declares [`Sink`], with a variant for each type of settings, and the `kind` that names it in JSON.
macro_rules! sinks {
    ($($settings:ident = $word:literal),*) => {
        keyword!(Kind { $($settings = $word),* });

        #[derive(Clone, PartialEq, Serialize, ToSchema)]
        #[serde(tag = "kind", rename_all = "lowercase")]
        pub enum Sink {
            $($settings($settings)),*
        }

        /// By hand, because a derived one would not say which field is at fault.
        impl<'de> Deserialize<'de> for Sink {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let Tagged { kind, rest } = Tagged::deserialize(deserializer)?;
                match kind { $(Kind::$settings => nested(rest.into()).map(Self::$settings)),* }
            }
        }

        impl Sink {
            pub fn kind(&self) -> Kind {
                match self { $(Self::$settings(_) => Kind::$settings),* }
            }

            /// Checks what was typed, and gives it one spelling.
            pub(super) fn clean(&mut self) -> Result<(), InputError> {
                match self { $(Self::$settings(settings) => settings.clean()),* }
            }
        }
    };
}

sinks!(
    Webhook = "webhook",
    Pull = "pull",
    Sqs = "sqs",
    EventBridge = "eventbridge",
    RabbitMq = "rabbitmq",
    Kafka = "kafka"
);

/// Where a sink's events go, which decides what is checked when it is saved.
pub enum Destination<'a> {
    /// The tenant names the addresses, so each must pass the guard. Each comes with its field.
    Urls(Vec<(&'static str, &'a Url)>),
    /// Brokers that the operator must have listed.
    Kafka(&'a Kafka),
    /// The region's endpoint. `foreign_queue` is a queue's URL whose host is not AWS's.
    Aws { role_arn: Option<&'a str>, foreign_queue: Option<Url> },
    /// Nothing is sent: the tenant pulls.
    Reader,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct Tagged {
    kind: Kind,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// No match here has a catch-all arm, so that a new kind cannot skip the guard or store a credential unsealed.
impl Sink {
    /// The fields that only a response has.
    pub const READ_ONLY: &[&str] = &["header_names", "origin", "query_hidden", "external_id", "trust_policy"];

    pub fn destination(&self) -> Destination<'_> {
        let aws = |role_arn, foreign_queue| Destination::Aws { role_arn, foreign_queue };
        match self {
            Self::Webhook(webhook) => Destination::Urls(webhook.urls()),
            Self::Pull(_) => Destination::Reader,
            Self::Sqs(sqs) => aws(sqs.role_arn.as_deref(), sqs.foreign_url()),
            Self::EventBridge(bus) => aws(bus.role_arn.as_deref(), None),
            Self::RabbitMq(broker) => Destination::Urls(vec![("sink.url", &broker.url)]),
            Self::Kafka(kafka) => Destination::Kafka(kafka),
        }
    }

    /// Each host that the tenant has named, with its field.
    pub fn hosts(&self) -> Vec<(&'static str, String)> {
        match self.destination() {
            Destination::Urls(urls) => urls
                .into_iter()
                .map(|(field, url)| (field, url.host_str().unwrap_or_default().into()))
                .collect(),
            Destination::Kafka(kafka) => {
                kafka.brokers.iter().map(|broker| ("sink.brokers", broker.host.clone())).collect()
            }
            Destination::Aws { .. } | Destination::Reader => Vec::new(),
        }
    }

    /// The scheme that its secrets must fit. A sink that signs nothing may become a webhook.
    pub fn signature(&self) -> Signature {
        if let Self::Webhook(webhook) = self { webhook.signature } else { Signature::default() }
    }

    pub fn tls(&self) -> Option<&Tls> {
        match self {
            Self::Webhook(webhook) => webhook.tls.as_deref(),
            Self::Kafka(kafka) => kafka.tls.as_ref(),
            Self::Pull(_) | Self::Sqs(_) | Self::EventBridge(_) | Self::RabbitMq(_) => None,
        }
    }

    /// The field of its password or client secret, and whether it has a value.
    fn login(&self) -> Option<(&'static str, bool)> {
        match self {
            Self::Webhook(webhook) => webhook
                .oauth2
                .as_ref()
                .filter(|grant| {
                    grant.client_secret.is_some()
                        || (grant.auth != ClientAuth::Certificate && !webhook.has_client_certificate())
                })
                .map(|grant| ("sink.oauth2.client_secret", grant.client_secret.is_some())),
            Self::Kafka(kafka) => {
                kafka.sasl.as_ref().map(|sasl| ("sink.sasl.password", sasl.password.is_some()))
            }
            Self::Pull(_) | Self::Sqs(_) | Self::EventBridge(_) | Self::RabbitMq(_) => None,
        }
    }

    /// Refuses a new login or certificate that cannot work. One that a move has left without its secret may stay.
    pub fn check_change(&self, old: Option<&Self>, now: DateTime<Utc>) -> Result<(), InputError> {
        if let Self::Webhook(new) = self
            && new.has_placeholder()
            && !matches!(old, Some(Self::Webhook(old)) if old.url == new.url)
        {
            let problem =
                "is no template, so `{{…}}` would be sent as it stands: a `request` plugin can add a path";
            return Err(InputError::invalid("sink.url", problem));
        }
        match (self.login(), old.and_then(Self::login)) {
            (Some((field, false)), old) if old.is_none_or(|old| old.0 != field) => {
                Err(InputError::invalid(field, "is required"))
            }
            _ => self.tls().map_or(Ok(()), |tls| tls.check_change(old.and_then(Self::tls), now)),
        }
    }

    /// What its owner should mend.
    pub fn warnings(&self, now: DateTime<Utc>) -> Vec<String> {
        let missing = self
            .login()
            .filter(|(_, is_given)| !is_given)
            .map(|(field, _)| format!("`{field}` is missing: send it again"));
        missing.into_iter().chain(self.tls().and_then(|tls| tls.warning(now))).collect()
    }

    pub fn as_pull(&self) -> Option<&Pull> {
        if let Self::Pull(pull) = self { Some(pull) } else { None }
    }

    pub fn is_pull(&self) -> bool {
        self.as_pull().is_some()
    }

    /// For a sink that takes several events in one request, all or none.
    pub fn batch(&self) -> Option<BatchLimits> {
        match self {
            Self::Webhook(webhook) => webhook.batch,
            Self::Pull(_) | Self::Sqs(_) | Self::EventBridge(_) | Self::RabbitMq(_) | Self::Kafka(_) => None,
        }
    }

    pub fn role_arn(&self) -> Option<&str> {
        match self.destination() {
            Destination::Aws { role_arn, .. } => role_arn,
            Destination::Urls(_) | Destination::Kafka(_) | Destination::Reader => None,
        }
    }

    pub fn take_credentials(&mut self) -> Credentials {
        match self {
            Self::Webhook(webhook) => webhook.take_credentials(),
            Self::Kafka(kafka) => kafka.take_credentials(),
            Self::Pull(_) => Credentials::new(),
            Self::Sqs(sqs) => sqs.edit_access(AwsAccess::take_credentials),
            Self::EventBridge(bus) => bus.edit_access(AwsAccess::take_credentials),
            Self::RabbitMq(broker) => broker.take_credentials(),
        }
    }

    /// What is stored sealed too, but shown to those who may change the sink. [`Self::restore_credentials`] puts it back.
    pub fn take_query_values(&mut self) -> Credentials {
        if let Self::Webhook(webhook) = self { webhook.take_query_values() } else { Credentials::new() }
    }

    pub fn restore_credentials(&mut self, credentials: Credentials) {
        match self {
            Self::Webhook(webhook) => webhook.restore_credentials(credentials),
            Self::Kafka(kafka) => kafka.restore_credentials(credentials),
            Self::Sqs(sqs) => sqs.edit_access(|access| access.restore_credentials(credentials)),
            Self::EventBridge(bus) => bus.edit_access(|access| access.restore_credentials(credentials)),
            Self::RabbitMq(broker) => broker.restore_credentials(credentials),
            Self::Pull(_) => {}
        }
    }

    /// Readies this sink, as the JSON in `old`, for `change` to be merged into it.
    pub(super) fn prepare_patch(&self, old: &mut Map<String, Value>, change: &mut Map<String, Value>) {
        change.retain(|name, _| !Self::READ_ONLY.contains(&name.as_str()));
        let kind = change.get("kind").and_then(Value::as_str).and_then(|kind| kind.parse::<Kind>().ok());
        if kind.is_some_and(|kind| kind != self.kind()) {
            return old.clear();
        }
        match self {
            Self::Webhook(webhook) => webhook.prepare_patch(old, change),
            Self::Sqs(sqs) => sqs.prepare_patch(old, change),
            Self::EventBridge(bus) => bus.prepare_patch(old, change),
            Self::RabbitMq(broker) => broker.prepare_patch(change),
            Self::Kafka(kafka) => kafka.prepare_patch(old, change),
            Self::Pull(_) => {}
        }
    }
}

impl Sink {
    /// Where it sends, without credentials and without the values of a query.
    pub fn label(&self) -> String {
        match self.without_secrets() {
            Self::Webhook(webhook) => webhook.url.into(),
            Self::Pull(_) => "Pull API".into(),
            Self::Sqs(sqs) => sqs.queue_url,
            Self::EventBridge(bus) => format!("EventBridge: {}", bus.event_bus),
            Self::RabbitMq(broker) => format!("{} {}", broker.url, broker.exchange),
            Self::Kafka(kafka) => format!("Kafka: {} on {}", kafka.topic, kafka.broker_list()),
        }
    }

    /// As it is stored beside its sealed parts.
    pub(super) fn without_secrets(&self) -> Self {
        let mut sink = self.clone();
        sink.take_credentials();
        sink.take_query_values();
        sink
    }
}

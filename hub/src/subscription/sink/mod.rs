//! Where a subscription's events go: one file per kind.
//!
//! Every `match` over the kinds names them all, so that the compiler lists what a new kind needs.

mod aws;
mod eventbridge;
mod pull;
mod rabbitmq;
mod sqs;
#[cfg(test)]
mod tests;
mod webhook;

use std::collections::BTreeMap;

pub use aws::{Arn, AwsAccess, is_region};
pub use eventbridge::EventBridge;
pub use pull::Pull;
pub use rabbitmq::{RabbitMq, SHORT_STRING_BYTES};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};
pub use sqs::{QUEUE_URL_FORM, Sqs};
use utoipa::ToSchema;
pub use webhook::{Format, Signature, Webhook};

use super::{InputError, input::nested, keyword};

keyword!(Kind { Webhook = "webhook", Pull = "pull", Sqs = "sqs", EventBridge = "eventbridge", RabbitMq = "rabbitmq" });

#[derive(Clone, PartialEq, Serialize, ToSchema)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Sink {
    Webhook(Webhook),
    Pull(Pull),
    Sqs(Sqs),
    EventBridge(EventBridge),
    RabbitMq(RabbitMq),
}

/// The parts of a sink that are stored sealed and never returned, by name.
pub type Credentials = BTreeMap<String, String>;

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct Tagged {
    kind: Kind,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// By hand, because a derived one would not say which field is at fault.
impl<'de> Deserialize<'de> for Sink {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Tagged { kind, rest } = Tagged::deserialize(deserializer)?;
        match kind {
            Kind::Webhook => nested(rest.into()).map(Self::Webhook),
            Kind::Pull => nested(rest.into()).map(Self::Pull),
            Kind::Sqs => nested(rest.into()).map(Self::Sqs),
            Kind::EventBridge => nested(rest.into()).map(Self::EventBridge),
            Kind::RabbitMq => nested(rest.into()).map(Self::RabbitMq),
        }
    }
}

impl Sink {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Webhook(_) => Kind::Webhook,
            Self::Pull(_) => Kind::Pull,
            Self::Sqs(_) => Kind::Sqs,
            Self::EventBridge(_) => Kind::EventBridge,
            Self::RabbitMq(_) => Kind::RabbitMq,
        }
    }

    pub fn as_pull(&self) -> Option<&Pull> {
        match self {
            Self::Pull(pull) => Some(pull),
            Self::Webhook(_) | Self::Sqs(_) | Self::EventBridge(_) | Self::RabbitMq(_) => None,
        }
    }

    pub fn is_pull(&self) -> bool {
        self.as_pull().is_some()
    }

    pub fn role_arn(&self) -> Option<String> {
        match self {
            Self::Sqs(sqs) => sqs.access().role_arn,
            Self::EventBridge(bus) => bus.access().role_arn,
            Self::Webhook(_) | Self::Pull(_) | Self::RabbitMq(_) => None,
        }
    }

    /// Checks what was typed, and gives it one spelling.
    pub(super) fn clean(&mut self) -> Result<(), InputError> {
        match self {
            Self::Webhook(webhook) => webhook.clean(),
            Self::Pull(pull) => pull.check(),
            Self::Sqs(sqs) => sqs.clean(),
            Self::EventBridge(bus) => bus.clean(),
            Self::RabbitMq(broker) => broker.clean(),
        }
    }

    pub fn take_credentials(&mut self) -> Credentials {
        match self {
            Self::Webhook(webhook) => std::mem::take(&mut webhook.headers),
            Self::Pull(_) => Credentials::new(),
            Self::Sqs(sqs) => sqs.edit_access(AwsAccess::take_credentials),
            Self::EventBridge(bus) => bus.edit_access(AwsAccess::take_credentials),
            Self::RabbitMq(broker) => broker.take_credentials(),
        }
    }

    pub fn restore_credentials(&mut self, credentials: Credentials) {
        match self {
            Self::Webhook(webhook) => webhook.headers = credentials,
            Self::Sqs(sqs) => sqs.edit_access(|access| access.restore_credentials(credentials)),
            Self::EventBridge(bus) => bus.edit_access(|access| access.restore_credentials(credentials)),
            Self::RabbitMq(broker) => broker.restore_credentials(credentials),
            Self::Pull(_) => {}
        }
    }

    /// Readies this sink, as the JSON in `old`, for `change` to be merged into it.
    pub(super) fn prepare_patch(&self, old: &mut Map<String, Value>, change: &mut Map<String, Value>) {
        change.retain(|name, _| !["header_names", "external_id", "trust_policy"].contains(&name.as_str()));
        let kind = change.get("kind").and_then(Value::as_str).and_then(|kind| kind.parse::<Kind>().ok());
        if kind.is_some_and(|kind| kind != self.kind()) {
            return old.clear();
        }
        match self {
            Self::Webhook(webhook) => webhook.prepare_patch(old, change),
            Self::Sqs(sqs) => sqs.prepare_patch(old, change),
            Self::EventBridge(bus) => bus.prepare_patch(old, change),
            Self::RabbitMq(broker) => broker.prepare_patch(change),
            Self::Pull(_) => {}
        }
    }
}

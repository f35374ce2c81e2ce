//! Where a subscription's events go: one file per kind.

mod pull;
mod webhook;

use std::collections::BTreeMap;

pub use pull::Pull;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;
pub use webhook::{Format, Signature, Webhook};

use super::{InputError, input::nested, keyword};

keyword!(Kind { Webhook = "webhook", Pull = "pull" });

#[derive(Clone, PartialEq, Serialize, ToSchema)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Sink {
    Webhook(Webhook),
    Pull(Pull),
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
        }
    }
}

impl Sink {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Webhook(_) => Kind::Webhook,
            Self::Pull(_) => Kind::Pull,
        }
    }

    pub fn as_pull(&self) -> Option<&Pull> {
        if let Self::Pull(pull) = self { Some(pull) } else { None }
    }

    pub fn is_pull(&self) -> bool {
        self.as_pull().is_some()
    }

    /// Checks what was typed, and gives it one spelling.
    pub(super) fn clean(&mut self) -> Result<(), InputError> {
        match self {
            Self::Webhook(webhook) => webhook.clean(),
            Self::Pull(pull) => pull.check(),
        }
    }

    pub fn take_credentials(&mut self) -> Credentials {
        match self {
            Self::Webhook(webhook) => std::mem::take(&mut webhook.headers),
            Self::Pull(_) => Credentials::new(),
        }
    }

    pub fn restore_credentials(&mut self, credentials: Credentials) {
        match self {
            Self::Webhook(webhook) => webhook.headers = credentials,
            Self::Pull(_) => {}
        }
    }

    /// Readies this sink, as the JSON in `old`, for `change` to be merged into it.
    pub(super) fn prepare_patch(&self, old: &mut Map<String, Value>, change: &mut Map<String, Value>) {
        change.remove("header_names");
        let kind = change.get("kind").and_then(Value::as_str).and_then(|kind| kind.parse::<Kind>().ok());
        match self {
            _ if kind.is_some_and(|kind| kind != self.kind()) => old.clear(),
            Self::Webhook(webhook) => webhook.prepare_patch(old, change),
            Self::Pull(_) => {}
        }
    }
}

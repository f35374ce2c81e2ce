//! The subscription document and its parts. No I/O.

mod allowance;
pub mod cesql;
mod chain;
mod changes;
mod conversion;
mod delivery;
mod filter;
mod input;
mod patch;
mod patterns;
mod plugin_secrets;
mod pointers;
mod rules;
mod secrets;
mod selector;
mod sink;
#[cfg(test)]
mod tests;

pub use allowance::{Retention, TenantLimits};
pub use chain::{Digest, Hook, Link, MAX_CHAIN, PluginName, is_script};
pub use changes::{FieldChange, Snapshot, differences};
use chrono::{DateTime, Utc};
pub use conversion::Converters;
pub use delivery::{Delivery, MAX_TIMEOUT, Ordering};
pub use filter::{Filter, FilterError};
pub(crate) use input::keyword;
pub use input::{InputError, Members, clean_name, from_json, too_deep};
use input::{clean_text, never_stored};
pub use patch::{dropped_credentials, moved_secrets, patch_warnings};
pub use patterns::ExtensionName;
pub use plugin_secrets::{Masks, SECRET, SECRET_WORD_BYTES, SecretsByPlace};
use plugin_secrets::{keep_secrets, restore_secrets, secrets_of};
pub use pointers::{JSON_FILTER, REDACT, pointer_fits, pointers_in};
pub use rules::{Rules, Standing, TenantStatus};
pub use secrets::{Secrets, ed25519_key, standard_key};
pub use selector::{MAX_SELECTOR_BYTES, Selector};
use serde::{Deserialize, Serialize};
pub use sink::*;
use utoipa::ToSchema;
use uuid::Uuid;

use crate::tenant::TenantId;

pub const MAX_DOCUMENT_BYTES: usize = 256 * 1024;

/// Names a subscription's lane: its queue of jobs. Unlike the subscription's id, it is never shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, sqlx::Type)]
#[sqlx(transparent)]
pub struct LaneId(pub i64);

keyword!(Status { Active = "active", Paused = "paused", Disabled = "disabled" });

/// What the tenant wrote.
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = NewSubscription)]
#[serde(deny_unknown_fields)]
pub struct Document {
    #[serde(default)]
    pub name: Option<String>,
    /// Each is a type or an event key, `prefix.*` or `*`, and may end in `@MAJOR`.
    #[schema(value_type = Vec<String>, min_items = 1, example = json!(["transaction.posted@1"]))]
    pub types: Vec<Selector>,
    #[serde(default)]
    pub source: Option<String>,
    #[serde(default)]
    pub filters: Vec<Filter>,
    #[serde(default)]
    pub r#match: Vec<Link>,
    #[serde(default)]
    pub transform: Vec<Link>,
    /// Chooses a webhook's method, path and headers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<Link>,
    /// Decides what a webhook's answer means.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub response: Option<Link>,
    pub sink: Sink,
    #[serde(default)]
    pub delivery: Delivery,
    /// A signing secret to use in place of a new one. It must fit the sink's `signature`.
    #[serde(default, skip_serializing_if = "never_stored")]
    #[schema(write_only)]
    pub secret: Option<String>,
}

/// The part of a document that ingest reads.
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Selection {
    /// Each is a type or an event key, `prefix.*` or `*`, and may end in `@MAJOR`.
    #[schema(value_type = Vec<String>, min_items = 1, example = json!(["transaction.posted@1"]))]
    pub types: Vec<Selector>,
    pub source: Option<String>,
    #[serde(default)]
    pub filters: Vec<Filter>,
}

impl Selection {
    /// An attribute and its text that every selected event has. Of several, it is the one that few events are
    /// likely to share.
    pub fn required_attribute(&self) -> Option<(&str, &str)> {
        let source = self.source.as_deref().map(|source| ("source", source));
        let required = Filter::required(&self.filters).into_iter().chain(source);
        required.min_by_key(|(name, _)| (*name != "subject", ["source", "type", "tenantid"].contains(name)))
    }

    /// What [`Self::admits`] may cost.
    pub fn cost(&self) -> cesql::Cost {
        self.filters.iter().map(Filter::cost).chain([cesql::Cost::fixed(10.0)]).sum()
    }

    /// Whether an event has the right source and passes the filters, and any error of theirs. The index has
    /// matched its type.
    pub fn admits(&self, input: &cesql::FilterInput) -> (bool, Option<FilterError>) {
        match &self.source {
            Some(source) if source != input.event.source() => (false, None),
            _ => Filter::all_hold(&self.filters, input),
        }
    }
}

/// What a change asks of a lane, beyond loading its subscription again.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Asks {
    /// Make every waiting retry due now.
    pub retry_all: bool,
    /// Close the breaker, and end a wait that the receiver asked for.
    pub reset: bool,
    /// Forget how the attempts went, since they went to another sink.
    pub has_new_sink: bool,
}

#[derive(Clone)]
pub struct Subscription {
    pub lane: LaneId,
    pub id: Uuid,
    pub tenant: TenantId,
    pub status: Status,
    pub disabled_reason: Option<String>,
    pub document: Document,
    pub secrets: Secrets,
    /// Goes up with every write.
    pub revision: i64,
    /// Numbers its documents, from 1. An attempt shows it as its `revision`.
    pub edition: i32,
    /// What the next save asks of its lane.
    pub asks: Asks,
    pub created_at: DateTime<Utc>,
    pub updated_at: DateTime<Utc>,
}

impl Document {
    pub fn parse(body: &[u8]) -> Result<Self, InputError> {
        let mut document: Self = from_json(body)?;
        clean_name("name", &mut document.name)?;
        clean_text("source", &mut document.source)?;
        if document.types.is_empty() {
            return Err(InputError::invalid("types", "needs at least one selector; `*` selects every type"));
        }
        if let Some((hook, _)) = document.chains().iter().find(|(_, links)| links.len() > MAX_CHAIN) {
            let problem = format!("a chain may have {MAX_CHAIN} plugins at most");
            return Err(InputError::invalid(hook.as_str(), problem));
        }
        for (hook, links) in document.chains() {
            if let Some(at) = links.iter().position(|link| link.pass_other_data) {
                let problem = "is only for the operator's own `transform`";
                return Err(InputError::invalid(format!("{}.pass_other_data", hook.place(at)), problem));
            }
        }
        document.sink.clean()?;
        document.delivery.check()?;
        if let Some((hook, _)) =
            document.chains().iter().find(|(hook, links)| !hook.is_chain() && !links.is_empty())
            && (document.sink.kind() != Kind::Webhook || document.sink.batch().is_some())
        {
            return Err(InputError::invalid(
                hook.as_str(),
                "is only for a webhook whose format is not `batch`",
            ));
        }
        if document.sink.is_pull() && document.delivery.rate_limit.is_some() {
            let problem = "does not apply to a pull sink, whose reader sets the pace";
            return Err(InputError::invalid("delivery.rate_limit", problem));
        }
        Ok(document)
    }

    /// In the order in which they run.
    pub fn chains(&self) -> [(Hook, &[Link]); 4] {
        [
            (Hook::Match, &self.r#match),
            (Hook::Transform, &self.transform),
            (Hook::Request, self.request.as_slice()),
            (Hook::Response, self.response.as_slice()),
        ]
    }

    pub fn chains_mut(&mut self) -> [(Hook, &mut [Link]); 4] {
        [
            (Hook::Match, &mut self.r#match),
            (Hook::Transform, &mut self.transform),
            (Hook::Request, self.request.as_mut_slice()),
            (Hook::Response, self.response.as_mut_slice()),
        ]
    }

    /// Gives the entries that state no `secrets` those that they had in `old`, and checks them all.
    pub fn keep_secrets(&mut self, old: Option<&Self>) -> Result<(), InputError> {
        let old = old.map(Self::chains).unwrap_or_default();
        self.chains_mut()
            .into_iter()
            .zip(old)
            .try_for_each(|((hook, links), (_, old))| keep_secrets(hook, links, old))
    }

    pub fn plugin_secrets(&self) -> SecretsByPlace {
        secrets_of(self.chains())
    }

    pub fn restore_plugin_secrets(&mut self, secrets: SecretsByPlace) {
        restore_secrets(self.chains_mut(), secrets);
    }

    /// What decides the bytes that are sent, and where they go, without the sink's credentials.
    pub fn into_edition(mut self) -> Self {
        self.sink.take_credentials();
        Self { r#match: Vec::new(), filters: Vec::new(), request: None, response: None, ..self }
    }

    pub fn selection(&self) -> Selection {
        Selection { types: self.types.clone(), source: self.source.clone(), filters: self.filters.clone() }
    }
}

impl Subscription {
    pub fn snapshot(&self) -> Snapshot<'_> {
        let Self { status, disabled_reason, document, secrets, .. } = self;
        Snapshot { status: *status, disabled_reason: disabled_reason.as_deref(), document, secrets }
    }

    /// For its `ETag`. Unlike the revision, it says nothing of other tenants' writes.
    pub fn version(&self) -> i64 {
        self.updated_at.timestamp_micros()
    }

    /// Replaces the document. A change to more than the selection also reaches the jobs that wait.
    pub fn revise(&mut self, document: Document) -> Result<(), InputError> {
        if document.sink.is_pull() != self.document.sink.is_pull() {
            let problem = "cannot change between pull and push: create another subscription";
            return Err(InputError::invalid("sink.kind", problem));
        }
        if matches!(document.sink, Sink::Webhook(_))
            && !self.secrets.fit(document.sink.signature(), Utc::now())
        {
            let (old, new) = (self.document.sink.signature(), document.sink.signature());
            let can_rotate = ![old, new].contains(&Signature::Ed25519);
            let advice = if can_rotate { "rotate to one with no overlap first, or " } else { "" };
            let form = new.secret_form();
            let problem = format!(
                "needs a secret that is {form}, and one that still signs is not: {advice}create another subscription"
            );
            return Err(InputError::invalid("sink.signature", problem));
        }
        let old = std::mem::replace(&mut self.document, document);
        let new = &self.document;
        let sink_changed = old.sink != new.sink;
        let rest_changed =
            old.delivery != new.delivery || old.chains() != new.chains() || old.name != new.name;
        let has_new_sink = !new.sink.is_pull() && old.sink.without_secrets() != new.sink.without_secrets();
        self.asks = Asks { retry_all: sink_changed || rest_changed, reset: sink_changed, has_new_sink };
        Ok(())
    }

    pub fn pause(&mut self) {
        // A disabled subscription stays so, and keeps its reason, until it is resumed.
        if self.status == Status::Active {
            self.status = Status::Paused;
        }
    }

    pub fn disable(&mut self, reason: &str) {
        self.status = Status::Disabled;
        self.disabled_reason = Some(reason.to_owned());
    }

    pub fn resume(&mut self) {
        self.status = Status::Active;
        self.disabled_reason = None;
        self.asks = Asks { retry_all: true, reset: true, has_new_sink: false };
    }
}

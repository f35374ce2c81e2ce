//! What a change to a subscription leaves behind: its entry in the audit trail, and the edition that it ends.

use serde::Serialize;
use uuid::Uuid;

use crate::{
    store::{Entry, accounts::evidence::History},
    subscription::{Digest, Snapshot, Status, Subscription},
    tenant::{TenantId, vault::Vault},
};

/// The SQL type `subscription_trace`, which is sent as a JSON object.
#[derive(Serialize)]
pub struct Trace<'a> {
    entry: Entry<'a>,
    /// In Postgres' hexadecimal form of `bytea`.
    pub sealed_edition: Option<String>,
    digests: Vec<&'a Digest>,
    is_pull: bool,
}

impl<'a> Trace<'a> {
    pub fn of_creation(actor: &'a str, tenant: &'a TenantId, id: Uuid, new: Snapshot) -> Self {
        let entry = Entry::new(actor, "subscription.created", id).shown_to(tenant);
        Self::of(entry.with_changes(&Snapshot::differences(None, Some(new))))
    }

    pub fn of_change(vault: &Vault, actor: &'a str, old: &'a Subscription, new: &Subscription) -> Self {
        let changes = Snapshot::differences(Some(old.snapshot()), Some(new.snapshot()));
        let has_new_document = old.document != new.document;
        let action = match new.status {
            _ if has_new_document => "subscription.updated",
            _ if changes.iter().any(|change| change.field == "secret") => "subscription.secret_rotated",
            _ if new.asks.retry_all => "subscription.resumed",
            _ if new.asks.reset => "subscription.breaker_closed",
            Status::Disabled if old.status != Status::Disabled => "subscription.disabled",
            _ => "subscription.paused",
        };

        let trace = Self::of(Entry::new(actor, action, old.id).shown_to(&old.tenant).with_changes(&changes));
        if has_new_document { trace.ending(vault, old) } else { trace }
    }

    /// `old` is `None` if this replica cannot read the subscription.
    pub fn of_deletion(
        vault: &Vault,
        actor: &'a str,
        tenant: &'a TenantId,
        id: Uuid,
        old: Option<&'a Subscription>,
    ) -> Self {
        let changes = Snapshot::differences(old.map(Subscription::snapshot), None);
        let trace =
            Self::of(Entry::new(actor, "subscription.deleted", id).shown_to(tenant).with_changes(&changes));
        old.into_iter().fold(trace, |trace, old| trace.ending(vault, old))
    }

    fn of(entry: Entry<'a>) -> Self {
        Self { entry, sealed_edition: None, digests: Vec::new(), is_pull: false }
    }

    fn ending(self, vault: &Vault, old: &'a Subscription) -> Self {
        Self {
            sealed_edition: Some(format!("\\x{}", hex::encode(History::from(old).seal(vault)))),
            digests: old.document.transform.iter().filter_map(|link| link.digest.as_ref()).collect(),
            is_pull: old.document.sink.is_pull(),
            ..self
        }
    }
}

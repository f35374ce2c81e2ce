//! What one pass of the reconciler found, and its gauges and log lines.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};
use opentelemetry::{KeyValue, metrics::Meter};
use serde::Serialize;
use utoipa::ToSchema;
use uuid::Uuid;

use super::retention::{BreachStatus, RetentionBreach};

/// New findings that one pass logs one by one.
const MAX_LOGGED: usize = 50;

// A topic that the hub reads and that no manifest declares.
#[derive(Serialize, ToSchema)]
pub struct GhostTopic {
    pub topic: String,
}

// A subscription that asks for a type which no manifest declares.
#[derive(Serialize, ToSchema)]
pub struct DeadSubscription {
    pub id: Uuid,
    pub tenant: String,
    pub name: Option<String>,
    pub source: Option<String>,
    /// Its selectors that no live entry matches.
    pub types: Vec<String>,
}

// A topic that a manifest names, and that the hub does not read.
#[derive(Serialize, ToSchema)]
pub struct UnreadTopic {
    pub source: String,
    pub topic: String,
}

// A tenant whose events of the last week were stored, but that the hub does not serve, or that has no document,
// key or subscription.
#[derive(Serialize, ToSchema)]
pub struct UnservedTenant {
    pub tenant: String,
    /// Counted up to 100,000.
    pub events: i64,
}

/// A list that could not be made is null, and `reason` says why.
#[derive(Default, Serialize, ToSchema)]
pub struct Drift {
    pub checked_at: Option<DateTime<Utc>>,
    pub ghost_topics: Option<Vec<GhostTopic>>,
    /// The first 1,000.
    pub dead_subscriptions: Option<Vec<DeadSubscription>>,
    pub dead_subscription_count: Option<usize>,
    pub retention_breaches: Option<Vec<RetentionBreach>>,
    pub unread_topics: Option<Vec<UnreadTopic>>,
    /// The first 1,000.
    pub unserved_tenants: Option<Vec<UnservedTenant>>,
    pub reason: Option<String>,
    #[serde(skip)]
    pub(super) is_catalog_empty: bool,
}

impl Drift {
    /// Sets the gauges. They hold only counts, so that no topic or tenant becomes a label.
    pub(super) fn measure(&self, meter: &Meter, reads_kafka: bool) {
        let record = |name, count: Option<usize>, labels: &[KeyValue]| {
            if let Some(count) = count {
                meter.u64_gauge(name).build().record(count as u64, labels);
            }
        };
        record("streaming_hub_drift_ghost_topics", self.ghost_topics.as_ref().map(Vec::len), &[]);
        record("streaming_hub_drift_dead_subscriptions", self.dead_subscription_count, &[]);
        record("streaming_hub_drift_unread_topics", self.unread_topics.as_ref().map(Vec::len), &[]);
        record("streaming_hub_drift_unserved_tenants", self.unserved_tenants.as_ref().map(Vec::len), &[]);
        use BreachStatus::{Nearing, Passed, Unknown};
        for (status, label) in [(Passed, "passed"), (Nearing, "nearing"), (Unknown, "unknown")] {
            let breaches = self.retention_breaches.as_ref();
            let count = breaches.map(|all| all.iter().filter(|one| one.status == status).count());
            record("streaming_hub_drift_retention_breaches", count, &[KeyValue::new("status", label)]);
        }
        // While this is 0, the gauges that need the broker keep their last values.
        let reached = reads_kafka.then_some(self.reason.is_none().into());
        record("streaming_hub_drift_broker_reached", reached, &[]);
    }

    /// Each finding's kind and subject.
    fn findings(&self) -> BTreeSet<(&'static str, String)> {
        let ghosts = self.ghost_topics.iter().flatten().map(|ghost| ("ghost_topic", ghost.topic.clone()));
        let dead =
            self.dead_subscriptions.iter().flatten().map(|dead| ("dead_subscription", dead.id.to_string()));
        let breaches = self.retention_breaches.iter().flatten().map(|breach| {
            let kind = match breach.status {
                BreachStatus::Passed => "retention_passed",
                BreachStatus::Nearing => "retention_nearing",
                BreachStatus::Unknown => "retention_unknown",
            };
            (kind, breach.topic.clone())
        });
        let unread = self.unread_topics.iter().flatten().map(|unread| ("unread_topic", unread.topic.clone()));
        let unserved =
            self.unserved_tenants.iter().flatten().map(|it| ("unserved_tenant", it.tenant.clone()));
        let failure = self.reason.iter().filter(|reason| reason.starts_with("the broker"));
        let mut undeclared = Vec::from_iter(ghosts.chain(dead));
        // With no manifest every topic and subscription is undeclared, so one finding stands for them all.
        if self.is_catalog_empty && !undeclared.is_empty() {
            undeclared = vec![("empty_catalog", "no manifest declares any topic or type".into())];
        }
        undeclared
            .into_iter()
            .chain(breaches)
            .chain(unread)
            .chain(unserved)
            .chain(failure.map(|why| ("broker_unreachable", why.clone())))
            .collect()
    }

    /// Logs the findings that have appeared or cleared since the `last` pass.
    pub(super) fn log_changes(&self, last: Option<&Self>) {
        let (now, before) = (self.findings(), last.map(Self::findings).unwrap_or_default());
        let mut appeared = Vec::from_iter(&now - &before);
        // Dead subscriptions can be many, so they go last.
        appeared.sort_by_key(|(kind, _)| *kind == "dead_subscription");
        for (kind, subject) in appeared.into_iter().take(MAX_LOGGED) {
            match kind {
                "retention_unknown" => tracing::info!(kind, subject, "drift appeared; see /admin/drift"),
                _ => tracing::warn!(kind, subject, "drift appeared; see /admin/drift"),
            }
        }
        // A finding stays open if this pass could not check it.
        let was_seen = |kind: &str| match kind {
            "dead_subscription" => !self.is_catalog_empty,
            "ghost_topic" => !self.is_catalog_empty && self.reason.is_none(),
            "empty_catalog" => !self.is_catalog_empty || self.reason.is_none(),
            "unserved_tenant" => true,
            _ => self.reason.is_none(),
        };
        for (kind, subject) in before.difference(&now).filter(|(kind, _)| was_seen(kind)).take(MAX_LOGGED) {
            tracing::info!(kind, subject, "drift cleared");
        }
    }
}

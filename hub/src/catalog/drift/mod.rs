//! The reconciler compares the broker's topics, the catalog and the subscriptions. It only reads.

mod broker;
mod retention;

use std::{collections::BTreeSet, sync::Arc, time::Instant};

use chrono::{DateTime, Utc};
use opentelemetry::KeyValue;
use retention::{BreachStatus, RetentionBreach, Topic, UnknownRetention};
use serde::Serialize;
use tokio::runtime::Handle;
use utoipa::ToSchema;
use uuid::Uuid;

use super::{Catalog, Snapshot};
use crate::store::{
    Result, bounded,
    drift::{Asked, Selecting},
};

const PAGE: i64 = 200;

/// Beyond these, dead subscriptions are only counted.
const MAX_DEAD: usize = 1000;
const MAX_TYPES: usize = 20;

/// New findings that one pass logs one by one.
const MAX_LOGGED: usize = 50;

#[derive(Serialize, ToSchema)]
pub struct GhostTopic {
    pub topic: String,
}

#[derive(Serialize, ToSchema)]
pub struct DeadSubscription {
    pub id: Uuid,
    pub tenant: String,
    pub name: Option<String>,
    pub source: Option<String>,
    /// Its selectors that no live entry matches.
    pub types: Vec<String>,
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
    pub reason: Option<String>,
    #[serde(skip)]
    is_catalog_empty: bool,
}

/// The last pass, and when it began.
#[derive(Default)]
pub(super) struct LastPass(Option<(Instant, Arc<Drift>)>);

impl Catalog {
    /// Makes a pass, or shares one that began after this call did.
    pub async fn drift(&self) -> Result<Arc<Drift>> {
        if !self.config.producers.reconciles {
            let reason = Some("the reconciler is off (STREAMING_HUB_RECONCILER_ENABLED)".into());
            return Ok(Arc::new(Drift { reason, ..Drift::default() }));
        }
        let asked = Instant::now();
        let mut memory = self.drift.lock().await;
        if let Some((_, drift)) = memory.0.as_ref().filter(|(began, _)| *began >= asked) {
            return Ok(drift.clone());
        }
        let began = Instant::now();
        self.sync().await?;
        let snapshot = self.snapshot();
        let (dead, count) = self.dead_subscriptions(&snapshot).await?;
        let mut drift = Drift {
            checked_at: Some(Utc::now()),
            dead_subscriptions: Some(dead),
            dead_subscription_count: Some(count),
            is_catalog_empty: snapshot.is_empty(),
            ..Drift::default()
        };
        // Read before the broker is asked, so that a loss which the consumer notes meanwhile counts once.
        let groups = [self.config.events_group(), self.config.dead_letters_group()];
        let lost = bounded(self.store.lost_records(&groups)).await?;
        match self.topics().await {
            Ok(mut topics) => {
                topics.sort_by(|a, b| a.name.cmp(&b.name));
                drift.retention_breaches = Some(retention::breaches(&topics, lost));
                let undescribed =
                    topics.iter().filter(|topic| matches!(topic.retention, Err(UnknownRetention::Refused)));
                *self.undescribed.write() = undescribed.map(|topic| topic.name.clone()).collect();
                let ghosts = topics.into_iter().filter(|topic| !snapshot.has_topic(&topic.name));
                drift.ghost_topics = Some(ghosts.map(|topic| GhostTopic { topic: topic.name }).collect());
            }
            Err(reason) => drift.reason = Some(reason),
        }
        self.measure(&drift);
        drift.log_changes(memory.0.as_ref().map(|(_, last)| &**last));
        Ok(memory.0.insert((began, drift.into())).1.clone())
    }

    pub fn undescribed_topics(&self) -> Vec<String> {
        self.undescribed.read().clone()
    }

    async fn topics(&self) -> std::result::Result<Vec<Topic>, String> {
        let (config, runtime) = (self.config.clone(), Handle::current());
        if !config.kafka.enabled {
            return Err("this replica has no Kafka client: STREAMING_HUB_KAFKA_ENABLED is false".into());
        } else if !config.reads_kafka() {
            return Err(
                "this replica has no Kafka client: its role is delivery, so ask one that ingests".into()
            );
        }
        match tokio::task::spawn_blocking(move || broker::survey(&config, &runtime)).await {
            Ok(topics) => topics.map_err(|error| format!("the broker could not be asked: {error}")),
            Err(_) => Err("the broker's answer could not be read".into()),
        }
    }

    async fn dead_subscriptions(&self, snapshot: &Snapshot) -> Result<(Vec<DeadSubscription>, usize)> {
        let judge = |Selecting { id, tenant, asked, .. }: Selecting| {
            let Asked { name, types, source } = asked?;
            let lacking = types.iter().filter(|selector| snapshot.lacks(selector, source.as_deref()));
            let types = Vec::from_iter(lacking.take(MAX_TYPES).map(ToString::to_string));
            (!types.is_empty()).then_some(DeadSubscription { id, tenant, name, source, types })
        };
        let (mut dead, mut count, mut after) = (Vec::new(), 0, 0);
        loop {
            let page = bounded(self.store.selections(after, PAGE)).await?;
            let Some(last) = page.last() else { return Ok((dead, count)) };
            after = last.lane;
            let found: Vec<_> = tokio::task::block_in_place(|| page.into_iter().filter_map(judge).collect());
            count += found.len();
            dead.extend(found.into_iter().take(MAX_DEAD - dead.len()));
        }
    }

    /// Counts only: no topic or tenant becomes a label.
    fn measure(&self, drift: &Drift) {
        let record = |name, count: Option<usize>, labels: &[KeyValue]| {
            if let Some(count) = count {
                self.meter.u64_gauge(name).build().record(count as u64, labels);
            }
        };
        record("streaming_hub_drift_ghost_topics", drift.ghost_topics.as_ref().map(Vec::len), &[]);
        record("streaming_hub_drift_dead_subscriptions", drift.dead_subscription_count, &[]);
        use BreachStatus::{Nearing, Passed, Unknown};
        for (status, label) in [(Passed, "passed"), (Nearing, "nearing"), (Unknown, "unknown")] {
            let count = drift
                .retention_breaches
                .as_ref()
                .map(|all| all.iter().filter(|one| one.status == status).count());
            record("streaming_hub_drift_retention_breaches", count, &[KeyValue::new("status", label)]);
        }
        // While this is 0, the gauges that need the broker keep their last values.
        let reached = self.config.reads_kafka().then_some(drift.reason.is_none().into());
        record("streaming_hub_drift_broker_reached", reached, &[]);
    }
}

impl Drift {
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
        let failure = self.reason.iter().filter(|reason| reason.starts_with("the broker"));
        let mut undeclared = Vec::from_iter(ghosts.chain(dead));
        // With no manifest every topic and subscription is undeclared, so one finding stands for them all.
        if self.is_catalog_empty && !undeclared.is_empty() {
            undeclared = vec![("empty_catalog", "no manifest declares any topic or type".into())];
        }
        undeclared
            .into_iter()
            .chain(breaches)
            .chain(failure.map(|why| ("broker_unreachable", why.clone())))
            .collect()
    }

    fn log_changes(&self, last: Option<&Self>) {
        let (now, before) = (self.findings(), last.map(Self::findings).unwrap_or_default());
        // Dead subscriptions sort early and can be many, so they go last.
        for (kind, subject) in now.difference(&before).collect::<Vec<_>>().into_iter().rev().take(MAX_LOGGED)
        {
            match *kind {
                "retention_unknown" => tracing::info!(kind, subject, "drift appeared; see /admin/drift"),
                _ => tracing::warn!(kind, subject, "drift appeared; see /admin/drift"),
            }
        }
        // A finding stays open if this pass could not check it.
        let was_seen = |kind: &str| match kind {
            "dead_subscription" => !self.is_catalog_empty,
            "ghost_topic" => !self.is_catalog_empty && self.reason.is_none(),
            "empty_catalog" => !self.is_catalog_empty || self.reason.is_none(),
            _ => self.reason.is_none(),
        };
        for (kind, subject) in before.difference(&now).filter(|(kind, _)| was_seen(kind)).take(MAX_LOGGED) {
            tracing::info!(kind, subject, "drift cleared");
        }
    }
}

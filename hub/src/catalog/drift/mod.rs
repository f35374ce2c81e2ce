//! The reconciler compares the broker's topics, the catalog, the subscriptions and the tenants. It only reads.

mod broker;
mod report;
mod retention;

use std::{sync::Arc, time::Instant};

use chrono::Utc;
pub use report::Drift;
use tokio::runtime::Handle;

use self::{
    report::{DeadSubscription, GhostTopic, UnreadTopic, UnservedTenant},
    retention::{Topic, UnknownRetention},
};
use super::{Catalog, Snapshot};
use crate::{
    config::Config,
    store::{
        Result, bounded,
        lanes::selections::{SubscribedTypes, TypesAndSource},
    },
};

const PAGE: i64 = 200;

/// Beyond these, dead subscriptions are only counted.
const MAX_DEAD: usize = 1000;
const MAX_UNSERVED: usize = 1000;
const MAX_TYPES: usize = 20;

impl Catalog {
    /// Compares them now. Callers that wait at the same time share one pass, which begins after they called.
    pub async fn drift(&self) -> Result<Arc<Drift>> {
        if !self.config.producers.reconciles {
            let reason = Some("the reconciler is off (STREAMING_HUB_RECONCILER_ENABLED)".into());
            return Ok(Arc::new(Drift { reason, ..Drift::default() }));
        }
        let asked = Instant::now();
        let mut last_pass = self.drift.lock().await;
        if let Some((_, drift)) = last_pass.as_ref().filter(|(began, _)| *began >= asked) {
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
            unserved_tenants: Some(self.unserved_tenants().await?),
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
                let unread = snapshot.unread_topics(|name| topics.iter().any(|topic| topic.name == name));
                drift.unread_topics =
                    Some(unread.map(|(source, topic)| UnreadTopic { source, topic }).collect());
                let ghosts = topics.into_iter().filter(|topic| !snapshot.has_topic(&topic.name));
                drift.ghost_topics = Some(ghosts.map(|topic| GhostTopic { topic: topic.name }).collect());
            }
            Err(reason) => drift.reason = Some(reason),
        }
        drift.measure(&self.meter, self.config.reads_kafka());
        drift.log_changes(last_pass.as_ref().map(|(_, last)| &**last));
        Ok(last_pass.insert((began, drift.into())).1.clone())
    }

    pub fn undescribed_topics(&self) -> Vec<String> {
        self.undescribed.read().clone()
    }

    async fn topics(&self) -> std::result::Result<Vec<Topic>, String> {
        let (config, runtime) = (self.config.clone(), Handle::current());
        let no_client = "this replica has no Kafka client";
        if !config.kafka.enabled {
            return Err(format!("{no_client}: STREAMING_HUB_KAFKA_ENABLED is false"));
        } else if !config.reads_kafka() {
            return Err(format!("{no_client}: its role is delivery, so ask one that ingests"));
        }
        match tokio::task::spawn_blocking(move || broker::describe_topics(&config, &runtime)).await {
            Ok(topics) => topics.map_err(|error| format!("the broker could not be asked: {error}")),
            Err(_) => Err("the broker's answer could not be read".into()),
        }
    }

    async fn unserved_tenants(&self) -> Result<Vec<UnservedTenant>> {
        let Config { tenancy, platform, .. } = &*self.config;
        let only_tenant = (!tenancy.multi_tenant).then_some(&tenancy.tenant);
        // System events that name no tenant are stored under the empty name, which this leaves out.
        let (mut unserved, mut after) = (Vec::new(), String::new());
        while unserved.len() < MAX_UNSERVED {
            let page = bounded(self.store.tenants_with_events(
                &after,
                PAGE,
                only_tenant,
                platform.manager.is_some(),
            ))
            .await?;
            let Some((last, _)) = page.last() else { break };
            after.clone_from(last);
            for (tenant, _) in page.into_iter().filter(|(_, is_served)| !is_served) {
                let events = bounded(self.store.events_of_last_week(&tenant)).await?;
                unserved.extend((events > 0).then_some(UnservedTenant { tenant, events }));
            }
        }
        unserved.truncate(MAX_UNSERVED);
        Ok(unserved)
    }

    async fn dead_subscriptions(&self, snapshot: &Snapshot) -> Result<(Vec<DeadSubscription>, usize)> {
        let judge = |SubscribedTypes { id, tenant, selects, .. }: SubscribedTypes| {
            let TypesAndSource { name, types, source } = selects?;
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
}

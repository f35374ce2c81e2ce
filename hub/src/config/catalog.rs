//! Manifests, event schemas, the reconciler and dead letters; and which topic is read as what.

use std::time::Duration;

use url::Url;

use super::{
    Config, Env, TopicRule,
    env::{at_least, between, settings},
    values::{Setting, choice},
};
use crate::subscription::PluginName;

const TENTH: Duration = Duration::from_millis(100);

choice!(SchemaValidation { Off = "off", Observe = "observe", Enforce = "enforce" });

settings!(Producers {
    /// Comma-separated URLs of manifests. Replicas that ingest poll them, one replica at a time.
    sources: Vec<Url> = "STREAMING_HUB_MANIFEST_SOURCES" or "",
    /// How often each is polled. One that failed is tried again within 30 s.
    refresh: Duration = "STREAMING_HUB_MANIFEST_REFRESH_INTERVAL" or "300" if at_least(TENTH),
    /// The time to fetch a manifest. Its `dataSchema`s together get as long again.
    timeout: Duration = "STREAMING_HUB_MANIFEST_TIMEOUT" or "10s" if between(TENTH, Duration::from_secs(300)),
    /// Comma-separated names of the operator's plugins that check every manifest.
    validators: Vec<PluginName> = "STREAMING_HUB_MANIFEST_VALIDATORS" or "",
    /// The estimated memory of the whole catalog on one replica, in bytes. A manifest that would
    /// exceed it is refused.
    catalog_bytes: u64 = "STREAMING_HUB_MAX_CATALOG_BYTES" or "67108864" if between(1024, 1 << 40),
    /// `off`; `observe` counts and logs events that break their schema; `enforce` rejects them.
    validation: SchemaValidation = "STREAMING_HUB_SCHEMA_VALIDATION" or "observe",
    /// Compare the broker's topics, the catalog and the subscriptions, and report drift.
    reconciles: bool = "STREAMING_HUB_RECONCILER_ENABLED" or "true",
    /// How often.
    reconcile_every: Duration = "STREAMING_HUB_RECONCILER_INTERVAL" or "300" if at_least(TENTH),
});

settings!(DeadLetters {
    /// Comma-separated names, or patterns that start with `^`. Unset, the `.dlq` of each of `KAFKA_TOPICS`.
    topics: Vec<TopicRule> = "STREAMING_HUB_DLQ_TOPICS" or "",
    /// Their consumer group; `streaming-hub-dlq.<ENV>` if unset. Never share it with another hub.
    group: Option<String> = "STREAMING_HUB_DLQ_GROUP" or "",
    /// How long a dead letter is kept.
    retention: Duration = "STREAMING_HUB_DLQ_RETENTION" or "168h" if at_least(Duration::from_secs(1)),
    /// How often older ones are deleted.
    prune_every: Duration = "STREAMING_HUB_DLQ_PRUNE_INTERVAL" or "1h" if at_least(TENTH),
});

impl Setting for PluginName {
    fn parse(text: &str) -> Result<Self, String> {
        text.parse()
    }
}

fn is_never_read(topic: &str) -> bool {
    topic.ends_with(".commands") || topic.starts_with("__")
}

fn any_matches(rules: &[TopicRule], topic: &str) -> bool {
    rules.iter().any(|rule| rule.matches(topic))
}

/// The topics that the rules spell out.
pub fn named_topics(rules: &[TopicRule]) -> impl Iterator<Item = &String> {
    rules.iter().filter_map(|rule| match rule {
        TopicRule::Name(name) => Some(name),
        TopicRule::Pattern(_) => None,
    })
}

impl Config {
    pub fn events_group(&self) -> String {
        self.kafka.group.clone().unwrap_or_else(|| format!("streaming-hub.{}", self.service.environment))
    }

    pub fn dead_letters_group(&self) -> String {
        let default = || format!("streaming-hub-dlq.{}", self.service.environment);
        self.dead_letters.group.clone().unwrap_or_else(default)
    }

    pub fn is_events_topic(&self, topic: &str) -> bool {
        let is_dead_letters =
            topic.ends_with(".dlq") || named_topics(&self.dead_letters.topics).any(|name| name == topic);
        any_matches(&self.kafka.topics, topic) && !is_dead_letters && !is_never_read(topic)
    }

    /// No topic is both, so a wide pattern here takes nothing away from the events.
    pub fn is_dead_letters_topic(&self, topic: &str) -> bool {
        let facts = &self.kafka.topics;
        let is_wanted = match &self.dead_letters.topics[..] {
            [] => topic
                .strip_suffix(".dlq")
                .is_some_and(|base| any_matches(facts, base) || any_matches(facts, topic)),
            rules => any_matches(rules, topic),
        };
        is_wanted && !self.is_events_topic(topic) && !is_never_read(topic)
    }

    pub(super) fn check_groups(&self, env: &mut Env) {
        if self.reads_kafka() && self.events_group() == self.dead_letters_group() {
            env.problem("STREAMING_HUB_DLQ_GROUP", "must differ from STREAMING_HUB_KAFKA_GROUP");
        }
    }
}

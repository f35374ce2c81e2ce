//! Manifests, event schemas, the reconciler and dead letters.

use std::time::Duration;

use url::Url;

use super::{
    TopicRule,
    env::{at_least, between, settings},
    values::choice,
};
use crate::subscription::PluginName;

const TENTH: Duration = Duration::from_millis(100);

choice!(SchemaValidation { Off = "off", Observe = "observe", Enforce = "enforce" });

settings!(Producers {
    /// Comma-separated URLs of manifests. Replicas that ingest poll them, one replica at a time.
    sources: Vec<Url> = "STREAMING_HUB_MANIFEST_SOURCES" or "",
    /// How often each is polled. One that failed is tried again within 30 s.
    refresh: Duration = "STREAMING_HUB_MANIFEST_REFRESH_INTERVAL" or "300" if at_least(TENTH),
    /// How long fetching a manifest may take. Its `dataSchema`s together may take as long again.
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
    /// How often to check for drift.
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

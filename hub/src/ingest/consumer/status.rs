//! What is known of one consumer, for readiness and metrics.

use std::collections::{BTreeMap, BTreeSet};

use crate::event::kafka::Partition;

#[derive(Clone, Default)]
pub struct Status {
    /// A broker has answered since the consumer started, or last died.
    pub has_connected: bool,
    /// Why the last request for metadata failed, or why the consumer stopped.
    pub error: Option<String>,
    /// The last error that librdkafka reported, which usually has the cause.
    pub client_error: Option<String>,
    pub followed: Vec<String>,
    pub missing: Vec<String>,
    pub denied: Denied,
    /// Records that the group has yet to store, by topic.
    pub lag: BTreeMap<String, u64>,
    /// The partitions that have records to read and have not moved for `KAFKA_STALL_TIMEOUT`, with the
    /// offset at which each stands.
    pub stalled: BTreeMap<Partition, i64>,
    /// The partitions that some consumer other than this database's hub reads in our group.
    pub read_by_others: BTreeSet<Partition>,
}

/// What the broker's ACLs refuse. An entry stays until the broker has allowed the same thing.
#[derive(Clone, Default)]
pub struct Denied {
    pub group: bool,
    pub describe: BTreeSet<String>,
    pub read: BTreeSet<String>,
    /// As the reconciler last found it.
    pub describe_configs: Vec<String>,
}

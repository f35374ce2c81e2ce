//! What a consumer's threads and callbacks share: its topics, its group and its status.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use rdkafka::{
    error::{KafkaError, RDKafkaErrorCode},
    topic_partition_list::TopicPartitionListElem,
};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::{
    position::{Commit, Mark},
    status::Status,
};
use crate::{
    config::{Config, named_topics},
    event::kafka::Partition,
    ingest::Ingest,
    kafka::offsets,
    parts::Parts,
    store::{self, bounded, until_ok},
};

/// A replica runs one consumer of each kind, each in a group of its own.
#[derive(Clone, Copy, PartialEq)]
pub enum ConsumerKind {
    Events,
    DeadLetters,
}

pub struct ConsumerShared {
    pub parts: Parts,
    pub ingest: Ingest,
    pub kind: ConsumerKind,
    pub group: String,
    pub status: Arc<Mutex<Status>>,
    /// Each partition's unmarked commit, if it had one when this consumer first saw it.
    pub first_seen: Mutex<HashMap<Partition, Option<i64>>>,
    /// Cancelled at shutdown, and also when a failover replaces the store.
    pub stop: CancellationToken,
    pub runtime: Handle,
}

impl ConsumerShared {
    pub fn wants(&self, topic: &str) -> bool {
        match self.kind {
            ConsumerKind::Events => self.parts.config.is_events_topic(topic),
            ConsumerKind::DeadLetters => self.parts.config.is_dead_letters_topic(topic),
        }
    }

    /// The topics that should exist: those that the settings name, and the `.dlq` of each `listed` events topic.
    pub fn expected<'a>(&self, listed: impl Iterator<Item = &'a str>) -> BTreeSet<String> {
        let Config { kafka, dead_letters, .. } = &*self.parts.config;
        match self.kind {
            ConsumerKind::Events => named_topics(&kafka.topics).cloned().collect(),
            ConsumerKind::DeadLetters => {
                let events = listed.filter(|topic| self.parts.config.is_events_topic(topic));
                let beside = events.map(|topic| format!("{topic}.dlq")).filter(|topic| self.wants(topic));
                beside.chain(named_topics(&dead_letters.topics).cloned()).collect()
            }
        }
    }

    /// Reads the group's commit in a partition. Kafka lets an operator reset a group only while it has no members, so
    /// an unmarked commit that appears later is another program's.
    pub fn commit_in(&self, element: &TopicPartitionListElem<'_>, database: Uuid) -> Option<Commit> {
        let commit =
            offsets::number(element).map(|offset| Commit::read(offset, element.metadata(), database));
        let unmarked = commit.filter(|commit| commit.mark == Mark::None).map(|commit| commit.offset);
        let first = *self.first_seen.lock().entry(offsets::partition(element)).or_insert(unmarked);
        match unmarked {
            Some(offset) if unmarked != first => Some(Commit { offset, mark: Mark::Theirs }),
            _ => commit,
        }
    }

    /// Records it in the status if the error says that the ACLs refuse the group.
    pub fn note_denial(&self, error: &KafkaError) {
        if error.rdkafka_error_code() == Some(RDKafkaErrorCode::GroupAuthorizationFailed) {
            self.status.lock().denied.group = true;
        }
    }

    /// Blocks on `work`. If the store is replaced first, it returns `None`, and no offset may be committed.
    pub fn wait_for<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.runtime.block_on(self.parts.store.replaced().run_until_cancelled(work))
    }

    /// Repeats a read from Postgres until it succeeds. Returns `None` if the consumer is stopped first.
    pub fn retry<T, F: Future<Output = store::Result<T>>>(&self, call: impl Fn() -> F) -> Option<T> {
        let read = until_ok("read Kafka's offsets", || bounded(call()));
        self.runtime.block_on(self.stop.run_until_cancelled(read))
    }

    pub fn sleep(&self, until: &CancellationToken, at_most: Duration) {
        self.runtime.block_on(async { _ = tokio::time::timeout(at_most, until.cancelled()).await });
    }
}

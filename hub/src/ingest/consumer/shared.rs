//! What a consumer's threads and callbacks share: its topics, its group and its status.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use parking_lot::Mutex;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::status::Status;
use crate::{
    config::{Config, named_topics},
    ingest::Ingest,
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

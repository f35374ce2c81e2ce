//! Watches the broker for the topics that a consumer should follow, and measures the group's progress.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Instant,
};

use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{CommitMode, Consumer},
    error::RDKafkaErrorCode,
    metadata::MetadataTopic,
};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::{
    context::{CALL_TIMEOUT, Client},
    position::Mark,
    shared::{ConsumerKind, ConsumerShared},
};
use crate::{config::Start, event::kafka::Partition, kafka::offsets, store::bounded};

/// How many unlisted topics one refresh asks for by name.
const ASKED_BY_NAME: usize = 8;

pub struct Watcher<'a> {
    shared: &'a ConsumerShared,
    client: &'a Client,
    database: Uuid,
    subscribed: Option<BTreeSet<String>>,
    /// The unlisted topics that are still to be asked for in this round.
    to_ask: VecDeque<String>,
    /// For each partition with records to read, its committed offset and when that last moved.
    last_moved: BTreeMap<Partition, (i64, Instant)>,
}

impl<'a> Watcher<'a> {
    pub fn new(shared: &'a ConsumerShared, client: &'a Client, database: Uuid) -> Self {
        let (subscribed, to_ask, last_moved) = Default::default();
        Self { shared, client, database, subscribed, to_ask, last_moved }
    }

    pub fn run(&mut self, until: &CancellationToken) {
        while !until.is_cancelled() {
            let error = self.refresh().err();
            self.shared.status.lock().error = error.map(|error| error.to_string());
            self.shared.sleep(until, self.shared.parts.config.kafka.discovery);
        }
    }

    /// Patterns are resolved here and not by librdkafka, so that an excluded topic is never joined.
    fn refresh(&mut self) -> anyhow::Result<()> {
        let shared = self.shared;
        let metadata = self.client.fetch_metadata(None, CALL_TIMEOUT)?;
        let listed = metadata.topics().iter().filter(|topic| {
            let error = topic.error().map(RDKafkaErrorCode::from);
            error != Some(RDKafkaErrorCode::UnknownTopicOrPartition)
        });
        let (refused, listed): (Vec<_>, Vec<_>) = listed.partition(|topic| is_refused(topic));
        let (mut topics, mut partitions) = (BTreeSet::new(), TopicPartitionList::new());
        for topic in listed.iter().filter(|topic| shared.wants(topic.name())) {
            topics.insert(topic.name().to_owned());
            topic.partitions().iter().for_each(|part| _ = partitions.add_partition(topic.name(), part.id()));
        }

        let expected = shared.expected(listed.iter().map(|topic| topic.name()));
        let mut unlisted = expected.clone();
        unlisted
            .extend(refused.iter().map(|topic| topic.name().to_owned()).filter(|name| shared.wants(name)));
        let refused = self.find_refused(unlisted, &topics);
        let missing = expected.into_iter().filter(|name| !topics.contains(name) && !refused.contains(name));
        let describe_configs = shared.parts.catalog.undescribed_topics();
        {
            let mut status = shared.status.lock();
            (status.has_connected, status.missing) = (true, missing.collect());
            status.followed = topics.iter().cloned().collect();
            (status.denied.describe, status.denied.describe_configs) = (refused, describe_configs);
        }

        if self.subscribed.is_none() && shared.parts.config.kafka.start == Start::Latest && !topics.is_empty()
        {
            self.skip_history(&partitions).inspect_err(|error| {
                error.downcast_ref().into_iter().for_each(|error| self.shared.note_denial(error))
            })?;
        }
        if self.subscribed.as_ref() != Some(&topics) {
            let what = if shared.kind == ConsumerKind::Events { "topics" } else { "dead letters" };
            tracing::info!(group = shared.group, ?topics, "following {what}");
            match topics.is_empty() {
                true => self.client.unsubscribe(),
                false => self.client.subscribe(&topics.iter().map(String::as_str).collect::<Vec<_>>())?,
            }
            self.subscribed = Some(topics);
        }
        self.measure(&partitions)
    }

    /// The broker leaves a topic out of its list if we may not describe it, and says so only when asked
    /// for it by name. So this asks for those that are `expected`, and those that have left the list.
    fn find_refused(
        &mut self,
        mut expected: BTreeSet<String>,
        listed: &BTreeSet<String>,
    ) -> BTreeSet<String> {
        let mut refused = self.shared.status.lock().denied.describe.clone();
        refused.retain(|name| !listed.contains(name));
        for gone in self.subscribed.iter().flat_map(|subscribed| subscribed.difference(listed)) {
            self.to_ask.push_front(gone.clone());
        }
        if self.to_ask.is_empty() {
            expected.extend(refused.iter().cloned());
            self.to_ask.extend(expected.difference(listed).cloned());
        }
        for _ in 0..ASKED_BY_NAME {
            let Some(name) = self.to_ask.front() else { break };
            let Ok(metadata) = self.client.fetch_metadata(Some(name), CALL_TIMEOUT) else { break };
            match metadata.topics().iter().any(is_refused) {
                true => refused.insert(name.clone()),
                false => refused.remove(name),
            };
            self.to_ask.pop_front();
        }
        refused
    }

    /// Starts a new group at the end by committing the end. Resetting to `latest` instead would also
    /// skip the first records of every topic that appears later.
    fn skip_history(&self, partitions: &TopicPartitionList) -> anyhow::Result<()> {
        let ConsumerShared { parts, group, runtime, .. } = self.shared;
        let committed = self.client.committed_offsets(partitions.clone(), CALL_TIMEOUT)?;
        // A group whose topics were all recreated has no commit either, but it is not new.
        if offsets::numbers(&committed).is_empty()
            && runtime.block_on(bounded(parts.store.offsets(group)))?.is_empty()
        {
            let ends = offsets::edges(self.client, partitions, Offset::End, CALL_TIMEOUT)?;
            self.client.commit(&ends, CommitMode::Sync)?;
        }
        Ok(())
    }

    /// Finds the lag and the stalled partitions of the whole group, so that one with no owner shows too.
    fn measure(&mut self, partitions: &TopicPartitionList) -> anyhow::Result<()> {
        let mut foreign = BTreeSet::new();
        let (mut lag, mut last_moved, now) = (BTreeMap::new(), BTreeMap::new(), Instant::now());
        if partitions.count() > 0 {
            let logs = offsets::logs(self.client, partitions, CALL_TIMEOUT)?;
            let commits = self.client.committed_offsets(partitions.clone(), CALL_TIMEOUT)?;
            let mut committed = offsets::numbers(&commits);
            foreign = self.read_by_others(&commits);
            if !foreign.is_empty() {
                // What another consumer has read, this database still lacks.
                let ConsumerShared { parts, group, runtime, .. } = self.shared;
                let rows = runtime.block_on(bounded(parts.store.offsets(group)))?;
                let own = |partition| rows.get(partition).map_or(0, |row| row.next);
                committed.extend(foreign.iter().map(|partition| (partition.clone(), own(partition))));
            }
            for (partition, log) in logs {
                let next = committed.get(&partition).copied().unwrap_or(log.start);
                let unread = (log.end - next.max(log.start)).max(0) as u64;
                *lag.entry(partition.topic.clone()).or_default() += unread;
                if unread > 0 {
                    let before = self.last_moved.get(&partition).filter(|(offset, _)| *offset == next);
                    last_moved.insert(partition, before.copied().unwrap_or((next, now)));
                }
            }
        }
        self.last_moved = last_moved;
        let timeout = self.shared.parts.config.kafka.stall_timeout;
        let stalled = self.last_moved.iter().filter(|(_, (_, since))| now - *since >= timeout);
        let mut status = self.shared.status.lock();
        status.stalled = stalled.map(|(partition, (offset, _))| (partition.clone(), *offset)).collect();
        (status.lag, status.read_by_others) = (lag, foreign);
        Ok(())
    }

    fn read_by_others(&self, commits: &TopicPartitionList) -> BTreeSet<Partition> {
        let is_foreign = |element: &_| {
            self.shared.commit_in(element, self.database).is_some_and(|commit| commit.mark == Mark::Theirs)
        };
        commits
            .elements()
            .into_iter()
            .filter(is_foreign)
            .map(|element| offsets::partition(&element))
            .collect()
    }
}

fn is_refused(topic: &MetadataTopic) -> bool {
    topic.error().map(RDKafkaErrorCode::from) == Some(RDKafkaErrorCode::TopicAuthorizationFailed)
}

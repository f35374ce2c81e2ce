//! The partitions that a consumer owns: taking them, pausing them and giving them up.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::{Duration, Instant},
};

use opentelemetry::KeyValue;
use rdkafka::{Offset, TopicPartitionList, consumer::Consumer, error::KafkaResult};
use uuid::Uuid;

use super::{
    context::{CALL_TIMEOUT, Client, Rebalance},
    deferred::Deferred,
    position::{Commit, Mark, Position},
    topic_ids::topic_ids,
};
use crate::{
    event::kafka::{Partition, Record},
    ingest::records::Stop,
    kafka::offsets,
    store::events::offsets::StoredOffset,
};

/// How long a partition waits at an event that cannot be matched, and at a damaged batch.
const RETRY_UNMATCHED: Duration = Duration::from_secs(1);
const RETRY_DAMAGED: Duration = Duration::from_secs(5);

pub struct Assignment<'a> {
    client: &'a Client,
    database: Uuid,
    pub positions: BTreeMap<Partition, Position>,
    /// When each paused partition resumes. It is then fetched again from its position.
    paused: HashMap<Partition, Instant>,
    /// A partition that is here stays paused until its task has ended.
    pub deferred: Deferred,
}

impl<'a> Assignment<'a> {
    pub fn new(client: &'a Client, database: Uuid) -> Self {
        Self {
            client,
            database,
            positions: BTreeMap::new(),
            paused: HashMap::new(),
            deferred: Deferred::default(),
        }
    }

    /// Asks the broker for the group's committed offset in each partition.
    pub fn commits(
        &self,
        partitions: TopicPartitionList,
        timeout: Duration,
    ) -> KafkaResult<Vec<(Partition, KafkaResult<Option<Commit>>)>> {
        if partitions.count() == 0 {
            return Ok(Vec::new());
        }
        let found = self.client.committed_offsets(partitions, timeout)?;
        let commits = found.elements().into_iter().map(|element| {
            let commit = || self.client.context().shared.commit_in(&element, self.database);
            (offsets::partition(&element), element.error().map(|()| commit()))
        });
        Ok(commits.collect())
    }

    pub fn topic_ids(&self, of: &[Partition], timeout: Duration) -> KafkaResult<HashMap<String, Uuid>> {
        topic_ids(self.client, BTreeSet::from_iter(of.iter().map(|partition| &*partition.topic)), timeout)
    }

    /// Starts reading these partitions. `rows` are the offsets that Postgres has for them.
    pub fn assign(
        &mut self,
        list: TopicPartitionList,
        rows: &HashMap<Partition, StoredOffset>,
    ) -> KafkaResult<()> {
        // The ids are read first. If a topic is made again meanwhile, its row then does not count later.
        let partitions = Vec::from_iter(list.elements().iter().map(offsets::partition));
        let ids = self.topic_ids(&partitions, CALL_TIMEOUT)?;
        let mut starts = TopicPartitionList::new();
        for (partition, commit) in self.commits(list, CALL_TIMEOUT)? {
            let (Partition { topic, number }, commit) = (&partition, commit?);
            let row = rows.get(&partition).copied();
            let position = Position::assigned(commit, row, ids.get(topic).copied());
            let is_another_topic =
                row.and_then(|row| row.topic_id).zip(ids.get(topic)).is_some_and(|(old, new)| old != *new);
            match (commit, row, position.next()) {
                _ if is_another_topic => {
                    self.note_restart(&partition, "the topic was made again; reading the new one")
                }
                (Some(Commit { offset: from, mark: Mark::Theirs }), _, to) => {
                    tracing::warn!(
                        topic,
                        partition = number,
                        from,
                        to,
                        "another hub or program has read in this group"
                    );
                }
                (Some(Commit { offset: from, .. }), _, Some(to)) if to < from => {
                    tracing::warn!(topic, partition = number, from, to, "rewinding to what Postgres holds");
                }
                (_, Some(StoredOffset { next: from, .. }), Some(to)) if from < to => {
                    tracing::warn!(
                        topic,
                        partition = number,
                        from,
                        to,
                        "skipping ahead, since the group was moved"
                    );
                    self.count("streaming_hub_consumer_skipped_records_total", topic, (to - from) as u64);
                }
                _ => {}
            }
            starts.add_partition_offset(topic, *number, start(&position))?;
            self.positions.insert(partition, position);
        }
        Rebalance::Assign(starts).apply(self.client)
    }

    pub fn revoke(&mut self, list: TopicPartitionList) -> KafkaResult<()> {
        for partition in list.elements().iter().map(offsets::partition) {
            self.positions.remove(&partition);
            self.deferred.cancel(&partition);
            if self.paused.remove(&partition).is_some() {
                // librdkafka would remember the pause if the partition came back.
                let _ = self.client.resume(&offsets::list([&partition]));
            }
        }
        Rebalance::Revoke(list).apply(self.client)
    }

    pub fn is_reading(&self, partition: &Partition) -> bool {
        self.positions.contains_key(partition) && !self.paused.contains_key(partition)
    }

    /// Moves the positions past a stored batch. A partition that stopped in it pauses there.
    pub fn advance(&mut self, records: &[Record], stops: &[Stop]) {
        for run in records.chunk_by(|a, b| a.shares_partition(b) && a.offset < b.offset) {
            let (first, last) = (&run[0], &run[run.len() - 1]);
            if let Some(position) = self.positions.get_mut(&first.topic_partition()) {
                position.note_read(first.offset);
                position.note_stored_before(last.offset + 1);
            }
        }
        for stop in stops {
            self.positions
                .entry(stop.partition.clone())
                .and_modify(|position| position.note_read(stop.offset));
            self.pause(stop.partition.clone(), RETRY_UNMATCHED);
            if stop.is_costly {
                self.deferred.start(&self.client.context().shared, records, stop);
            }
        }
    }

    /// Moves past the markers of transactions and past aborted records, which `poll` never returns.
    /// Every record that was polled must have been given to [`Self::advance`].
    pub fn skip_unreturned(&mut self) {
        let polled = self.client.position().map(|list| offsets::numbers(&list)).unwrap_or_default();
        for (partition, offset) in polled {
            if self.is_reading(&partition) {
                self.positions.entry(partition).and_modify(|position| position.note_stored_before(offset));
            }
        }
    }

    /// After a damaged batch librdkafka may skip records, and its error does not name the partition. So
    /// every partition is fetched again from its position, and the one that is nearest below `offset` pauses first.
    pub fn refetch_after_damage(&mut self, offset: Option<i64>) {
        self.skip_unreturned();
        let reading = self.positions.iter().filter(|(partition, _)| self.is_reading(partition));
        let reading =
            Vec::from_iter(reading.map(|(partition, at)| (partition.clone(), at.next().unwrap_or(0))));
        let nearest = reading.iter().map(|(_, next)| *next).filter(|next| Some(*next) <= offset).max();
        for (partition, next) in reading {
            let is_suspect = nearest.is_none_or(|nearest| next == nearest);
            self.pause(partition, if is_suspect { RETRY_DAMAGED } else { Duration::ZERO });
        }
    }

    /// What to commit for these partitions. It leaves out one whose row has not been written.
    pub fn commit_list<'p>(&self, partitions: impl Iterator<Item = &'p Partition>) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        for partition in partitions {
            if let Some(commit) = self.positions.get(partition).and_then(Position::commit) {
                let mut element = list.add_partition(&partition.topic, partition.number);
                element.set_metadata(commit.metadata(self.database));
                let _ = element.set_offset(Offset::Offset(commit.offset));
            }
        }
        list
    }

    /// Fetches a partition again, after its position has been set back to the start of its log. What was unread in
    /// the old log is gone, and cannot be counted.
    pub fn restart(&mut self, partition: &Partition, why: &str) {
        self.note_restart(partition, why);
        self.pause(partition.clone(), Duration::ZERO);
    }

    fn note_restart(&self, partition: &Partition, why: &str) {
        tracing::warn!(topic = partition.topic, partition = partition.number, "{why}");
        self.count("streaming_hub_consumer_restarts_total", &partition.topic, 1);
    }

    fn count(&self, metric: &'static str, topic: &str, amount: u64) {
        let counter = self.client.context().shared.parts.meter.u64_counter(metric).build();
        counter.add(amount, &[KeyValue::new("topic", topic.to_owned())]);
    }

    fn pause(&mut self, partition: Partition, time: Duration) {
        // Should this fail, the partition's records are dropped, and read again after the seek.
        let _ = self.client.pause(&offsets::list([&partition]));
        self.deferred.cancel(&partition);
        self.paused.insert(partition, Instant::now() + time);
    }

    pub fn resume_due(&mut self) {
        for (partition, (records, stops)) in self.deferred.take_finished() {
            self.paused.insert(partition, Instant::now());
            self.advance(&records, &stops);
        }
        let now = Instant::now();
        let due = self.paused.extract_if(|partition, until| *until <= now && !self.deferred.has(partition));
        for (partition, _) in Vec::from_iter(due) {
            let Some(position) = self.positions.get(&partition) else { continue };
            let sought = self.client.seek(&partition.topic, partition.number, start(position), CALL_TIMEOUT);
            if let Err(error) = sought.and_then(|()| self.client.resume(&offsets::list([&partition]))) {
                tracing::debug!(%partition, %error, "a partition could not be resumed yet");
                self.paused.insert(partition, now + RETRY_UNMATCHED);
            }
        }
    }
}

fn start(position: &Position) -> Offset {
    position.next().map_or(Offset::Beginning, Offset::Offset)
}

//! Writes a consumer's positions: first to Postgres, and then to the group.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use opentelemetry::{KeyValue, metrics::Counter};
use rdkafka::{
    consumer::{CommitMode, Consumer},
    error::{KafkaError, RDKafkaErrorCode},
};

use super::{assignment::Assignment, context::Client, position::LogCheck, shared::ConsumerShared};
use crate::{
    event::kafka::Partition,
    kafka::offsets,
    store::{bounded, events::offsets::OffsetRow},
};

/// Azure Event Hubs allows four commits a second for each partition.
const COMMIT_EVERY: Duration = Duration::from_millis(350);

/// Short, because no record is stored meanwhile. A call that fails is made again later.
const CALL_TIMEOUT: Duration = Duration::from_secs(2);
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(5);

pub struct Committer<'a> {
    shared: &'a ConsumerShared,
    client: &'a Client,
    lost: Counter<u64>,
    next_commit: Instant,
    /// When a commit next also reads the idle partitions' offsets, and tries the ACLs that were missing.
    next_full_check: Instant,
    next_log_check: Instant,
    /// The broker has refused a fetch, without saying of which topic.
    pub suspects_topics: bool,
    is_failing: bool,
}

impl<'a> Committer<'a> {
    pub fn new(shared: &'a ConsumerShared, client: &'a Client) -> Self {
        let now = Instant::now();
        Self {
            shared,
            client,
            lost: shared.parts.meter.u64_counter("streaming_hub_consumer_lost_records_total").build(),
            next_commit: now,
            next_full_check: now,
            next_log_check: now,
            suspects_topics: false,
            is_failing: false,
        }
    }

    pub fn commit_if_due(&mut self, assignment: &mut Assignment<'_>) {
        if Instant::now() >= self.next_commit {
            self.commit(assignment);
        }
    }

    /// Does not wait for the group's answer. The next call sees whether the commit arrived.
    pub fn commit(&mut self, assignment: &mut Assignment<'_>) {
        let is_full_check = Instant::now() >= self.next_full_check;
        assignment.skip_unreturned();
        self.check_logs(assignment);
        self.save_rows(assignment);
        // The group is read last: a topic may be recreated while the rows are written, and our commit
        // would then hide the only sign of it.
        let answered = self.read_group(assignment, is_full_check);
        if !self.shared.parts.store.replaced().is_cancelled() {
            let behind = answered.iter().filter(|partition| !assignment.positions[*partition].is_committed());
            let commits = assignment.commit_list(behind);
            if commits.count() > 0 {
                let _ = self.client.commit(&commits, CommitMode::Async);
            }
            if is_full_check {
                self.probe_acls(assignment, &answered);
                self.next_full_check = Instant::now() + self.shared.parts.config.kafka.discovery;
            }
        }
        self.next_commit = Instant::now() + COMMIT_EVERY;
    }

    /// Asks the broker which offsets it has, for each partition that is new or whose offset was out of range.
    fn check_logs(&mut self, assignment: &mut Assignment<'_>) {
        for (partition, offset) in self.client.context().take_out_of_range() {
            assignment.positions.entry(partition).and_modify(|position| position.note_out_of_range(offset));
        }
        let unchecked = assignment.positions.iter().filter(|(_, position)| position.needs_log_check());
        let unchecked = Vec::from_iter(unchecked.map(|(partition, _)| partition.clone()));
        if unchecked.is_empty() || Instant::now() < self.next_log_check {
            return;
        }
        let answers = assignment.topic_ids(&unchecked, CALL_TIMEOUT).and_then(|ids| {
            offsets::logs(self.client, &offsets::list(&unchecked), CALL_TIMEOUT).map(|logs| (ids, logs))
        });
        let Ok((ids, logs)) = answers else {
            self.next_log_check = Instant::now() + ASK_AGAIN_AFTER;
            return;
        };
        for (partition, log) in logs {
            let Partition { topic, number } = &partition;
            let Some(position) = assignment.positions.get_mut(&partition) else { continue };
            position.note_topic_id(ids.get(topic).copied());
            match position.check_log(log) {
                LogCheck::Lost(offsets) => {
                    let (count, from) = (offsets.end - offsets.start, offsets.start);
                    tracing::error!(topic, partition = number, count, from, "records were deleted unread");
                    self.lost.add(count as u64, &[KeyValue::new("topic", topic.clone())]);
                }
                LogCheck::Shrunk => {
                    assignment.restart(&partition, "the partition has shrunk; reading it from its start");
                }
                LogCheck::Intact => {}
            }
        }
    }

    /// Returns the partitions whose commits were read. Only those may be committed, or a commit could
    /// hide that the topic has been recreated.
    fn read_group(&self, assignment: &mut Assignment<'_>, is_full_check: bool) -> Vec<Partition> {
        let denied = self.shared.status.lock().denied.clone();
        let due = assignment.positions.iter().filter(|(partition, position)| {
            is_full_check
                || !(position.is_committed() || denied.group || denied.read.contains(&partition.topic))
        });
        let commits = assignment.commits(offsets::list(due.map(|(partition, _)| partition)), CALL_TIMEOUT);
        let commits = commits.inspect_err(|error| self.shared.note_denial(error)).unwrap_or_default();
        let mut answered = Vec::new();
        for (partition, commit) in commits {
            let (Ok(commit), Some(position)) = (commit, assignment.positions.get_mut(&partition)) else {
                continue;
            };
            if position.note_group_commit(commit) {
                assignment.restart(&partition, "the topic was deleted; a new one is read from its start");
            }
            answered.push(partition);
        }
        answered
    }

    /// Writes the positions that have moved to Postgres.
    fn save_rows(&mut self, assignment: &mut Assignment<'_>) {
        let rows = Vec::from_iter(assignment.positions.iter().filter_map(|(partition, position)| {
            position.unsaved().map(|(offset, lost)| OffsetRow { partition: partition.clone(), offset, lost })
        }));
        if rows.is_empty() {
            return;
        }
        let ConsumerShared { parts, group, .. } = self.shared;
        match self.shared.wait_for(bounded(parts.store.save_offsets(group, &rows))) {
            Some(Ok(())) => {
                self.is_failing = false;
                for row in rows {
                    assignment.positions.entry(row.partition).and_modify(|position| position.note_saved());
                }
            }
            Some(Err(error)) if !std::mem::replace(&mut self.is_failing, true) => {
                tracing::warn!(%error, "could not store Kafka's offsets; trying again");
            }
            Some(Err(_)) | None => {}
        }
    }

    /// librdkafka reports a refused fetch once, and not that it is allowed again. A commit needs the same
    /// ACLs, Read on the group and on the topic, so repeating one shows whether they are there.
    fn probe_acls(&mut self, assignment: &Assignment<'_>, answered: &[Partition]) {
        use RDKafkaErrorCode::{GroupAuthorizationFailed, TopicAuthorizationFailed};
        let status = &self.shared.status;
        let owned = BTreeSet::from_iter(assignment.positions.keys().map(|partition| &partition.topic));
        let mut denied = status.lock().denied.clone();
        denied.read.retain(|topic| owned.contains(topic));
        let suspects_all = std::mem::take(&mut self.suspects_topics) || denied.group;
        for topic in owned {
            if !suspects_all && !denied.read.contains(topic) {
                continue;
            }
            let commits = assignment.commit_list(answered.iter().filter(|one| one.topic == *topic));
            match (commits.count() > 0).then(|| self.client.commit(&commits, CommitMode::Sync)) {
                Some(Ok(())) => {
                    denied.group = false;
                    denied.read.remove(topic);
                }
                Some(Err(KafkaError::ConsumerCommit(TopicAuthorizationFailed))) => {
                    denied.group = false;
                    denied.read.insert(topic.clone());
                }
                Some(Err(KafkaError::ConsumerCommit(GroupAuthorizationFailed))) => {
                    (denied.group, self.suspects_topics) = (true, true);
                }
                Some(Err(_)) | None => self.suspects_topics |= suspects_all,
            }
        }
        let mut status = status.lock();
        (status.denied.group, status.denied.read) = (denied.group, denied.read);
    }
}

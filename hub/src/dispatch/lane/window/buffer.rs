//! The jobs that a lane has in memory, and which of them their order allows to be sent.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ops::RangeBounds,
    time::Duration,
};

use crate::{
    event::Event,
    store::{Job, Retry, RetryChange, Timing, goes_alone},
    subscription::{BatchLimits, Ordering},
};

const MOST_JOBS: usize = 8192;

/// The bytes that a batch needs for each event beyond its attributes and its data.
const JSON_PER_EVENT: u64 = 12;

/// What becomes of a job when it leaves the buffer.
#[derive(Clone, Copy, PartialEq)]
pub enum Disposition {
    Settled,
    RetryIn(Duration),
    /// It waits in `delivery_retries`, with no due time, behind an earlier job of its subject.
    Parked,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Waiting,
    /// Of the jobs of a batch, only the first `is_counted` in `in_flight`.
    InFlight {
        is_counted: bool,
    },
    /// Its outcome is not committed yet. It still holds back the jobs behind it, so that after a
    /// crash only the latest job of a subject can be sent again.
    Recording {
        stays_owed: bool,
    },
}

struct Entry {
    job: Job,
    stage: Stage,
    /// It has a row in `delivery_retries`, or will with the next write. If not, the cursor waits for it.
    has_row: bool,
    queue: Option<i64>,
}

#[derive(Default)]
pub struct Buffer {
    ordering: Ordering,
    entries: BTreeMap<i64, Entry>,
    /// Jobs that must go one after another. Only the head of a queue can be ready, so under ordering
    /// two jobs of one subject are in flight together only if they are in one batch.
    queues: HashMap<i64, BTreeSet<i64>>,
    ready: BTreeSet<i64>,
    waiting: usize,
    in_flight: usize,
    bytes: usize,
}

impl Buffer {
    pub fn ordering(&self) -> Ordering {
        self.ordering
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// An empty buffer gives back the memory that its jobs took.
    pub fn shrink(&mut self) {
        if self.is_empty() {
            *self = Self { ordering: self.ordering, ..Self::default() };
        }
    }

    /// How many more jobs fit, if `capacity` may wait.
    pub fn free_places(&self, capacity: usize) -> usize {
        capacity.saturating_sub(self.waiting).min(MOST_JOBS.saturating_sub(self.entries.len()))
    }

    /// Sends under way. A batch is one.
    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// The size of the events that wait or are in flight. No other event is kept.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The jobs that wait, are in flight or are being recorded.
    pub fn jobs(&self) -> usize {
        self.entries.len()
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn job_mut(&mut self, sequence: i64) -> Option<&mut Job> {
        self.entries.get_mut(&sequence).map(|entry| &mut entry.job)
    }

    /// Whether later jobs may have to wait for this one.
    pub fn is_queued(&self, sequence: i64) -> bool {
        self.entries.get(&sequence).is_some_and(|entry| entry.queue.is_some())
    }

    pub fn with_rows(&self) -> impl Iterator<Item = i64> {
        self.entries.iter().filter(|(_, entry)| entry.has_row).map(|(sequence, _)| *sequence)
    }

    /// The jobs of this one's queue that are in flight and have no retry row.
    pub fn in_flight_without_row(&self, sequence: i64) -> Vec<i64> {
        let is_wanted = |entry: &Entry| matches!(entry.stage, Stage::InFlight { .. }) && !entry.has_row;
        self.queue_of(sequence, ..).filter(|other| is_wanted(&self.entries[other])).collect()
    }

    /// Whether the job went in a batch behind another of its queue that is still owed.
    pub fn is_batched_behind_owed(&self, sequence: i64) -> bool {
        let stage = |sequence| self.entries.get(&sequence).map(|entry| entry.stage);
        let is_owed = |earlier| stage(earlier) != Some(Stage::Recording { stays_owed: false });
        stage(sequence) == Some(Stage::InFlight { is_counted: false })
            && self.queue_of(sequence, ..sequence).rev().any(is_owed)
    }

    /// Those jobs of this one's queue that are in `range`.
    fn queue_of(&self, sequence: i64, range: impl RangeBounds<i64>) -> impl DoubleEndedIterator<Item = i64> {
        let queue = self.entries.get(&sequence).and_then(|entry| self.queues.get(&entry.queue?));
        queue.map(|queue| queue.range(range)).into_iter().flatten().copied()
    }

    pub fn stays_owed(&self, sequence: i64) -> bool {
        self.entries.get(&sequence).is_some_and(|entry| entry.stage == Stage::Recording { stays_owed: true })
    }

    /// The highest cursor at which every job passed has an outcome or a retry row, or gets one in the next write.
    pub fn safe_cursor(&self, read_position: i64) -> i64 {
        let is_open = |entry: &&Entry| !entry.has_row && !matches!(entry.stage, Stage::Recording { .. });
        let first_open = self.entries.values().find(is_open);
        first_open.map_or(read_position, |entry| read_position.min(entry.job.row.sequence - 1))
    }

    /// Returns false if the job is already here.
    pub fn add(&mut self, job: Job, has_row: bool) -> bool {
        let sequence = job.row.sequence;
        if self.entries.contains_key(&sequence) {
            return false;
        }
        self.waiting += 1;
        self.bytes += job.row.size as usize;
        self.entries.insert(sequence, Entry { job, stage: Stage::Waiting, has_row, queue: None });
        self.enqueue(sequence);
        true
    }

    fn enqueue(&mut self, sequence: i64) {
        let Some(entry) = self.entries.get_mut(&sequence) else { return };
        entry.queue = match self.ordering {
            Ordering::None => None,
            Ordering::Subject => entry.job.subject,
            Ordering::All => Some(0),
        };
        match entry.queue {
            Some(key) => {
                let queue = self.queues.entry(key).or_default();
                queue.first().map(|head| self.ready.remove(head));
                queue.insert(sequence);
                self.ready_head(key);
            }
            None if entry.stage == Stage::Waiting => _ = self.ready.insert(sequence),
            None => {}
        }
    }

    fn ready_head(&mut self, key: i64) {
        match self.queues.get(&key).and_then(BTreeSet::first) {
            Some(head) if self.entries[head].stage == Stage::Waiting => _ = self.ready.insert(*head),
            Some(_) => {}
            None => _ = self.queues.remove(&key),
        }
    }

    pub fn set_ordering(&mut self, ordering: Ordering) {
        if ordering == std::mem::replace(&mut self.ordering, ordering) {
            return;
        }
        self.queues.clear();
        self.ready.clear();
        for sequence in Vec::from_iter(self.entries.keys().copied()) {
            self.enqueue(sequence);
        }
    }

    /// Marks the earliest ready job as in flight, and returns it with its queue.
    pub fn start(&mut self) -> Option<(Job, Option<i64>)> {
        let sequence = self.ready.pop_first()?;
        self.mark_in_flight(sequence, true)
    }

    /// Starts the jobs that go in one batch with `first`, in order: those that are ready, and those that wait
    /// only for others in the batch.
    pub fn fill_batch(&mut self, first: i64, limits: BatchLimits) -> Vec<(Job, Option<i64>)> {
        let (mut batch, mut followers) = (Vec::new(), BTreeSet::new());
        // An estimate. The batch is split later if it turns out larger.
        let size = |job: &Job| {
            let size =
                |event: &Event| event.attributes_json().len() + event.data().map_or(0, |data| data.len());
            job.event.as_deref().map_or(0, size) as u64 + JSON_PER_EVENT
        };
        let (mut last, mut bytes) = (first, size(&self.entries[&first].job));
        while batch.len() as u64 + 1 < limits.max_events && !goes_alone(self.entries[&first].job.spent) {
            followers.extend(self.next_in_queue(last));
            let Some(&next) = self.ready.first().into_iter().chain(followers.first()).min() else { break };
            let job = &self.entries[&next].job;
            bytes += size(job);
            if bytes > limits.max_bytes || goes_alone(job.spent) {
                break;
            }
            self.ready.remove(&next);
            followers.remove(&next);
            batch.extend(self.mark_in_flight(next, false));
            last = next;
        }
        batch
    }

    /// The job that waits right behind this one. Both must be from the log, or both from `delivery_retries`:
    /// otherwise parked jobs could lie between them.
    fn next_in_queue(&self, sequence: i64) -> Option<i64> {
        let next = self.queue_of(sequence, sequence + 1..).next()?;
        let (entry, follower) = (&self.entries[&sequence], &self.entries[&next]);
        (entry.has_row == follower.has_row && follower.stage == Stage::Waiting).then_some(next)
    }

    fn mark_in_flight(&mut self, sequence: i64, is_counted: bool) -> Option<(Job, Option<i64>)> {
        let entry = self.entries.get_mut(&sequence)?;
        entry.stage = Stage::InFlight { is_counted };
        (self.waiting, self.in_flight) = (self.waiting - 1, self.in_flight + usize::from(is_counted));
        Some((entry.job.clone(), entry.queue))
    }

    /// The job's entry for `Progress::retries`, or `None` if it neither has a retry row nor needs one.
    pub fn row_change(&mut self, sequence: i64, disposition: Disposition) -> Option<RetryChange> {
        let Entry { job, has_row, .. } = self.entries.get_mut(&sequence)?;
        let row = |delay| {
            Some(Retry {
                job: job.row,
                delay,
                spent: job.spent,
                tried: job.tried,
                hold: None,
                timing: Timing::default(),
            })
        };
        let row = match disposition {
            Disposition::Settled if !*has_row => return None,
            Disposition::Settled => None,
            Disposition::RetryIn(delay) => row(Some(delay)),
            Disposition::Parked => row(None),
        };
        *has_row = true;
        Some((job.subject, row))
    }

    /// Drops the job's event. The job keeps its place in its queue until it is removed.
    pub fn conclude(&mut self, sequence: i64, disposition: Disposition) {
        let Some(Entry { job, stage, .. }) = self.entries.get_mut(&sequence) else { return };
        let stays_owed = disposition != Disposition::Settled;
        match std::mem::replace(stage, Stage::Recording { stays_owed }) {
            Stage::Waiting => self.waiting -= 1,
            Stage::InFlight { is_counted } => self.in_flight -= usize::from(is_counted),
            Stage::Recording { .. } => return,
        }
        self.ready.remove(&sequence);
        job.subject = job.subject.filter(|_| stays_owed);
        job.event = None;
        self.bytes -= job.row.size as usize;
    }

    /// Drops a job, and so readies the next of its queue.
    pub fn remove(&mut self, sequence: i64) {
        self.conclude(sequence, Disposition::Settled);
        if let Some(key) = self.entries.remove(&sequence).and_then(|entry| entry.queue) {
            self.queues.get_mut(&key).map(|queue| queue.remove(&sequence));
            self.ready_head(key);
        }
    }

    /// Drops the jobs that have not started. Returns the first of them that came from the log.
    pub fn drop_waiting(&mut self) -> Option<i64> {
        let waiting = self.entries.values().filter(|entry| entry.stage == Stage::Waiting);
        let waiting = Vec::from_iter(waiting.map(|entry| (entry.job.row.sequence, entry.has_row)));
        waiting.iter().for_each(|(sequence, _)| self.remove(*sequence));
        waiting.into_iter().find(|(_, has_row)| !has_row).map(|(sequence, _)| sequence)
    }

    /// Drops the jobs from `delivery_retries` that wait behind this one. Their rows stay as they are.
    pub fn drop_owed_followers(&mut self, sequence: i64) {
        let is_owed =
            |later: &i64| self.entries[later].stage == Stage::Waiting && self.entries[later].has_row;
        for follower in Vec::from_iter(self.queue_of(sequence, sequence + 1..).filter(is_owed)) {
            self.remove(follower);
        }
    }

    /// The jobs from the log that wait behind this one.
    pub fn followers(&self, sequence: i64) -> Vec<i64> {
        self.queue_of(sequence, sequence + 1..)
            .filter(|later| self.entries[later].stage == Stage::Waiting && !self.entries[later].has_row)
            .collect()
    }

    /// The first job of each queue in which others wait.
    pub fn heads_with_followers(&self) -> Vec<i64> {
        let is_waiting = |sequence: &i64| self.entries[sequence].stage == Stage::Waiting;
        let queues = self.queues.values().filter(|queue| queue.iter().skip(1).any(is_waiting));
        queues.filter_map(|queue| queue.first().copied()).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::{event::testing::event, store::JobRow};

    #[test]
    fn a_concluded_job_drops_its_event_and_keeps_its_place() {
        let (mut buffer, event) = (Buffer::default(), Arc::new(event(&[("subject", "a")])));
        for sequence in [1, 2] {
            let row = JobRow { sequence, size: 10, ..JobRow::default() };
            buffer.add(Job::new(row, Some(event.clone()), event.subject_hash()), false);
        }
        buffer.start();
        buffer.conclude(1, Disposition::RetryIn(Duration::ZERO));
        assert_eq!((buffer.bytes(), Arc::strong_count(&event)), (10, 2));
        buffer.set_ordering(Ordering::Subject);
        assert_eq!(buffer.followers(1), [2]);
    }
}

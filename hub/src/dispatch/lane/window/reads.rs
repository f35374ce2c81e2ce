//! Fills a lane's buffer: from ingest, from the log and from `delivery_retries`.
//!
//! Every job through [`Reads::position`] is in the buffer, is settled or has a retry row. The cursor relies on that.

use std::collections::VecDeque;

use tokio::time::Instant;

use super::{buffer::Buffer, call::StoreCall, gate::SendGate};
use crate::{
    store::{Checkpoint, Job, LogPage, ReadLimit, RetryPage},
    subscription::Ordering,
};

const READ_BYTES: usize = 4 << 20;

/// A read of the log looks at no more jobs than its bytes should hold, or this many if that is more: some
/// may be settled already, or smaller than the last.
const FEWEST_JOBS: usize = 16;

/// What is known of the lane's rows in `delivery_retries`.
#[derive(Clone, Copy, PartialEq)]
enum RetryRows {
    Unknown,
    Absent,
    /// With the time at which the first one that is not in the buffer falls due.
    Present(Option<Instant>),
}

pub struct Reads {
    position: i64,
    /// No job after this one has been read by this owner, or has anything recorded of it.
    highest_read: i64,
    tail: i64,
    retry_rows: RetryRows,
    /// The policy's `retry_generation` when the retries were last made due.
    done_retry_generation: i64,
    /// A guess at the size of the next jobs, by which a read reserves its bytes.
    job_size: usize,
    /// Jobs were dropped after the last read began. Its page would skip them, so it is ignored.
    is_stale: bool,
    /// Retries take turns with the log, so that neither starves.
    just_read_retries: bool,
}

impl Reads {
    pub fn new(&Checkpoint { cursor, done_retry_generation, .. }: &Checkpoint, tail: i64) -> Self {
        Self {
            position: cursor,
            highest_read: tail,
            tail,
            retry_rows: RetryRows::Unknown,
            done_retry_generation,
            job_size: 4096,
            is_stale: false,
            just_read_retries: false,
        }
    }

    /// For a lane that was just claimed, if no job is owed and nothing has happened to any after the cursor. It then has
    /// no retries to read, and may take from ingest the jobs that came before the claim.
    pub fn start_clear(&mut self) {
        (self.highest_read, self.retry_rows) = (self.position, RetryRows::Absent);
    }

    pub fn position(&self) -> i64 {
        self.position
    }

    pub fn tail(&self) -> i64 {
        self.tail
    }

    pub fn raise_tail(&mut self, tail: i64) {
        self.tail = self.tail.max(tail);
    }

    pub fn next_retry(&self) -> Option<Instant> {
        match self.retry_rows {
            RetryRows::Present(due) => due,
            RetryRows::Unknown | RetryRows::Absent => None,
        }
    }

    pub fn retry_rows_changed(&mut self) {
        self.retry_rows = RetryRows::Unknown;
    }

    pub fn must_make_retries_due(&self, gate: &SendGate) -> bool {
        self.done_retry_generation != gate.policy().retry_generation
    }

    pub fn retries_were_made_due(&mut self, retry_generation: i64) {
        (self.done_retry_generation, self.retry_rows) = (retry_generation, RetryRows::Unknown);
    }

    /// Drops the jobs that have not started. They are read again when they can be sent.
    pub fn rewind(&mut self, buffer: &mut Buffer) {
        if let Some(first) = buffer.drop_waiting() {
            self.position = self.position.min(first - 1);
        }
        (self.retry_rows, self.is_stale) = (RetryRows::Unknown, true);
    }

    /// Whether the lane may take more jobs at all.
    pub fn is_allowed(&self, gate: &SendGate, now: Instant) -> bool {
        gate.allows_attempt(now) && !self.must_make_retries_due(gate)
    }

    fn has_due_retries(&self, buffer: &Buffer, now: Instant) -> bool {
        let is_due = self.retry_rows == RetryRows::Unknown || self.next_retry().is_some_and(|due| due <= now);
        is_due && (buffer.ordering() != Ordering::All || buffer.is_empty())
    }

    fn has_new_jobs(&self, buffer: &Buffer) -> bool {
        self.position < self.tail
            && (buffer.ordering() != Ordering::All || self.retry_rows == RetryRows::Absent)
    }

    pub fn is_wanted(&self, gate: &SendGate, buffer: &Buffer, now: Instant) -> bool {
        self.is_allowed(gate, now) && (self.has_due_retries(buffer, now) || self.has_new_jobs(buffer))
    }

    /// Whether a read could bring enough to be worth its round trip.
    pub fn has_space(&self, gate: &SendGate, buffer: &Buffer, room: usize) -> bool {
        buffer.free_places(capacity(gate)) * 2 >= capacity(gate)
            && (room >= self.job_size || (room > 0 && buffer.bytes() == 0))
    }

    /// Whether the buffer has taken, since this position, as many jobs as a read would wait to have space for.
    pub fn has_refilled_since(&self, position: i64, gate: &SendGate) -> bool {
        (self.position - position) * 2 >= capacity(gate) as i64
    }

    /// Takes jobs straight from ingest, but only those that a read of the log would return unchanged.
    pub fn offer(
        &mut self,
        gate: &SendGate,
        buffer: &mut Buffer,
        jobs: &mut VecDeque<Job>,
        mut room: usize,
        now: Instant,
    ) {
        let may_be_blocked = buffer.ordering() != Ordering::None && self.retry_rows != RetryRows::Absent;
        if !self.is_allowed(gate, now) || gate.breaker().is_open() || may_be_blocked {
            return jobs.clear();
        }
        while let Some(job) = jobs.pop_front() {
            let (sequence, size) = (job.row.sequence, job.row.size as usize);
            if sequence != self.position + 1 || sequence <= self.highest_read {
                continue;
            }
            if size > room || buffer.free_places(capacity(gate)) == 0 {
                return jobs.push_front(job);
            }

            (self.position, self.highest_read, self.job_size) = (sequence, sequence, size);
            self.raise_tail(sequence);
            room -= size;
            buffer.add(job, false);
        }
    }

    pub fn start(&mut self, gate: &SendGate, buffer: &Buffer, room: usize, now: Instant) -> StoreCall {
        // An open breaker's probes alternate too, or one job that always fails could keep it open.
        let is_logs_turn = self.just_read_retries || gate.breaker().state().probes % 2 == 1;
        self.just_read_retries =
            self.has_due_retries(buffer, now) && !(is_logs_turn && self.has_new_jobs(buffer));
        self.is_stale = false;
        let (places, size) = (buffer.free_places(capacity(gate)), self.job_size);
        let limit =
            |jobs: usize| ReadLimit { jobs, bytes: (jobs * size).min(room).min(READ_BYTES).max(size) };
        if self.just_read_retries {
            // Retries get half of the places, to leave room for new events.
            let limit = limit(places.div_ceil(2));
            StoreCall::ReadRetries { buffered: buffer.with_rows().collect(), limit }
        } else {
            let unread = (self.tail - self.position) as usize;
            let ReadLimit { jobs, bytes } = limit(places.min(unread));
            let jobs = jobs.min((bytes / size.max(1)).max(FEWEST_JOBS));
            StoreCall::ReadLog { after: self.position, limit: ReadLimit { jobs, bytes } }
        }
    }

    /// Returns the page's jobs for the caller to buffer, or `None` if the page is stale.
    pub fn log_was_read(&mut self, page: LogPage) -> Option<Vec<Job>> {
        self.raise_tail(page.tail);
        self.note_size(page.largest);
        if self.is_stale {
            return None;
        }
        (self.position, self.highest_read) = (page.upto, self.highest_read.max(page.upto));
        Some(page.jobs)
    }

    pub fn retries_were_read(&mut self, buffer: &mut Buffer, page: RetryPage, now: Instant) {
        self.note_size(page.largest);
        if self.is_stale {
            return;
        }
        for job in page.jobs {
            buffer.add(job, true);
        }
        self.retry_rows = match page.next.is_some() || buffer.with_rows().next().is_some() {
            true => RetryRows::Present(page.next.map(|wait| now + wait)),
            false => RetryRows::Absent,
        };
    }

    fn note_size(&mut self, largest: usize) {
        if largest > 0 {
            self.job_size = largest;
        }
    }
}

/// How many jobs may wait in the buffer. An open breaker needs only the one for its probe.
fn capacity(gate: &SendGate) -> usize {
    const READ_AHEAD: usize = 512;
    if gate.breaker().is_open() {
        1
    } else {
        let batch = gate.policy().batch.map_or(1, |batch| batch.max_events);
        READ_AHEAD.max(2 * batch.max(gate.policy().delivery.max_in_flight) as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dispatch::lane::window::Policy;

    #[test]
    fn a_read_with_little_room_looks_at_few_jobs() {
        let saved = Checkpoint {
            cursor: 0,
            done_retry_generation: 0,
            breaker: None,
            wait_seconds: None,
            wait_generation: None,
        };
        let now = Instant::now();
        let mut gate = SendGate::new(&saved, now);
        gate.set_policy(Policy { active: true, ..Policy::default() });
        let mut reads = Reads { retry_rows: RetryRows::Absent, job_size: 1000, ..Reads::new(&saved, 10_000) };
        let jobs = |room| match reads.start(&gate, &Buffer::default(), room, now) {
            StoreCall::ReadLog { limit, .. } => limit.jobs,
            _ => panic!("the lane has only its log to read"),
        };
        assert_eq!([1, 100_000, usize::MAX].map(jobs), [FEWEST_JOBS, 100, capacity(&gate)]);
    }
}

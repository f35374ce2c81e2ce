//! Gathers what a lane has done into its next write.
//!
//! A write moves the cursor past a job only with, or after, that job's outcome or retry row. Otherwise a
//! crash would lose the job.

use std::{mem::take, time::Duration};

use tokio::time::Instant;

use super::buffer::{Buffer, Disposition};
use crate::store::{Attempt, BreakerState, JobRow, Outcome, Probe, Progress, Timing, Wait};

/// Outcomes that nothing waits for are written at this interval, or once there are this many.
const LINGER: Duration = Duration::from_millis(50);
const LINGER_JOBS: usize = 1024;

/// About what a job takes while it waits for its write, beside the texts of its attempt.
const JOB_BYTES: usize = 400;

pub struct Writes {
    /// The intervals count from this moment.
    origin: Instant,
    /// The cursor of the last write.
    cursor: i64,
    next: Progress,
    due: Option<Instant>,
    /// The jobs that leave the buffer when the next write commits, and when the one under way does.
    next_jobs: Vec<i64>,
    committing_jobs: Vec<i64>,
    is_committing_rows: bool,
    /// The memory of the next write, and of the one under way.
    next_bytes: usize,
    committing_bytes: usize,
}

impl Writes {
    pub fn new(cursor: i64, origin: Instant) -> Self {
        let (next, due, next_jobs, committing_jobs, is_committing_rows) = Default::default();
        Self {
            origin,
            cursor,
            next,
            due,
            next_jobs,
            committing_jobs,
            is_committing_rows,
            next_bytes: 0,
            committing_bytes: 0,
        }
    }

    fn end_of_interval(&self, now: Instant) -> Instant {
        now + LINGER - Duration::from_nanos(((now - self.origin).as_nanos() % LINGER.as_nanos()) as u64)
    }

    /// When the next write should start, if there is anything to write.
    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    pub fn bytes(&self) -> usize {
        self.next_bytes + self.committing_bytes
    }

    pub fn add_attempt(&mut self, job: JobRow, outcome: Outcome, attempt: Attempt) {
        let texts = [
            attempt.error.as_deref().map(str::as_bytes),
            attempt.response.as_deref(),
            attempt.log.as_deref(),
        ];
        self.next_bytes += texts.into_iter().flatten().map(<[u8]>::len).sum::<usize>();
        self.next.attempts.push((job, outcome, attempt));
    }

    pub fn add_wait(&mut self, wait: Wait) {
        self.next.wait = Some(wait);
    }

    /// Writes, changes or deletes the job's retry row, as far as the disposition needs that.
    pub fn change_row(&mut self, buffer: &mut Buffer, sequence: i64, disposition: Disposition) {
        self.next.retries.extend(buffer.row_change(sequence, disposition).map(|row| (sequence, row)));
    }

    /// Says in the job's retry row, which the next write must have, why the job could not be tried.
    pub fn add_hold(&mut self, sequence: i64, reason: Option<String>) {
        if let Some((_, Some(row))) = self.next.retries.get_mut(&sequence) {
            self.next_bytes += reason.as_ref().map_or(0, String::len);
            row.hold = reason;
        }
    }

    /// Says in the job's retry row, if the next write has one with a due time, whether the job may be tried early.
    pub fn add_timing(&mut self, sequence: i64, timing: Timing) {
        if let Some((_, Some(row))) = self.next.retries.get_mut(&sequence)
            && row.delay.is_some()
        {
            row.timing = timing;
        }
    }

    /// Asks for a write even if there is no outcome to record.
    pub fn ask(&mut self) {
        self.due = Some(self.origin);
    }

    /// Adds a job that the lane is done with. If other jobs wait for its commit, it `is_urgent`.
    pub fn add_job(&mut self, sequence: i64, is_urgent: bool, now: Instant) {
        self.next_jobs.push(sequence);
        self.next_bytes += JOB_BYTES;
        let due =
            if is_urgent || self.next_jobs.len() >= LINGER_JOBS { now } else { self.end_of_interval(now) };
        self.due = Some(self.due.map_or(due, |earlier| earlier.min(due)));
    }

    /// A read passes the jobs that an earlier owner dealt with. The cursor must follow even with no outcome to write.
    pub fn schedule_cursor(&mut self, buffer: &Buffer, read_position: i64, now: Instant) {
        if buffer.safe_cursor(read_position) > self.cursor {
            self.due.get_or_insert(self.end_of_interval(now));
        }
    }

    pub fn start(
        &mut self,
        buffer: &Buffer,
        read_position: i64,
        breaker: BreakerState,
        probe: Option<Probe>,
    ) -> Progress {
        (self.cursor, self.due) = (buffer.safe_cursor(read_position), None);
        (self.committing_jobs, self.committing_bytes) =
            (take(&mut self.next_jobs), take(&mut self.next_bytes));
        self.is_committing_rows = !self.next.retries.is_empty() || probe.is_some();
        Progress { cursor: self.cursor, breaker, probe, ..take(&mut self.next) }
    }

    /// Returns the jobs of the write that has committed, and whether it changed any retry row.
    pub fn committed(&mut self) -> (Vec<i64>, bool) {
        self.committing_bytes = 0;
        (take(&mut self.committing_jobs), self.is_committing_rows)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outcome_counts_as_memory_until_its_write_has_committed() {
        let (now, mut writes) = (Instant::now(), Writes::new(0, Instant::now()));
        let add = |writes: &mut Writes, sequence| {
            let attempt = Attempt { response: Some(vec![0; 1000]), ..Attempt::default() };
            writes.add_attempt(JobRow { sequence, ..JobRow::default() }, Outcome::Delivered, attempt);
            writes.add_job(sequence, false, now);
        };
        add(&mut writes, 1);
        writes.start(&Buffer::default(), 1, BreakerState::default(), None);
        add(&mut writes, 2);
        assert_eq!(writes.bytes(), 2 * (JOB_BYTES + 1000));
        writes.committed();
        assert_eq!(writes.bytes(), JOB_BYTES + 1000);
    }
}

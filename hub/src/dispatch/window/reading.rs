//! Taking jobs in buffer: from ingest, from the log and from the retries.

use tokio::time::Instant;

use super::{Owed, Step, Window, recording::LINGER};
use crate::{
    store::jobs::{Job, LogPage, ReadLimit, RetryPage},
    subscription::Ordering,
};

/// Jobs that may wait in memory, beyond twice `max_in_flight`; and all that a lane may hold.
const READ_AHEAD: usize = 512;
const MOST_HELD: usize = 8192;
const READ_BYTES: usize = 4 << 20;

impl Window {
    pub(super) fn capacity(&self) -> usize {
        match self.breaker.is_open() {
            true => 1,
            false => READ_AHEAD.max(2 * self.policy.delivery.max_in_flight as usize),
        }
    }

    pub(super) fn free_places(&self) -> usize {
        self.capacity().saturating_sub(self.buffer.waiting()).min(MOST_HELD.saturating_sub(self.buffer.len()))
    }

    /// Whether the lane may take more jobs at all. An open breaker takes one, when a probe is due.
    pub(super) fn is_taking(&self, now: Instant) -> bool {
        !self.is_stopped(now)
            && self.retry_requests_done == self.policy.retry_requests
            && self.breaker.next_probe().is_none_or(|probe| probe <= now && !self.probing)
    }

    fn wants_owed(&self, now: Instant) -> bool {
        let is_due = match self.owed {
            Owed::Unknown => true,
            Owed::Nothing => false,
            Owed::Some { next } => next.is_some_and(|next| next <= now),
        };
        is_due && (self.ordering() != Ordering::All || self.buffer.len() == 0)
    }

    fn wants_log(&self) -> bool {
        self.read < self.tail && (self.ordering() != Ordering::All || self.owed == Owed::Nothing)
    }

    pub fn wants_to_read(&self, now: Instant) -> bool {
        self.is_taking(now) && (self.wants_owed(now) || self.wants_log())
    }

    /// Takes jobs straight from ingest, for as long as that is sure to equal reading them. Not during a read.
    pub fn offer(&mut self, jobs: Vec<Job>, mut room: usize, now: Instant) {
        let may_be_blocked = self.ordering() != Ordering::None && self.owed != Owed::Nothing;
        if !self.is_taking(now) || self.breaker.is_open() || may_be_blocked {
            return;
        }
        for job in jobs {
            let (sequence, size) = (job.row.sequence, job.row.size as usize);
            if sequence == self.read + 1 && sequence > self.seen && size <= room && self.free_places() > 0 {
                (self.read, self.seen, self.job_size) = (sequence, sequence, size);
                self.raise_tail(sequence);
                room -= size;
                self.buffer.add(job, false);
            }
        }
    }

    pub(super) fn read(&mut self, room: usize, now: Instant) -> Step {
        self.rewound = false;
        let allow = |jobs: usize| ReadLimit {
            jobs,
            bytes: (jobs * self.job_size).min(room).min(READ_BYTES).max(self.job_size),
        };
        let log_first = self.wants_log() && (self.just_read_owed || self.breaker.state().probes % 2 == 1);
        self.just_read_owed = self.wants_owed(now) && !log_first;
        if self.just_read_owed {
            let buffered =
                self.buffer.iter().filter(|(_, held)| held.has_row).map(|(sequence, _)| sequence).collect();
            // Half, so that retries leave room for new events.
            Step::ReadRetries { buffered, limit: allow(self.free_places().div_ceil(2)) }
        } else {
            let jobs = self.free_places().min((self.tail - self.read) as usize);
            Step::ReadLog { after: self.read, limit: allow(jobs) }
        }
    }

    pub fn log_was_read(&mut self, page: LogPage, now: Instant) {
        self.raise_tail(page.tail);
        self.note_size(page.largest);
        if self.rewound {
            return;
        }
        (self.read, self.seen) = (page.upto, self.seen.max(page.upto));
        for job in page.jobs {
            let (sequence, blocked) = (job.row.sequence, job.blocked);
            if self.buffer.add(job, false) && blocked {
                self.conclude(sequence, Some(None), now);
            }
        }
        // Jobs that others dealt with are passed without an outcome, but the cursor must follow.
        if self.safe_cursor() > self.cursor {
            self.flush_at.get_or_insert(now + LINGER);
        }
    }

    pub fn retries_were_read(&mut self, page: RetryPage, now: Instant) {
        self.note_size(page.largest);
        if self.rewound {
            return;
        }
        for job in page.jobs {
            self.buffer.add(job, true);
        }
        self.owed = match page.next.is_some() || self.buffer.iter().any(|(_, held)| held.has_row) {
            true => Owed::Some { next: page.next.map(|wait| now + wait) },
            false => Owed::Nothing,
        };
    }

    fn note_size(&mut self, largest: usize) {
        if largest > 0 {
            self.job_size = largest;
        }
    }

    pub fn retries_were_made_due(&mut self, retry_requests: i64) {
        (self.retry_requests_done, self.owed) = (retry_requests, Owed::Unknown);
    }
}

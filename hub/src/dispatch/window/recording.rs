//! What the next write holds, and letting go of jobs once it is committed.

use std::time::Duration;

use tokio::time::Instant;

use super::{Owed, Stage, Step, Window};
use crate::{
    store::progress::{Progress, Retry},
    subscription::Ordering,
};

/// Outcomes that nothing waits for are gathered for this long, or up to this many, per write.
pub(super) const LINGER: Duration = Duration::from_millis(50);
const LINGER_JOBS: usize = 1024;

impl Window {
    /// Puts a job in the next write: settled, or owed after a delay, or owed and parked.
    pub(super) fn conclude(&mut self, sequence: i64, owed: Option<Option<Duration>>, now: Instant) {
        self.change_row(sequence, owed);
        self.buffer.advance(sequence, Stage::Recording { stays_owed: owed.is_some() });
        self.pending_jobs.push(sequence);
        let awaited = self.ordering() != Ordering::None || self.policy.delivery.max_in_flight == 1;
        let flush_at = if awaited || self.pending_jobs.len() >= LINGER_JOBS { now } else { now + LINGER };
        self.flush_at = Some(self.flush_at.map_or(flush_at, |earlier| earlier.min(flush_at)));
    }

    fn change_row(&mut self, sequence: i64, owed: Option<Option<Duration>>) {
        let Some(held) = self.buffer.get_mut(sequence).filter(|held| held.has_row || owed.is_some()) else {
            return;
        };
        let job = &held.job;
        let retry = owed.map(|delay| Retry { job: job.row, delay, spent: job.spent, tried: job.tried });
        self.pending.retries.insert(sequence, (job.subject(), retry));
        held.has_row = true;
    }

    fn park_followers(&mut self, sequence: i64, now: Instant) {
        for follower in self.buffer.followers(sequence) {
            self.conclude(follower, Some(None), now);
        }
    }

    /// Moves every job that waits behind another to Postgres. The one in front needs a row too, or
    /// a new owner would take the first parked job for the first of its subject.
    pub(super) fn unclog(&mut self, now: Instant) {
        for head in self.buffer.heads() {
            if self.buffer.followers(head).is_empty() {
                continue;
            }
            if self.buffer.get_mut(head).is_some_and(|held| held.stage == Stage::Sending && !held.has_row) {
                self.change_row(head, Some(Some(Duration::ZERO)));
            }
            self.park_followers(head, now);
        }
    }

    pub(super) fn safe_cursor(&self) -> i64 {
        let mut held = self.buffer.iter();
        let open = held.find(|(_, held)| !held.has_row && !matches!(held.stage, Stage::Recording { .. }));
        open.map_or(self.read, |(sequence, _)| self.read.min(sequence - 1))
    }

    pub(super) fn record(&mut self) -> Step {
        self.cursor = self.safe_cursor();
        self.flush_at = None;
        self.recording = std::mem::take(&mut self.pending_jobs);
        self.recording_rows = !self.pending.retries.is_empty();
        let (cursor, breaker) = (self.cursor, self.breaker.state().clone());
        Step::Record(Progress { cursor, breaker, ..std::mem::take(&mut self.pending) })
    }

    pub fn was_recorded(&mut self, now: Instant) {
        if self.recording_rows {
            self.owed = Owed::Unknown;
        }
        for sequence in std::mem::take(&mut self.recording) {
            if self
                .buffer
                .get_mut(sequence)
                .is_some_and(|held| held.stage == Stage::Recording { stays_owed: true })
            {
                match self.ordering() {
                    Ordering::None => {}
                    Ordering::Subject => self.park_followers(sequence, now),
                    Ordering::All => self.rewind(),
                }
            }
            self.buffer.remove(sequence);
        }
    }
}

//! Which job goes next, and what its result means.

use std::time::Duration;

use tokio::time::Instant;

use super::{Ticket, Window};
use crate::{
    dispatch::retry::{Next, Verdict, decide},
    store::{
        jobs::Job,
        progress::{Attempt, Outcome, Wait},
    },
};

/// How long a lane waits when the hub cannot load one of its plugins. It is released meanwhile, so the next
/// try may be another replica's.
const POSTPONE_FOR: Duration = Duration::from_secs(10);

impl Window {
    pub fn can_send(&self, now: Instant) -> bool {
        !self.is_stopped(now)
            && self.buffer.has_ready()
            && (self.buffer.sending() as u64) < self.policy.delivery.max_in_flight
            && self.breaker.next_probe().is_none_or(|probe| probe <= now && !self.probing)
    }

    pub fn next_send(&mut self, now: Instant) -> Option<(Ticket, Job)> {
        let job = self.can_send(now).then(|| self.buffer.start())??.clone();
        let probe = self.breaker.is_open();
        self.probing |= probe;
        let (retry_requests, resets) = (self.policy.retry_requests, self.policy.resets);
        Some((Ticket { sequence: job.row.sequence, probe, retry_requests, resets }, job))
    }

    /// Of several waits, the one that ends last holds.
    fn begin_wait(&mut self, length: Duration, reason: Option<String>, now: Instant) {
        if self.waits_until(now).is_none_or(|until| until < now + length) {
            let resets = self.policy.resets;
            (self.wait, self.pending.wait) =
                (Some((now + length, resets)), Some(Wait { length, resets, reason }));
            self.rewind();
        }
    }

    /// Returns `None` if it does not count as an attempt.
    pub fn finish(
        &mut self,
        ticket: Ticket,
        mut verdict: Verdict,
        attempt: Attempt,
        now: Instant,
    ) -> Option<Outcome> {
        let Ticket { sequence, probe, retry_requests, resets } = ticket;
        self.probing &= !probe;
        // A failure under settings that have since changed says nothing about the new ones.
        let outdated = retry_requests != self.policy.retry_requests;
        // Of the sends that were in flight together, only the first to be throttled spends a retry.
        let was_waiting = matches!(verdict, Verdict::Throttled(_)) && self.waits_until(now).is_some();
        match verdict {
            Verdict::Throttled(length) if resets == self.policy.resets => {
                self.begin_wait(length, attempt.error.clone(), now)
            }
            Verdict::Postponed if !outdated => self.begin_wait(POSTPONE_FOR, attempt.error.clone(), now),
            _ => {}
        }
        if matches!(verdict, Verdict::Withdrawn | Verdict::Postponed) {
            self.conclude(sequence, Some(Some(Duration::ZERO)), now);
            return None;
        }

        let was_open = self.breaker.is_open();
        match verdict {
            Verdict::Delivered => self.breaker.succeeded(),
            Verdict::Refused { .. } | Verdict::Throttled(_) | Verdict::Gone | Verdict::Unfit if outdated => {
                verdict = Verdict::Refused { retry_after: None }
            }
            Verdict::Refused { .. } | Verdict::Throttled(_) => self.breaker.failed(sequence, probe, now),
            Verdict::Gone => self.halt(),
            _ => {}
        }
        if self.breaker.is_open() && !was_open {
            self.rewind();
        }

        let job = &mut self.buffer.get_mut(sequence)?.job;
        job.tried = true;
        let at = job.row;
        let schedule = &self.policy.delivery.retry_schedule;
        let is_free = outdated || was_waiting || (probe && verdict != Verdict::Faulted);
        let outcome = match decide(verdict, schedule, job.spent, is_free, self.random.f64()) {
            Next::Settle(outcome) => {
                self.conclude(sequence, None, now);
                outcome
            }
            Next::Retry { delay, spent } => {
                job.spent = spent;
                self.conclude(sequence, Some(Some(delay)), now);
                Outcome::Retry
            }
        };
        self.pending.attempts.push((at, outcome, attempt));
        Some(outcome)
    }
}

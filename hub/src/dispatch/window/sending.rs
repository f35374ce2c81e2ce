//! Which job goes next, and what its result means.

use tokio::time::Instant;

use super::{Ticket, Window};
use crate::{
    dispatch::retry::{Next, Verdict, decide},
    store::{
        jobs::Job,
        progress::{Attempt, Outcome},
    },
};

impl Window {
    pub fn can_send(&self, now: Instant) -> bool {
        self.policy.active
            && self.hand.has_ready()
            && (self.hand.sending() as u64) < self.policy.delivery.max_in_flight
            && self.breaker.next_probe().is_none_or(|probe| probe <= now && !self.probing)
    }

    pub fn next_send(&mut self, now: Instant) -> Option<(Ticket, Job)> {
        let job = self.can_send(now).then(|| self.hand.start())??.clone();
        let probe = self.breaker.is_open();
        self.probing |= probe;
        Some((Ticket { sequence: job.at.sequence, probe, wakes: self.policy.wakes }, job))
    }

    pub fn finish(
        &mut self,
        ticket: Ticket,
        mut verdict: Verdict,
        attempt: Attempt,
        now: Instant,
    ) -> Option<Outcome> {
        let Ticket { sequence, probe, wakes } = ticket;
        self.probing &= !probe;
        // A failure under settings that have since changed says nothing about the new ones.
        let outdated = wakes != self.policy.wakes;
        let was_open = self.breaker.is_open();
        match verdict {
            Verdict::Delivered => self.breaker.succeeded(),
            Verdict::Refused { .. } | Verdict::Gone | Verdict::Unfit if outdated => {
                verdict = Verdict::Refused { retry_after: None }
            }
            Verdict::Refused { .. } => self.breaker.failed(sequence, probe, now),
            Verdict::Gone => self.halt(),
            _ => {}
        }
        if self.breaker.is_open() && !was_open {
            self.rewind();
        }

        let job = &mut self.hand.get_mut(sequence)?.job;
        job.tried = true;
        let at = job.at;
        let schedule = &self.policy.delivery.retry_schedule;
        let is_free = outdated || (probe && verdict != Verdict::Faulted);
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

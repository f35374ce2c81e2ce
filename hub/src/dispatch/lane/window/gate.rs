//! Whether a lane may send at all. A pause, a wait that the receiver asked for and the breaker each forbid it.

use std::time::Duration;

use tokio::time::Instant;

use super::breaker::{Breaker, Failure};
use crate::{
    dispatch::lane::retry::Verdict,
    sink::SendStatus::{Accepted, Gone, Refused, Throttled},
    store::{Attempt, Checkpoint, Job, Timing, Wait, without_plugin_message},
    subscription::{BatchLimits, Delivery},
};

/// How long a lane waits after a job was postponed. It is released meanwhile, so the next try may be another
/// replica's.
const POSTPONE_FOR: Duration = Duration::from_secs(10);

/// What a window needs of its subscription.
#[derive(Clone, Default)]
pub struct Policy {
    pub delivery: Delivery,
    pub batch: Option<BatchLimits>,
    pub active: bool,
    /// The generation that last asked for every retry to be made due.
    pub retry_generation: i64,
    /// The generation that last asked for the breaker to be closed, and for a wait to end.
    pub reset_generation: i64,
}

/// Names an attempt from its start to its end, and remembers the policy under which it started.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    pub sequence: i64,
    /// Jobs of one queue must arrive in order.
    pub queue: Option<i64>,
    /// It went in the same request as the job before it. That request counts once toward the breaker.
    pub shares_request: bool,
    /// It is an open breaker's probe.
    is_probe: bool,
    /// Its job was brought forward.
    is_early: bool,
    retry_generation: i64,
    reset_generation: i64,
}

/// What the end of an attempt means for its job and its lane.
pub struct Effect {
    pub verdict: Verdict,
    /// The attempt uses up none of the job's retries.
    pub is_free: bool,
    /// The lane may no longer send, because of this attempt.
    pub stops_lane: bool,
    pub new_wait: Option<Wait>,
    pub timing: Timing,
}

pub struct SendGate {
    policy: Policy,
    breaker: Breaker,
    /// Nothing is sent before this moment, for as long as the policy has this value of `reset_generation`.
    wait: Option<(Instant, i64)>,
    /// The lane was waiting already when the last request to be throttled ended.
    was_waiting: bool,
}

impl SendGate {
    /// Goes on with the breaker and the wait of the lane's last owner. It allows nothing until it has a policy.
    pub fn new(saved: &Checkpoint, now: Instant) -> Self {
        Self {
            policy: Policy { retry_generation: saved.done_retry_generation, ..Policy::default() },
            breaker: Breaker::new(saved.breaker.clone().unwrap_or_default(), now),
            wait: saved.wait().map(|wait| (now + wait.length, wait.reset_generation)),
            was_waiting: false,
        }
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    pub fn breaker(&self) -> &Breaker {
        &self.breaker
    }

    pub fn take_return(&mut self) -> bool {
        self.breaker.take_return()
    }

    pub fn set_policy(&mut self, policy: Policy) {
        self.breaker.reset_if_asked(policy.reset_generation);
        self.policy = policy;
    }

    pub fn halt(&mut self) {
        self.policy.active = false;
    }

    pub fn waits_until(&self, now: Instant) -> Option<Instant> {
        let (until, reset_generation) = self.wait?;
        (now < until && reset_generation == self.policy.reset_generation).then_some(until)
    }

    /// Whether nothing may be sent now, not even by an attempt that has started.
    pub fn is_stopped(&self, now: Instant) -> bool {
        !self.policy.active || self.waits_until(now).is_some()
    }

    pub fn allows_attempt(&self, now: Instant) -> bool {
        !self.is_stopped(now) && self.breaker.allows_attempt(now)
    }

    pub fn start_attempt(&mut self, job: &Job, queue: Option<i64>) -> Ticket {
        let Policy { retry_generation, reset_generation, .. } = self.policy;
        Ticket {
            sequence: job.row.sequence,
            queue,
            is_early: job.is_early,
            shares_request: false,
            is_probe: self.breaker.start_attempt(),
            retry_generation,
            reset_generation,
        }
    }

    pub fn end_attempt(
        &mut self,
        ticket: Ticket,
        mut verdict: Verdict,
        attempt: &Attempt,
        now: Instant,
    ) -> Effect {
        let Ticket {
            sequence, shares_request, is_probe, is_early, retry_generation, reset_generation, ..
        } = ticket;
        self.breaker.end_attempt(is_probe);
        // A failure under settings that have since changed says nothing about the new ones.
        let is_outdated = retry_generation != self.policy.retry_generation;
        // Of the requests that were in flight together, only the first to be throttled spends a retry.
        let is_throttled = matches!(verdict, Verdict::Sink(Throttled(_)));
        if is_throttled && !shares_request {
            self.was_waiting = self.waits_until(now).is_some();
        }
        let was_waiting = is_throttled && self.was_waiting;

        let wait = match verdict {
            Verdict::Sink(Throttled(length)) if reset_generation == self.policy.reset_generation => {
                Some(length)
            }
            Verdict::Postponed if !is_outdated => Some(POSTPONE_FOR),
            _ => None,
        };
        // Of several waits, the one that ends last holds.
        let new_wait = wait
            .filter(|length| self.waits_until(now).is_none_or(|until| until < now + *length))
            .map(|length| Wait {
                length,
                reset_generation: self.policy.reset_generation,
                reason: attempt.error.clone().map(without_plugin_message),
            })
            .inspect(|wait| self.wait = Some((now + wait.length, wait.reset_generation)));

        let was_open = self.breaker.is_open();
        let is_outage = attempt.status_code.is_none_or(|code| (502..=504).contains(&code));
        match verdict {
            Verdict::Sink(Accepted) => self.breaker.succeeded(),
            Verdict::Sink(_) if is_outdated => verdict = Verdict::Sink(Refused { retry_after: None }),
            Verdict::Sink(Refused { .. } | Throttled(_)) if !shares_request => {
                let failure = Failure {
                    sequence,
                    was_probe: is_probe || is_early,
                    is_outage,
                    took: Duration::from_millis(attempt.duration_ms as u64),
                };
                self.breaker.failed(failure, now);
            }
            Verdict::Sink(Gone) => self.halt(),
            _ => {}
        }
        let is_free =
            is_outdated || is_early || was_waiting || (is_probe && verdict != Verdict::PluginFailed);
        let has_opened = self.breaker.is_open() && !was_open;
        let stops_lane = new_wait.is_some() || verdict == Verdict::GONE || has_opened;
        let timing =
            Timing { not_before: verdict.retry_after(), was_early: is_early, was_answered: !is_outage };
        Effect { verdict, is_free, stops_lane, new_wait, timing }
    }
}

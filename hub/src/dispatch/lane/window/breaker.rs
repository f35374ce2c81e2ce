//! What a lane knows of its sink's outages.
//!
//! A sink that cannot be reached is *down* until an attempt succeeds. Meanwhile one job at a time is tried early,
//! as a probe, after ever longer pauses. After many failures of any kind the breaker *opens*, and then nothing but
//! probes goes out, so that the lane does not spend every job's retries.

use std::time::Duration;

use tokio::time::Instant;

use crate::store::BreakerState;

pub const FAILURES: u32 = 20;
const DISTINCT_JOBS: usize = 5;

/// Each pause is half as long again as the last, so it is never longer than the outage has been.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(50);
const GROWTH: f64 = 1.5;

/// A request that the sink did not take.
#[derive(Clone, Copy, Default)]
pub struct Failure {
    pub sequence: i64,
    /// It was sent only to find out whether the sink is back.
    pub was_probe: bool,
    /// There was no answer, or a gateway answered in the sink's place.
    pub is_outage: bool,
    pub took: Duration,
}

pub struct Breaker {
    state: BreakerState,
    next_probe: Instant,
    is_probing: bool,
}

impl Breaker {
    /// An open breaker that changed owner probes at once.
    pub fn new(state: BreakerState, now: Instant) -> Self {
        let next_probe = if state.open { now } else { now + pause(state.probes) };
        Self { state, next_probe, is_probing: false }
    }

    pub fn state(&self) -> &BreakerState {
        &self.state
    }

    pub fn is_open(&self) -> bool {
        self.state.open
    }

    /// When the next probe may go, if it is open.
    pub fn next_probe(&self) -> Option<Instant> {
        self.state.open.then_some(self.next_probe)
    }

    /// When a job should be due for the next probe, if the lane is looking for its sink's return.
    pub fn wants_probe_at(&self) -> Option<Instant> {
        (self.state.open || self.state.is_down).then_some(self.next_probe)
    }

    /// Whether an outage has ended since the last call.
    pub fn take_return(&mut self) -> bool {
        std::mem::take(&mut self.state.is_back)
    }

    pub fn allows_attempt(&self, now: Instant) -> bool {
        self.next_probe().is_none_or(|probe| probe <= now && !self.is_probing)
    }

    /// Returns whether the attempt is an open breaker's probe.
    pub fn start_attempt(&mut self) -> bool {
        self.is_probing |= self.state.open;
        self.state.open
    }

    pub fn end_attempt(&mut self, was_probe: bool) {
        self.is_probing &= !was_probe;
    }

    /// Closes it if the subscription has asked for that since this state began.
    pub fn reset_if_asked(&mut self, reset_generation: i64) {
        if reset_generation != self.state.reset_generation {
            self.succeeded();
            self.state.reset_generation = reset_generation;
        }
    }

    pub fn succeeded(&mut self) {
        let is_back = self.state.is_back || self.wants_probe_at().is_some();
        self.state = BreakerState {
            reset_generation: self.state.reset_generation,
            is_back,
            ..BreakerState::default()
        };
    }

    pub fn failed(&mut self, Failure { sequence, was_probe, is_outage, took }: Failure, now: Instant) {
        let state = &mut self.state;
        let (was_open, was_down) = (state.open, state.is_down);
        // Probes are extra. If they opened the breaker, the scheduled attempts would stop spending their retries.
        if !was_probe {
            state.failures = state.failures.saturating_add(1);
            if state.jobs.len() < DISTINCT_JOBS && !state.jobs.contains(&sequence) {
                state.jobs.push(sequence);
            }
        }
        state.open |= state.failures >= FAILURES && state.jobs.len() >= DISTINCT_JOBS;
        state.is_down |= is_outage;

        if was_probe && (was_open || was_down) {
            state.probes = state.probes.saturating_add(1);
            // A probe that hung has used up some of the pause.
            self.next_probe = now + pause(state.probes).saturating_sub(took);
        } else if !was_open && (state.open || !was_down || self.next_probe <= now) {
            self.next_probe = now + pause(state.probes);
        }
    }
}

fn pause(failed_probes: u32) -> Duration {
    let growth = GROWTH.powi(failed_probes.clamp(1, 20) as i32 - 1);
    SHORTEST_PAUSE.mul_f64(growth).min(LONGEST_PAUSE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_opens_after_twenty_failures_over_five_jobs() {
        let now = Instant::now();
        for (failures, jobs, open) in [(19, 19, false), (100, 4, false), (20, 5, true)] {
            let mut breaker = Breaker::new(BreakerState::default(), now);
            for failure in 0..failures {
                breaker.failed(Failure { sequence: failure % jobs, ..Failure::default() }, now);
            }
            assert_eq!(breaker.is_open(), open, "{failures} failures over {jobs} jobs");
            assert_eq!(breaker.wants_probe_at().is_some(), open);
        }
    }

    #[test]
    fn early_attempts_never_open_it() {
        let now = Instant::now();
        let mut breaker = Breaker::new(BreakerState::default(), now);
        for sequence in 0..100 {
            breaker.failed(Failure { sequence, was_probe: true, is_outage: true, ..Failure::default() }, now);
        }
        assert!(!breaker.is_open() && breaker.wants_probe_at().is_some());
    }

    #[test]
    fn a_probe_comes_within_the_outages_own_length_and_within_a_minute() {
        for took in [Duration::ZERO, Duration::from_secs(15), Duration::from_secs(50)] {
            let began = Instant::now();
            let mut breaker = Breaker::new(BreakerState::default(), began);
            let outage = Failure { is_outage: true, took, ..Failure::default() };
            breaker.failed(outage, began + took);
            for _ in 0..100 {
                let sent = breaker.wants_probe_at().unwrap();
                breaker.failed(Failure { was_probe: true, ..outage }, sent + took);
                let gap = breaker.wants_probe_at().unwrap() - sent;
                assert!(gap <= (sent - began).min(LONGEST_PAUSE), "{gap:?} after {:?}", sent - began);
            }

            breaker.reset_if_asked(0);
            assert!(!breaker.take_return());
            breaker.reset_if_asked(1);
            assert!(breaker.take_return() && breaker.wants_probe_at().is_none());
        }
    }
}

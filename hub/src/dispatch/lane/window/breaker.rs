//! Stops a lane from spending every job's retries on an endpoint that is down.
//!
//! While the breaker is open, one attempt at a time goes out as a probe, after ever longer pauses.

use std::time::Duration;

use tokio::time::Instant;

use crate::store::BreakerState;

pub const FAILURES: u32 = 20;
const DISTINCT_JOBS: usize = 5;
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub struct Breaker {
    state: BreakerState,
    next_probe: Instant,
    is_probing: bool,
}

impl Breaker {
    /// An open breaker that changed owner probes at once.
    pub fn new(state: BreakerState, now: Instant) -> Self {
        Self { state, next_probe: now, is_probing: false }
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

    pub fn allows_attempt(&self, now: Instant) -> bool {
        self.next_probe().is_none_or(|probe| probe <= now && !self.is_probing)
    }

    /// Returns whether the attempt is a probe.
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
            self.state = BreakerState { reset_generation, ..BreakerState::default() };
        }
    }

    pub fn succeeded(&mut self) {
        self.state =
            BreakerState { reset_generation: self.state.reset_generation, ..BreakerState::default() };
    }

    pub fn failed(&mut self, sequence: i64, was_probe: bool, now: Instant) {
        let state = &mut self.state;
        state.failures = state.failures.saturating_add(1);
        if state.jobs.len() < DISTINCT_JOBS && !state.jobs.contains(&sequence) {
            state.jobs.push(sequence);
        }
        match state.open {
            false if state.failures >= FAILURES && state.jobs.len() >= DISTINCT_JOBS => state.open = true,
            true if was_probe => state.probes = state.probes.saturating_add(1),
            _ => return,
        }
        self.next_probe = now + LONGEST_PAUSE.min(Duration::from_secs(1 << state.probes.min(6)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_opens_after_twenty_failures_over_five_jobs() {
        let now = Instant::now();
        for (failures, jobs, open) in [(19, 19, false), (100, 4, false), (20, 5, true)] {
            let mut breaker = Breaker::new(BreakerState::default(), now);
            (0..failures).for_each(|failure| breaker.failed(failure % jobs, false, now));
            assert_eq!(breaker.is_open(), open, "{failures} failures over {jobs} jobs");
        }
    }

    #[test]
    fn probes_back_off_to_once_a_minute_until_it_is_closed() {
        let now = Instant::now();
        let mut breaker = Breaker::new(BreakerState::default(), now);
        (0..20).for_each(|job| breaker.failed(job, false, now));
        let pauses = [(); 8].map(|()| {
            let pause = breaker.next_probe().unwrap() - now;
            breaker.failed(0, true, now);
            pause.as_secs()
        });
        assert_eq!(pauses, [1, 2, 4, 8, 16, 32, 60, 60]);
        breaker.reset_if_asked(0);
        assert!(breaker.is_open());
        breaker.reset_if_asked(1);
        assert_eq!(breaker.next_probe(), None);
    }
}

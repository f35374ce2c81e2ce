//! Lets the events of several unhurried producers share a commit. It has no I/O and no clock.
//!
//! A commit costs Postgres several times what an event in it does. Under a heavy load events share commits anyway,
//! and under a light one the cost does not matter. In between, a submission waits a few milliseconds for others.

use std::time::Duration;

use tokio::time::Instant;

/// The timer rounds up, so the longest wait is 5 ms.
const WAIT: Duration = Duration::from_millis(4);

/// A connection is unhurried if it was idle for this long before its request. The wait then costs that connection a
/// tenth of its rate at most.
pub const UNHURRIED_AFTER: Duration = WAIT.saturating_mul(10);

/// With submissions further apart than this, too few would come during the wait.
const LONGEST_GAP: Duration = Duration::from_micros(2500);

/// Several producers count as active for this long after two submissions were last under way at once.
const COMPANY_LASTS: Duration = Duration::from_secs(1);

pub struct Gathering<T> {
    held: Vec<T>,
    ends_at: Instant,
    last_arrival: Instant,
    /// A moving average of the time between arrivals.
    gap: Duration,
    has_company_until: Instant,
}

impl<T> Gathering<T> {
    pub fn new(now: Instant) -> Self {
        Self { held: Vec::new(), ends_at: now, last_arrival: now, gap: COMPANY_LASTS, has_company_until: now }
    }

    /// `is_writing` says whether an earlier submission is being written.
    pub fn push(&mut self, submission: T, is_unhurried: bool, is_writing: bool, now: Instant) {
        self.gap = (self.gap * 15 + (now - self.last_arrival).min(COMPANY_LASTS)) / 16;
        self.last_arrival = now;
        if is_writing || !self.held.is_empty() {
            self.has_company_until = now + COMPANY_LASTS;
        }

        if !is_unhurried || self.gap > LONGEST_GAP || self.has_company_until <= now {
            self.ends_at = now;
        } else if self.held.is_empty() {
            self.ends_at = now + WAIT;
        }
        self.held.push(submission);
    }

    /// When the submissions that are held may go.
    pub fn ends_at(&self) -> Option<Instant> {
        (!self.held.is_empty()).then_some(self.ends_at)
    }

    pub fn take_due(&mut self, now: Instant) -> impl Iterator<Item = T> {
        let due = if self.ends_at <= now { self.held.len() } else { 0 };
        // It has waited, and nobody came.
        if due == 1 && self.last_arrival < self.ends_at {
            self.has_company_until = now;
        }
        self.held.drain(..due)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TICK: Duration = Duration::from_micros(100);

    /// The mean size of the groups, and the longest wait. Submissions come at random, one in so many ticks.
    fn run(seed: u64, ticks_apart: u32, unhurried_share: f32, has_company: bool) -> (f32, Duration) {
        let (mut random, start) = (fastrand::Rng::with_seed(seed), Instant::now());
        let mut gathering = Gathering::new(start);
        let (mut submissions, mut groups, mut longest) = (0, 0, Duration::ZERO);
        for now in (0..50_000).map(|tick| start + TICK * tick) {
            if random.u32(..ticks_apart) == 0 {
                let is_unhurried = random.f32() < unhurried_share;
                gathering.push((now, is_unhurried), is_unhurried, has_company && random.bool(), now);
            }
            let group = Vec::from_iter(gathering.take_due(now));
            for (came, is_unhurried) in &group {
                assert!(*is_unhurried || *came == now, "seed {seed}");
                longest = longest.max(now - *came);
            }
            (submissions, groups) = (submissions + group.len(), groups + usize::from(!group.is_empty()));
        }
        (submissions as f32 / groups as f32, longest)
    }

    #[test]
    fn only_unhurried_submissions_with_company_wait_and_never_for_long() {
        for seed in 0..10 {
            let (size, longest) = run(seed, 10, 1.0, true);
            assert!(size > 4.0 && longest == WAIT, "seed {seed}: {size} {longest:?}");
            assert!(run(seed, 10, 0.7, true).1 <= WAIT, "seed {seed}");

            assert_eq!(run(seed, 10, 1.0, false), (1.0, Duration::ZERO), "a lone producer; seed {seed}");
            assert_eq!(run(seed, 10, 0.0, true), (1.0, Duration::ZERO), "hurried producers; seed {seed}");
            assert_eq!(run(seed, 200, 1.0, true), (1.0, Duration::ZERO), "a light load; seed {seed}");
        }
    }

    #[test]
    fn a_producer_that_goes_round_a_pool_waits_once_for_each_time_that_it_has_company() {
        let mut now = Instant::now();
        let (mut gathering, mut waits) = (Gathering::new(now), 0);
        for number in 1..=3000 {
            gathering.push((), true, number % 1000 == 0, now);
            waits += usize::from(gathering.ends_at() > Some(now));
            now = gathering.ends_at().unwrap();
            assert_eq!(gathering.take_due(now).count(), 1);
            now += 7 * TICK;
        }
        assert_eq!(waits, 3);
    }
}

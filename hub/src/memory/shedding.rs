//! Work that is dropped when memory is short, the oldest first.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

/// All that begins within this time is dropped together.
const COHORT: Duration = Duration::from_millis(250);

static LIVE: Mutex<Cohorts> = Mutex::new(Cohorts(VecDeque::new()));

struct Cohort {
    began: Instant,
    /// Each of its members holds a clone.
    shed: Arc<CancellationToken>,
}

struct Cohorts(VecDeque<Cohort>);

impl Cohorts {
    fn join(&mut self, now: Instant) -> Arc<CancellationToken> {
        if self.0.back().is_none_or(|last| now - last.began >= COHORT) {
            self.forget_ended();
            self.0.push_back(Cohort { began: now, shed: Default::default() });
        }
        self.0[self.0.len() - 1].shed.clone()
    }

    fn forget_ended(&mut self) {
        self.0.retain(|cohort| Arc::strong_count(&cohort.shed) > 1);
    }

    fn shed(&mut self, part: f64) {
        self.forget_ended();
        let count = (self.0.len() as f64 * part.min(1.0)).ceil() as usize;
        self.0.drain(..count).for_each(|cohort| cohort.shed.cancel());
    }
}

/// Runs work whose memory someone else decides, such as a connection. `None` if it was dropped.
pub async fn unless_shed<T>(work: impl Future<Output = T>) -> Option<T> {
    let shed = LIVE.lock().join(Instant::now());
    shed.run_until_cancelled(work).await
}

/// Drops this part of the cohorts, from 0 to 1.
pub(super) fn shed(part: f64) {
    LIVE.lock().shed(part);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_work_goes_first_and_what_has_ended_does_not_count() {
        let (mut cohorts, start) = (Cohorts(VecDeque::new()), Instant::now());
        let mut work = Vec::from_iter((0..5).map(|number| cohorts.join(start + COHORT * number)));
        work.remove(0);
        let gone = || Vec::from_iter(work.iter().map(|shed| shed.is_cancelled()));

        cohorts.shed(0.01);
        assert_eq!(gone(), [true, false, false, false]);
        cohorts.shed(0.5);
        assert_eq!(gone(), [true, true, true, false]);
        cohorts.shed(7.0);
        assert_eq!(gone(), [true; 4]);
    }
}

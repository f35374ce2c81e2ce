//! A subscription's `rate_limit`. A lane runs on one replica at a time, so its own pace is the whole pace.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

/// Timers are coarser than a high rate's interval, so sends may catch up on this much lost time.
const CATCH_UP: Duration = Duration::from_millis(5);

pub struct Pace {
    last: Mutex<Instant>,
    queued: AtomicUsize,
}

/// A job that has started and not yet had its moment. One that a plugin skips just drops it.
pub struct Place {
    pace: Arc<Pace>,
    rate: u64,
    /// It has a moment that it has not used.
    is_booked: bool,
}

impl Pace {
    /// The lane's last owner may have sent something just now.
    pub fn new() -> Arc<Self> {
        Arc::new(Self { last: Mutex::new(Instant::now()), queued: AtomicUsize::new(0) })
    }

    /// How many more jobs may start. So few wait that a pause or a change takes hold within a second.
    pub fn room(&self, rate: u64) -> usize {
        (rate as usize).div_ceil(8).saturating_sub(self.queued.load(Relaxed))
    }

    pub fn place(self: &Arc<Self>, rate: u64) -> Place {
        self.queued.fetch_add(1, Relaxed);
        Place { pace: self.clone(), rate, is_booked: false }
    }

    fn reserve(&self, rate: u64, now: Instant) -> Instant {
        let mut last = self.last.lock();
        *last = (*last + interval(rate)).max(now - CATCH_UP);
        *last
    }
}

fn interval(rate: u64) -> Duration {
    Duration::from_nanos(1_000_000_000u64.div_ceil(rate))
}

impl Place {
    pub async fn wait(mut self) {
        self.is_booked = true;
        sleep_until(self.pace.reserve(self.rate, Instant::now())).await;
        self.is_booked = false;
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.pace.queued.fetch_sub(1, Relaxed);
        // Or each change of the subscription, which withdraws the jobs that wait, would delay all later ones.
        if self.is_booked {
            *self.pace.last.lock() -= interval(self.rate);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_withdrawn_job_gives_its_moment_back() {
        let pace = Pace::new();
        let before = *pace.last.lock() + Duration::from_secs(60);
        *pace.last.lock() = before;
        for _ in 0..10 {
            assert!(futures_util::FutureExt::now_or_never(pace.place(1).wait()).is_none());
        }
        assert_eq!((*pace.last.lock(), pace.room(1)), (before, 1));
    }

    #[test]
    fn idle_time_earns_no_burst() {
        let pace = Pace::new();
        let later = Instant::now() + Duration::from_secs(60);
        let moments: Vec<Instant> = (0..300).map(|_| pace.reserve(100, later)).collect();
        assert_eq!(moments[0], later - CATCH_UP);
        assert!(moments.windows(101).all(|sends| sends[100] - sends[0] == Duration::from_secs(1)));
    }
}

//! A subscription's `rate_limit`. A lane runs on one replica at a time, so no other replica need be asked.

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

pub struct RateLimiter {
    /// The latest send time that has been given out.
    last: Mutex<Instant>,
    queued: AtomicUsize,
}

/// Lets one job wait for a send time. A job that a plugin skips drops its permit, and uses none of the rate.
pub struct Permit {
    limiter: Arc<RateLimiter>,
    rate: u64,
    /// It has reserved a send time that has not come yet.
    is_booked: bool,
}

impl RateLimiter {
    /// The lane's last owner may have sent something just now.
    pub fn new() -> Arc<Self> {
        Arc::new(Self { last: Mutex::new(Instant::now()), queued: AtomicUsize::new(0) })
    }

    /// How many more jobs may start. Only an eighth of a second's worth may wait, so they hold few slots.
    pub fn room(&self, rate: u64) -> usize {
        (rate as usize).div_ceil(8).saturating_sub(self.queued.load(Relaxed))
    }

    pub fn permit(self: &Arc<Self>, rate: u64) -> Permit {
        self.queued.fetch_add(1, Relaxed);
        Permit { limiter: self.clone(), rate, is_booked: false }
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

impl Permit {
    pub async fn wait(mut self) {
        self.is_booked = true;
        sleep_until(self.limiter.reserve(self.rate, Instant::now())).await;
        self.is_booked = false;
    }
}

/// A permit for each request of a batch. The first is held from the start, so that it counts as waiting.
pub struct Permits {
    first: Option<Permit>,
    limiter: Arc<RateLimiter>,
    rate: u64,
}

impl Permits {
    pub fn new(first: Permit) -> Self {
        Self { limiter: first.limiter.clone(), rate: first.rate, first: Some(first) }
    }

    pub fn take(&mut self) -> Permit {
        self.first.take().unwrap_or_else(|| self.limiter.permit(self.rate))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.limiter.queued.fetch_sub(1, Relaxed);
        // A withdrawn job gives its send time back. Otherwise each change of the subscription would delay all later jobs.
        if self.is_booked {
            *self.limiter.last.lock() -= interval(self.rate);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_withdrawn_job_gives_its_send_time_back() {
        let limiter = RateLimiter::new();
        let before = *limiter.last.lock() + Duration::from_secs(60);
        *limiter.last.lock() = before;
        for _ in 0..10 {
            assert!(futures_util::FutureExt::now_or_never(limiter.permit(1).wait()).is_none());
        }
        assert_eq!((*limiter.last.lock(), limiter.room(1)), (before, 1));
    }

    #[test]
    fn idle_time_earns_no_burst() {
        let limiter = RateLimiter::new();
        let later = Instant::now() + Duration::from_secs(60);
        let times: Vec<Instant> = (0..300).map(|_| limiter.reserve(100, later)).collect();
        assert_eq!(times[0], later - CATCH_UP);
        assert!(times.windows(101).all(|sends| sends[100] - sends[0] == Duration::from_secs(1)));
    }
}

//! Doing something again: after a failure, or on a schedule.

use std::{fmt::Display, time::Duration};

/// Pauses that double from 50 ms to 2 s, with jitter.
#[derive(Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    /// True for the first failure, and then about once a minute.
    pub fn is_worth_logging(&self) -> bool {
        self.failures.is_multiple_of(40)
    }

    pub async fn pause(&mut self) {
        let millis = (50 << self.failures.min(6)).min(2000);
        self.failures = self.failures.wrapping_add(1);
        tokio::time::sleep(Duration::from_millis(fastrand::u64(millis / 2..=millis))).await;
    }
}

/// Runs a job now and then every `period`, for ever. After a failure it tries again within 30 s.
pub async fn every<E: Display, F: Future<Output = Result<(), E>>>(
    name: &str,
    period: Duration,
    run_once: impl Fn() -> F,
) {
    loop {
        let pause = match run_once().await {
            Ok(()) => period,
            Err(error) => {
                tracing::warn!(job = name, %error, "a periodic job failed, and will run again");
                period.min(Duration::from_secs(30))
            }
        };
        tokio::time::sleep(pause).await;
    }
}

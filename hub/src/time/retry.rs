//! Pausing before something that failed is tried again.

use std::time::Duration;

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

//! Waiting for facts, and how soon a test gives up.

use std::{
    sync::LazyLock,
    time::{Duration, Instant},
};

const SHORTEST_PAUSE: Duration = Duration::from_millis(15);
const LONGEST_PAUSE: Duration = Duration::from_millis(150);

/// How long a test waits for a fact: 30 seconds, or as many as `HUB_TEST_PATIENCE` says.
pub fn patience() -> Duration {
    static SECONDS: LazyLock<u64> = LazyLock::new(|| match std::env::var("HUB_TEST_PATIENCE") {
        Ok(text) => text.trim().parse().expect("HUB_TEST_PATIENCE must be a whole number of seconds"),
        Err(_) => 30,
    });
    Duration::from_secs(*SECONDS)
}

/// For work that takes long even when all is well, such as starting a JVM on a loaded machine.
fn long_patience() -> Duration {
    patience().max(Duration::from_secs(240))
}

/// Waits for a fact. Fails at once if a hub that this test started dies meanwhile.
pub async fn eventually<T>(fact: &str, check: impl AsyncFnMut() -> Option<T>) -> T {
    within(patience(), fact, check).await
}

/// Like [`eventually`], for a fact that is slow to come even when all is well.
pub async fn patiently<T>(fact: &str, check: impl AsyncFnMut() -> Option<T>) -> T {
    within(long_patience(), fact, check).await
}

pub async fn until(fact: &str, mut holds: impl AsyncFnMut() -> bool) {
    eventually(fact, async || holds().await.then_some(())).await;
}

pub async fn patiently_until(fact: &str, mut holds: impl AsyncFnMut() -> bool) {
    patiently(fact, async || holds().await.then_some(())).await;
}

async fn within<T>(limit: Duration, fact: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = check().await {
            return value;
        }
        assert!(!crate::process::a_watched_one_died(), "a hub died while the test waited until {fact}");
        assert!(started.elapsed() < limit, "gave up after {limit:?} of waiting until {fact}");
        // Asking costs CPU, which the hubs need more, so a long wait asks less often.
        tokio::time::sleep((started.elapsed() / 8).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
    }
}

//! The settings behind what tenants do for themselves.

use std::time::Duration;

use super::env::{at_least, between, settings};

const SECOND: Duration = Duration::from_secs(1);

settings!(Requests {
    /// `GET /v1/events` requests a second, per tenant.
    pull_rate: u32 = "STREAMING_HUB_PULL_RATE" or "100" if between(1, 1_000_000),
    /// How many of them may come at once.
    pull_burst: u32 = "STREAMING_HUB_PULL_BURST" or "200" if between(1, 1_000_000),
    /// How long an idempotency key repeats its answer.
    idempotency_ttl: Duration = "STREAMING_HUB_IDEMPOTENCY_TTL" or "24h" if at_least(SECOND),
    /// How often expired idempotency keys are deleted.
    reap_interval: Duration = "STREAMING_HUB_IDEMPOTENCY_REAP_INTERVAL" or "5m" if at_least(SECOND / 10),
});

settings!(Health {
    /// The time that a subscription's success rate, latency and counts cover, rounded up to whole hours.
    window: Duration = "STREAMING_HUB_HEALTH_WINDOW" or "720h",
    /// A subscription whose attempts have all failed for this long is announced as failing.
    failing_after: Duration = "STREAMING_HUB_FAILING_AFTER" or "5m",
    /// Disable a subscription that only fails. Its jobs keep queueing.
    auto_disable: bool = "STREAMING_HUB_AUTODISABLE_ENABLED" or "true",
    /// It must have had no success, and no resume, for this long.
    failure_window: Duration = "STREAMING_HUB_AUTODISABLE_FAILURE_WINDOW" or "120h",
    /// Its first and last failure since then must be at least this far apart.
    failure_spread: Duration = "STREAMING_HUB_AUTODISABLE_FAILURE_SPREAD" or "12h",
});

//! Dispatch's metrics.

use std::time::Duration;

use chrono::{DateTime, Utc};
use opentelemetry::{
    KeyValue,
    metrics::{Counter, Gauge, Histogram, Meter, UpDownCounter},
};

use super::lane::retry::Verdict;
use crate::{store::Outcome, telemetry::seconds_histogram};

pub struct Metrics {
    attempts: Counter<u64>,
    duration: Histogram<f64>,
    latency: Histogram<f64>,
    pub plugin_load_failures: Counter<u64>,
    pub lanes: Gauge<u64>,
    pub in_flight: UpDownCounter<i64>,
    pub open_breakers: UpDownCounter<i64>,
}

impl Metrics {
    pub fn new(meter: &Meter) -> Self {
        // An instrument is not exported until it has a value.
        let level = |name| {
            let level = meter.i64_up_down_counter(name).build();
            level.add(0, &[]);
            level
        };
        Self {
            attempts: meter.u64_counter("streaming_hub_delivery_attempts_total").build(),
            duration: seconds_histogram(meter, "streaming_hub_delivery_duration_seconds"),
            latency: seconds_histogram(meter, "streaming_hub_delivery_latency_seconds"),
            plugin_load_failures: meter.u64_counter("streaming_hub_plugin_load_failures_total").build(),
            lanes: meter.u64_gauge("streaming_hub_lanes").build(),
            in_flight: level("streaming_hub_deliveries_in_flight"),
            open_breakers: level("streaming_hub_open_breakers"),
        }
    }

    pub fn time_attempt(&self, verdict: Verdict, took: Duration, received_at: DateTime<Utc>) {
        self.duration.record(took.as_secs_f64(), &[]);
        if verdict == Verdict::DELIVERED {
            self.latency.record((Utc::now() - received_at).as_seconds_f64().max(0.0), &[]);
        }
    }

    pub fn count_outcome(&self, outcome: Outcome) {
        let outcome = match outcome {
            Outcome::Retry => "retry",
            Outcome::Delivered => "delivered",
            Outcome::Skipped => "skipped",
            Outcome::Failed => "failed",
            Outcome::Expired => "expired",
        };
        self.attempts.add(1, &[KeyValue::new("outcome", outcome)]);
    }
}

/// One holder's part of an up-down counter. Dropping it takes the part away.
pub struct Level {
    counter: UpDownCounter<i64>,
    value: i64,
}

impl Level {
    pub fn new(counter: &UpDownCounter<i64>) -> Self {
        Self { counter: counter.clone(), value: 0 }
    }

    pub fn set(&mut self, value: usize) {
        if value as i64 != self.value {
            self.counter.add(value as i64 - self.value, &[]);
            self.value = value as i64;
        }
    }
}

impl Drop for Level {
    fn drop(&mut self) {
        self.set(0);
    }
}

//! What every metric means, and the buckets of those that are times. `docs/telemetry.md` says more.

use opentelemetry::metrics::{Histogram, Meter};
use opentelemetry_sdk::metrics::{Aggregation, Instrument, InstrumentKind, Stream};

const SECONDS: [f64; 15] =
    [0.0001, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0, 15.0, 60.0, 600.0];

fn help(name: &str) -> Option<&'static str> {
    Some(match name.strip_prefix("streaming_hub_")? {
        "readiness" => "The state of each check: 0 ready, 1 degraded, 2 down, 3 not ready",
        "ingest_events_total" => "Events that reached the hub, by what became of them",
        "ingest_commit_seconds" => "The time to store one batch of events",
        "consumer_lag_records" => "Unread records of the whole group",
        "consumer_stalled_partitions" => {
            "Partitions of the whole group that have records to read and do not move"
        }
        "consumer_lost_records_total" => "Records that Kafka deleted before the hub read them",
        "consumer_skipped_records_total" => {
            "Records that the hub passed over, because its group was moved ahead by hand"
        }
        "consumer_restarts_total" => {
            "Times that a partition was read again from its start, because its topic was deleted or its log had shrunk"
        }
        "over_limit_total" => "Requests that got 429 because their tenant was over one of its limits",
        "memory_shortages_total" => "Times that the replica became short of memory",
        "backlog_jobs" => "Jobs in the whole hub that are still to be delivered",
        "stopped_subscriptions" => "Subscriptions in the whole hub that are disabled, or whose jobs are held",
        "delivery_attempts_total" => "Attempts to deliver, by their outcome",
        "delivery_duration_seconds" => "The time of one attempt",
        "delivery_latency_seconds" => "The time from receiving an event to delivering it",
        "deliveries_in_flight" => "Sends under way",
        "lanes" => "Subscriptions that this replica is sending for, or lately was",
        "open_breakers" => "Subscriptions on this replica whose circuit breaker is open",
        "plugin_calls_total" => "Calls of plugins",
        "plugin_load_failures_total" => {
            "Times that a job had to wait because the hub could not load its plugin"
        }
        "plugin_call_seconds" => "The time of one call of a plugin",
        "pool_connections" => "Connections to Postgres",
        "manifest_refreshes_total" => "Times that a manifest was fetched or pushed, by the outcome",
        "schema_violations_total" => "Events that break their schema",
        "dead_letters_total" => "Dead letters stored",
        "drift_ghost_topics" => "Topics that no manifest declares",
        "drift_unread_topics" => "Topics that a manifest names and the hub does not read",
        "drift_unserved_tenants" => "Tenants whose stored events nobody can read",
        "drift_dead_subscriptions" => "Subscriptions to types that no manifest declares",
        "drift_retention_breaches" => "Topics whose unread records are near or past their retention",
        "drift_broker_reached" => "0 while the drift check cannot reach the broker",
        _ => return None,
    })
}

/// The SDK's view of an instrument.
pub fn describe(instrument: &Instrument) -> Option<Stream> {
    let stream = Stream::builder().with_description(help(instrument.name()).unwrap_or_default());
    let buckets = Aggregation::ExplicitBucketHistogram { boundaries: SECONDS.into(), record_min_max: true };
    if instrument.kind() == InstrumentKind::Histogram { stream.with_aggregation(buckets) } else { stream }
        .build()
        .ok()
}

pub fn seconds_histogram(meter: &Meter, name: &'static str) -> Histogram<f64> {
    meter.f64_histogram(name).with_unit("s").build()
}

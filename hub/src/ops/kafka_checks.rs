//! The checks of `/readyz` that are about Kafka, and their gauges.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use opentelemetry::{KeyValue, metrics::Meter};
use parking_lot::Mutex;

use super::check::{Check, Health, check, degraded_if};
use crate::{config::Config, ingest::consumer::Status, time::duration::Span};

/// A consumer is `Down` once the broker has not answered for this many discovery intervals.
const MISSED_INTERVALS: u32 = 6;

/// How many stalled partitions a detail names.
const MAX_NAMED: usize = 20;

/// What the two consumers report. Dead letters can make the hub `Degraded`, but never `Down`.
#[derive(Clone, Default)]
pub struct Consumers {
    pub events: Arc<Mutex<Status>>,
    pub dead_letters: Arc<Mutex<Status>>,
}

impl Consumers {
    pub fn checks(&self, config: &Config) -> Vec<(&'static str, Check)> {
        let (events, dead_letters) = (self.events.lock().clone(), self.dead_letters.lock().clone());
        let grace = config.kafka.discovery * MISSED_INTERVALS;
        let mut checks = vec![("consumer", consumer(&events, grace, Instant::now()))];
        let acls = acls([(&events, config.events_group()), (&dead_letters, config.dead_letters_group())]);
        if events.contact.is_some() {
            checks.push(("topics", followed(&events)));
            let lag: u64 = events.lag.values().sum();
            checks.push((
                "lag",
                degraded_if(lag > config.service.degraded_lag, format!("{lag} records behind")),
            ));
            checks.push(("progress", progress([&events, &dead_letters], config.kafka.stall_timeout)));
        }
        if events.contact.is_some() || acls.status != Health::Ready {
            checks.push(("acls", acls));
        }
        checks
    }

    pub fn observe(&self, meter: &Meter) {
        let by_topic = |name, values: fn(&Self) -> BTreeMap<String, u64>| {
            let consumers = self.clone();
            let gauge = meter.u64_observable_gauge(name).with_callback(move |gauge| {
                for (topic, value) in values(&consumers) {
                    gauge.observe(value, &[KeyValue::new("topic", topic)]);
                }
            });
            gauge.build();
        };
        by_topic("streaming_hub_consumer_lag_records", |consumers| consumers.events.lock().lag.clone());
        by_topic("streaming_hub_consumer_stalled_partitions", Self::stalled_by_topic);
    }

    fn stalled_by_topic(&self) -> BTreeMap<String, u64> {
        let mut counts = BTreeMap::new();
        for status in [&self.events, &self.dead_letters] {
            let status = status.lock();
            counts.extend(status.followed.iter().map(|topic| (topic.clone(), 0)));
            for partition in status.stalled.keys() {
                *counts.entry(partition.topic.clone()).or_default() += 1;
            }
        }
        counts
    }
}

fn consumer(status: &Status, grace: Duration, now: Instant) -> Check {
    let cause =
        [&status.error, &status.client_error].into_iter().flatten().cloned().collect::<Vec<_>>().join("; ");
    match (status.contact, &status.error) {
        (None, None) if cause.is_empty() => check(Health::Down, "has not reached a broker yet"),
        (Some(_), None) => check(Health::Ready, "connected"),
        (Some(contact), Some(_)) if now - contact <= grace => check(Health::Degraded, cause),
        _ => check(Health::Down, cause),
    }
}

fn followed(status: &Status) -> Check {
    let Status { followed, missing, denied, .. } = status;
    let refused = Vec::from_iter(denied.describe.union(&denied.read).map(String::as_str));
    let faults = [
        (!missing.is_empty()).then(|| format!("missing or not visible: {}", missing.join(", "))),
        (!refused.is_empty()).then(|| format!("refused: {}", refused.join(", "))),
        followed.is_empty().then(|| "no topic matches STREAMING_HUB_KAFKA_TOPICS".into()),
    ];
    match faults.into_iter().flatten().collect::<Vec<_>>() {
        faults if faults.is_empty() => check(Health::Ready, format!("following {}", followed.len())),
        faults => check(Health::Degraded, faults.join("; ")),
    }
}

fn progress(consumers: [&Status; 2], timeout: Duration) -> Check {
    let stalled = Vec::from_iter(consumers.iter().flat_map(|status| &status.stalled));
    let Some(status) = consumers.iter().find(|status| !status.stalled.is_empty()) else {
        return check(Health::Ready, "no partition is stalled");
    };
    let named =
        stalled.iter().take(MAX_NAMED).map(|(partition, offset)| format!("{partition} at offset {offset}"));
    let (count, named) = (stalled.len(), Vec::from_iter(named).join(", "));
    let client_error = status.client_error.as_ref().map(|text| format!("; the client last said: {text}"));
    let detail =
        format!("{count} stalled for over {}: {named}{}", Span(timeout), client_error.unwrap_or_default());
    check(Health::Degraded, detail)
}

/// Takes each consumer with its group. The first one reads the events.
fn acls(consumers: [(&Status, String); 2]) -> Check {
    let mut missing = Vec::new();
    for (Status { denied, followed, .. }, group) in &consumers {
        // A consumer that has no topic to follow does not join its group.
        if denied.group && !followed.is_empty() {
            missing.push(format!("Read on group {group}"));
        }
        missing.extend(denied.describe.iter().map(|topic| format!("Read and Describe on topic {topic}")));
        missing
            .extend(denied.read.difference(&denied.describe).map(|topic| format!("Read on topic {topic}")));
    }
    let is_degraded = !missing.is_empty();
    let optional = consumers[0].0.denied.describe_configs.iter();
    missing.extend(optional.map(|topic| format!("DescribeConfigs on topic {topic} (optional)")));
    match missing.is_empty() {
        true => check(Health::Ready, "nothing is refused"),
        false => degraded_if(is_degraded, format!("missing: {}", missing.join("; "))),
    }
}

#[cfg(test)]
mod tests {
    use super::{Health::*, *};

    #[test]
    fn a_consumer_that_loses_its_broker_is_degraded_before_it_is_down() {
        let (then, grace) = (Instant::now(), Duration::from_secs(30));
        for (contact, failed, seconds, expected) in [
            (None, false, 0, Down),
            (None, true, 0, Down),
            (Some(then), false, 0, Ready),
            (Some(then), true, 30, Degraded),
            (Some(then), true, 31, Down),
        ] {
            let status = Status { contact, error: failed.then(String::new), ..Default::default() };
            assert_eq!(consumer(&status, grace, then + Duration::from_secs(seconds)).status, expected);
        }
    }
}

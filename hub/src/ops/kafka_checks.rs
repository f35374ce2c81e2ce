//! The checks of `/readyz` that are about Kafka, and their gauges.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use opentelemetry::{KeyValue, metrics::Meter};
use parking_lot::Mutex;

use super::check::{Check, Health, check, degraded_if};
use crate::{config::Config, ingest::consumer::Status, time::duration::Span};

/// How many partitions a detail names.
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
        let mut checks = vec![("consumer", consumer(&events, &dead_letters))];
        let with_groups = [(&events, config.events_group()), (&dead_letters, config.dead_letters_group())];
        let acls = acls(&with_groups);
        if events.has_connected {
            checks.push(("group", group(&with_groups)));
            checks.push(("topics", followed(&events)));
            let lag: u64 = events.lag.values().sum();
            checks.push((
                "lag",
                degraded_if(lag > config.service.degraded_lag, format!("{lag} records behind")),
            ));
            checks.push(("progress", progress([&events, &dead_letters], config.kafka.stall_timeout)));
        }
        if events.has_connected || acls.status != Health::Ready {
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

/// A broker that goes away leaves the hub `Degraded`, since HTTP and the deliveries do not need it.
fn consumer(events: &Status, dead_letters: &Status) -> Check {
    let cause = |status: &Status| {
        Vec::from_iter([&status.error, &status.client_error].into_iter().flatten().cloned()).join("; ")
    };
    if !events.has_connected {
        let cause = Some(cause(events)).filter(|cause| !cause.is_empty());
        check(Health::Down, cause.unwrap_or("has not reached a broker yet".into()))
    } else if events.error.is_some() {
        check(Health::Degraded, cause(events))
    } else if dead_letters.error.is_some() {
        check(Health::Degraded, format!("for dead letters: {}", cause(dead_letters)))
    } else {
        check(Health::Ready, "connected")
    }
}

/// Takes each consumer with its group.
fn group(consumers: &[(&Status, String); 2]) -> Check {
    let Some((status, group)) = consumers.iter().find(|(status, _)| !status.read_by_others.is_empty()) else {
        return check(Health::Ready, "no other hub reads in it");
    };
    let named =
        Vec::from_iter(status.read_by_others.iter().take(MAX_NAMED).map(ToString::to_string)).join(", ");
    let detail = format!(
        "a hub with another database, or another program, reads {named} in the group {group}, so those records wait: \
         stop it, or give it a group of its own"
    );
    check(Health::Degraded, detail)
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
fn acls(consumers: &[(&Status, String); 2]) -> Check {
    let mut missing = Vec::new();
    for (Status { denied, followed, .. }, group) in consumers {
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
    fn only_a_consumer_that_has_died_or_never_connected_is_down() {
        let status = |has_connected, failed: bool| Status {
            has_connected,
            error: failed.then(String::new),
            ..Default::default()
        };
        for (events, dead_letters, expected) in [
            (status(false, false), status(true, false), Down),
            (status(false, true), status(true, false), Down),
            (status(true, false), status(true, false), Ready),
            (status(true, true), status(true, false), Degraded),
            (status(true, false), status(false, true), Degraded),
        ] {
            assert_eq!(consumer(&events, &dead_letters).status, expected);
        }
    }
}

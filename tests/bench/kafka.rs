//! Publishes a load to Kafka, as a ledger does: attributes in headers, and the data as the value.

use std::time::{Duration, Instant};

use hub_tests::{Kafka, TOPIC};
use rdkafka::{
    ClientConfig,
    message::{Header, OwnedHeaders},
    producer::{BaseProducer, BaseRecord},
};
use tokio::time::{sleep, timeout};

use crate::{event, load::Load};

/// The broker keeps only the last 5 MiB of a partition, so no more than this is undelivered.
const WINDOW_BYTES: usize = 4 << 20;

pub struct Topic {
    producer: BaseProducer,
    pub broker: Kafka,
}

impl Topic {
    pub fn start(partitions: i32) -> Self {
        let (broker, mut config) = (Kafka::start(&[]), ClientConfig::new());
        broker.cluster.create_topic(TOPIC, partitions, 1).unwrap();
        config.set("bootstrap.servers", &broker.brokers).set("delivery.report.only.error", "true");
        Self { producer: config.create().unwrap(), broker }
    }

    /// Produces the events numbered from `first`, and returns when each was published. It stops at the load's
    /// limit. `delivered` says how many of them have arrived.
    pub async fn produce(
        &self,
        load: &Load,
        first: usize,
        partition: i32,
        delivered: impl Fn() -> usize,
    ) -> Vec<Instant> {
        let attributes = load.sample.attributes.as_object().unwrap().iter().filter(|(name, _)| *name != "id");
        let common: Vec<_> = attributes.map(|(name, value)| (format!("ce-{name}"), value.as_str())).collect();
        let (data, window) = (load.sample.data.to_string(), WINDOW_BYTES / load.sample.structured().len());
        let (start, mut published) = (Instant::now(), Vec::new());
        let all = async {
            for index in 0..load.events {
                if index.is_multiple_of(100) {
                    self.producer.poll(Duration::ZERO);
                    tokio::task::yield_now().await;
                }
                while index > delivered() + window {
                    sleep(Duration::from_millis(5)).await;
                }
                published.push(load.turn(start, index).await);
                let id = event::id(first + index);
                let mut headers = OwnedHeaders::new_with_capacity(common.len() + 1);
                for (key, value) in
                    common.iter().map(|(key, value)| (&**key, *value)).chain([("ce-id", Some(&*id))])
                {
                    headers = headers.insert(Header { key, value });
                }
                let record = BaseRecord::to(TOPIC).partition(partition).key("default").payload(&data);
                self.producer.send(record.headers(headers)).map_err(|(error, _)| error).unwrap();
            }
        };
        let _ = timeout(load.limit(), all).await;
        published
    }
}

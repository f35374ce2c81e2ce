//! Publishes a load to Kafka, as a ledger does: attributes in headers, and the data as the value.

use std::{
    ops::{Deref, Range},
    time::{Duration, Instant},
};

use hub_tests::{ApacheKafka, Kafka, KafkaClient, Setup, TOPIC};
use rdkafka::{
    ClientConfig,
    message::{Header, OwnedHeaders},
    producer::{BaseProducer, BaseRecord},
};
use tokio::time::{sleep, timeout};

use crate::{event, load::Load};

/// librdkafka's broker keeps only the last 5 MiB of a partition, so no more than this is undelivered.
const WINDOW_BYTES: usize = 4 << 20;

pub struct Topic {
    producer: BaseProducer,
    broker: Box<dyn Deref<Target = KafkaClient>>,
    is_apache: bool,
    /// Those that the measured load goes to.
    pub partitions: Range<i32>,
}

impl Topic {
    /// On librdkafka's own broker. The measured load goes to the first partition.
    pub fn start(partitions: i32) -> Self {
        let broker = Kafka::start(&[]);
        broker.cluster.create_topic(TOPIC, partitions, 1).unwrap();
        Self::on(Box::new(broker), false, 0..1)
    }

    /// The measured load goes to each partition in turn.
    pub async fn on_apache(partitions: i32) -> Self {
        let broker = ApacheKafka::start(&[]).await;
        broker.create_topic(TOPIC, partitions, &[]).await;
        Self::on(Box::new(broker), true, 0..partitions)
    }

    fn on(broker: Box<dyn Deref<Target = KafkaClient>>, is_apache: bool, partitions: Range<i32>) -> Self {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &broker.brokers).set("delivery.report.only.error", "true");
        Self { producer: config.create().unwrap(), broker, is_apache, partitions }
    }

    /// Makes a hub read it.
    pub fn feed(&self, setup: Setup) -> Setup {
        let mut setup = setup.with_kafka(&self.broker);
        if !self.is_apache {
            // This broker does not answer a waiting fetch early when records come, as a real one does.
            return setup.with("KAFKA_OPTIONS", "fetch.wait.max.ms=5");
        }
        for name in ["STREAMING_HUB_KAFKA_OPTIONS", "STREAMING_HUB_KAFKA_DISCOVERY_INTERVAL"] {
            setup.env.remove(name);
        }
        setup
    }

    /// Produces the events numbered from `first`, and returns when each was published. It stops at the load's
    /// limit. `delivered` says how many of them have arrived.
    pub async fn produce(
        &self,
        load: &Load,
        first: usize,
        partitions: Range<i32>,
        delivered: impl Fn() -> usize,
    ) -> Vec<Instant> {
        let attributes = load.sample.attributes.as_object().unwrap().iter().filter(|(name, _)| *name != "id");
        let common: Vec<_> = attributes.map(|(name, value)| (format!("ce-{name}"), value.as_str())).collect();
        let (data, window) = (load.sample.data.to_string(), WINDOW_BYTES / load.sample.structured().len());
        let (start, mut published) = (Instant::now(), Vec::new());
        let all = async {
            for (index, partition) in (0..load.events).zip(partitions.cycle()) {
                if index.is_multiple_of(100) {
                    self.producer.poll(Duration::ZERO);
                    tokio::task::yield_now().await;
                }
                while !self.is_apache && index > delivered() + window {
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

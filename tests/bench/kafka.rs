//! Publishes a load to Kafka, as a ledger does: attributes in headers, and the data as the value.

use std::time::{Duration, Instant};

use hub_tests::{Kafka, TOPIC};
use rdkafka::{
    ClientConfig,
    message::{Header, OwnedHeaders},
    producer::{BaseProducer, BaseRecord},
};

use crate::{event, load::Load, receiver::Receiver};

/// The broker keeps only the last 5 MiB of a partition, so no more records than this are undelivered.
const WINDOW: usize = 3000;

pub struct Topic {
    producer: BaseProducer,
    pub broker: Kafka,
}

impl Topic {
    pub fn start() -> Self {
        let (broker, mut config) = (Kafka::start(&[TOPIC]), ClientConfig::new());
        config.set("bootstrap.servers", &broker.brokers).set("delivery.report.only.error", "true");
        Self { producer: config.create().unwrap(), broker }
    }

    /// Produces the events numbered from `first`, and returns when each was published.
    pub async fn produce(&self, load: &Load, first: usize, receiver: &Receiver) -> Vec<Instant> {
        let attributes = load.sample.attributes.as_object().unwrap().iter().filter(|(name, _)| *name != "id");
        let common: Vec<_> = attributes.map(|(name, value)| (format!("ce-{name}"), value.as_str())).collect();
        let (data, mut published) = (load.sample.data.to_string(), Vec::new());
        for index in 0..load.events {
            if index.is_multiple_of(100) {
                self.producer.poll(Duration::ZERO);
                tokio::task::yield_now().await;
                receiver.reach(index.saturating_sub(WINDOW)).await;
            }
            let id = event::id(first + index);
            let mut headers = OwnedHeaders::new_with_capacity(common.len() + 1);
            for (key, value) in
                common.iter().map(|(key, value)| (&**key, *value)).chain([("ce-id", Some(&*id))])
            {
                headers = headers.insert(Header { key, value });
            }
            published.push(Instant::now());
            let record = BaseRecord::to(TOPIC).key("default").payload(&data).headers(headers);
            self.producer.send(record).map_err(|(error, _)| error).unwrap();
        }
        published
    }
}

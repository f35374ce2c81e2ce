use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use rdkafka::{
    ClientConfig, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    message::{Header, OwnedHeaders},
    mocking::MockCluster,
    producer::{DefaultProducerContext, FutureProducer, FutureRecord},
};
use serde_json::{Value, json};

use crate::repository;

pub const TOPIC: &str = "lerian.streaming.ledger";

/// A record in the form of a line of `tests/samples`.
#[derive(Clone)]
pub struct Record(pub Value);

impl Record {
    /// As a single-tenant ledger sends it.
    pub fn ledger(id: impl ToString) -> Self {
        let headers = json!({
            "ce-specversion": "1.0", "ce-id": id.to_string(), "ce-source": "ledger", "ce-tenantid": "default",
            "ce-type": "studio.lerian.ledger.transaction.posted", "ce-resourcetype": "transaction", "ce-eventtype": "posted",
        });
        Self(
            json!({"topic": TOPIC, "key": "default", "headers": headers, "value": json!({"amount": "1.00"}).to_string()}),
        )
    }

    pub fn on(mut self, topic: &str) -> Self {
        self.0["topic"] = json!(topic);
        self
    }

    pub fn with(mut self, header: &str, value: impl Into<Value>) -> Self {
        self.0["headers"][header] = value.into();
        self
    }

    pub fn value(&self) -> Option<Vec<u8>> {
        let encoded = self.0["value_base64"].as_str().map(|text| BASE64_STANDARD.decode(text).unwrap());
        encoded.or(self.0["value"].as_str().map(Vec::from))
    }
}

/// `manifest-current.json` or `manifest-legacy.json`.
pub fn sample_manifest(shape: &str) -> Value {
    let path = repository().join(format!("tests/samples/manifest-{shape}.json"));
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

pub fn samples(file: &str) -> Vec<Record> {
    let lines = std::fs::read_to_string(repository().join("tests/samples").join(file)).unwrap();
    lines.lines().map(|line| Record(serde_json::from_str(line).unwrap())).collect()
}

/// librdkafka's own broker, which speaks the protocol over TCP.
pub struct Kafka {
    pub cluster: MockCluster<'static, DefaultProducerContext>,
    pub brokers: String,
}

impl Kafka {
    /// Each topic has one partition.
    pub fn start(topics: &[&str]) -> Self {
        let cluster = MockCluster::new(1).unwrap();
        topics.iter().for_each(|topic| cluster.create_topic(topic, 1, 1).unwrap());
        Self { brokers: cluster.bootstrap_servers(), cluster }
    }

    pub async fn produce(&self, records: impl IntoIterator<Item = Record>) {
        self.produce_with("lz4", records).await;
    }

    pub async fn produce_with(&self, codec: &str, records: impl IntoIterator<Item = Record>) {
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", &self.brokers)
            .set("compression.type", codec)
            .set("max.in.flight", "1");
        let producer: FutureProducer = config.set("message.max.bytes", "4000000").create().unwrap();
        let queue = |record: Record| {
            let headers = record.0["headers"].as_object().unwrap().iter();
            let headers = headers.fold(OwnedHeaders::new(), |all, (key, value)| {
                all.insert(Header { key, value: value.as_str() })
            });
            let value = record.value();
            let mut message =
                FutureRecord::<str, [u8]>::to(record.0["topic"].as_str().unwrap()).headers(headers);
            (message.key, message.payload) = (record.0["key"].as_str(), value.as_deref());
            producer.send_result(message).map_err(|(error, _)| error).unwrap()
        };
        for receipt in records.into_iter().map(queue).collect::<Vec<_>>() {
            receipt.await.unwrap().unwrap();
        }
    }

    /// The offset that a group has committed in a topic's first partition.
    pub fn committed(&self, group: &str, topic: &str) -> Option<i64> {
        let mut config = ClientConfig::new();
        let consumer: BaseConsumer =
            config.set("bootstrap.servers", &self.brokers).set("group.id", group).create().unwrap();
        let mut partitions = TopicPartitionList::new();
        partitions.add_partition(topic, 0);
        match consumer.committed_offsets(partitions, Duration::from_secs(30)).unwrap().elements()[0].offset()
        {
            Offset::Offset(offset) => Some(offset),
            _ => None,
        }
    }
}

use std::{ops::Deref, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use rdkafka::{
    ClientConfig, Offset, TopicPartitionList,
    consumer::{BaseConsumer, CommitMode, Consumer},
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

    pub fn in_partition(mut self, partition: i32) -> Self {
        self.0["to_partition"] = json!(partition);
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

/// librdkafka's mock broker, which speaks the protocol over TCP and starts at once.
pub struct Kafka {
    pub cluster: MockCluster<'static, DefaultProducerContext>,
    client: KafkaClient,
}

impl Kafka {
    /// Each topic has one partition.
    pub fn start(topics: &[&str]) -> Self {
        let cluster = MockCluster::new(1).unwrap();
        topics.iter().for_each(|topic| cluster.create_topic(topic, 1, 1).unwrap());
        Self { client: KafkaClient { brokers: cluster.bootstrap_servers() }, cluster }
    }
}

impl Deref for Kafka {
    type Target = KafkaClient;

    fn deref(&self) -> &KafkaClient {
        &self.client
    }
}

/// What a test does with either broker, the mock or [`crate::ApacheKafka`].
#[derive(Clone)]
pub struct KafkaClient {
    pub brokers: String,
}

impl KafkaClient {
    pub fn config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.brokers);
        config
    }

    pub async fn produce(&self, records: impl IntoIterator<Item = Record>) {
        self.produce_with("lz4", records).await;
    }

    pub async fn produce_with(&self, codec: &str, records: impl IntoIterator<Item = Record>) {
        let mut config = self.config();
        config.set("compression.type", codec).set("max.in.flight", "1").set("message.max.bytes", "4000000");
        send_records(&config.create().unwrap(), records).await;
    }

    /// The offset that a group has committed in a topic's first partition.
    pub fn committed(&self, group: &str, topic: &str) -> Option<i64> {
        self.commit_of(group, topic).map(|(offset, _)| offset)
    }

    /// The same, with the commit's metadata.
    pub fn commit_of(&self, group: &str, topic: &str) -> Option<(i64, String)> {
        let consumer: BaseConsumer = self.config().set("group.id", group).create().unwrap();
        let mut partitions = TopicPartitionList::new();
        partitions.add_partition(topic, 0);
        // A broker that has just started has no answer until it has loaded its groups.
        let commits = consumer.committed_offsets(partitions, Duration::from_secs(30)).ok()?;
        let commit = commits.elements().remove(0);
        match commit.offset() {
            Offset::Offset(offset) => Some((offset, commit.metadata().to_owned())),
            _ => None,
        }
    }

    /// Waits until the group has committed this offset in the topic's first partition.
    pub async fn has_committed(&self, group: &str, topic: &str, offset: i64) {
        let fact = format!("{group} has committed {offset} in {topic}");
        crate::until(&fact, async || self.committed(group, topic) == Some(offset)).await;
    }

    /// Commits with no metadata, as an operator's tool does. It waits for the group to be empty.
    pub async fn reset(&self, group: &str, topic: &str, offset: i64) {
        let consumer: BaseConsumer = self.config().set("group.id", group).create().unwrap();
        let mut partitions = TopicPartitionList::new();
        partitions.add_partition_offset(topic, 0, Offset::Offset(offset)).unwrap();
        crate::until("the group is reset", async || consumer.commit(&partitions, CommitMode::Sync).is_ok())
            .await;
    }
}

/// Returns once the broker has every record.
pub async fn send_records(producer: &FutureProducer, records: impl IntoIterator<Item = Record>) {
    let queue = |record: Record| {
        let headers = record.0["headers"].as_object().unwrap().iter();
        let headers = headers
            .fold(OwnedHeaders::new(), |all, (key, value)| all.insert(Header { key, value: value.as_str() }));
        let value = record.value();
        let mut message = FutureRecord::<str, [u8]>::to(record.0["topic"].as_str().unwrap()).headers(headers);
        (message.key, message.payload) = (record.0["key"].as_str(), value.as_deref());
        message.partition = record.0["to_partition"].as_i64().map(|partition| partition as i32);
        producer.send_result(message).map_err(|(error, _)| error).unwrap()
    };
    for receipt in records.into_iter().map(queue).collect::<Vec<_>>() {
        receipt.await.unwrap().unwrap();
    }
}

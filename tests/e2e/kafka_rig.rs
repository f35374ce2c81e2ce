//! One test's own topic and groups on the shared Apache Kafka.

use std::{collections::BTreeSet, ops::Range};

use hub_tests::*;

pub struct Rig {
    pub kafka: &'static SharedKafka,
    /// Names the topic and the group. With `.dlq`, it names those of the dead letters.
    pub name: String,
    pub dlq: String,
    pub setup: Setup,
    pub receiver: Receiver,
}

impl Rig {
    /// The topic has one partition.
    pub async fn new(name: &str) -> Self {
        Self::with_topic(name, 1, &[]).await
    }

    pub async fn with_topic(name: &str, partitions: i32, settings: &[(&str, &str)]) -> Self {
        let (kafka, dlq) = (SharedKafka::get(), format!("{name}.dlq"));
        kafka.create_topic(name, partitions, settings).await;
        let setup = Setup::new().await.with_kafka(kafka).with("KAFKA_TOPICS", name);
        let setup = setup.with("KAFKA_GROUP", name).with("DLQ_GROUP", &dlq);
        Self { kafka, name: name.to_owned(), dlq, setup, receiver: Receiver::start().await }
    }

    pub fn with(self, name: &str, value: impl ToString) -> Self {
        Self { setup: self.setup.with(name, value), ..self }
    }

    /// The newer protocol leaves the session's timing to the broker.
    pub fn with_protocol(self, protocol: &str) -> Self {
        let rig = self.with("KAFKA_GROUP_PROTOCOL", protocol);
        if protocol == "consumer" { rig.with("KAFKA_OPTIONS", "fetch.wait.max.ms=20") } else { rig }
    }

    /// Moves to a new database, on a server that the test may restore.
    pub async fn on(self, cluster: &Cluster) -> Self {
        let database = cluster.database().await;
        let setup = Setup { database: database.clone(), ..self.setup }.with("POSTGRES_DSN", database.dsn);
        Self { setup: setup.migrated().await, ..self }
    }

    /// Starts a replica, and subscribes the receiver.
    pub async fn start(&self) -> Hub {
        let hub = self.setup.start().await;
        hub.subscribe(&self.receiver.url, json!({})).await;
        hub
    }

    pub fn record(&self, id: i64) -> Record {
        Record::ledger(id).on(&self.name).in_partition(0)
    }

    pub async fn produce(&self, ids: Range<i64>) {
        self.produce_in(0, ids).await;
    }

    pub async fn produce_in(&self, partition: i32, ids: Range<i64>) {
        self.kafka.produce(ids.map(|id| self.record(id).in_partition(partition))).await;
    }

    pub async fn has_committed(&self, offset: i64) {
        self.kafka.has_committed(&self.name, &self.name, offset).await;
    }

    /// Waits until the database has exactly these events.
    pub async fn has_stored(&self, ids: impl IntoIterator<Item = i64>) {
        let wanted = BTreeSet::from_iter(ids);
        let fact = format!("{wanted:?} are stored");
        let query = format!(
            "SELECT string_agg(coalesce(n, -1)::text, ' ') FROM event_inbox LEFT JOIN generate_series(0, 2000) n ON {}",
            has_id("n::text")
        );
        let stored = eventually(&fact, async || {
            let ids = self.setup.database.text(&query).await;
            let stored = BTreeSet::from_iter(ids.split_whitespace().map(|id| id.parse::<i64>().unwrap()));
            stored.is_superset(&wanted).then_some(stored)
        });
        assert_eq!(stored.await, wanted);
    }
}

/// Waits until `/readyz` gives this check this status, with this text in its detail.
pub async fn check_says(hub: &Hub, check: &str, status: &str, text: &str) -> String {
    eventually(&format!("the {check} check is {status}: {text}"), async || {
        let check = hub.get("/readyz").await.body["checks"][check].take();
        check["detail"]
            .as_str()
            .filter(|detail| check["status"] == status && detail.contains(text))
            .map(Into::into)
    })
    .await
}

//! The Kafka sink, against Apache Kafka.

use std::{collections::BTreeMap, time::Duration};

use hub_tests::*;
use rdkafka::{
    Message, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    message::{Headers, OwnedMessage},
};

use super::assert_hidden;
use crate::tenants::with;

const PARTITIONS: i32 = 7;

/// Keys with the hash that Java's client gives them, from Apache Kafka's own test of `murmur2`.
const KEYS: [(&str, i32); 4] = [
    ("21", -973_932_308),
    ("foobar", -790_332_482),
    ("a-little-bit-long-string", -985_981_536),
    ("abc", 479_470_107),
];

/// Reads the topic from its start until it has had so many different events.
async fn records(
    kafka: &KafkaClient,
    topic: &str,
    count: usize,
) -> Vec<(OwnedMessage, BTreeMap<String, String>)> {
    let consumer: BaseConsumer = kafka.config().set("group.id", "reader").create().unwrap();
    let mut all = TopicPartitionList::new();
    (0..PARTITIONS)
        .for_each(|partition| all.add_partition_offset(topic, partition, Offset::Beginning).unwrap());
    consumer.assign(&all).unwrap();
    let mut read: Vec<(OwnedMessage, BTreeMap<String, String>)> = Vec::new();
    until("the records are read", async || {
        while let Some(Ok(record)) = consumer.poll(Duration::ZERO) {
            let headers = record.headers().unwrap().iter();
            let headers =
                BTreeMap::from_iter(headers.map(|one| {
                    (one.key.to_owned(), String::from_utf8_lossy(one.value.unwrap()).into_owned())
                }));
            // Delivery is at least once, but only a subject's latest record may come again.
            let latest = read.iter().rfind(|(earlier, _)| earlier.key() == record.key());
            if latest.is_none_or(|(_, earlier)| earlier["ce_id"] != headers["ce_id"]) {
                read.push((record.detach(), headers));
            }
        }
        read.len() >= count
    })
    .await;
    read
}

fn sink(kafka: &SharedKafka, topic: &str) -> Value {
    let sasl = json!({"mechanism": "scram-sha-512", "username": SharedKafka::USER, "password": SharedKafka::PASSWORD});
    json!({"kind": "kafka", "brokers": [kafka.sasl], "topic": topic, "sasl": sasl, "tls": {"ca_cert": kafka.server.ca}})
}

#[tokio::test]
async fn events_arrive_over_tls_and_scram_in_order_through_a_restart_of_the_broker() {
    let (mut kafka, setup) = tokio::join!(SharedKafka::start(), Setup::new());
    kafka.create_topic("payments", PARTITIONS, &[("max.message.bytes", "100000")]).await;
    let hub = setup.with("SINK_KAFKA_BROKERS", &kafka.sasl).start().await;
    let delivery = json!({"ordering": "subject", "timeout": "3s", "retry_schedule": vec!["500ms"; 100]});
    let subscription = hub.subscribe_sink(sink(&kafka, "payments"), json!({"delivery": delivery})).await;
    let events = |numbers: std::ops::Range<usize>| {
        numbers.map(|n| with(event(n), json!({"subject": KEYS[n % 4].0, "note": "ação 5%"})))
    };
    hub.publish(events(0..200)).await;
    until("some are delivered", async || hub.health(&subscription).await["delivered"].as_i64() > Some(0))
        .await;
    kafka.broker.kill();
    hub.publish(events(200..300)).await;
    until("an attempt says why it failed", async || {
        hub.health(&subscription).await["last_error"].to_string().contains("timed out")
    })
    .await;
    kafka.broker.restart().await;
    hub.act(&subscription, "resume").await;
    patiently_until("all are delivered", async || hub.health(&subscription).await["backlog"] == 0).await;

    let keyed = with(about("foobar"), json!({"id": "300", "partitionkey": "abc"}));
    hub.publish([keyed, with(event("large"), json!({"data": "x".repeat(200_000)}))]).await;
    let failed = hub.settled(&subscription, "failed", 1).await.remove(0);
    assert_contains(&failed["attempts"].as_array().unwrap().last().unwrap()["error"], "too large");
    let read = records(&kafka, "payments", 301).await;
    for (at, (key, hash)) in KEYS.into_iter().enumerate() {
        let own = Vec::from_iter(read.iter().filter(|(record, _)| record.key() == Some(key.as_bytes())));
        let expected =
            Vec::from_iter((at..300).step_by(4).chain((key == "abc").then_some(300)).map(|n| n.to_string()));
        assert_eq!(Vec::from_iter(own.iter().map(|(_, headers)| headers["ce_id"].clone())), expected);
        assert!(own.iter().all(|(record, _)| record.partition() == (hash & i32::MAX) % PARTITIONS), "{key}");
    }
    let (record, headers) = read.iter().find(|(_, headers)| headers["ce_id"] == "0").unwrap();
    assert_eq!(record.payload(), Some(&br#"{"amount":"1.00"}"#[..]));
    assert_eq!(
        hub.sent(&subscription, 1, "").await,
        ("application/json".into(), record.payload().unwrap().to_vec().into())
    );
    let attributes = ["ce_specversion", "ce_type", "ce_note", "content-type"].map(|name| &*headers[name]);
    assert_eq!(attributes, ["1.0", "transaction.posted", "ação 5%", "application/json"]);
    assert_hidden(&hub, &hub, &[SharedKafka::PASSWORD]).await;
}

#[tokio::test]
async fn a_sink_uses_only_listed_brokers_its_own_login_and_a_bounded_number_of_clients() {
    let kafka = SharedKafka::get();
    kafka.create_topic("sink-limits", PARTITIONS, &[]).await;
    // The hub's own login may do anything on this broker.
    let setup = Setup::new()
        .await
        .with("KAFKA_SCRAM_MECHANISM", "SHA-512")
        .with("KAFKA_SCRAM_USERNAME", SharedKafka::USER);
    let setup =
        setup.with("KAFKA_SCRAM_PASSWORD", SharedKafka::PASSWORD).with("SINK_CA_CERT", &kafka.server.ca);
    let hub = setup
        .with("SINK_KAFKA_BROKERS", format!("{}, {}, localhost:9", kafka.sasl, kafka.mutual_tls))
        .start()
        .await;
    let usual = || sink(kafka, "sink-limits");
    for (change, field) in [
        (json!({"brokers": [kafka.brokers]}), "sink.brokers"),
        (json!({"brokers": [format!("{},localhost:1", kafka.sasl)]}), "sink.brokers[0]"),
        (json!({"topic": TOPIC}), "sink.topic"),
        (json!({"topic": "lerian.streaming.ledger.dlq"}), "sink.topic"),
        (json!({"topic": "a b"}), "sink.topic"),
        (json!({"brokers": ["LocalHost:9 "], "tls": null}), "sink.tls"),
        (json!({"sasl": {"mechanism": "GSSAPI", "username": "u", "password": "p"}}), "sink.sasl.mechanism"),
        (json!({"sasl": {"mechanism": "PLAIN", "username": "u"}}), "sink.sasl.password"),
    ] {
        assert_eq!(
            hub.try_subscribe_sink(with(usual(), change), json!({})).await.expect(422)["field"],
            field
        );
    }

    let ping = async |change, timeout| {
        let subscription = hub
            .subscribe_sink(
                with(usual(), change),
                json!({"types": ["none"], "delivery": {"timeout": timeout}}),
            )
            .await;
        hub.act(&subscription, "ping").await["error"].clone()
    };
    let wrong =
        json!({"sasl": {"mechanism": "SCRAM-SHA-256", "username": SharedKafka::USER, "password": "wrong"}});
    let chain = format!("{}{}", kafka.client.certificate, kafka.client.ca);
    let certificate = json!({"client_cert": chain, "client_key": kafka.client.key});
    let (anonymous, wrong, missing, mutual) = tokio::join!(
        ping(json!({"sasl": null}), "3s"),
        ping(wrong, "8s"),
        ping(json!({"topic": "no-such-topic"}), "30s"),
        ping(json!({"brokers": [kafka.mutual_tls], "sasl": null, "tls": certificate}), "30s"),
    );
    assert_contains(anonymous, "timed out");
    assert_contains(wrong, "Authentication failed");
    assert_contains(missing, "there is no topic");
    assert_eq!(mutual, Value::Null);

    // Each timeout needs a client of its own, so these take turns.
    let mut subscriptions = Vec::new();
    for n in 0..24 {
        subscriptions.push(
            hub.subscribe_sink(usual(), json!({"delivery": {"timeout": format!("{}s", 40 + n % 6)}})).await,
        );
    }
    hub.publish([event(1)]).await;
    for subscription in &subscriptions {
        hub.settled(subscription, "delivered", 1).await;
    }
    until("the tenant has four clients at most", async || {
        let threads = std::fs::read_dir(format!("/proc/{}/task", hub.process.pid())).unwrap().flatten();
        let names = threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("comm")).ok());
        (1..=4).contains(&names.filter(|name| name.trim() == "rdk:main").count())
    })
    .await;

    let moved =
        hub.patch(&subscriptions[0].path, json!({"sink": {"brokers": [kafka.mutual_tls]}})).await.expect(200);
    assert_contains(&moved["warnings"], "`password`");
    assert_contains(&hub.act(&subscriptions[0], "ping").await["error"], "has no `password`");
}

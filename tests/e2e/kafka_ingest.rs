use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use cloudevents::AttributesReader;
use hub_tests::*;
use serde_json::value::RawValue;

const GROUP: &str = "streaming-hub.local";

/// The data bytes of a structured body.
fn data(received: &Received) -> Option<Vec<u8>> {
    let members: BTreeMap<String, &RawValue> = serde_json::from_slice(&received.body).unwrap();
    let encoded = received.json["data_base64"].as_str().map(|text| BASE64_STANDARD.decode(text).unwrap());
    encoded.or(members.get("data").map(|raw| raw.get().into()))
}

#[tokio::test]
async fn the_ledger_samples_arrive_signed_and_unchanged() {
    let (kafka, receiver, records) =
        (Kafka::start(&[TOPIC]), Receiver::start().await, samples("ledger-records.jsonl"));
    let hub = Setup::new().await.with_kafka(&kafka).start().await;
    let subscription = hub.subscribe(&receiver.url, json!({})).await;
    kafka.produce(records.clone()).await;

    let arrived = receiver.events(records.len()).await;
    assert_eq!(arrived.len(), records.len());
    for record in &records {
        let got = arrived.iter().find(|got| got.id() == record.0["headers"]["ce-id"]).unwrap();
        assert_eq!(data(got), record.value());
        for (header, value) in record.0["headers"].as_object().unwrap() {
            assert_eq!(&got.json[header.trim_start_matches("ce-")], value, "{header}");
        }
        assert!(got.is_signed_by(&subscription.secret));
        assert_eq!(got.header("content-type"), "application/cloudevents+json");
        assert_eq!(serde_json::from_slice::<cloudevents::Event>(&got.body).unwrap().id(), got.id());
    }
    until("the offset is committed", async || kafka.committed(GROUP, TOPIC) == Some(records.len() as i64))
        .await;
}

#[tokio::test]
async fn every_awkward_record_ends_as_it_should() {
    let (kafka, records) = (Kafka::start(&["lerian.streaming.cards"]), samples("awkward-records.jsonl"));
    let (receiver, second_major) = (Receiver::start().await, Receiver::start().await);
    let hub = Setup::new().await.with_kafka(&kafka).start().await;
    let subscription = hub.subscribe(&receiver.url, json!({"types": ["card.issued"]})).await;
    let second = hub.subscribe(&second_major.url, json!({"types": ["card.issued@2"]})).await;
    kafka.produce(records.clone()).await;
    until("all is read", async || {
        kafka.committed(GROUP, "lerian.streaming.cards") == Some(records.len() as i64)
    })
    .await;

    let expected =
        records.iter().filter(|record| record.0["expect"].as_str().unwrap().starts_with("delivered")).count();
    assert_eq!(hub.deliveries(&subscription, "").await.len(), expected);
    assert_eq!(hub.deliveries(&second, "").await.len(), 1);
    let (arrived, rejected) = (receiver.events(expected).await, hub.list("/admin/rejected?limit=2").await);
    assert_eq!(rejected.len(), 5);
    for (offset, record) in records.iter().enumerate() {
        let (headers, expect) = (&record.0["headers"], record.0["expect"].as_str().unwrap());
        let body: Value = serde_json::from_slice(&record.value().unwrap_or_default()).unwrap_or_default();
        let id = [&headers["ce-id"], &headers["ce_id"], &body["id"]]
            .into_iter()
            .find_map(Value::as_str)
            .unwrap_or("none");
        let got: Vec<_> = arrived.iter().filter(|got| got.id() == id).collect();
        let stored = hub
            .setup
            .database
            .text(&format!("SELECT tenant FROM event_inbox WHERE {}", has_id(&format!("'{id}'"))))
            .await;
        let rejection = rejected.iter().find(|row| row["offset"] == offset);
        assert_eq!(rejection.is_some(), expect.starts_with("rejected"), "{expect}");
        assert_eq!(
            got.len(),
            usize::from(expect.starts_with("delivered") || expect.starts_with("dropped")),
            "{expect}"
        );
        for got in &got {
            serde_json::from_slice::<cloudevents::Event>(&got.body).unwrap();
        }
        match expect {
            "delivered"
            | "delivered, data bytes unchanged"
            | "delivered to a subscription for card.issued" => {
                assert_eq!(data(got[0]), record.value());
            }
            "delivered with no data" => assert_eq!(data(got[0]), None),
            "delivered, time unchanged" => assert_eq!(got[0].json["time"], headers["ce-time"]),
            "delivered, major 2" => assert_eq!(second_major.events(1).await[0].id(), id),
            "delivered as data_base64" => {
                assert!(got[0].json["data_base64"].is_string() && data(got[0]) == record.value())
            }
            "delivered; subject is absent" => assert!(got[0].json.get("subject").is_none()),
            "stored under tenant 0f8fad5bd9cb469fa16570867728950e" => {
                assert!(expect.ends_with(&format!(" {stored}")))
            }
            "stored, matches no subscription of default" => assert_eq!(stored, "acme"),
            "stored, never delivered" | "dropped as a duplicate" => assert_eq!(stored, "default"),
            _ => {
                let row = rejection.unwrap_or_else(|| panic!("no check for `{expect}`"));
                assert_contains(
                    &row["reason"],
                    &format!("`{}`", expect.strip_prefix("rejected: names ").unwrap_or("specversion")),
                );
                assert_eq!((&row["topic"], &row["partition"]), (&record.0["topic"], &json!(0)));
                assert_eq!((&row["headers"], &row["value"]), (headers, &record.0["value"]));
            }
        }
    }
}

#[tokio::test]
async fn every_codec_is_read_and_new_topics_are_followed_except_dead_letters_and_commands() {
    let excluded = ["lerian.streaming.ledger.dlq", "lerian.streaming.ledger.commands", "other"];
    let (kafka, receiver) = (Kafka::start(&[&excluded[..], &[TOPIC]].concat()), Receiver::start().await);
    let hub = Setup::new().await.with_kafka(&kafka).start().await;
    hub.subscribe(&receiver.url, json!({})).await;
    kafka.produce(excluded.map(|topic| Record::ledger(topic).on(topic))).await;
    let codecs = ["none", "gzip", "snappy", "lz4", "zstd"];
    for codec in codecs {
        // Long enough that the producer does compress it.
        kafka.produce_with(codec, [Record::ledger(codec).with("ce-padding", "x".repeat(4000))]).await;
    }
    receiver.events(codecs.len()).await;

    let late = "lerian.streaming.card.issued.v2";
    kafka.cluster.create_topic(late, 3, 1).unwrap();
    kafka.produce([Record::ledger("late").on(late)]).await;
    receiver.events(codecs.len() + 1).await;
    assert_eq!(
        hub.process.logged("following topics").pop().unwrap()["topics"],
        format!(r#"{{"{late}", "{TOPIC}"}}"#)
    );
    assert_eq!(hub.setup.database.count("event_inbox").await, 6);
}

#[tokio::test]
async fn a_value_that_postgres_refuses_is_isolated_and_the_rest_keep_their_order() {
    let (kafka, receiver) = (Kafka::start(&[TOPIC]), Receiver::start().await);
    let setup = Setup::new()
        .await
        .with_kafka(&kafka)
        .with("FALLBACK_TENANT", "default")
        .with("MAX_EVENT_BYTES", 1024);
    setup
        .database
        .execute(&format!("ALTER TABLE event_inbox ADD CONSTRAINT picky CHECK (NOT {})", has_id("'13'")))
        .await;
    let hub = setup.start().await;
    hub.subscribe(&receiver.url, json!({"delivery": {"ordering": "all"}})).await;
    let mut records: Vec<_> = (0..30).map(|id| Record::ledger(id).with("ce-tenantid", Value::Null)).collect();
    records[20].0["value"] = json!("x".repeat(1025));
    kafka.produce(records).await;

    receiver.events(28).await;
    assert_eq!(
        receiver.ids(),
        Vec::from_iter((0..30).filter(|id| ![13, 20].contains(id)).map(|id| id.to_string()))
    );
    let rejected = eventually("both are rejected", async || {
        Some(hub.list("/admin/rejected?").await).filter(|all| all.len() == 2)
    })
    .await;
    let reason = |offset| &rejected.iter().find(|row| row["offset"] == offset).unwrap()["reason"];
    assert_contains(reason(13), "picky");
    assert_contains(reason(20), "1024 bytes");
}

#[tokio::test]
async fn a_new_group_can_start_at_the_end_and_still_reads_a_later_topic_whole() {
    let (kafka, receiver) = (Kafka::start(&[TOPIC]), Receiver::start().await);
    kafka.produce([Record::ledger("old")]).await;
    let hub = Setup::new()
        .await
        .with_kafka(&kafka)
        .with("KAFKA_START", "latest")
        .with("KAFKA_GROUP", "mine")
        .start()
        .await;
    hub.subscribe(&receiver.url, json!({})).await;
    until("the group has its place", async || kafka.committed("mine", TOPIC) == Some(1)).await;
    kafka.cluster.create_topic("lerian.streaming.later", 1, 1).unwrap();
    kafka.produce([Record::ledger("new"), Record::ledger("first").on("lerian.streaming.later")]).await;
    receiver.events(2).await;
    assert_eq!(hub.setup.database.count("event_inbox").await, 2);
}

#[tokio::test]
async fn a_schema_registrys_frame_is_dropped_before_json_and_kept_before_anything_else() {
    let kafka = Kafka::start(&[TOPIC]);
    let (hub, receiver) = (Setup::new().await.with_kafka(&kafka).start().await, Receiver::start().await);
    hub.subscribe(&receiver.url, json!({"delivery": {"ordering": "all"}})).await;
    let framed = |value: &str| BASE64_STANDARD.encode([&[0, 0, 0, 1, 44], value.as_bytes()].concat());
    let with_value = |mut record: Record, value: &str| {
        record.0["value_base64"] = framed(value).into();
        record
    };
    let mut structured = event("structured");
    structured["tenantid"] = "default".into();
    kafka
        .produce([
            with_value(Record::ledger("binary"), r#"{"amount": 1.50}"#),
            with_value(Record(json!({"topic": TOPIC, "key": "k", "headers": {}})), &structured.to_string()),
            with_value(Record::ledger("avro").with("ce-datacontenttype", "application/avro"), "{}"),
        ])
        .await;
    let got = receiver.events(3).await;
    assert_contains(String::from_utf8_lossy(&got[0].body), r#""data":{"amount": 1.50}"#);
    assert_eq!(got[1].json["data"], structured["data"]);
    assert_eq!(got[2].json["data_base64"], framed("{}"));
}

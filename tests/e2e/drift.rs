//! The reconciler, and dead letters.

use hub_tests::*;

const CARDS: &str = "lerian.streaming.cards";

async fn drift(hub: &Hub) -> Value {
    hub.get("/admin/drift").await.expect(200)
}

#[tokio::test]
async fn ghost_topics_and_dead_subscriptions_appear_and_clear() {
    let kafka = Kafka::start(&[TOPIC, CARDS, "lerian.streaming.ledger.dlq", "someone.elses"]);
    let setup = Setup::new().await.with_kafka(&kafka).with("RECONCILER_INTERVAL", "200ms");
    let hub = setup.start().await;
    let push = async |source: &str, manifest: Value| {
        hub.producer(source)
            .await
            .put(&format!("/v1/producers/{source}/manifest"), &manifest)
            .await
            .expect(200)
    };
    push("ledger", sample_manifest("current")).await;
    hub.subscribe_pull(json!({"types": ["transaction.posted@2", "balance.*"]})).await;
    let dead = hub.subscribe_pull(json!({"types": ["account.created", "card.issued@1"]})).await;

    let found = drift(&hub).await;
    assert_eq!(found["ghost_topics"], json!([{"topic": CARDS}]));
    assert_eq!(found["dead_subscription_count"], 1);
    assert_eq!(found["dead_subscriptions"][0]["types"], json!(["card.issued@1"]));
    assert!(dead.path.ends_with(found["dead_subscriptions"][0]["id"].as_str().unwrap()));
    assert_eq!(found["retention_breaches"][0]["status"], "unknown");

    let deliverer = drift(&setup.clone().with("ROLE", "delivery").start().await).await;
    assert_eq!((&deliverer["ghost_topics"], &deliverer["retention_breaches"]), (&Value::Null, &Value::Null));
    assert_eq!(deliverer["dead_subscription_count"], 1);
    assert_contains(&deliverer["reason"], "no Kafka client");
    let off = setup.clone().with("RECONCILER_ENABLED", false).with("ROLE", "delivery").start().await;
    assert_contains(&drift(&off).await["reason"], "RECONCILER_ENABLED");

    let events = json!([{"resourceType": "card", "eventType": "issued"}]);
    push(
        "cards",
        json!({"version": "1.0.0", "publisher": {"source": "cards"}, "topic": CARDS, "events": events}),
    )
    .await;
    until("the reconciler says so unasked", async || {
        let kinds = Vec::from_iter(
            hub.process.logged("drift cleared").into_iter().filter(|line| line["subject"] != TOPIC),
        );
        ["ghost_topic", "dead_subscription"].iter().all(|kind| kinds.iter().any(|line| line["kind"] == *kind))
    })
    .await;
    let found = drift(&hub).await;
    assert_eq!((&found["ghost_topics"], &found["dead_subscriptions"]), (&json!([]), &json!([])));
}

#[tokio::test]
async fn lag_that_nears_and_passes_the_retention_is_reported_until_the_hub_catches_up() {
    let kafka = Kafka::start(&[TOPIC]);
    let front = KafkaFront::describing(&kafka).await;
    let setup =
        Setup::new().await.with_kafka(&kafka).with("KAFKA_BROKERS", format!("127.0.0.1:{}", front.port));
    let hub = setup.start().await;
    // One batch each, since the broker drops whole batches. It keeps 52 of these.
    let produce = async |ids: std::ops::Range<i64>| {
        for id in ids {
            let mut record = Record::ledger(id);
            record.0["value"] = "x".repeat(100_000).into();
            kafka.produce_with("none", [record]).await;
        }
    };
    let caught_up = async |end| {
        until("it has read all", async || kafka.committed("streaming-hub.local", TOPIC) == Some(end)).await
    };
    produce(0..10).await;
    caught_up(10).await;
    assert_eq!(drift(&hub).await["retention_breaches"], json!([]));

    let lock = setup.database.lock("LOCK event_inbox IN EXCLUSIVE MODE").await;
    produce(10..58).await;
    let breach = drift(&hub).await["retention_breaches"][0].take();
    assert_eq!((&breach["status"], &breach["lag"]), (&json!("nearing"), &json!(48)), "{breach}");
    produce(58..70).await;
    let breach = drift(&hub).await["retention_breaches"][0].take();
    assert_eq!((&breach["status"], &breach["lost"]), (&json!("passed"), &json!(8)), "{breach}");
    drop(lock);
    caught_up(70).await;
    assert_eq!(drift(&hub).await["retention_breaches"], json!([]));
}

#[tokio::test]
async fn an_empty_catalog_is_one_line_and_an_unreadable_subscription_is_passed_over() {
    let kafka = Kafka::start(&[TOPIC, CARDS]);
    let hub = Setup::new().await.with_kafka(&kafka).start().await;
    for name in ["a.b", "c.d", "e.f"] {
        hub.subscribe_pull(json!({"types": [name]})).await;
    }
    let later =
        r#"UPDATE subscriptions SET document = replace(document, '"c.d"', '{"of": "a later release"}')"#;
    hub.setup.database.execute(later).await;
    for _ in 0..2 {
        assert_eq!(drift(&hub).await["dead_subscription_count"], 2);
    }
    hub.process.printed("empty_catalog").await;
    let lines = hub.process.logged("drift appeared").into_iter().filter(|line| line["level"] == "WARN");
    assert_eq!(Vec::from_iter(lines.map(|line| line["kind"].clone())), ["empty_catalog"]);
}

#[tokio::test]
async fn dead_letters_are_stored_once_shown_to_the_operator_pruned_and_never_delivered() {
    let kafka = Kafka::start(&[TOPIC, "lerian.streaming.ledger.dlq", "lerian.streaming.cards.dlq"]);
    let setup = Setup::new().await.with_kafka(&kafka).with("DLQ_PRUNE_INTERVAL", "200ms");
    let (mut hub, receiver) = (setup.start().await, Receiver::start().await);
    hub.subscribe(&receiver.url, json!({})).await;
    let bare = Record(
        json!({"topic": "lerian.streaming.ledger.dlq", "headers": {"x-lerian-dlq-error-class": "a\0b"}}),
    );
    kafka.produce(samples("dead-letters.jsonl").into_iter().chain([bare])).await;
    until("all are stored", async || hub.list("/admin/dlq?limit=1").await.len() == 4).await;

    let acme = hub.list("/admin/dlq?tenant=acme").await.remove(0);
    for (field, value) in [
        ("source_topic", json!(TOPIC)),
        ("error_class", json!("network_timeout")),
        ("error_message", json!("handler gave up")),
        ("retry_count", json!(3)),
        ("payload_omitted", json!(true)),
    ] {
        assert_eq!(acme[field], value);
    }
    for (query, count) in [
        ("topic=lerian.streaming.cards.dlq", 2),
        ("topic=lerian.streaming.ledger", 3),
        ("error_class=Serialization_Error", 1),
        ("since=2020-01-01T00:00:00+01:00", 4),
        ("until=2020-01-01", 0),
    ] {
        assert_eq!(hub.list(&format!("/admin/dlq?{query}")).await.len(), count, "{query}");
    }
    let at = acme["received_at"].as_str().unwrap();
    assert_eq!(hub.list(&format!("/admin/dlq?tenant=acme&since={at}&until={at}")).await[0], acme);
    hub.get("/admin/dlq?since=yesterday").await.problem(422, "RFC 3339");
    hub.tenant("default").await.get("/admin/dlq").await.problem(403, "admin");

    // A new group reads them all again.
    hub.stop().await;
    let hub = setup.clone().with("DLQ_GROUP", "another").with("KAFKA_GROUP", "afresh").start().await;
    for topic in ["lerian.streaming.ledger.dlq", "lerian.streaming.cards.dlq"] {
        until("it has read them", async || kafka.committed("another", topic) == Some(2)).await;
    }
    assert_eq!(hub.list("/admin/dlq?").await.len(), 4);
    kafka.produce([Record::ledger("live")]).await;
    receiver.events(1).await;
    assert_eq!(receiver.ids(), ["live"]);
    assert_eq!(setup.database.count("delivery_jobs").await, 1, "a dead letter is on its way");

    setup
        .database
        .execute("UPDATE dead_letters SET received_at = now() - interval '169 h' WHERE tenant IS NULL")
        .await;
    until("the old ones are pruned", async || hub.list("/admin/dlq?").await.len() == 2).await;
}

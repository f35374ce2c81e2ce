//! Events that are stored for nobody, and topics that nobody reads.

use hub_tests::*;

use crate::telemetry::exporting;

#[tokio::test]
async fn events_of_a_tenant_that_is_not_served_are_in_drift_a_gauge_and_the_log() {
    let (kafka, collector) = (Kafka::start(&[TOPIC]), Collector::grpc());
    let hub = exporting(Setup::new().await.with_kafka(&kafka), &collector.address).start().await;
    let tenants = ["default", "Default", "Default", "*", "0199c82c-c000-7000-8000-000000000001"];
    kafka
        .produce(
            tenants.iter().enumerate().map(|(id, tenant)| Record::ledger(id).with("ce-tenantid", *tenant)),
        )
        .await;
    kafka.has_committed("streaming-hub.local", TOPIC, 5).await;

    let unserved = async |hub: &Hub| hub.get("/admin/drift").await.expect(200)["unserved_tenants"].take();
    let (any, uuid) = (
        json!({"tenant": "*", "events": 1}),
        json!({"tenant": "0199c82cc00070008000000000000001", "events": 1}),
    );
    assert_eq!(unserved(&hub).await, json!([any, uuid, {"tenant": "Default", "events": 2}]));
    collector.reads("drift_unserved_tenants", &[], 3).await;
    let logged = hub.process.logged("drift appeared");
    assert!(logged.iter().any(|line| line["kind"] == "unserved_tenant" && line["subject"] == "Default"));

    // A hub of many tenants serves each that it has heard of, and forgets events after a week.
    let many = hub.setup.clone().multi_tenant().with("KAFKA_ENABLED", false).start().await;
    many.setup.database.execute("INSERT INTO tenants (tenant) VALUES ('Default')").await;
    assert_eq!(unserved(&many).await, json!([any, uuid]));
    many.setup.database.set_clock(&many.setup.database.text("now() + interval '8 days'").await).await;
    assert_eq!(unserved(&many).await, json!([]));
}

#[tokio::test]
async fn a_topic_that_a_manifest_names_and_the_hub_does_not_read_is_in_drift() {
    let kafka = Kafka::start(&[TOPIC, "cards.events"]);
    let hub = Setup::new().await.with_kafka(&kafka).start().await;
    for (source, topic) in [("ledger", TOPIC), ("cards", "cards.events")] {
        let mut manifest = sample_manifest("current");
        (manifest["publisher"]["source"], manifest["topic"]) = (source.into(), topic.into());
        hub.producer(source)
            .await
            .put(&format!("/v1/producers/{source}/manifest"), &manifest)
            .await
            .expect(200);
    }
    let unread = eventually("the broker answers", async || {
        Some(hub.get("/admin/drift").await.expect(200)["unread_topics"].take()).filter(Value::is_array)
    });
    assert_eq!(unread.await, json!([{"source": "cards", "topic": "cards.events"}]));
}

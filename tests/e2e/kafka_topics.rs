//! What happens to topics and brokers in real life, on Apache Kafka.

use hub_tests::*;

#[tokio::test]
async fn a_broker_that_is_killed_and_started_again_loses_nothing() {
    let (mut kafka, receiver) = (ApacheKafka::start(&[TOPIC]).await, Receiver::start().await);
    let hub = Setup::new().await.with_kafka(&kafka).start().await;
    hub.subscribe(&receiver.url, json!({})).await;
    kafka.produce((0..20).map(Record::ledger)).await;
    receiver.events(20).await;
    kafka.kill();
    hub.check_is("consumer", "Down").await;
    kafka.restart().await;
    kafka.produce((20..40).map(Record::ledger)).await;
    receiver.events(40).await;
    until("all is committed", async || kafka.committed("streaming-hub.local", TOPIC) == Some(40)).await;
    hub.check_is("consumer", "Ready").await;
}

#[tokio::test]
async fn the_shared_broker_is_read() {
    let kafka = SharedKafka::get();
    kafka.create_topic("smoke", 1, &[]).await;
    let setup = Setup::new().await.with_kafka(kafka).with("KAFKA_TOPICS", "smoke");
    let _hub = setup.with("KAFKA_GROUP", "smoke").start().await;
    kafka.produce([Record::ledger(1).on("smoke")]).await;
    until("all is committed", async || kafka.committed("smoke", "smoke") == Some(1)).await;
}

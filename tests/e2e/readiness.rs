//! Each cause of each state, as it appears and as it clears. `NotReady` is with the drain.

use std::time::Duration;

use hub_tests::*;
use rdkafka::types::RDKafkaRespErr::{
    RD_KAFKA_RESP_ERR_NO_ERROR, RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED,
};
use tokio::net::TcpStream;

/// Waits until the hub has this state, and this check has it with this detail. It is alive all the while.
async fn becomes(hub: &Hub, state: &str, check: &str, detail: &str) {
    let fact = format!("{check} is {state}: {detail}");
    let reply = eventually(&fact, async || {
        hub.get("/healthz").await.expect(200);
        let reply = hub.get("/readyz").await;
        let (all, own) = (&reply.body["status"], &reply.body["checks"][check]);
        (all == state && own["status"] == state && own["detail"].as_str()?.contains(detail)).then_some(reply)
    });
    reply.await.expect(if state == "Down" { 503 } else { 200 });
}

#[tokio::test]
async fn slow_postgres_is_degraded_and_lost_postgres_is_down() {
    let (network, setup) = Relay::before_postgres(Setup::new().await).await;
    let hub = setup.with("DEGRADED_LATENCY", "150ms").start().await;
    for (link, state, detail) in [
        (Link::Slow(Duration::from_millis(100)), "Degraded", "answered in"),
        (Link::Cut, "Down", "cannot connect"),
        (Link::Frozen, "Down", "no answer in 5s"),
    ] {
        network.set(link);
        becomes(&hub, state, "postgres", detail).await;
        network.set(Link::Open);
        becomes(&hub, "Ready", "postgres", "answered in").await;
    }
    let changes = hub.process.logged("readiness changed");
    let down = changes.iter().find(|line| line["status"] == "Down").unwrap();
    assert_eq!(down["level"], "WARN");
    assert_contains(&down["causes"], "postgres: cannot connect");
    assert!(!hub.process.output().contains("database-password"));
}

#[tokio::test]
async fn a_pool_with_every_connection_in_use_is_degraded_and_not_down() {
    let setup = Setup::new().await.with("POSTGRES_MAX_OPEN_CONNS", 4).with("DEGRADED_LATENCY", "1500ms");
    let hub = setup.start().await;
    let lock = setup.database.lock("LOCK subscriptions").await;
    let requests = futures_util::future::join_all([(); 8].map(|()| hub.get("/v1/subscriptions")));
    tokio::join!(requests, async {
        becomes(&hub, "Degraded", "postgres", "answered in").await;
        assert_eq!(hub.get("/runtime").await.expect(200)["pool"]["idle"], 0);
        drop(lock);
    });
    becomes(&hub, "Ready", "postgres", "").await;
}

#[tokio::test]
async fn probes_are_answered_when_every_connection_is_taken() {
    let hub = Setup::new().await.with("HTTP_MAX_CONNECTIONS", 2).start().await;
    let connect = async || TcpStream::connect(hub.url.trim_start_matches("http://")).await.unwrap();
    let taken = [connect().await, connect().await];
    hub.get("/v1/subscriptions").await.problem(503, "HTTP_MAX_CONNECTIONS");
    hub.get("/healthz").await.expect(200);
    hub.get("/readyz").await.expect(200);
    drop(taken);
    until("requests are served again", async || hub.get("/v1/subscriptions").await.status == 200).await;
}

#[tokio::test]
async fn a_consumer_that_loses_its_broker_is_degraded_and_one_that_never_had_one_is_down() {
    let kafka = Kafka::start(&[TOPIC]);
    let hub = Setup::new().await.with_kafka(&kafka).start().await;
    becomes(&hub, "Ready", "consumer", "connected").await;
    kafka.cluster.broker_down(1).unwrap();
    becomes(&hub, "Degraded", "consumer", &kafka.brokers).await;
    // By the time another replica has failed to connect, the first has missed the broker many times over.
    becomes(&hub.setup.start().await, "Down", "consumer", &kafka.brokers).await;
    assert_eq!(hub.get("/readyz").await.expect(200)["status"], "Degraded");
    hub.publish([event("HTTP ingest goes on")]).await;
    kafka.cluster.broker_up(1).unwrap();
    becomes(&hub, "Ready", "consumer", "connected").await;
}

#[tokio::test]
async fn topics_that_are_missing_or_refused_are_degraded() {
    let kafka = Kafka::start(&["guarded"]);
    let setup = Setup::new().await.with_kafka(&kafka);
    let hub = setup.clone().start().await;
    becomes(&hub, "Degraded", "topics", "no topic matches STREAMING_HUB_KAFKA_TOPICS").await;
    kafka.cluster.create_topic(TOPIC, 1, 1).unwrap();
    becomes(&hub, "Ready", "topics", "following 1").await;

    kafka.cluster.topic_error("guarded", RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED).unwrap();
    let hub = setup.with("KAFKA_TOPICS", "guarded, late").with("KAFKA_GROUP", "other").start().await;
    becomes(&hub, "Degraded", "topics", "missing or not visible: late; refused: guarded").await;
    kafka.cluster.topic_error("guarded", RD_KAFKA_RESP_ERR_NO_ERROR).unwrap();
    kafka.cluster.create_topic("late", 1, 1).unwrap();
    becomes(&hub, "Ready", "topics", "following 2").await;
}

#[tokio::test]
async fn lag_is_degraded_until_the_records_are_stored() {
    let kafka = Kafka::start(&[TOPIC]);
    let hub = Setup::new().await.with_kafka(&kafka).with("DEGRADED_LAG", 5).start().await;
    let lock = hub.setup.database.lock("LOCK event_inbox IN EXCLUSIVE MODE").await;
    kafka.produce((0..6).map(Record::ledger)).await;
    becomes(&hub, "Degraded", "lag", "6 records behind").await;
    drop(lock);
    becomes(&hub, "Ready", "lag", "0 records behind").await;
}

#[tokio::test]
async fn a_thin_buffer_of_partitions_is_degraded_where_the_role_keeps_it() {
    let setup = Setup::new().await.with("PARTITION_CRON_INTERVAL", "200ms");
    setup.database.set_clock("2021-03-01").await;
    let (hub, delivery) = (setup.start().await, setup.clone().with("ROLE", "delivery").start().await);
    let lock =
        setup.database.lock("SELECT pg_advisory_xact_lock(hashtext('streaming-hub partitions'))").await;
    setup.database.set_clock("2021-03-22").await;
    becomes(&hub, "Degraded", "partitions", "1 of 4 future weeks").await;
    becomes(&delivery, "Ready", "postgres", "").await;
    drop(lock);
    becomes(&hub, "Ready", "partitions", "4 of 4 future weeks").await;
}

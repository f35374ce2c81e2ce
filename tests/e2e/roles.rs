//! What each role runs, and what start-up says of its settings.

use hub_tests::*;

async fn checks(hub: &Hub) -> Vec<String> {
    hub.get("/readyz").await.expect(200)["checks"].as_object().unwrap().keys().cloned().collect()
}

#[tokio::test]
async fn an_ingest_and_a_delivery_replica_work_together() {
    let (kafka, receiver) = (Kafka::start(&[TOPIC]), Receiver::start().await);
    let setup = Setup::new().await.with_kafka(&kafka);
    let ingest = setup.clone().with("ROLE", "ingest").start().await;
    let subscription = ingest.subscribe(&receiver.url, json!({})).await;
    kafka.produce([Record::ledger("before")]).await;
    ingest.publish([event("to ingest")]).await;
    ingest.settled(&subscription, "pending", 2).await;
    assert_eq!((receiver.count(), setup.database.count("replicas").await), (0, 0));

    let broker = Relay::to(&kafka.brokers).await;
    let mut delivery = setup.with("ROLE", "delivery").with("KAFKA_BROKERS", &broker.address).start().await;
    kafka.produce([Record::ledger("after")]).await;
    delivery.publish([event("to delivery")]).await;
    delivery.settled(&subscription, "delivered", 4).await;
    assert_eq!(receiver.requests().iter().filter(|got| got.is_signed_by(&subscription.secret)).count(), 4);

    ingest.check_is("lag", "Ready").await;
    let own = checks(&ingest).await;
    assert!(
        ["consumer", "partitions", "postgres", "topics"].iter().all(|name| own.contains(&name.to_string()))
    );
    delivery.check_is("plugins", "Ready").await;
    assert_eq!(checks(&delivery).await, ["plugins", "postgres"]);
    assert_eq!(delivery.get("/runtime").await.expect(200)["role"], "delivery");
    delivery.stop().await;
    assert_eq!(broker.connections(), 0);
}

#[tokio::test]
async fn start_up_names_every_bad_setting_and_warns_of_doubtful_ones() {
    let setup = Setup::new().await;
    let bad =
        [("ROLE", "both"), ("SHUTDOWN_TIMEOUT", "soon"), ("ALLOW_PRIVATE_SINKS", "true"), ("DEV_KEK", KEK)];
    let broken = bad.iter().fold(setup.clone(), |setup, (name, value)| setup.with(name, value));
    let report = broken.with_plain("PLUGIN_AUTH_ENABLED", true).run(&[]).await.unwrap_err();
    bad.iter().for_each(|(name, _)| assert_contains(&report, &format!("STREAMING_HUB_{name}: ")));
    assert_contains(&report, "PLUGIN_AUTH_ADDRESS: is required");
    assert!(!report.contains(KEK), "{report}");

    let setup = setup.with("LOG_LEVL", "debug").with("SERVICE_PORT", 8080).with("TENANT_ID", "acme");
    let hub = setup.start().await;
    let [unknown] = &hub.process.logged("is not a setting")[..] else { panic!("{}", hub.process.output()) };
    assert_contains(unknown, "did you mean STREAMING_HUB_LOG_LEVEL?");
    assert_eq!(hub.process.logged("events must carry that tenant")[0]["level"], "WARN");
}

#[tokio::test]
async fn the_open_routes_give_the_build_and_a_snapshot() {
    let hub = Setup::new().await.with("POSTGRES_MAX_OPEN_CONNS", 8).start().await;
    let anyone = hub.with_key("");
    let version = anyone.get("/version").await.expect(200);
    assert_eq!(version["version"], env!("CARGO_PKG_VERSION"));
    let schema = hub.setup.database.text("SELECT version FROM schema_version").await;
    assert_eq!(version["schema_version"].to_string(), schema);

    let metrics = anyone.get("/metrics").await.text;
    let samples = Vec::from_iter(metrics.lines().filter(|line| !line.starts_with('#')));
    let labels = format!("version={},revision={}", version["version"], version["revision"]);
    assert_eq!(samples, [format!("streaming_hub_build_info{{{labels}}} 1")]);

    let runtime = anyone.get("/runtime").await.expect(200);
    assert_eq!(runtime["pool"]["max"], 8);
    for figure in [&runtime["tasks"]["alive"], &runtime["memory"]["resident_bytes"]] {
        assert!(figure.as_u64().unwrap() > 0, "{runtime}");
    }
}

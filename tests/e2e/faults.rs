use std::collections::BTreeSet;

use hub_tests::*;

const EVENTS: usize = 4000;

fn all_ids(count: usize) -> BTreeSet<String> {
    (0..count).map(|id| id.to_string()).collect()
}

#[tokio::test]
async fn kill_9_in_mid_stream_loses_nothing() {
    let (kafka, receiver) = (Kafka::start(&[TOPIC]), Receiver::start().await);
    let setup = Setup::new().await.with_kafka(&kafka).with("DISPATCH_LEASE", "2s");
    let hub = setup.start().await;
    let subscription = hub.subscribe(&receiver.url, json!({})).await;
    kafka.produce((0..EVENTS / 2).map(Record::ledger)).await;
    receiver.events(100).await;

    // The kill finds records read but not stored, and jobs sent but not recorded.
    let lock = setup.database.lock("LOCK event_inbox, delivery_attempts IN EXCLUSIVE MODE").await;
    kafka.produce((EVENTS / 2..EVENTS).map(Record::ledger)).await;
    until("a batch is held up", async || {
        setup.database.count("pg_locks WHERE relation = 'event_inbox'::regclass AND NOT granted").await > 0
    })
    .await;
    drop((hub, lock));
    assert!(
        kafka.committed("streaming-hub.local", TOPIC).unwrap_or_default()
            <= setup.database.count("event_inbox").await
    );

    let hub = setup.start().await;
    hub.settled(&subscription, "delivered", EVENTS).await;
    assert_eq!(BTreeSet::from_iter(receiver.ids()), all_ids(EVENTS));
}

#[tokio::test]
async fn a_postgres_crash_in_mid_stream_loses_nothing_and_the_hub_recovers_by_itself() {
    let (mut cluster, kafka, receiver) =
        (Cluster::start(&[]), Kafka::start(&[TOPIC]), Receiver::that(|_| Answer::Hold).await);
    let hub = Setup::on(cluster.database().await).migrated().await.with_kafka(&kafka).start().await;
    let subscription = hub.subscribe(&receiver.url, json!({})).await;
    hub.publish((0..500).map(event)).await;
    kafka.produce((500..EVENTS / 2).map(Record::ledger)).await;
    receiver.events(32).await;
    receiver.release();
    receiver.events(100).await;

    cluster.crash();
    kafka.produce((EVENTS / 2..EVENTS).map(Record::ledger)).await;
    let refused = Reply::to(hub.batch([event(EVENTS)])).await;
    assert_eq!(refused.headers["retry-after"], "1");
    refused.problem(503, "database is unavailable");
    assert_eq!(hub.check_is("postgres", "Down").await.expect(503)["status"], "Down");
    hub.get("/healthz").await.expect(200);

    cluster.restart();
    hub.check_is("postgres", "Ready").await;
    until("HTTP ingest works again", async || Reply::to(hub.batch([event(EVENTS)])).await.status == 202)
        .await;
    receiver.events(EVENTS + 1).await;
    hub.settled(&subscription, "delivered", EVENTS + 1).await;
    assert_eq!(BTreeSet::from_iter(receiver.ids()), all_ids(EVENTS + 1));
    assert!(hub.list("/admin/rejected?").await.is_empty());
}

#[tokio::test]
async fn busy_lanes_spread_to_a_new_replica_without_a_repeat() {
    let (setup, receiver) = (Setup::new().await, Receiver::start().await);
    let first = setup.start().await;
    for _ in 0..6 {
        first.subscribe(&receiver.url, json!({})).await;
    }
    first.publish([event(0)]).await;
    until("all have arrived", async || receiver.count() == 6).await;
    let (_second, mut published) = (setup.start().await, 1);
    until("each replica has three lanes", async || {
        first.publish([event(published)]).await;
        published += 1;
        setup
            .database
            .count("(SELECT FROM lanes WHERE owner IS NOT NULL GROUP BY owner HAVING count(*) = 3) even")
            .await
            == 2
    })
    .await;
    until("all is recorded", async || {
        setup.database.count("lanes JOIN lane_tails USING (lane) WHERE cursor < tail").await == 0
    })
    .await;
    assert_eq!(receiver.count(), 6 * published);
}

#[tokio::test]
async fn a_busy_tail_is_found_at_once_while_vacuum_is_held_back() {
    const TOUCH: &str = "advance_tails(array(SELECT (lane, '{}')::lane_jobs FROM lanes))";
    let (setup, receiver) = (Setup::new().await, Receiver::start().await);
    let (hub, database) = (setup.start().await, &setup.database);
    let subscription = hub.subscribe(&receiver.url, json!({})).await;
    hub.publish([event(1)]).await;

    let _horizon = database.lock("SELECT pg_current_xact_id()").await;
    let name = database.text("current_database()").await;
    database.execute(&format!("ALTER DATABASE {name} SET enable_seqscan = off")).await;
    let churn = format!("DO $$ BEGIN FOR _ IN 1..10000 LOOP PERFORM FROM {TOUCH}; END LOOP; END $$");
    database.execute(&churn).await;
    assert!(
        database
            .count("pg_class WHERE oid = 'lane_tails'::regclass AND pg_relation_size(oid) > 60 * 8192")
            .await
            > 0
    );

    let pages = format!(
        "SELECT pg_stat_get_xact_blocks_fetched('lane_tails'::regclass) FROM {TOUCH} moved, tail_of(moved.lane)"
    );
    // The one update that starts a new page has its key checked against every version.
    let read = async || database.text(&pages).await.parse::<usize>().unwrap();
    let pages = read().await.min(read().await);
    assert!((1..20).contains(&pages), "{pages} pages were read");

    hub.publish([event(2)]).await;
    hub.settled(&subscription, "delivered", 2).await;
}

#[tokio::test]
async fn the_events_of_a_producer_that_hung_up_count_against_the_memory_until_they_are_stored() {
    let hub = Setup::new().await.with("HTTP_BUFFER_BYTES", 1 << 20).start().await;
    let database = &hub.setup.database;
    let mut large = event("large");
    large["data"] = "x".repeat(1 << 20).into();

    let lock = database.lock("LOCK event_inbox IN EXCLUSIVE MODE").await;
    tokio::select! {
        _ = hub.publish([large]) => panic!("it was stored through the lock"),
        () = database.is_held_up() => {}
    }
    // A small one would have room of its own.
    let mut next = event("next");
    next["data"] = "x".repeat(70_000).into();
    let request = hub.request(reqwest::Method::POST, "/v1/events").body(next.to_string());
    let refused = Reply::to(request.header("content-type", "application/cloudevents+json")).await;
    assert!(refused.headers.contains_key("retry-after"));
    refused.problem(503, "too many large requests");

    drop(lock);
    assert_eq!(hub.publish([next]).await["accepted"], 1);
}

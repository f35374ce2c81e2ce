//! A Postgres whose connections die without a word, and one that has kept many weeks.

use hub_tests::*;

#[tokio::test]
async fn connections_that_die_in_silence_are_replaced_and_the_replicas_hear_each_other_again() {
    let (network, setup) = Relay::before_postgres(Setup::new().await).await;
    // The sweep is too rare to stand in for a wake-up.
    let setup = setup.with("DISPATCH_IDLE_INTERVAL_MS", 60_000);
    let ingest = setup.clone().with("ROLE", "ingest").start().await;
    let (delivery, receiver) = (setup.with("ROLE", "delivery").start().await, Receiver::start().await);
    let subscription = ingest.subscribe(&receiver.url, json!({})).await;
    let listeners = "pg_stat_activity WHERE datname = current_database() AND query IN ('LISTEN \"streaming_hub_lanes\"', 'SELECT')";
    until("it listens", async || ingest.setup.database.count(listeners).await == 1).await;
    ingest.publish([event(0)]).await;
    ingest.settled(&subscription, "delivered", 1).await;

    network.lose_connections();
    ingest.publish_until_accepted([event(1)]).await;
    for hub in [&ingest, &delivery] {
        hub.process.printed("not on the old ones").await;
        hub.process.printed("started afresh").await;
    }
    until("it listens again", async || ingest.setup.database.count(listeners).await == 2).await;
    ingest.publish([event(2)]).await;
    ingest.settled(&subscription, "delivered", 3).await;
}

#[tokio::test]
async fn recent_reads_open_no_older_week_and_older_ones_are_still_read() {
    let (hub, receiver) = (Hub::start().await, Receiver::start().await);
    let (push, pull) = (hub.subscribe(&receiver.url, json!({})).await, hub.subscribe_pull(json!({})).await);
    let database = &hub.setup.database;
    for (id, day) in ["2021-01-05", "2021-02-02", "2021-06-01", "2021-06-02"].into_iter().enumerate() {
        database.set_clock(day).await;
        hub.publish([event(id)]).await;
        hub.settled(&push, "delivered", id + 1).await;
    }
    let all = hub.pull(&pull, "").await.expect(200);
    assert_eq!([0, 1, 2, 3].map(|at| &all["items"][at]["event"]["id"]), ["0", "1", "2", "3"]);
    let listed = hub.deliveries(&push, "").await;
    assert_eq!([0, 1, 2, 3].map(|at| &listed[at]["event_id"]), ["3", "2", "1", "0"]);
    assert!(listed.iter().all(|job| job["attempts"][0]["status_code"] == 204));
    hub.post(&format!("{}/ack", pull.path), json!({"sequence": 2})).await.expect(200);

    let _lock =
        database.lock("LOCK event_inbox_2021w01, delivery_jobs_2021w01, delivery_attempts_2021w01").await;
    hub.publish([event(4)]).await;
    receiver.events(5).await;
    until("it is recorded", async || hub.health(&push).await["backlog"] == 0).await;
    for query in ["limit=1", "limit=1&status=delivered", "status=pending"] {
        hub.get(&format!("{}/deliveries?{query}", push.path)).await.expect(200);
    }
    assert_eq!(hub.pull(&pull, "").await.expect(200)["next"], 5);
    hub.post(&format!("{}/ack", pull.path), json!({"sequence": 5})).await.expect(200);
}

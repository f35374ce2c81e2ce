//! A subscription with a field that this replica does not know, as a later release may write one.

use hub_tests::*;

/// Edits the document of the subscription with this name as a save would.
async fn rewrite(database: &Database, name: &str, old: &str, new: &str) {
    let sql = format!(
        "WITH next AS (UPDATE subscription_counter SET value = value + 1 RETURNING value),
         saved AS (UPDATE subscriptions SET document = replace(document, '{old}', '{new}'), revision = (TABLE next)
                   WHERE document LIKE '%\"{name}\"%' RETURNING lane)
         UPDATE lane_tails SET generation = generation + 1, ready = true WHERE lane = (TABLE saved)"
    );
    database.execute(&sql).await;
}

#[tokio::test]
async fn the_lane_is_left_to_a_replica_that_can_read_it() {
    let (hub, receiver, other) =
        (Hub::start().await, Receiver::that(|_| Answer::Hold).await, Receiver::start().await);
    let database = &hub.setup.database;
    let subscription =
        hub.subscribe(&receiver.url, json!({"name": "books", "delivery": {"timeout": "50s"}})).await;
    hub.subscribe(&other.url, json!({})).await;
    hub.publish([event("in flight")]).await;
    receiver.events(1).await;

    // What is in flight is finished and recorded, and nothing more is sent under the old document.
    rewrite(database, "books", r#""sink":"#, r#""novelty":true,"sink":"#).await;
    hub.publish([event("waiting")]).await;
    other.events(2).await;
    receiver.release();
    hub.process.printed("leaves the lane to the others").await;
    let is_free = "lanes WHERE lane = 1 AND owner IS NULL AND cursor = 1";
    until("the lane is free", async || database.count(is_free).await == 1).await;
    let id = subscription.path.rsplit('/').next().unwrap();
    assert_contains(&hub.process.logged("leaves the lane")[0]["what"], id);

    // A replica that meets it for the first time lets go too, even of a lane that was passed to it.
    let newcomer = hub.setup.start().await;
    newcomer.process.printed("leaves the lane to the others").await;
    database.execute("UPDATE lanes SET owner = (SELECT id FROM replicas LIMIT 1) WHERE lane = 1").await;
    until("the lane is free again", async || database.count(is_free).await == 1).await;
    assert_eq!(receiver.count(), 1);

    rewrite(database, "books", r#""novelty":true,"#, "").await;
    hub.settled(&subscription, "delivered", 2).await;
    assert_eq!(receiver.ids(), ["in flight", "waiting"]);
}

#[tokio::test]
async fn it_holds_up_no_other_tenants_notices() {
    let setup = Setup::new().await.multi_tenant();
    let setup = setup.with("AUTODISABLE_FAILURE_WINDOW", "1h").with("AUTODISABLE_FAILURE_SPREAD", 0);
    let (hub, database) = (setup.start().await, &setup.database);
    let (north, south) = (hub.tenant("north").await, hub.tenant("south").await);
    let (at_north, at_south) = (Receiver::start().await, Receiver::start().await);
    north
        .subscribe(&refusing(), json!({"name": "books", "filters": [{"exact": {"source": "ledger"}}]}))
        .await;
    north.subscribe(&at_north.url, json!({"types": ["hub.subscription.recovered"]})).await;
    south.subscribe(&Receiver::that(|_| Answer::Status(410)).await.url, json!({})).await;
    south.subscribe(&at_south.url, json!({"types": ["hub.subscription.disabled"]})).await;

    // It is due to be disabled, and has more notices waiting than one round takes.
    rewrite(database, "books", "exact", "of_a_later_release").await;
    database
        .execute(
            "UPDATE lanes SET trusted_at = '2000-01-01', failing_since = now(), last_error_at = now() WHERE lane = 1;
             INSERT INTO notices (lane, state) SELECT 1, 'recovered' FROM generate_series(1, 210)",
        )
        .await;
    south.publish([event(1)]).await;
    at_south.events(1).await;
    // North's notices are older than south's, so they would have been stored by now.
    assert_eq!((database.count("event_inbox WHERE tenant = 'north'").await, at_north.count()), (0, 0));

    rewrite(database, "books", "of_a_later_release", "exact").await;
    at_north.events(210).await;
}

//! What weeks and deletions do to the logs: ids that are used again, dropping a week, and pruning.

use hub_tests::*;

use crate::{partitions::weeks_are, waiting::come_back};

/// On the last day of 2020's week 53.
async fn setup() -> Setup {
    let setup = Setup::new().await.with("PARTITION_CRON_INTERVAL", "200ms");
    setup.database.set_clock("2021-01-03 12:00Z").await;
    setup.with("PARTITION_FUTURE_BUFFER_WEEKS", 2).with("AUTODISABLE_ENABLED", false)
}

fn with_retention(setup: Setup) -> Setup {
    setup.with("PARTITION_RETENTION_ENABLED", true).with("PARTITION_RETENTION_HORIZON", "336h")
}

fn with(mut event: Value, name: &str, value: &str) -> Value {
    event[name] = value.into();
    event
}

#[tokio::test]
async fn an_id_that_is_used_again_weeks_later_is_another_event_everywhere() {
    let hub = setup().await.start().await;
    let receiver =
        Receiver::that(|got| Answer::Status(if got.json["data"] == "first" { 500 } else { 204 })).await;
    let push =
        hub.subscribe(&receiver.url, json!({"delivery": {"retry_schedule": [], "ordering": "all"}})).await;
    let pull = hub.subscribe_pull(json!({})).await;
    hub.act(&push, "pause").await;
    hub.publish([with(event("same"), "data", "first")]).await;
    hub.setup.database.set_clock("2021-01-24 12:00Z").await;
    assert_eq!(hub.publish([with(event("same"), "data", "second")]).await["accepted"], 1);

    let page = hub.pull(&pull, "").await.expect(200);
    assert_eq!([0, 1].map(|at| &page["items"][at]["event"]["data"]), ["first", "second"]);
    let preview = hub.post("/v1/subscriptions/preview", json!({"subscription": {"types": ["*"]}})).await;
    assert!(preview.text.contains("first") && preview.text.contains("second"), "{}", preview.text);
    hub.act(&push, "resume").await;
    hub.settled(&push, "delivered", 1).await;
    assert_eq!(hub.deliveries(&push, "event_id=same").await.len(), 2);

    // The later event's success does not hide the earlier one's failure.
    hub.post(&format!("{}/replay", push.path), json!({"since": "2020-01-01", "only": "failed"}))
        .await
        .expect(202);
    hub.settled(&push, "failed", 2).await;
    let sent = Vec::from_iter(receiver.requests().into_iter().map(|got| got.json["data"].clone()));
    assert_eq!(sent, ["first", "second", "first"]);
}

#[tokio::test]
async fn the_jobs_behind_a_replayed_one_go_in_order_once_its_event_is_dropped() {
    let hub = with_retention(setup().await).start().await;
    let receiver = Receiver::that(|got| Answer::Status(if got.id() == "old" { 500 } else { 204 })).await;
    let of_account = |id| with(event(id), "subject", "account");
    hub.publish([of_account("old")]).await;
    hub.setup.database.set_clock("2021-01-12 12:00Z").await;
    let delivery = json!({"ordering": "subject", "retry_schedule": ["24h"]});
    let subscription = hub.subscribe(&receiver.url, json!({"delivery": delivery})).await;
    hub.post(&format!("{}/replay", subscription.path), json!({"since": "2020-01-01"})).await.expect(202);
    hub.settled(&subscription, "retrying", 1).await;
    hub.publish(["a", "b", "c"].map(of_account)).await;
    until("they are parked", async || {
        hub.setup.database.count("delivery_retries WHERE due IS NULL").await == 3
    })
    .await;

    hub.setup.database.set_clock("2021-01-18 12:00Z").await;
    assert_eq!(hub.settled(&subscription, "expired", 1).await[0]["sequence"], 1);
    hub.publish([of_account("d")]).await;
    hub.settled(&subscription, "delivered", 4).await;
    assert_eq!(receiver.ids(), ["a", "b", "c", "d"]);
}

#[tokio::test]
async fn dropping_a_week_gives_way_to_a_long_reader_and_is_tried_again() {
    let (hub, receiver) = (with_retention(setup().await).start().await, Receiver::start().await);
    let database = &hub.setup.database;
    let subscription = hub.subscribe(&receiver.url, json!({})).await;
    hub.publish([event("old")]).await;
    hub.settled(&subscription, "delivered", 1).await;

    // As `pg_dump` does. This is the last of the logs that the drop locks.
    let reader = database.lock("LOCK TABLE delivery_attempts IN ACCESS SHARE MODE").await;
    database.set_clock("2021-01-18 12:00Z").await;
    hub.process.printed("lock timeout").await;
    hub.publish([event("new")]).await;
    hub.settled(&subscription, "delivered", 2).await;
    assert_eq!((database.count("event_inbox_2020w53").await, database.count("lane_weeks").await), (1, 2));

    drop(reader);
    weeks_are(database, "2021w01 2021w02 2021w03 2021w04 2021w05").await;
    assert_eq!(database.count("lane_weeks").await, 1);
}

#[tokio::test]
async fn a_deleted_subscription_keeps_only_its_history_and_that_leaves_with_its_weeks() {
    let hub = with_retention(setup().await).start().await;
    let database = &hub.setup.database;
    let receiver = Receiver::that(|got| match got.id() {
        "failed" => Answer::Status(500),
        "retrying" => come_back(502, "3600"),
        _ => Answer::Status(204),
    })
    .await;
    let quick = json!({"delivery": {"retry_schedule": ["1ms"]}});
    let both = [hub.subscribe(&receiver.url, quick.clone()).await, hub.subscribe(&receiver.url, quick).await];
    hub.publish(["delivered", "failed", "retrying"].map(event)).await;
    for subscription in &both {
        for status in ["delivered", "failed", "retrying"] {
            hub.settled(subscription, status, 1).await;
        }
        hub.post(
            &format!("{}/replay", subscription.path),
            json!({"since": "2020-01-01", "until": "2020-01-02"}),
        )
        .await
        .expect(202);
    }
    let by_lane = "SELECT string_agg(relname, ' ' ORDER BY relname) FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
                   WHERE attname = 'lane' AND relkind IN ('r', 'p') AND NOT relispartition";
    let tables = database.text(by_lane).await;
    let holding = async |lane: u8| {
        let mut found = Vec::new();
        for table in tables.split(' ').filter(|table| *table != "notices") {
            found
                .extend((database.count(&format!("{table} WHERE lane = {lane}")).await > 0).then_some(table));
        }
        found
    };
    until("the counts are folded", async || database.count("count_deltas").await == 0).await;
    let kept = holding(2).await;
    assert!(kept.len() >= 10 && holding(1).await == kept, "{kept:?}");

    hub.delete(&both[0].path).await.expect(204);
    let history = [
        "delivery_attempts",
        "delivery_failures",
        "delivery_jobs",
        "lane_weeks",
        "past_editions",
        "subscriptions",
    ];
    until("only its history is left", async || holding(1).await == history).await;
    until("its notices are gone", async || database.count("notices").await == 0).await;
    // The function that the serving role may call touches no live subscription, and no history that is kept.
    assert_eq!(database.text("SELECT prune_logs('{1, 2}', 100)").await, "0");
    assert_eq!(holding(2).await, kept);

    // Once no late request can add to it, it is not looked at again.
    database.execute("UPDATE subscriptions SET updated_at = updated_at - interval '1 hour'").await;
    let is_noted = "pruned_subscriptions JOIN subscriptions USING (revision) WHERE lane = 1";
    until("it is noted as pruned", async || database.count(is_noted).await == 1).await;

    // Its history leaves with its weeks.
    database.set_clock(&database.text("SELECT hub_now() + interval '10 weeks'").await).await;
    until("its rows are gone", async || holding(1).await == ["subscriptions"]).await;
    hub.get(&format!("{}/deliveries", both[0].path)).await.expect(404);
}

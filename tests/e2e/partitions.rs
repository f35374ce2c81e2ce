//! The weekly partitions and retention, on a controlled clock. 2020 has a week 53, which ends in 2021.

use hub_tests::*;

async fn on(moment: &str) -> Setup {
    let setup = Setup::new().await.with("PARTITION_CRON_INTERVAL", "200ms");
    setup.database.set_clock(moment).await;
    setup.with("PARTITION_FUTURE_BUFFER_WEEKS", 2)
}

/// Waits until all three logs have just these weeks, beside those of the real clock.
pub async fn weeks_are(database: &Database, weeks: &str) {
    let query = "SELECT string_agg(week, ' ' ORDER BY week) FROM (
        SELECT right(relname, 7) AS week FROM pg_class WHERE relispartition AND relkind = 'r'
        GROUP BY 1 HAVING count(*) = 3) whole WHERE week < '2025'";
    until(&format!("the weeks are {weeks}"), async || database.text(query).await == weeks).await;
}

#[tokio::test]
async fn delivery_and_deduplication_go_on_across_a_weeks_and_a_years_end() {
    let (setup, receiver) = (on("2020-12-27 23:59:59Z").await, Receiver::start().await);
    let (hub, database) = (setup.start().await, &setup.database);
    weeks_are(database, "2020w52 2020w53 2021w01").await;
    let subscription = hub.subscribe(&receiver.url, json!({"delivery": {"ordering": "all"}})).await;
    hub.act(&subscription, "pause").await;
    hub.publish([event(0)]).await;

    for (id, moment) in
        (1..).zip(["2020-12-28 00:00Z", "2021-01-01 00:00Z", "2021-01-03 23:59:59Z", "2021-01-04 00:00Z"])
    {
        database.set_clock(moment).await;
        assert_eq!(
            hub.publish([event(id - 1), event(id)]).await,
            json!({"accepted": 1, "duplicates": 1, "conflicts": 0})
        );
    }
    weeks_are(database, "2020w52 2020w53 2021w01 2021w02 2021w03").await;
    for (week, events) in [("2020w52", 1), ("2020w53", 3), ("2021w01", 1)] {
        assert_eq!(database.count(&format!("event_inbox_{week}")).await, events, "{week}");
    }
    hub.act(&subscription, "resume").await;
    hub.settled(&subscription, "delivered", 5).await;
    assert_eq!(receiver.ids(), ["0", "1", "2", "3", "4"]);
}

#[tokio::test]
async fn retention_drops_whole_weeks_and_what_was_still_owed_is_expired() {
    let collector = Collector::grpc();
    let setup = on("2020-12-31 12:00Z")
        .await
        .with("PARTITION_RETENTION_ENABLED", true)
        .with("PARTITION_RETENTION_HORIZON", "336h")
        .with("AUTODISABLE_ENABLED", false)
        .with_plain("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.address)
        .with_plain("OTEL_METRIC_EXPORT_INTERVAL", 200);
    let (hub, database) = (setup.start().await, &setup.database);
    let (healthy, paused) = (Receiver::start().await, Receiver::start().await);
    let picky = Receiver::that(|got| Answer::Status(if got.id() == "old" { 500 } else { 204 })).await;
    let only = json!({"types": ["transaction.posted"]});
    let (done, waiting) =
        (hub.subscribe(&healthy.url, only.clone()).await, hub.subscribe(&paused.url, only.clone()).await);
    let in_order =
        json!({"types": only["types"], "delivery": {"ordering": "subject", "retry_schedule": ["24h"]}});
    let (retrying, pull) = (hub.subscribe(&picky.url, in_order).await, hub.subscribe_pull(only).await);
    hub.act(&waiting, "pause").await;
    let of_one_account = |id| {
        let mut event = event(id);
        event["subject"] = json!("account");
        event
    };
    hub.publish([of_one_account("old")]).await;
    hub.settled(&retrying, "retrying", 1).await;

    // One second before all of week 53 is two weeks old.
    database.set_clock("2021-01-17 23:59:59Z").await;
    hub.publish([of_one_account("new")]).await;
    hub.settled(&done, "delivered", 2).await;
    weeks_are(database, "2020w53 2021w01 2021w02 2021w03 2021w04").await;
    assert_eq!((database.count("event_inbox_2020w53").await, picky.count()), (1, 1));

    database.set_clock("2021-01-18 00:00Z").await;
    weeks_are(database, "2021w01 2021w02 2021w03 2021w04 2021w05").await;
    for owed in [&waiting, &retrying, &pull] {
        assert_eq!(hub.settled(owed, "expired", 1).await[0]["sequence"], 1);
    }
    assert_eq!(hub.deliveries(&done, "").await.len(), 1);
    collector.reads("delivery_attempts_total", &[("outcome", "expired")], 3).await;
    hub.process.printed("past the retention horizon").await;
    assert_eq!(hub.process.logged("past the retention horizon")[0]["expired_jobs"], 3);

    // What waited behind the expired job goes out.
    hub.act(&waiting, "resume").await;
    for (subscription, receiver) in [(&waiting, &paused), (&retrying, &picky)] {
        hub.settled(subscription, "delivered", 1).await;
        assert_eq!(receiver.ids(), ["new"]);
        assert_eq!(hub.health(subscription).await["backlog"], 0);
    }
    let page = hub.pull(&pull, "").await.expect(200);
    assert_eq!((&page["items"][0]["event"]["id"], &page["next"]), (&json!("new"), &json!(2)));
}

#[tokio::test]
async fn a_hub_that_was_off_for_longer_than_the_buffer_starts_and_works() {
    let (setup, receiver) = (on("2020-12-01").await, Receiver::start().await);
    let mut hub = setup.clone().with("ROLE", "ingest").start().await;
    let subscription = hub.subscribe(&receiver.url, json!({})).await;
    hub.publish([event("before")]).await;
    hub.stop().await;

    // A delivery replica runs no partition job, and still takes events.
    setup.database.set_clock("2021-06-01").await;
    let delivery = setup.clone().with("ROLE", "delivery").start().await;
    delivery.publish([event("after")]).await;
    delivery.settled(&subscription, "delivered", 2).await;

    setup.database.set_clock("2021-12-31").await;
    let hub = setup.start().await;
    assert_eq!(
        hub.get("/readyz").await.body["checks"]["partitions"]["detail"],
        "2 of 2 future weeks are ready"
    );
    hub.publish([event("later")]).await;
    hub.settled(&subscription, "delivered", 3).await;
    // Nothing is dropped unless retention is enabled.
    weeks_are(&setup.database, "2020w49 2020w50 2020w51 2021w22 2021w52 2022w01 2022w02").await;
}

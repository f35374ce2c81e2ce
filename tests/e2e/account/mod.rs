//! A job has one account: the list of deliveries, health, the tenant's figures and `recover` all agree.

mod property;

use hub_tests::*;

use crate::partitions::weeks_are;

/// With retention after two weeks, on the Monday that begins 2020's week 53.
async fn setup() -> Setup {
    let setup =
        Setup::new().await.with("PARTITION_CRON_INTERVAL", "200ms").with("AUTODISABLE_ENABLED", false);
    setup.database.set_clock("2020-12-28 12:00Z").await;
    let setup = setup.with("PARTITION_RETENTION_ENABLED", true).with("PARTITION_RETENTION_HORIZON", "336h");
    setup.with("PARTITION_FUTURE_BUFFER_WEEKS", 1)
}

async fn operator(hub: &Hub) -> Client {
    hub.with_key(&hub.setup.key(&["--scope", "manage"]).await)
}

async fn down() -> Receiver {
    Receiver::that(|_| Answer::Status(500)).await
}

fn no_retries() -> Value {
    json!({"delivery": {"retry_schedule": []}})
}

async fn post(hub: &Client, of: &Subscription, action: &str) -> Value {
    hub.post(&format!("{}/{action}", of.path), json!({})).await.expect(202)
}

/// Waits until no replay runs, and returns the health of that moment.
async fn after_replays(hub: &Client, of: &Subscription) -> Value {
    let health = async || Some(hub.health(of).await).filter(|health| health["replay"]["status"] != "running");
    eventually("the replays are done", health).await
}

async fn replay_all(hub: &Client, of: &Subscription) -> Value {
    hub.post(&format!("{}/replay", of.path), json!({"since": "2020-01-01"})).await.expect(202);
    after_replays(hub, of).await
}

#[tokio::test]
async fn one_request_that_hangs_is_a_backlog_of_one() {
    let hub = Hub::start().await;
    let receiver =
        Receiver::that(|got| if got.id() == "0" { Answer::Hold } else { Answer::Status(204) }).await;
    let subscription = hub.subscribe(&receiver.url, json!({"delivery": {"timeout": "50s"}})).await;
    let operator = operator(&hub).await;
    hub.publish((0..=300).map(event)).await;
    until("the others are delivered", async || hub.health(&subscription).await["delivered"] == 300).await;

    assert_eq!(hub.health(&subscription).await["backlog"], 1);
    assert_eq!(operator.get("/admin/tenants/default").await.expect(200)["backlog"], 1);
    assert_eq!(operator.list("/admin/tenants?sort=backlog").await[0]["backlog"], 1);
}

#[tokio::test]
async fn recover_sends_each_failure_once_and_failing_since_stays_until_a_success() {
    let hub = Hub::start().await;
    let receiver = down().await;
    let subscription = hub.subscribe(&receiver.url, no_retries()).await;
    hub.publish((0..3).map(event)).await;
    hub.settled(&subscription, "failed", 3).await;
    let before = hub.health(&subscription).await;
    assert_eq!(before["outstanding"], 3);
    assert!(before["failing_since"].is_string());

    hub.act(&subscription, "pause").await;
    hub.act(&subscription, "resume").await;
    post(&hub, &subscription, "recover").await;
    hub.settled(&subscription, "failed", 6).await;
    let health = hub.health(&subscription).await;
    assert_eq!(health["failing_since"], before["failing_since"]);
    assert_eq!([&health["outstanding"], &health["failed"]], [3, 6]);

    receiver.behave(|_| Answer::Status(204));
    post(&hub, &subscription, "recover").await;
    post(&hub, &subscription, "recover").await;
    after_replays(&hub, &subscription).await;
    hub.settled(&subscription, "delivered", 3).await;
    let health = hub.health(&subscription).await;
    assert_eq!([&health["outstanding"], &health["backlog"]], [0, 0]);
    assert_eq!(health["failing_since"], Value::Null);
    assert_eq!(receiver.count(), 9);
}

#[tokio::test]
async fn a_replay_counts_the_failures_that_no_longer_match_and_its_filters_errors() {
    let hub = Hub::start().await;
    let receiver = down().await;
    let subscription = hub.subscribe(&receiver.url, no_retries()).await;
    hub.publish((0..6).map(event)).await;
    hub.settled(&subscription, "failed", 6).await;

    hub.patch(&subscription.path, json!({"types": ["other"]})).await.expect(200);
    post(&hub, &subscription, "recover").await;
    let health = after_replays(&hub, &subscription).await;
    assert_eq!(
        [&health["replay"]["unmatched"], &health["replay"]["queued"], &health["outstanding"]],
        [6, 0, 0]
    );

    hub.patch(&subscription.path, json!({"types": ["*"], "filters": [{"sql": "source + 1 > 5"}]}))
        .await
        .expect(200);
    assert_eq!(replay_all(&hub, &subscription).await["replay"]["filter_errors"], 6);

    receiver.behave(|_| Answer::Status(204));
    hub.patch(&subscription.path, json!({"filters": []})).await.expect(200);
    let only_failed = json!({"since": "2020-01-01", "only": "failed"});
    hub.post(&format!("{}/replay", subscription.path), only_failed).await.expect(202);
    hub.settled(&subscription, "delivered", 6).await;
}

#[tokio::test]
async fn a_failure_by_hand_is_not_outstanding_once_a_replay_has_delivered_the_event() {
    let hub = Hub::start().await;
    let receiver = down().await;
    let subscription = hub.subscribe(&receiver.url, no_retries()).await;
    hub.publish([event(1)]).await;
    hub.settled(&subscription, "failed", 1).await;
    receiver.behave(|_| Answer::Status(204));
    post(&hub, &subscription, "recover").await;
    hub.settled(&subscription, "delivered", 1).await;

    receiver.behave(|_| Answer::Status(500));
    post(&hub, &subscription, "deliveries/1/retry").await;
    assert_eq!(hub.settled(&subscription, "failed", 1).await[0]["replayed_as"], 2);
    assert_eq!(hub.health(&subscription).await["outstanding"], 0);
}

#[tokio::test]
async fn a_delivered_job_stays_so_through_a_retry_by_hand_and_an_erasure() {
    let hub = Hub::start().await;
    let receiver = Receiver::start().await;
    let subscription = hub.subscribe(&receiver.url, json!({})).await;
    hub.publish([about("account")]).await;
    hub.settled(&subscription, "delivered", 1).await;
    hub.act(&subscription, "pause").await;

    assert_eq!(post(&hub, &subscription, "deliveries/1/retry").await["status"], "delivered");
    assert_eq!(hub.deliveries(&subscription, "status=retrying").await.len(), 0);
    assert_eq!(hub.health(&subscription).await["backlog"], 0);

    let erasure = json!({"subject": "account"});
    operator(&hub).await.post("/admin/tenants/default/erasures", erasure).await.expect(202);
    until("the retry is gone", async || hub.setup.database.count("delivery_retries").await == 0).await;
    assert_eq!(hub.deliveries(&subscription, "").await[0]["status"], "delivered");
    assert_eq!(hub.health(&subscription).await["failed"], 0);
}

#[tokio::test]
async fn a_failure_stays_with_its_week_and_replayed_jobs_end_with_their_event() {
    let hub = setup().await.start().await;
    let database = &hub.setup.database;
    let receiver = down().await;
    let push = hub.subscribe(&receiver.url, no_retries()).await;
    hub.publish([event(1)]).await;
    hub.settled(&push, "failed", 1).await;

    // The failure is past the horizon, and the end of its week is not. So are the counts, which show that it has run.
    until("the counts are folded", async || database.count("delivery_counts").await == 1).await;
    database.set_clock("2021-01-16 12:00Z").await;
    until("retention has run", async || database.count("delivery_counts").await == 0).await;
    let pull = hub.subscribe_pull(json!({})).await;
    replay_all(&hub, &pull).await;
    assert_eq!(hub.deliveries(&push, "status=failed").await.len(), 1);
    assert_eq!(post(&hub, &push, "recover").await["status"], "active");
    hub.settled(&push, "failed", 2).await;
    assert_eq!(hub.health(&push).await["outstanding"], 1);

    database.set_clock("2021-01-18 12:00Z").await;
    weeks_are(database, "2021w01 2021w02 2021w03 2021w04").await;
    assert_eq!(hub.health(&push).await["outstanding"], 0);
    assert_eq!(hub.deliveries(&pull, "").await[0]["status"], "expired");
    assert_eq!(hub.health(&pull).await["backlog"], 0);
}

#[tokio::test]
async fn health_and_the_operators_lists_give_the_same_state() {
    let hub = Hub::start().await;
    let subscription = hub.subscribe(&refusing(), json!({})).await;
    let operator = operator(&hub).await;
    let (today, long_ago) = ("now()", "now() - interval '2 days'");
    for (attempts, last_error_at, announced_at, expected) in [
        ("", "NULL", "NULL", "idle"),
        ("+", "NULL", "NULL", "healthy"),
        ("-", today, "NULL", "failing"),
        ("+++++++++---", long_ago, "NULL", "failing"),
        ("++++++++++++++++++++-", long_ago, "NULL", "degraded"),
        ("++++++++++++++++++++-", long_ago, today, "failing"),
        ("---------+---------+", today, "NULL", "failing"),
        ("------------+++", today, "NULL", "degraded"),
        ("-+-+-+", today, "NULL", "degraded"),
        ("-+-+-+", long_ago, "NULL", "healthy"),
        ("-++++++++", today, "NULL", "degraded"),
        ("-+++++++++", today, "NULL", "healthy"),
    ] {
        let columns = format!(
            "recent_attempts = '{attempts}', last_error_at = {last_error_at}, announced_at = {announced_at}"
        );
        hub.setup.database.execute(&format!("UPDATE lanes SET {columns}")).await;

        let health = hub.health(&subscription).await;
        assert_eq!(health["state"], expected, "{attempts}");
        assert_eq!(health["state_reason"].is_string(), ["failing", "degraded"].contains(&expected));
        let failing = usize::from(expected == "failing");
        assert_eq!(operator.list("/admin/subscriptions?failing=true").await.len(), failing, "{attempts}");
        assert_eq!(operator.get("/admin/tenants/default").await.expect(200)["failing"], failing);
    }
}

//! Jobs that wait: for a receiver that asked them to, for their retry, for a plugin thread or for the compiler.

use axum::{http::StatusCode, response::IntoResponse};
use hub_tests::{plugins::misbehaving, *};

pub fn come_back(status: u16, after: &'static str) -> Answer {
    Answer::Response((StatusCode::from_u16(status).unwrap(), [("retry-after", after)]).into_response())
}

fn attempts(job: &Value) -> usize {
    job["attempts"].as_array().unwrap().len()
}

/// A replica lets go of a lane only when nothing is in flight and nothing may be sent.
async fn lanes_rest(hub: &Hub) {
    let busy = "lanes JOIN lane_tails USING (lane) WHERE owner IS NOT NULL OR (ready AND wanted)";
    until("the lanes rest", async || hub.setup.database.count(busy).await == 0).await;
}

#[tokio::test]
async fn retry_after_makes_the_whole_subscription_wait_on_any_replica_until_it_is_resumed() {
    let (mut first, receiver) = (Hub::start().await, Receiver::that(|_| come_back(429, "3600")).await);
    let subscription = first.subscribe(&receiver.url, json!({"delivery": {"retry_schedule": ["1ms"]}})).await;
    first.publish([event(0)]).await;
    let refused = first.settled(&subscription, "retrying", 1).await.remove(0);
    first.publish((1..=10).map(event)).await;
    let health = first.health(&subscription).await;
    let time = |value: &Value| chrono::DateTime::parse_from_rfc3339(value.as_str().unwrap()).unwrap();
    assert_eq!((time(&health["waiting_until"]) - time(&refused["attempts"][0]["at"])).num_minutes(), 60);
    assert_contains(&health["waiting_reason"], "429 Too Many Requests with Retry-After");
    first.stop().await;

    let hub = first.setup.start().await;
    hub.publish((11..=15).map(event)).await;
    hub.patch(&subscription.path, json!({"name": "no reason to go on"})).await.expect(200);
    lanes_rest(&hub).await;
    assert_eq!((receiver.count(), hub.deliveries(&subscription, "status=pending").await.len()), (1, 15));
    assert_eq!(hub.health(&subscription).await["waiting_until"], health["waiting_until"]);

    receiver.behave(|_| Answer::Status(204));
    hub.act(&subscription, "resume").await;
    let health = hub.health(&subscription).await;
    assert_eq!((&health["waiting_until"], &health["waiting_reason"]), (&Value::Null, &Value::Null));
    assert_eq!(hub.settled(&subscription, "delivered", 16).await.iter().map(attempts).sum::<usize>(), 17);
}

#[tokio::test]
async fn of_the_jobs_that_are_throttled_together_only_one_spends_a_retry() {
    let (hub, receiver) = (Hub::start().await, Receiver::that(|_| come_back(429, "3600")).await);
    let subscription = hub.subscribe(&receiver.url, json!({"delivery": {"retry_schedule": []}})).await;
    hub.act(&subscription, "pause").await;
    hub.publish((0..8).map(event)).await;
    hub.act(&subscription, "resume").await;
    hub.settled(&subscription, "failed", 1).await;
    lanes_rest(&hub).await;
    assert!(receiver.count() > 1);
    assert_eq!(hub.health(&subscription).await["backlog"], 7);
}

#[tokio::test]
async fn a_wait_ends_by_itself_or_with_a_good_ping_and_other_statuses_delay_one_job() {
    let hub = Hub::start().await;
    let subscribe = async |status, after| {
        let refuse_first = move |got: &Received| match got.id() {
            "0" => come_back(status, after),
            _ => Answer::Status(204),
        };
        let delivery = json!({"delivery": {"retry_schedule": [], "max_in_flight": 1}});
        hub.subscribe(&Receiver::that(refuse_first).await.url, delivery).await
    };
    let (briefly, for_ever, one_job) =
        (subscribe(429, "0").await, subscribe(503, "99999999").await, subscribe(500, "3600").await);
    hub.publish((0..3).map(event)).await;
    hub.settled(&one_job, "delivered", 2).await;
    hub.settled(&briefly, "delivered", 2).await;
    let time = |value: &Value| chrono::DateTime::parse_from_rfc3339(value.as_str().unwrap()).unwrap();
    let jobs = hub.deliveries(&briefly, "").await;
    assert!((time(&jobs[1]["attempts"][0]["at"]) - time(&jobs[2]["attempts"][0]["at"])).num_seconds() >= 1);

    let refused = hub.settled(&for_ever, "failed", 1).await.remove(0);
    let health = hub.health(&for_ever).await;
    assert_eq!((time(&health["waiting_until"]) - time(&refused["attempts"][0]["at"])).num_hours(), 24);
    assert_eq!(health["backlog"], 2);
    hub.act(&for_ever, "ping").await;
    hub.settled(&for_ever, "delivered", 2).await;
}

#[tokio::test]
async fn an_attempt_that_is_brought_forward_spends_no_retry() {
    let (hub, receiver) = (Hub::start().await, Receiver::that(|_| Answer::Status(500)).await);
    let subscription = hub.subscribe(&receiver.url, json!({"delivery": {"retry_schedule": ["24h"]}})).await;
    let (path, mut made) = (&subscription.path, 0);
    let mut still_waits = async || {
        made += 1;
        let job = async || hub.deliveries(&subscription, "").await.pop().filter(|job| attempts(job) == made);
        assert_eq!(eventually("it is attempted", job).await["status"], "retrying");
    };
    hub.publish([event(1)]).await;
    still_waits().await;
    for change in [json!({"name": "books"}), json!({"sink": {"headers": {"X-Team": "risk"}}})] {
        hub.patch(path, change).await.expect(200);
        still_waits().await;
    }
    hub.act(&subscription, "resume").await;
    still_waits().await;
    hub.post(&format!("{path}/deliveries/1/retry"), json!({})).await.expect(202);
    still_waits().await;

    // It has gained none either: after this change's attempt, it gets its one retry.
    hub.patch(path, json!({"delivery": {"retry_schedule": ["1ms"]}})).await.expect(200);
    assert_eq!(attempts(&hub.settled(&subscription, "failed", 1).await[0]), 7);
}

#[tokio::test]
async fn attempts_that_wait_for_a_plugin_thread_obey_a_pause_and_a_new_url() {
    let hub = Setup::new().await.with("PLUGIN_TIMEOUT", "1s").start().await;
    let (old, new) = (Receiver::start().await, Receiver::start().await);
    hub.upload("slow", &misbehaving()).await;
    let document =
        json!({"match": [{"plugin": "slow"}], "delivery": {"retry_schedule": ["24h"], "ordering": "none"}});
    let subscription = hub.subscribe(&old.url, document).await;
    // A subscription's calls run one after another, and each of these loops until it is stopped.
    let looping = (0..20).map(|id| {
        let mut event = event(id);
        event["subject"] = "loop".into();
        event
    });
    hub.publish(looping.chain([event("behind them")])).await;
    let attempted = async || hub.deliveries(&subscription, "").await.iter().map(attempts).sum::<usize>();
    until("the first call has ended", async || attempted().await > 0).await;

    hub.act(&subscription, "pause").await;
    lanes_rest(&hub).await;
    let before = attempted().await;
    assert_eq!(hub.deliveries(&subscription, "event_id=behind them").await[0]["status"], "pending");

    hub.act(&subscription, "resume").await;
    until("the calls go on", async || attempted().await > before).await;
    hub.patch(&subscription.path, json!({"sink": {"url": new.url}, "match": []})).await.expect(200);
    hub.settled(&subscription, "delivered", 21).await;
    assert_eq!((old.count(), new.count()), (0, 21));
}

#[tokio::test]
async fn jobs_wait_while_the_hub_cannot_compile_their_plugin() {
    let (setup, receiver) = (Setup::new().await, Receiver::start().await);
    let api = setup.clone().with("ROLE", "ingest").start().await;
    api.upload("mine", &misbehaving()).await;
    let document = json!({"match": [{"plugin": "mine"}], "delivery": {"retry_schedule": []}});
    let subscription = api.subscribe(&receiver.url, document).await;
    let pull = api.subscribe_pull(json!({"match": [{"plugin": "mine"}]})).await;
    let mut hasty =
        setup.clone().with("PLUGIN_COMPILE_TIMEOUT", "10ms").with("PLUGIN_CODE_DIR", "").start().await;
    api.publish((0..3).map(event)).await;

    let reason = async || api.health(&subscription).await["waiting_reason"].as_str().map(String::from);
    assert_contains(eventually("the lane waits", reason).await, "cannot load the match plugin `mine`");
    hasty.pull(&pull, "").await.problem(503, "could not be loaded");
    for held in [&subscription, &pull] {
        until("its health says so", async || api.health(held).await["state"] == "failing").await;
    }
    hasty.check_is("plugins", "Degraded").await;
    hasty.stop().await;
    assert_eq!(hasty.process.logged("a plugin cannot be loaded").len(), 1);
    assert_eq!(api.settled(&subscription, "pending", 3).await.iter().map(attempts).sum::<usize>(), 0);

    let _able = setup.start().await;
    patiently("the jobs go", async || (receiver.count() == 3).then_some(())).await;
}

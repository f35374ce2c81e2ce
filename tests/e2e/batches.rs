//! Webhooks in the format `batch`.

use std::collections::BTreeSet;

use hub_tests::{plugins::misbehaving, *};

use crate::waiting::come_back;

fn ids(request: &Received) -> Vec<usize> {
    let id = |event: &Value| event["id"].as_str().unwrap().parse().unwrap();
    request.json.as_array().unwrap().iter().map(id).collect()
}

fn requests(receiver: &Receiver) -> Vec<Vec<usize>> {
    receiver.requests().iter().map(ids).collect()
}

fn accepted(receiver: &Receiver) -> Vec<usize> {
    receiver.requests().iter().filter(|request| request.accepted).flat_map(ids).collect()
}

fn of_subject(id: usize, subject: &str) -> Value {
    let mut event = event(id);
    event["subject"] = subject.into();
    event
}

/// Publishes while the subscription is paused, so that all the events are ready at once.
async fn send(
    hub: &Hub,
    receiver: &Receiver,
    mut more: Value,
    events: impl IntoIterator<Item = Value>,
) -> Subscription {
    more["sink"]["format"] = "batch".into();
    let subscription = hub.subscribe(&receiver.url, more).await;
    hub.act(&subscription, "pause").await;
    hub.lane_rests(&subscription).await;
    hub.publish(events).await;
    hub.act(&subscription, "resume").await;
    subscription
}

#[tokio::test]
async fn a_batch_is_signed_and_keeps_to_its_limits_and_a_larger_event_goes_alone() {
    let (hub, receiver) = (Hub::start().await, Receiver::start().await);
    let sized = |id| {
        let mut event = event(id);
        event["data"] = "x"
            .repeat(match id {
                ..20 => 1,
                30 => 9000,
                _ => 900,
            })
            .into();
        event
    };
    let more =
        json!({"sink": {"batch": {"max_events": 10, "max_bytes": 5000}}, "delivery": {"ordering": "all"}});
    let subscription = send(&hub, &receiver, more, (0..40).map(sized)).await;
    hub.settled(&subscription, "delivered", 40).await;

    assert_eq!(accepted(&receiver), Vec::from_iter(0..40));
    assert_eq!(requests(&receiver)[..2], [Vec::from_iter(0..10), Vec::from_iter(10..20)]);
    for request in receiver.requests() {
        assert_eq!(request.header("content-type"), "application/cloudevents-batch+json");
        assert!(request.is_signed_by(&subscription.secret));
        assert!(request.body.len() <= 5000 || ids(&request) == [30], "{:?}", ids(&request));
    }
    let names =
        BTreeSet::from_iter(receiver.requests().iter().map(|got| got.header("webhook-id").to_owned()));
    assert_eq!(names.len(), receiver.count());

    hub.act(&subscription, "ping").await;
    assert_eq!(receiver.requests().pop().unwrap().json[0]["type"], "hub.ping");
}

#[tokio::test]
async fn a_refused_batch_is_halved_until_the_bad_event_is_alone() {
    let hub = Hub::start().await;
    for (round, status) in [400, 413, 422].into_iter().enumerate() {
        let (first, bad) = (8 * round, 8 * round + 5);
        let answer = move |got: &Received| Answer::Status(if ids(got).contains(&bad) { status } else { 200 });
        let (receiver, once) = (Receiver::that(answer).await, json!({"delivery": {"retry_schedule": []}}));
        let subscription = send(&hub, &receiver, once, (first..first + 8).map(event)).await;
        assert_eq!(hub.settled(&subscription, "failed", 1).await[0]["event_id"], bad.to_string());
        for job in hub.settled(&subscription, "delivered", 7).await {
            assert_eq!(job["attempts"].as_array().unwrap().len(), 1);
        }
        assert_eq!(Vec::from_iter(requests(&receiver).iter().map(Vec::len)), [8, 4, 4, 2, 1, 1, 2]);
    }
}

#[tokio::test]
async fn after_any_other_failure_each_job_spends_a_retry_and_its_third_attempt_goes_alone() {
    let answer = |got: &Received| Answer::Status(if ids(got).len() > 1 { 500 } else { 200 });
    let (hub, receiver) = (Hub::start().await, Receiver::that(answer).await);
    let delivery = json!({"delivery": {"retry_schedule": ["0s", "0s"]}});
    let subscription = send(&hub, &receiver, delivery, (0..30).map(event)).await;
    for job in hub.settled(&subscription, "delivered", 30).await {
        assert_eq!(job["attempts"].as_array().unwrap().len(), 3);
    }
    // The same set of jobs has the same name.
    let sent = receiver.requests();
    assert_eq!((ids(&sent[0]).len(), sent[0].header("webhook-id")), (30, sent[1].header("webhook-id")));
}

#[tokio::test]
async fn a_throttled_batch_spends_a_retry_of_each_job_and_counts_once_toward_the_breaker() {
    let (hub, receiver) = (Hub::start().await, Receiver::that(|_| come_back(429, "3600")).await);
    let once = json!({"delivery": {"retry_schedule": []}});
    let subscription = send(&hub, &receiver, once, (0..30).map(event)).await;
    hub.settled(&subscription, "failed", 30).await;
    assert_eq!((receiver.count(), &hub.health(&subscription).await["breaker"]), (1, &json!("closed")));
}

#[tokio::test]
async fn order_holds_through_halving_failures_and_a_failing_plugin() {
    let hub = Hub::start().await;
    hub.upload("judge", &misbehaving()).await;
    for (round, ordering) in ["subject", "all"].into_iter().enumerate() {
        let mut random = fastrand::Rng::with_seed(7);
        let answer = move |_: &Received| Answer::Status([200, 200, 200, 413, 413, 500][random.usize(..6)]);
        let receiver = Receiver::that(answer).await;
        let delivery = json!({"ordering": ordering, "retry_schedule": vec!["1ms"; 30]});
        let more = json!({"sink": {"batch": {"max_events": 16}}, "match": [{"plugin": "judge"}], "delivery": delivery});
        let subject = |id: usize| if id % 100 == 41 { "refuse" } else { ["a", "b", "skip", "c"][id % 4] };
        let all = 100 * round..100 * round + 100;
        let subscription =
            send(&hub, &receiver, more, all.clone().map(|id| of_subject(id, subject(id)))).await;
        hub.settled(&subscription, "delivered", 74).await;
        hub.settled(&subscription, "failed", 1).await;

        let mut expected = Vec::from_iter(all.filter(|id| !["refuse", "skip"].contains(&subject(*id))));
        let mut arrived = accepted(&receiver);
        if ordering == "subject" {
            // The sort is stable, so each subject keeps the order in which it arrived.
            [&mut arrived, &mut expected].into_iter().for_each(|ids| ids.sort_by_key(|id| subject(*id)));
        }
        assert_eq!(arrived, expected, "under {ordering}");
        hub.delete(&subscription.path).await.expect(204);
    }
}

#[tokio::test]
async fn a_subject_goes_on_in_batches_after_a_failure() {
    let mut statuses = [500].into_iter();
    let answer = move |_: &Received| Answer::Status(statuses.next().unwrap_or(200));
    let (hub, receiver) = (Hub::start().await, Receiver::that(answer).await);
    let delivery = json!({"delivery": {"ordering": "subject", "retry_schedule": ["1s"]}});
    let subscription = send(&hub, &receiver, delivery, (0..300).map(|id| of_subject(id, "hot"))).await;
    hub.settled(&subscription, "delivered", 300).await;
    assert_eq!(accepted(&receiver), Vec::from_iter(0..300));
    assert_eq!(Vec::from_iter(requests(&receiver).iter().map(Vec::len)), [100; 4]);
}

#[tokio::test]
async fn an_early_retry_of_a_subjects_first_job_costs_those_behind_it_nothing() {
    let (hub, receiver) = (
        Setup::new().await.with("DISPATCH_KEEP_IDLE", "0").start().await,
        Receiver::that(|_| Answer::Status(500)).await,
    );
    let delivery = json!({"delivery": {"ordering": "subject", "retry_schedule": ["1h"]}});
    let subscription = send(&hub, &receiver, delivery, (0..10).map(|id| of_subject(id, "hot"))).await;
    hub.settled(&subscription, "retrying", 10).await;
    hub.act(&subscription, "resume").await;
    until("the first is tried again", async || receiver.count() == 2).await;
    hub.lane_rests(&subscription).await;
    assert_eq!(
        (&requests(&receiver)[1], &hub.health(&subscription).await["backlog"]),
        (&vec![0], &json!(10))
    );
}

#[tokio::test]
async fn subjects_whose_requests_hang_hold_up_no_other() {
    let (hub, receiver) = (Hub::start().await, Receiver::that(|_| Answer::Status(500)).await);
    let delivery = json!({"ordering": "subject", "timeout": "50s", "retry_schedule": ["1h"]});
    // The bytes allow one event in a request, so the others of a subject that are read with it must wait.
    let more = json!({"sink": {"batch": {"max_events": 1000, "max_bytes": 1}}, "delivery": delivery});
    let subscription = send(&hub, &receiver, more, [of_subject(0, "a"), of_subject(1, "b")]).await;
    hub.settled(&subscription, "retrying", 2).await;
    hub.publish((2..1000).map(|id| of_subject(id, "a"))).await;
    hub.publish((1000..2000).map(|id| of_subject(id, "b"))).await;
    let parked = async || hub.setup.database.count("delivery_retries").await == 2000;
    until("they are parked", parked).await;

    receiver.behave(|got| if ids(got)[0] < 2000 { Answer::Hold } else { Answer::Status(200) });
    for (sequence, requests) in [(1, 3), (2, 4)] {
        hub.post(&format!("{}/deliveries/{sequence}/retry", subscription.path), json!({})).await.expect(202);
        until("its request hangs", async || receiver.count() == requests).await;
    }
    hub.publish([of_subject(2000, "c")]).await;
    hub.settled(&subscription, "delivered", 1).await;
}

#[tokio::test]
async fn halving_stops_when_the_breaker_would_open() {
    let (hub, receiver) = (Hub::start().await, Receiver::that(|_| Answer::Status(400)).await);
    let once = json!({"delivery": {"retry_schedule": []}});
    let subscription = send(&hub, &receiver, once, (0..60).map(event)).await;
    hub.settled(&subscription, "failed", 20).await;
    let health = hub.health(&subscription).await;
    assert_eq!((&health["breaker"], &health["backlog"]), (&json!("open"), &json!(40)));
}

#[tokio::test]
async fn max_in_flight_and_the_rate_limit_count_requests() {
    let (hub, receiver) = (Hub::start().await, Receiver::that(|_| Answer::Hold).await);
    let more =
        json!({"sink": {"batch": {"max_events": 50}}, "delivery": {"max_in_flight": 2, "rate_limit": 2}});
    let subscription = send(&hub, &receiver, more, (0..200).map(event)).await;
    until("two batches are under way", async || receiver.count() == 2).await;
    receiver.release();
    hub.settled(&subscription, "delivered", 200).await;
    assert_eq!(Vec::from_iter(requests(&receiver).iter().map(Vec::len)), [50; 4]);
}

#[tokio::test]
async fn a_pause_stops_the_halves_that_have_not_been_sent() {
    let answer = |got: &Received| if ids(got).len() == 4 { Answer::Status(413) } else { Answer::Hold };
    let hub = Setup::new().await.with("LOG_LEVEL", "debug").start().await;
    let receiver = Receiver::that(answer).await;
    let subscription = send(&hub, &receiver, json!({}), (0..4).map(event)).await;
    until("the first half is under way", async || receiver.count() == 2).await;
    let reloads = hub.reloads();
    hub.act(&subscription, "pause").await;
    until("the lane has heard of the pause", async || hub.reloads() > reloads).await;
    receiver.release();
    hub.lane_rests(&subscription).await;
    assert_eq!(accepted(&receiver), [0, 1]);

    hub.act(&subscription, "resume").await;
    hub.settled(&subscription, "delivered", 4).await;
    assert_eq!(accepted(&receiver), [0, 1, 2, 3]);
}

#[tokio::test]
async fn the_limits_have_defaults_and_bounds_and_go_with_the_format() {
    let hub = Hub::start().await;
    for (sink, problem) in [
        (json!({"batch": {}}), r#"needs "format": "batch""#),
        (json!({"format": "batch", "batch": {"max_events": 0}}), "from 1 to 1000"),
        (json!({"format": "batch", "batch": {"max_events": 1001}}), "from 1 to 1000"),
        (json!({"format": "batch", "batch": {"max_bytes": (16 << 20) + 1}}), "from 1 to 16777216"),
        (json!({"format": "batch", "batch": {"linger": "1s"}}), "sink.batch.linger"),
    ] {
        hub.try_subscribe(&refusing(), json!({ "sink": sink })).await.problem(422, problem);
    }
    let path = hub.subscribe(&refusing(), json!({"sink": {"format": " Batch"}})).await.path;
    let patch =
        async |sink: Value| hub.patch(&path, json!({ "sink": sink })).await.expect(200)["sink"].clone();
    assert_eq!(patch(json!({})).await["batch"], json!({"max_events": 100, "max_bytes": 1_048_576}));
    let mut shown = patch(json!({"batch": {"max_events": 5}})).await;
    assert_eq!(shown["batch"], json!({"max_events": 5, "max_bytes": 1_048_576}));
    shown["format"] = "structured".into();
    assert_eq!(patch(shown).await.get("batch"), None);
}

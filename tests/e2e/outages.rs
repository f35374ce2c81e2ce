//! When a receiver comes back, the jobs that wait follow by themselves.

use std::collections::BTreeSet;

use hub_tests::*;

use crate::waiting::come_back;

fn of_subject(id: usize, subject: &str) -> Value {
    let mut event = event(id);
    event["subject"] = subject.into();
    event
}

#[tokio::test]
async fn every_waiting_job_follows_the_receivers_return_in_order() {
    let hub = Hub::start().await;
    let mut lanes = Vec::new();
    for (ordering, status, format) in [
        ("all", 502, "structured"),
        ("subject", 503, "structured"),
        ("none", 504, "structured"),
        ("subject", 503, "batch"),
    ] {
        let receiver = Receiver::that(move |_| Answer::Status(status)).await;
        let delivery = json!({"ordering": ordering, "retry_schedule": ["24h"]});
        let subscription =
            hub.subscribe(&receiver.url, json!({"delivery": delivery, "sink": {"format": format}})).await;
        lanes.push((ordering, receiver, subscription));
    }
    hub.publish((0..9).map(|id| of_subject(id, ["a", "b", "c"][id % 3]))).await;

    for (ordering, receiver, subscription) in lanes {
        let tried_twice = |job: &Value| job["attempts"].as_array().unwrap().len() > 1;
        until("a probe fails", async || hub.deliveries(&subscription, "").await.iter().any(tried_twice))
            .await;
        receiver.behave(|_| Answer::Status(204));
        hub.settled(&subscription, "delivered", 9).await;

        let bodies = receiver.requests().into_iter().filter(|got| got.accepted).map(|got| got.json);
        let events = bodies.flat_map(|body| body.as_array().cloned().unwrap_or_else(|| vec![body]));
        let ids = Vec::from_iter(events.map(|event| event["id"].as_str().unwrap().parse::<usize>().unwrap()));
        let in_order = |subject| ids.iter().filter(|id| *id % 3 == subject).is_sorted();
        assert!(ordering == "none" || (0..3).all(in_order), "{ordering}: {ids:?}");
        assert!(ordering != "all" || ids.is_sorted(), "{ids:?}");
    }
}

#[tokio::test]
async fn a_receiver_that_refuses_connections_is_found_again_after_a_restart() {
    let (mut hub, receiver) = (Hub::start().await, Receiver::start().await);
    let network = Relay::to(receiver.url.trim_start_matches("http://")).await;
    network.set(Link::Cut);
    let url = format!("http://{}", network.address);
    let subscription = hub.subscribe(&url, json!({"delivery": {"retry_schedule": ["24h"]}})).await;
    hub.publish((0..3).map(event)).await;
    hub.settled(&subscription, "retrying", 3).await;

    hub.stop().await;
    let hub = hub.setup.start().await;
    network.set(Link::Open);
    hub.settled(&subscription, "delivered", 3).await;
}

#[tokio::test]
async fn probes_spend_no_retries_and_a_job_that_cannot_succeed_still_fails() {
    let hub = Hub::start().await;
    let receiver = Receiver::that(|got| Answer::Status(if got.id() == "bad" { 502 } else { 204 })).await;
    let subscription =
        hub.subscribe(&receiver.url, json!({"delivery": {"retry_schedule": ["4s", "4s"]}})).await;
    hub.publish([event("bad")]).await;

    // Each of the other events ends an outage.
    let mut others = 0..;
    let failed = eventually("the job gives up", async || {
        hub.publish([event(others.next().unwrap())]).await;
        hub.deliveries(&subscription, "status=failed").await.pop()
    })
    .await;
    let at =
        |attempt: &Value| attempt["at"].as_str().unwrap().parse::<chrono::DateTime<chrono::Utc>>().unwrap();
    let times = Vec::from_iter(failed["attempts"].as_array().unwrap().iter().map(at));
    assert!((4..20).contains(&times.len()), "{failed}");
    assert!((times[times.len() - 1] - times[0]).num_seconds() >= 8, "{failed}");
}

#[tokio::test]
async fn a_job_that_always_fails_does_not_hide_the_return_from_the_others() {
    let (hub, receiver) = (Hub::start().await, Receiver::that(|_| Answer::Status(503)).await);
    let subscription = hub.subscribe(&receiver.url, json!({"delivery": {"retry_schedule": ["24h"]}})).await;
    hub.publish([event("bad")]).await;
    hub.settled(&subscription, "retrying", 1).await;
    hub.publish([event("good")]).await;
    hub.settled(&subscription, "retrying", 2).await;

    receiver.behave(|got| Answer::Status(if got.id() == "bad" { 503 } else { 204 }));
    hub.settled(&subscription, "delivered", 1).await;
}

#[tokio::test]
async fn jobs_that_the_receiver_refuses_are_no_probes_and_do_not_open_the_breaker_on_its_return() {
    let hub = Hub::start().await;
    let mut is_down = true;
    let receiver = Receiver::that(move |got| match got.id() {
        "late" if std::mem::take(&mut is_down) => Answer::Status(503),
        id => Answer::Status(if id.starts_with("bad") { 400 } else { 204 }),
    })
    .await;
    let subscription = hub.subscribe(&receiver.url, json!({"delivery": {"retry_schedule": ["24h"]}})).await;
    for round in 1..=2 {
        hub.publish((0..13).map(|id| event(format!("bad {round} {id}")))).await;
        hub.settled(&subscription, "retrying", 13 * round).await;
        hub.publish([event(round)]).await;
        hub.settled(&subscription, "delivered", round).await;
    }

    hub.publish([event("late")]).await;
    let all_tried = "delivery_retries WHERE returns = 1 AND not_before IS NOT NULL";
    until("the others have followed", async || hub.setup.database.count(all_tried).await == 26).await;
    assert_eq!([28, 29].map(|at| receiver.requests()[at].id().to_owned()), ["late", "late"]);
    assert_eq!(hub.health(&subscription).await["breaker"], "closed");
}

#[tokio::test]
async fn neither_a_refusal_nor_a_retry_after_is_tried_early() {
    let hub = Hub::start().await;
    let refusing = Receiver::that(|_| Answer::Status(500)).await;
    let asking =
        Receiver::that(|got| if got.id() == "0" { come_back(502, "3600") } else { Answer::Status(502) })
            .await;
    let schedule = json!({"delivery": {"retry_schedule": ["24h"]}});
    hub.subscribe(&refusing.url, schedule.clone()).await;
    let probed = hub.subscribe(&asking.url, schedule).await;
    hub.publish((0..2).map(event)).await;

    until("the other job is a probe twice", async || asking.count() >= 4).await;
    asking.behave(|_| Answer::Status(204));
    hub.settled(&probed, "delivered", 1).await;
    until("the waiting jobs were looked at", async || {
        hub.setup.database.count("delivery_retries WHERE returns = 1").await == 1
    })
    .await;

    assert_eq!(asking.requests().iter().filter(|got| got.id() == "0").count(), 1);
    let soon = "delivery_retries WHERE due < now() + interval '50 minutes'";
    assert_eq!(hub.setup.database.count(soon).await, 0);
    assert_eq!(BTreeSet::from_iter(refusing.requests().iter().map(Received::id)).len(), refusing.count());
}

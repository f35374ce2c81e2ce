use std::collections::BTreeMap;

use hub_tests::*;
use nix::sys::signal::Signal;

fn about(subject: impl ToString, id: usize) -> Value {
    let mut event = event(id);
    event["subject"] = json!(subject.to_string());
    event
}

/// No request, refused ones and repeats included, may go back behind an earlier one of its group.
fn assert_ordered(receiver: &Receiver, group: impl Fn(&Received) -> String) {
    let mut latest = BTreeMap::new();
    for got in receiver.requests() {
        let id: usize = got.id().parse().unwrap();
        let previous = latest.insert(group(&got), id).unwrap_or_default();
        assert!(previous <= id, "{id} came after {previous}");
    }
}

async fn flaky() -> Receiver {
    let mut random = fastrand::Rng::with_seed(1);
    Receiver::that(move |_| Answer::Status(if random.u8(..8) == 0 { 500 } else { 200 })).await
}

#[tokio::test]
async fn order_holds_across_retries_and_takeovers() {
    let (setup, by_subject, by_all) =
        (Setup::new().await.with("DISPATCH_LEASE", "2s"), flaky().await, flaky().await);
    let mut hub = setup.start().await;
    for (receiver, ordering) in [(&by_subject, "subject"), (&by_all, "all")] {
        hub.subscribe(
            &receiver.url,
            json!({"delivery": {"ordering": ordering, "retry_schedule": vec!["5ms"; 30]}}),
        )
        .await;
    }
    for round in 0..3 {
        hub.publish((round * 200..round * 200 + 200).map(|id| about(id % 7, id))).await;
        by_subject.events(round * 200 + 50).await;
        drop(hub);
        hub = setup.start().await;
    }
    by_subject.events(600).await;
    by_all.events(600).await;
    assert_ordered(&by_subject, |got| got.json["subject"].to_string());
    assert_ordered(&by_all, |_| String::new());
}

#[tokio::test]
async fn a_stuck_subject_blocks_no_other_even_when_it_fills_the_window() {
    let stuck = |got: &Received| match got.id() {
        "0" => Answer::Hold,
        "1" => Answer::Status(500),
        _ => Answer::Status(200),
    };
    let (hub, receiver) = (Hub::start().await, Receiver::that(stuck).await);
    let delivery = json!({"ordering": "subject", "timeout": "50s", "retry_schedule": ["24h"]});
    let subscription = hub.subscribe(&receiver.url, json!({ "delivery": delivery })).await;
    let subject = |id| if id == 1 || id % 100 == 99 { "refused" } else { "hanging" };
    hub.publish((0..700).map(|id| about(subject(id), id))).await;
    hub.publish((700..720).map(|id| about("free", id))).await;
    hub.settled(&subscription, "delivered", 20).await;
    assert_eq!((receiver.count(), hub.deliveries(&subscription, "status=pending").await.len()), (22, 699));

    receiver.release();
    patiently_until("they have gone, one commit at a time", async || receiver.count() >= 713).await;
    hub.settled(&subscription, "delivered", 712).await;
    // The change makes the retry due. It fails for good, and that lets the next of its subject go.
    hub.patch(&subscription.path, json!({"delivery": {"retry_schedule": []}})).await.expect(200);
    hub.settled(&subscription, "delivered", 719).await;
    assert_eq!(hub.settled(&subscription, "failed", 1).await[0]["event_id"], "1");
    assert_ordered(&receiver, |got| got.json["subject"].to_string());
}

#[tokio::test]
async fn under_all_a_job_that_finally_fails_lets_the_next_go() {
    let hub = Hub::start().await;
    let receiver = Receiver::that(|got| Answer::Status(if got.id() == "2" { 400 } else { 200 })).await;
    hub.subscribe(
        &receiver.url,
        json!({"delivery": {"ordering": "all", "retry_schedule": ["20ms", "20ms"]}}),
    )
    .await;
    hub.publish((1..=3).map(event)).await;
    receiver.events(2).await;
    assert_eq!(Vec::from_iter(receiver.requests().iter().map(Received::id)), ["1", "2", "2", "2", "3"]);
}

#[tokio::test]
async fn a_replica_that_was_frozen_past_its_lease_sends_and_records_nothing_more() {
    let (setup, receiver) =
        (Setup::new().await.with("DISPATCH_LEASE", "2s"), Receiver::that(|_| Answer::Hold).await);
    let mut frozen = setup.start().await;
    let subscription =
        frozen.subscribe(&receiver.url, json!({"delivery": {"max_in_flight": 2, "timeout": "50s"}})).await;
    frozen.publish((1..=50).map(event)).await;
    receiver.events(2).await;
    frozen.process.signal(Signal::SIGSTOP);
    receiver.release();

    let heir = setup.start().await;
    heir.settled(&subscription, "delivered", 50).await;
    frozen.process.signal(Signal::SIGCONT);
    frozen.process.printed("lease lapsed").await;
    frozen.publish([event(51)]).await;
    heir.settled(&subscription, "delivered", 51).await;
    // Stopping waits for every send and write that it had begun.
    frozen.stop().await;
    let deliveries = heir.settled(&subscription, "delivered", 51).await;
    assert!(deliveries.iter().all(|delivery| delivery["attempts"].as_array().unwrap().len() == 1));
    assert_eq!(receiver.count(), 53, "only the two that were in flight may be repeated");
}

#[tokio::test]
async fn by_default_a_subjects_events_go_in_order_from_apache_kafka_to_a_signed_webhook() {
    let rig = crate::kafka_rig::Rig::new("main-job").await;
    let hub = rig.setup.start().await;
    let subscription = hub.subscribe(&rig.receiver.url, json!({})).await;
    rig.kafka.produce((0..500).map(|id| rig.record(id).with("ce-subject", "one-account"))).await;
    let got = rig.receiver.events(500).await;
    assert_eq!(rig.receiver.ids(), Vec::from_iter((0..500).map(|id| id.to_string())));
    assert!(got.iter().all(|request| request.is_signed_by(&subscription.secret)));
    hub.settled(&subscription, "delivered", 500).await;
    assert_eq!(hub.health(&subscription).await["state"], "healthy");
}

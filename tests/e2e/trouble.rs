//! How a receiver's trouble shows: in the subscription's health, and in the operator's log.

use hub_tests::*;

fn half_the_time() -> impl FnMut(&Received) -> Answer + Send {
    let mut fails = false;
    move |_| {
        fails = !fails;
        Answer::Status(if fails { 500 } else { 204 })
    }
}

#[tokio::test]
async fn the_state_follows_recent_attempts_and_the_log_is_bounded() {
    let (mut hub, receiver) =
        (Setup::new().await.with("TENANT_ID", "acme").start().await, Receiver::start().await);
    let delivery = json!({"delivery": {"retry_schedule": [], "max_in_flight": 1}});
    let subscription = hub.subscribe(&format!("{}/?token=hunter2", receiver.url), delivery).await;
    let state_after = async |ids: std::ops::Range<usize>| {
        hub.publish(ids.map(event)).await;
        let health = async || Some(hub.health(&subscription).await).filter(|health| health["backlog"] == 0);
        eventually("the jobs are settled", health).await["state"].clone()
    };
    assert_eq!(state_after(0..0).await, "idle");
    assert_eq!(state_after(0..100).await, "healthy");
    assert!(hub.process.logged("a subscription").is_empty());

    // The last attempt succeeds.
    receiver.behave(half_the_time());
    assert_eq!(state_after(100..140).await, "degraded");
    hub.act(&subscription, "pause").await;
    hub.act(&subscription, "resume").await;
    assert_eq!(state_after(0..0).await, "degraded");
    receiver.behave(|_| Answer::Status(500));
    assert_eq!(state_after(140..143).await, "failing");
    receiver.behave(|_| Answer::Status(204));
    assert_eq!(state_after(143..144).await, "failing");
    assert_eq!(state_after(144..146).await, "degraded");
    // Successes do not make up for the jobs that gave up, until those have been sent too.
    assert_eq!(state_after(146..190).await, "degraded");
    assert_contains(&hub.health(&subscription).await["state_reason"], "gave up");
    hub.post(&format!("{}/recover", subscription.path), json!({})).await.expect(202);
    until("all is sent", async || hub.health(&subscription).await["outstanding"] == 0).await;
    assert_eq!(state_after(0..0).await, "healthy");

    receiver.behave(|_| Answer::Status(500));
    assert_eq!(state_after(190..193).await, "failing");
    hub.patch(&subscription.path, json!({"sink": {"url": format!("{}/new", receiver.url)}}))
        .await
        .expect(200);
    assert_eq!(
        hub.health(&subscription).await["state_reason"],
        "jobs that gave up have not been sent since: 3"
    );

    // There were 26 failures and 21 recoveries. The bound is by the minute, and the test may span two.
    hub.stop().await;
    for (message, most, cause) in [("began to fail", 4, true), ("recovered", 2, false), ("gave up", 2, true)]
    {
        let lines = hub.process.logged(&format!("a subscription {message}"));
        assert!((1..=most).contains(&lines.len()), "{lines:?}");
        assert_eq!(lines[0]["tenant"], "acme");
        assert!(subscription.path.ends_with(lines[0]["subscription"].as_str().unwrap()));
        assert_eq!(lines[0]["cause"] == "the receiver answered 500 Internal Server Error", cause);
    }
    assert!(!hub.process.output().contains("hunter2"));
}

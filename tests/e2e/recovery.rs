//! Getting missed events: retries by hand, replays, auto-disable and its notices.

use std::collections::BTreeSet;

use hub_tests::*;

fn kinds(notices: &Receiver) -> Vec<String> {
    notices
        .requests()
        .iter()
        .map(|got| got.json["type"].as_str().unwrap().replace("hub.subscription.", ""))
        .collect()
}

async fn replay(client: &Client, subscription: &Subscription, request: Value) -> Value {
    let started = client.post(&format!("{}/replay", subscription.path), request).await.expect(202);
    eventually("the replay is done and delivered", async || {
        let health = client.health(subscription).await;
        let is_done = health["replay"]["id"] == started["id"] && health["replay"]["status"] == "done";
        (is_done && health["backlog"] == 0).then(|| health["replay"].clone())
    })
    .await
}

#[tokio::test]
async fn a_receiver_is_down_over_a_weekend_and_its_owner_gets_every_event() {
    let setup = Setup::new().await.with("AUTODISABLE_FAILURE_WINDOW", "36h");
    setup.database.set_clock("2026-12-04 18:00Z").await;
    let hub = setup.start().await;
    let (tenant, producer) = (hub.with_key(&setup.key(&["--scope", "tenant"]).await), &hub);
    let (receiver, notices, everything) =
        (Receiver::start().await, Receiver::start().await, Receiver::start().await);
    let subscription = tenant
        .subscribe(&receiver.url, json!({"name": "books", "delivery": {"retry_schedule": ["10ms"]}}))
        .await;
    tenant
        .subscribe(&notices.url, json!({"types": ["hub.subscription.*"], "delivery": {"ordering": "all"}}))
        .await;
    tenant.subscribe(&everything.url, json!({})).await;
    producer.publish([event(0)]).await;
    tenant.settled(&subscription, "delivered", 1).await;

    // Friday night: jobs give up. Saturday: the breaker opens. Sunday: the hub stops trying.
    receiver.behave(|_| {
        Answer::Response(axum::response::IntoResponse::into_response((
            axum::http::StatusCode::BAD_GATEWAY,
            "disk full",
        )))
    });
    producer.publish((1..4).map(event)).await;
    tenant.settled(&subscription, "failed", 3).await;
    notices.events(1).await;
    setup.database.set_clock("2026-12-05 12:00Z").await;
    producer.publish((4..100).map(event)).await;
    until("the breaker opens", async || tenant.health(&subscription).await["breaker"] == "open").await;
    assert_eq!(tenant.get(&subscription.path).await.expect(200)["status"], "active");
    setup.database.set_clock("2026-12-06 12:00Z").await;
    notices.events(2).await;
    producer.publish((100..150).map(event)).await;

    // Monday.
    setup.database.set_clock("2026-12-07 09:00Z").await;
    let health = tenant.health(&subscription).await;
    assert_eq!((&health["status"], &health["oldest_age_ms"]), (&json!("disabled"), &json!(45 * 3_600_000)));
    assert_contains(
        &health["disabled_reason"],
        "nothing was delivered for 36h; the last error was: the receiver answered 502",
    );
    let failed = tenant.deliveries(&subscription, "status=failed").await;
    assert_eq!(failed[0]["attempts"][0]["response"], "disk full");
    assert_eq!(health["backlog"], 149 - failed.len());
    let ping = async || tenant.post(&format!("{}/ping", subscription.path), json!({})).await.expect(200);
    assert_eq!(ping().await["status_code"], 502);

    receiver.behave(|_| Answer::Status(200));
    assert_eq!(ping().await["error"], Value::Null);
    assert_eq!(tenant.health(&subscription).await["breaker"], "closed");
    tenant.act(&subscription, "resume").await;
    let missed = json!({"since": "2026-12-04", "only": "failed"});
    assert_eq!(replay(&tenant, &subscription, missed.clone()).await["queued"], failed.len());
    assert_eq!(replay(&tenant, &subscription, missed).await["queued"], 0);
    let mut arrived: Vec<usize> = receiver.ids().iter().filter_map(|id| id.parse().ok()).collect();
    arrived.sort();
    assert!(arrived.into_iter().eq(0..150));

    let told = notices.events(3).await;
    assert_eq!(kinds(&notices), ["failing", "disabled", "recovered"]);
    assert_eq!(
        (&told[1].json["data"]["name"], &told[1].json["data"]["reason"]),
        (&json!("books"), &health["disabled_reason"])
    );
    assert!(subscription.path.ends_with(told[0].json["subject"].as_str().unwrap()));
    assert_eq!(everything.events(150).await.len(), 150);
}

#[tokio::test]
async fn a_410_is_announced_once_by_two_replicas_and_auto_disable_can_be_off() {
    let setup = Setup::new().await.with("AUTODISABLE_ENABLED", false).with("FAILING_AFTER", "1ms");
    let setup = setup.with("AUTODISABLE_FAILURE_WINDOW", 0).with("AUTODISABLE_FAILURE_SPREAD", 0);
    let (hub, _second) = (setup.start().await, setup.start().await);
    let (receiver, notices) = (Receiver::that(|_| Answer::Status(500)).await, Receiver::start().await);
    hub.subscribe(&notices.url, json!({"types": ["hub.*"], "delivery": {"ordering": "all"}})).await;
    let subscription =
        hub.subscribe(&receiver.url, json!({"delivery": {"retry_schedule": ["100ms", "24h"]}})).await;
    hub.publish([event(1)]).await;
    notices.events(1).await;

    receiver.behave(|_| Answer::Status(410));
    hub.post(&format!("{}/deliveries/1/retry", subscription.path), json!({})).await.expect(202);
    assert_contains(&notices.events(2).await[1].json["data"]["reason"], "410 Gone");
    receiver.behave(|_| Answer::Status(200));
    hub.act(&subscription, "resume").await;
    notices.events(3).await;
    assert_eq!(kinds(&notices), ["failing", "disabled", "recovered"]);
}

#[tokio::test]
async fn a_retry_by_hand_is_one_more_attempt_at_the_same_job() {
    let (hub, receiver) = (Hub::start().await, Receiver::that(|_| Answer::Status(500)).await);
    let subscription = hub
        .subscribe(&receiver.url, json!({"delivery": {"retry_schedule": ["1ms"], "ordering": "subject"}}))
        .await;
    let retry = async |sequence: i64| {
        hub.post(&format!("{}/deliveries/{sequence}/retry", subscription.path), json!({})).await
    };
    hub.publish([about("a")]).await;
    hub.settled(&subscription, "failed", 1).await;
    retry(1).await.expect(202);
    assert_eq!(hub.settled(&subscription, "failed", 1).await[0]["attempts"].as_array().unwrap().len(), 3);

    receiver.behave(|_| Answer::Status(200));
    retry(1).await.expect(202);
    hub.settled(&subscription, "delivered", 1).await;
    assert!(hub.deliveries(&subscription, "status=failed").await.is_empty());
    assert_eq!(BTreeSet::from_iter(receiver.requests().iter().map(|got| got.header("webhook-id"))).len(), 1);
    retry(2).await.problem(404, "no such delivery");
}

#[tokio::test]
async fn a_replay_takes_a_range_of_history_as_the_subscription_selects_now() {
    let setup = Setup::new().await.multi_tenant();
    let (hub, receiver) = (setup.start().await, Receiver::start().await);
    for (day, ids) in [("2026-11-27", 0..10), ("2026-12-01", 10..20), ("2026-12-08", 20..30)] {
        setup.database.set_clock(&format!("{day} 12:00Z")).await;
        hub.tenant("other").await.publish([event(format!("theirs {day}"))]).await;
        hub.publish(ids.map(|id| {
            let mut event = event(id);
            event["source"] = ["ledger", "crm"][id % 2].into();
            event
        }))
        .await;
    }
    let subscription =
        hub.subscribe(&receiver.url, json!({"source": "ledger", "delivery": {"ordering": "all"}})).await;
    let done =
        replay(&hub, &subscription, json!({"since": " 2026-11-27T09:00:00-03:00", "until": "2026-12-02"}))
            .await;
    assert_eq!(
        (&done["examined"], &done["queued"], &done["progress"]),
        (&json!(20), &json!(10), &json!(1.0))
    );
    assert_eq!(receiver.ids(), Vec::from_iter((0..20).step_by(2).map(|id| id.to_string())));

    replay(&hub, &subscription, json!({"since": "2026-11-30"})).await;
    assert_eq!(BTreeSet::from_iter(receiver.requests().iter().map(|got| got.header("webhook-id"))).len(), 20);
    assert_eq!(hub.deliveries(&subscription, "event_id=10").await.len(), 2);

    for (request, why) in [
        (json!({}), "since: is required"),
        (json!({"since": "2026-12-01T09:00:00"}), "since: must be RFC 3339 with a time zone"),
        (json!({"since": "2026-12-02", "until": "2026-12-01"}), "until: is before"),
        (json!({"since": "9999-01-01"}), "in the future"),
        (json!({"since": "2026-12-01", "only": "all"}), "only: must be one of: failed"),
    ] {
        hub.post(&format!("{}/replay", subscription.path), request).await.problem(422, why);
    }
}

#[tokio::test]
async fn a_long_replay_lets_live_events_by_and_survives_a_crash() {
    const EVENTS: usize = 3000;
    let setup = Setup::new().await.with("DISPATCH_LEASE", "2s");
    let (hub, receiver) = (setup.start().await, Receiver::that(|_| Answer::Hold).await);
    for batch in 0..EVENTS / 1000 {
        hub.publish((0..1000).map(|n| event(batch * 1000 + n))).await;
    }
    let subscription = hub.subscribe(&receiver.url, json!({"delivery": {"max_in_flight": 16}})).await;
    let (path, everything) = (format!("{}/replay", subscription.path), json!({"since": "2000-01-01"}));
    hub.post(&path, everything.clone()).await.expect(202);
    receiver.events(16).await;
    let waiting = hub.health(&subscription).await["replay"].clone();
    assert_eq!((&waiting["status"], &waiting["queued"]), (&json!("running"), &json!(256)));
    hub.publish([event("live")]).await;
    drop(hub);

    let hub = setup.start().await;
    receiver.release();
    receiver.events(EVENTS + 1).await;
    assert_eq!(hub.deliveries(&subscription, "event_id=live").await[0]["sequence"], 257);
    hub.settled(&subscription, "delivered", EVENTS + 1).await;

    hub.act(&subscription, "pause").await;
    for _ in 0..10 {
        hub.post(&path, everything.clone()).await.expect(202);
    }
    hub.post(&path, everything).await.problem(409, "10 replays");
    hub.delete(&path).await.expect(204);
    assert_eq!(hub.health(&subscription).await["replay"]["status"], "cancelled");
}

#[tokio::test]
async fn a_replay_keeps_pace_with_a_reader_that_never_acknowledges() {
    let hub = Setup::new().await.with("PULL_RATE", 1000).start().await;
    for batch in 0..3 {
        hub.publish((0..900).map(|n| event(batch * 900 + n))).await;
    }
    let subscription = hub.subscribe_pull(json!({})).await;
    hub.post(&format!("{}/replay", subscription.path), json!({"since": "2000-01-01"})).await.expect(202);
    let mut next = 0;
    while next < 2700 {
        let page = hub.pull(&subscription, &format!("after={next}&limit=200&wait=60s")).await.expect(200);
        assert_eq!(page["items"][0]["event"]["id"], next.to_string());
        next = page["next"].as_i64().unwrap();
    }
}

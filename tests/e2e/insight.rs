//! Health, ping and preview.

use hub_tests::{plugins::*, *};

#[tokio::test]
async fn health_counts_what_is_owed_and_how_attempts_went() {
    let hub = Setup::new().await.with("HEALTH_WINDOW", "24h").start().await;
    hub.setup.database.set_clock("2026-12-01 09:00Z").await;
    let receiver = Receiver::that(|got| match got.id() {
        "hangs" => Answer::Hold,
        "refused" => Answer::Status(500),
        _ => Answer::Status(200),
    })
    .await;
    let subscription = hub
        .subscribe(&receiver.url, json!({"delivery": {"retry_schedule": ["24h"], "timeout": "50s"}}))
        .await;
    let fresh = hub.health(&subscription).await;
    assert_eq!((&fresh["backlog"], &fresh["breaker"]), (&json!(0), &json!("closed")));
    assert!(
        ["oldest_age_ms", "success_rate", "latency_ms", "last_error", "replay"]
            .iter()
            .all(|name| fresh[name].is_null())
    );

    hub.publish(["1", "hangs", "2", "refused", "3"].map(event)).await;
    hub.settled(&subscription, "delivered", 3).await;
    hub.settled(&subscription, "retrying", 1).await;
    hub.setup.database.set_clock("2026-12-01 09:01Z").await;
    let health = hub.health(&subscription).await;
    assert_eq!(
        (&health["backlog"], &health["oldest_age_ms"], &health["success_rate"]),
        (&json!(2), &json!(60_000), &json!(0.75))
    );
    assert!(health["latency_ms"].is_number());
    assert_contains(&health["last_error"], "500");
    hub.setup.database.set_clock("2026-12-02 10:00Z").await;
    assert_eq!(hub.health(&subscription).await["success_rate"], Value::Null);
}

#[tokio::test]
async fn a_lane_whose_owners_keep_dying_goes_one_job_at_a_time_and_says_so() {
    let setup = Setup::new().await.with("POISON_THRESHOLD", 1).with("DISPATCH_LEASE", "2s");
    let (hub, receiver) = (setup.start().await, Receiver::that(|_| Answer::Hold).await);
    let subscription = hub.subscribe(&receiver.url, json!({"delivery": {"timeout": "50s"}})).await;
    hub.publish((0..150).map(event)).await;
    receiver.events(32).await;
    drop(hub);

    let (hub, database) = (setup.clone().with("DISPATCH_LEASE", "15s").start().await, &setup.database);
    hub.process.printed("sending one job at a time").await;
    until("it is sent again", async || receiver.count() > 32).await;
    assert_eq!(hub.health(&subscription).await["poisoned"], true);

    // A lane starts every send that it may before its next call to Postgres. So once it has noted this
    // change, it has had its chance to start a second one.
    hub.patch(&subscription.path, json!({"name": "renamed"})).await.expect(200);
    until("the lane has noted the change", async || {
        database.count("lanes WHERE done_retry_generation = 1").await == 1
    })
    .await;
    let (requests, released_at) = (receiver.count(), database.text("clock_timestamp()").await);
    receiver.release();
    hub.settled(&subscription, "delivered", 150).await;
    // The record of attempts also has any request that was still on its way to the receiver.
    let started = database.count(&format!("delivery_attempts WHERE at < '{released_at}'")).await;
    assert_eq!((requests, started), (33, 1));
    assert_eq!(hub.health(&subscription).await["poisoned"], false);
}

#[tokio::test]
async fn a_ping_is_signed_and_transformed_and_is_no_delivery() {
    let (hub, receiver) = (Hub::start().await, Receiver::start().await);
    hub.upload("bad", &misbehaving()).await;
    let subscription =
        hub.subscribe(&receiver.url, json!({"types": ["never"], "transform": [{"plugin": "bad"}]})).await;
    hub.act(&subscription, "pause").await;
    assert_eq!(hub.act(&subscription, "ping").await["status_code"], 204);
    let got = &receiver.requests()[0];
    assert!(got.is_signed_by(&subscription.secret));
    assert_eq!((&got.json["type"], &got.json["touched"]), (&json!("hub.ping"), &json!("yes")));
    assert!(hub.deliveries(&subscription, "").await.is_empty());

    let unreachable = hub.subscribe(&refusing(), json!({})).await;
    assert_contains(&hub.act(&unreachable, "ping").await["error"], "could not connect");
    let pull = hub.subscribe_pull(json!({})).await;
    hub.post(&format!("{}/ping", pull.path), json!({})).await.problem(409, "no endpoint");
}

#[tokio::test]
async fn a_preview_shows_each_events_fate_and_sends_nothing() {
    let (hub, receiver) = (Setup::new().await.multi_tenant().start().await, Receiver::start().await);
    hub.upload("bad", &misbehaving()).await;
    let mut other = about("other");
    other["type"] = "balance.changed".into();
    let mut system = about("system");
    system["systemevent"] = true.into();
    hub.publish([about("good"), about("skip"), about("panic"), other, system]).await;
    hub.tenant("neighbour").await.publish([about("theirs")]).await;

    let chain = json!([{"plugin": "bad"}]);
    let sink = json!({"kind": "webhook", "url": receiver.url});
    let document = json!({"types": ["transaction.*"], "match": chain, "transform": chain, "sink": sink});
    let preview = async |request| hub.post("/v1/subscriptions/preview", request).await;
    let items = preview(json!({"subscription": document})).await.expect(200)["items"].clone();
    let fates = items
        .as_array()
        .unwrap()
        .iter()
        .map(|item| json!([item["event_id"], item["outcome"], item["matched"]]));
    let expected = json!([
        ["other", "not_selected", false],
        ["panic", "failed", false],
        ["skip", "skipped", false],
        ["good", "sent", true]
    ]);
    assert_eq!(Value::from_iter(fates), expected);
    assert_contains(&items[1]["error"], "the vault is on fire");
    assert_eq!(items[3]["event"]["touched"], "yes");

    // Selected events are found behind newer ones that are not.
    hub.publish((0..50).map(event)).await;
    let rare = preview(json!({"subscription": {"types": ["balance.*"]}})).await.expect(200);
    assert_eq!((rare["items"].as_array().unwrap().len(), &rare["items"][19]["matched"]), (20, &json!(true)));

    let saved = hub.post("/v1/subscriptions", document).await.expect(201);
    let given = preview(json!({"subscription": saved["id"], "event": event("mine")})).await.expect(200);
    assert_eq!(given["items"][0]["event"]["id"], "mine");
    let refused = preview(json!({"subscription": {"types": ["a*"]}})).await.problem(422, "`*` stands alone");
    assert_eq!(refused["field"], "subscription.types[0]");
    preview(json!({"subscription": saved, "event": {"id": "1"}}))
        .await
        .problem(422, "event: `specversion` is missing");
    assert_eq!(receiver.count(), 0);
}

use hub_tests::*;
use reqwest::Method;

#[tokio::test]
async fn a_subscription_is_created_read_listed_changed_and_deleted() {
    let (hub, receiver) = (Hub::start().await, Receiver::start().await);
    let more = json!({"name": " first ", "sink": {"headers": {"Authorization": "Bearer header-secret"}}});
    let mut created = hub.try_subscribe(&receiver.url, more).await.expect(201);
    let secret = created.as_object_mut().unwrap().remove("secret").unwrap();
    let path = format!("/v1/subscriptions/{}", created["id"].as_str().unwrap());
    assert!(secret.as_str().unwrap().starts_with("whsec_"));
    assert_eq!((&created["name"], &created["status"]), (&json!("first"), &json!("active")));
    let url = format!("{}/", receiver.url);
    let sink = json!({"kind": "webhook", "url": url, "format": "structured", "signature": "standard", "header_names": ["authorization"]});
    assert_eq!(created["sink"], sink);
    let schedule = ["5s", "5m", "30m", "2h", "5h", "10h", "14h", "20h", "24h"];
    assert_eq!(
        created["delivery"],
        json!({"ordering": "subject", "max_in_flight": 32, "rate_limit": null, "timeout": "15s", "retry_schedule": schedule})
    );
    assert_eq!(hub.get(&path).await.expect(200), created);
    let stored =
        hub.setup.database.text("SELECT document || encode(secrets, 'escape') FROM subscriptions").await;
    assert!(!stored.contains("header-secret") && !stored.contains("whsec_"), "{stored}");

    // A response can be edited and sent back, and that keeps the headers.
    (created["name"], created["delivery"]["timeout"]) = (Value::Null, json!("2s"));
    let patched = hub.patch(&path, created).await.expect(200);
    assert_eq!((&patched["name"], &patched["delivery"]["timeout"]), (&Value::Null, &json!("2s")));
    hub.publish([event(1)]).await;
    assert_eq!(receiver.events(1).await[0].header("authorization"), "Bearer header-secret");

    for name in 0..4 {
        hub.subscribe(&receiver.url, json!({"name": name.to_string(), "types": ["none"]})).await;
    }
    let names = hub.list("/v1/subscriptions?limit=2").await.into_iter().map(|item| item["name"].clone());
    assert_eq!(Value::from_iter(names), json!(["3", "2", "1", "0", null]));

    hub.delete(&path).await.expect(204);
    hub.get(&path).await.problem(404, "no such subscription");
    hub.delete(&path).await.problem(404, "no such subscription");
    hub.publish([event(2)]).await;
    assert_eq!(hub.setup.database.count("delivery_jobs").await, 1);
}

#[tokio::test]
async fn bad_requests_name_their_cause() {
    let (hub, url) = (
        Setup::new().await.with("MAX_SUBSCRIPTIONS", 2).with("MAX_SELECTOR_BYTES", 400).start().await,
        &refusing(),
    );
    let post = async |kind, body: String| hub.send(Method::POST, "/v1/subscriptions", kind, body).await;
    post("application/json", r#"{"types": ["#.into()).await.problem(400, "malformed JSON");
    post("application/x-www-form-urlencoded", "{}".into())
        .await
        .problem(415, "Content-Type: application/json");
    post("application/json", format!(r#"{{"name":"{}"}}"#, "x".repeat(256 << 10)))
        .await
        .problem(413, "262144 bytes");
    for (more, field, cause) in [
        (json!({"colour": "red"}), "colour", "unknown field"),
        (json!({"delivery": {"retries": 3}}), "delivery.retries", "unknown field"),
        (json!({"sink": {"url": "not a url"}}), "sink.url", "is not a URL"),
        (json!({"sink": {"url": "ftp://127.0.0.1/"}}), "sink.url", "https://"),
        (json!({"sink": {"headers": {"X-A": "1\r\nX-B: 2"}}}), "sink.headers.X-A", "line break"),
        (json!({"name": "a\u{0}b"}), "name", "control character"),
        (json!({"types": ["x".repeat(400)]}), "types", "400 bytes in all"),
    ] {
        assert_eq!(hub.try_subscribe(url, more).await.problem(422, cause)["field"], field);
    }

    let subscription = hub.subscribe(url, json!({})).await;
    hub.subscribe(url, json!({})).await;
    hub.try_subscribe(url, json!({})).await.problem(422, "2 subscriptions at most");
    hub.get("/v1/subscriptions?limit=201").await.problem(422, "limit: must be from 1 to 200");
    hub.get("/v1/subscriptions?cursor=x").await.problem(422, "cursor");
    hub.get(&format!("{}/deliveries?status=lost", subscription.path)).await.problem(422, "one of: pending");
    hub.get(&format!("{}/deliveries?state=failed", subscription.path))
        .await
        .problem(422, "state: is not a parameter");
    hub.get("/v1/subscriptions/not-an-id").await.problem(404, "no such subscription");
    hub.get("/v1/nothing").await.problem(404, "no such route");
    hub.delete("/v1/subscriptions").await.problem(405, "Allow");

    // What a change or a deletion gives up can be used again.
    let types = |bytes| json!({"types": ["x".repeat(bytes)]});
    hub.patch(&subscription.path, types(250)).await.expect(200);
    hub.patch(&subscription.path, types(240)).await.expect(200);
    hub.delete(&subscription.path).await.expect(204);
    hub.subscribe(url, types(250)).await;
    hub.try_subscribe(url, json!({})).await.problem(422, "2 subscriptions at most");
}

#[tokio::test]
async fn ordinary_urls_are_accepted() {
    // With the guard off no name is looked up, and no event has this type, so nothing leaves this host.
    let hub = Setup::new().await.with("ENV", "local").with("ALLOW_PRIVATE_SINKS", true).start().await;
    for url in [
        "https://example.com:8443/a?b=c&d",
        "http://my_service/a_b",
        "http://[::1]:9/",
        " HTTPS://EXAMPLE.COM/A\n",
    ] {
        hub.subscribe(url, json!({"types": ["never"]})).await;
    }
    let receiver = Receiver::start().await;
    hub.subscribe(
        &format!("{}/A_b?c=%20&d", receiver.url.replace("http://127.0.0.1", "HTTP://LOCALHOST")),
        json!({}),
    )
    .await;
    hub.publish([event(1)]).await;
    assert_eq!(receiver.events(1).await[0].uri, "/A_b?c=%20&d");
}

#[tokio::test]
async fn jobs_queue_while_paused_and_a_new_selection_affects_only_new_events() {
    let (hub, receiver, witness) = (Hub::start().await, Receiver::start().await, Receiver::start().await);
    let subscription = hub.subscribe(&receiver.url, json!({"source": "ledger"})).await;
    hub.subscribe(&witness.url, json!({})).await;
    hub.publish([event("before")]).await;
    hub.settled(&subscription, "delivered", 1).await;

    assert_eq!(hub.act(&subscription, "pause").await["status"], "paused");
    hub.publish([event("queued")]).await;
    hub.patch(&subscription.path, json!({"source": "cards"})).await.expect(200);
    hub.publish([event("unselected")]).await;
    witness.events(3).await;
    assert_eq!(hub.settled(&subscription, "pending", 1).await[0]["event_id"], "queued");
    hub.lane_rests(&subscription).await;
    assert_eq!(receiver.ids(), ["before"]);

    assert_eq!(hub.act(&subscription, "resume").await["status"], "active");
    hub.settled(&subscription, "delivered", 2).await;
    assert_eq!(receiver.ids(), ["before", "queued"]);
    let found = hub.deliveries(&subscription, "event_id=queued").await;
    assert_eq!(found, [hub.get(&format!("{}/deliveries/2", subscription.path)).await.expect(200)]);
    assert_eq!(
        (&found[0]["event_type"], &found[0]["attempts"][0]["status_code"]),
        (&json!("transaction.posted"), &json!(204))
    );
    hub.get(&format!("{}/deliveries/3", subscription.path)).await.problem(404, "no such delivery");
}

#[tokio::test]
async fn a_change_made_on_another_replica_reaches_waiting_jobs_and_leaves_the_headers_behind() {
    let (setup, broken, mended) =
        (Setup::new().await, Receiver::that(|_| Answer::Status(500)).await, Receiver::start().await);
    let (api, _sender) =
        (setup.clone().with("ROLE", "ingest").start().await, setup.with("ROLE", "delivery").start().await);
    let more = json!({"sink": {"headers": {"X-Token": "secret"}}, "delivery": {"retry_schedule": ["24h"]}});
    let subscription = api.subscribe(&broken.url, more).await;
    api.publish([event(1)]).await;
    api.settled(&subscription, "retrying", 1).await;

    api.patch(&subscription.path, json!({"sink": {"url": mended.url}})).await.expect(200);
    let (first, second) = (&broken.requests()[0], &mended.events(1).await[0]);
    assert_eq!((first.header("x-token"), second.header("x-token")), ("secret", ""));
    assert_eq!(first.header("webhook-id"), second.header("webhook-id"));
}

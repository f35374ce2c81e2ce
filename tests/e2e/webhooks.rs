use axum::{http::StatusCode, response::IntoResponse};
use hub_tests::*;
use ring::hmac;

#[tokio::test]
async fn binary_format_with_lerians_signature() {
    let (hub, receiver) = (Hub::start().await, Receiver::start().await);
    let subscription =
        hub.subscribe(&receiver.url, json!({"sink": {"format": "binary", "signature": "lerian"}})).await;
    let mut sent = event(1);
    (sent["subject"], sent["datacontenttype"], sent["data"]) =
        (json!("São \"Paulo\""), json!("text/plain"), json!("olá\n"));
    hub.publish([sent]).await;

    let got = &receiver.events(1).await[0];
    assert_eq!((&got.body[..], got.header("content-type")), ("olá\n".as_bytes(), "text/plain"));
    assert_eq!(
        (got.header("ce-subject"), got.header("x-webhook-event")),
        ("S%C3%A3o%20%22Paulo%22", "transaction.posted")
    );
    let key = hmac::Key::new(hmac::HMAC_SHA256, subscription.secret.as_bytes());
    let tag = hmac::sign(&key, format!("v1:{}.olá\n", got.header("x-webhook-timestamp")).as_bytes());
    assert_eq!(got.header("x-webhook-signature"), format!("v1,sha256={}", hex::encode(tag)));
}

#[tokio::test]
async fn each_way_of_failing_is_recorded_usefully_and_delays_nobody_else() {
    let (hub, good, never) =
        (Hub::start().await, Receiver::start().await, Receiver::that(|_| Answer::Hold).await);
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let target = format!("{}/redirected", good.url);
    let redirect = move |_: &Received| {
        Answer::Response((StatusCode::TEMPORARY_REDIRECT, [("location", target.clone())]).into_response())
    };
    let binary =
        |_: &Received| Answer::Response((StatusCode::BAD_GATEWAY, b"\0\xffoops".repeat(500)).into_response());
    let cases = [
        (
            format!("http://{}/?token=hunter2", closed.local_addr().unwrap()),
            "failed",
            Value::Null,
            "could not connect: Connection refused",
        ),
        (never.url.clone(), "failed", Value::Null, "no response within 1s"),
        (Receiver::that(redirect).await.url, "failed", json!(307), "redirects are not followed"),
        (Receiver::that(binary).await.url, "failed", json!(502), "answered 502 Bad Gateway"),
        (Receiver::that(|_| Answer::Stall(500)).await.url, "failed", json!(500), "did not end within 3s"),
        (Receiver::that(|_| Answer::Stall(200)).await.url, "delivered", json!(200), "did not end within 3s"),
        (Receiver::that(|_| Answer::Flood(500)).await.url, "failed", json!(500), "cut off after 65536 bytes"),
    ];
    let mut subscriptions = Vec::new();
    for (url, .., error) in &cases {
        // Only a case that is meant to time out gets a short timeout.
        let timeout = error.split_once(" within ").map_or("50s", |(_, timeout)| timeout);
        let delivery = json!({"timeout": timeout, "retry_schedule": ["10ms", "10ms"]});
        subscriptions.push(hub.subscribe(url, json!({ "delivery": delivery })).await);
    }
    let hanging = hub.subscribe(&never.url, json!({"delivery": {"timeout": "50s"}})).await;
    hub.subscribe(&good.url, json!({})).await;
    hub.publish([event(1)]).await;
    good.events(1).await;
    assert_eq!(hub.deliveries(&hanging, "").await[0]["attempts"], json!([]));

    for (subscription, (_, status, code, error)) in subscriptions.iter().zip(cases) {
        let delivery = hub.settled(subscription, status, 1).await.remove(0);
        let attempts = delivery["attempts"].as_array().unwrap();
        assert_eq!(
            (attempts.len(), &attempts[0]["status_code"]),
            (if status == "failed" { 3 } else { 1 }, &code)
        );
        assert_contains(&attempts[0]["error"], error);
        assert!(!attempts[0]["error"].to_string().contains("hunter2"));
        assert!(attempts[0]["response"].as_str().unwrap_or_default().chars().count() <= 1024);
        assert_eq!(code == 502, attempts[0]["response"].to_string().contains("oops"));
    }
    assert_eq!(good.count(), 1, "a redirect was followed");
}

#[tokio::test]
async fn a_retry_comes_no_sooner_than_retry_after() {
    let later = |_: &Received| {
        Answer::Response((StatusCode::TOO_MANY_REQUESTS, [("retry-after", "7200")]).into_response())
    };
    let (hub, receiver) = (Hub::start().await, Receiver::that(later).await);
    let subscription = hub.subscribe(&receiver.url, json!({"delivery": {"retry_schedule": ["1ms"]}})).await;
    hub.publish([event(1)]).await;
    let delivery = hub.settled(&subscription, "retrying", 1).await.remove(0);
    let time = |value: &Value| chrono::DateTime::parse_from_rfc3339(value.as_str().unwrap()).unwrap();
    assert_eq!(
        (time(&delivery["next_attempt_at"]) - time(&delivery["attempts"][0]["at"])).num_minutes(),
        120
    );
}

#[tokio::test]
async fn a_retry_is_made_after_its_lane_was_let_go() {
    let hub = Setup::new().await.with("DISPATCH_KEEP_IDLE", "0").start().await;
    let mut first = Some(503);
    let receiver = Receiver::that(move |_| Answer::Status(first.take().unwrap_or(200))).await;
    let subscription = hub.subscribe(&receiver.url, json!({"delivery": {"retry_schedule": ["3s"]}})).await;
    hub.publish([event(1)]).await;
    let delivered = hub.settled(&subscription, "delivered", 1).await;
    assert_eq!(delivered[0]["attempts"].as_array().unwrap().len(), 2);
    let at_rest = "lanes JOIN lane_tails USING (lane) WHERE owner IS NULL AND wake_at IS NULL AND NOT ready AND cursor = tail";
    until("the lane rests", async || hub.setup.database.count(at_rest).await == 1).await;
    hub.publish([event(2)]).await;
    receiver.events(2).await;
}

#[tokio::test]
async fn gone_disables_the_subscription_and_resuming_loses_nothing() {
    let (hub, receiver) = (Hub::start().await, Receiver::that(|_| Answer::Status(410)).await);
    let subscription = hub.subscribe(&receiver.url, json!({"delivery": {"retry_schedule": []}})).await;
    hub.publish([event(1)]).await;
    until("it is disabled", async || hub.get(&subscription.path).await.body["status"] == "disabled").await;
    assert_contains(&hub.get(&subscription.path).await.body["disabled_reason"], "410");
    hub.publish([event(2)]).await;
    hub.settled(&subscription, "retrying", 1).await;
    hub.lane_rests(&subscription).await;
    assert_eq!(receiver.count(), 1);

    receiver.behave(|_| Answer::Status(200));
    assert_eq!(hub.act(&subscription, "resume").await.get("disabled_reason"), None);
    hub.settled(&subscription, "delivered", 2).await;
}

#[tokio::test]
async fn the_breaker_spares_the_backlog_and_a_probe_closes_it() {
    let (hub, receiver) = (Hub::start().await, Receiver::that(|_| Answer::Status(500)).await);
    let subscription =
        hub.subscribe(&receiver.url, json!({"delivery": {"max_in_flight": 1, "retry_schedule": []}})).await;
    hub.publish((1..=300).map(event)).await;
    // Twenty jobs fail for good. Then two probes take two further jobs, and spend nothing.
    until("two probes were made", async || hub.deliveries(&subscription, "status=retrying").await.len() >= 2)
        .await;
    assert_eq!(hub.deliveries(&subscription, "status=failed").await.len(), 20);
    assert!(receiver.count() < 30, "{} requests", receiver.count());

    receiver.behave(|_| Answer::Status(200));
    hub.settled(&subscription, "delivered", 280).await;
}

#[tokio::test]
async fn max_in_flight_holds_and_one_slow_request_does_not_stall_the_rest() {
    let (hub, receiver) = (Hub::start().await, Receiver::that(|_| Answer::Hold).await);
    let subscription =
        hub.subscribe(&receiver.url, json!({"delivery": {"max_in_flight": 3, "timeout": "50s"}})).await;
    let witness = hub.subscribe(&Receiver::start().await.url, json!({})).await;
    hub.publish((1..=1000).map(event)).await;
    receiver.events(3).await;
    hub.settled(&witness, "delivered", 1000).await;
    assert_eq!(receiver.count(), 3);

    receiver.behave(|_| Answer::Status(200));
    hub.patch(&subscription.path, json!({"delivery": {"max_in_flight": 4}})).await.expect(200);
    hub.settled(&subscription, "delivered", 997).await;
    receiver.release();
    hub.settled(&subscription, "delivered", 1000).await;
    assert_eq!(receiver.count(), 1000);
}

#[tokio::test]
async fn a_tenant_whose_endpoints_hang_cannot_take_the_whole_budget() {
    let hub = Setup::new().await.multi_tenant().with("DISPATCH_MAX_IN_FLIGHT", 40).start().await;
    let (greedy, hanging, good) =
        (hub.tenant("greedy").await, Receiver::that(|_| Answer::Hold).await, Receiver::start().await);
    for _ in 0..50 {
        greedy.subscribe(&hanging.url, json!({"delivery": {"timeout": "50s"}})).await;
    }
    hub.subscribe(&good.url, json!({})).await;
    greedy.publish((0..10).map(event)).await;
    // Lanes that have had no success get three eighths of the budget together.
    until("it holds its share", async || hanging.count() >= 15).await;
    hub.publish((0..200).map(event)).await;
    good.events(200).await;
    assert!(hanging.count() <= 17, "{}", hanging.count());

    hanging.release();
    until("the lanes that waited in line are served", async || hanging.count() == 500).await;

    // Now that they have succeeded, the same lanes may take the tenant's three quarters.
    for subscription in greedy.list("/v1/subscriptions?").await {
        let path = format!("/v1/subscriptions/{}", subscription["id"].as_str().unwrap());
        greedy.settled(&Subscription { path, secret: String::new() }, "delivered", 10).await;
    }
    hanging.behave(|_| Answer::Stall(200));
    greedy.publish([event("later")]).await;
    until("it holds its whole share", async || hanging.count() >= 530).await;
    hub.publish((200..400).map(event)).await;
    good.events(400).await;
    assert!(hanging.count() <= 532, "{}", hanging.count());
}

#[tokio::test]
async fn the_guard_checks_on_save_and_again_on_connecting() {
    let (setup, receiver) = (Setup::new().await, Receiver::start().await);
    let urls = [receiver.url.clone(), receiver.url.replace("127.0.0.1", "localhost")];
    let mut allowing = setup.start().await;
    let saved =
        [allowing.subscribe(&urls[0], json!({})).await, allowing.subscribe(&urls[1], json!({})).await];
    allowing.stop().await;

    let hub = setup.with("SINK_ALLOW_CIDRS", "").start().await;
    hub.publish([event(1)]).await;
    for (url, subscription) in urls.iter().zip(&saved) {
        assert_eq!(hub.try_subscribe(url, json!({})).await.problem(422, "not public")["field"], "sink.url");
        assert_contains(
            &hub.settled(subscription, "retrying", 1).await[0]["attempts"][0]["error"],
            "not public",
        );
    }
    assert_eq!(receiver.count(), 0);
}

#[tokio::test]
async fn tls_needs_a_trusted_certificate() {
    let (receiver, trusted) = (Receiver::start().await, Authority::generate());
    let hub = Setup::new().await.with("SINK_CA_CERT", &trusted.ca).start().await;
    let url =
        async |authority: &Authority| format!("https://localhost:{}", authority.front(&receiver.url).await);
    let good = hub.subscribe(&url(&trusted).await, json!({})).await;
    let bad = hub.subscribe(&url(&Authority::generate()).await, json!({})).await;
    hub.publish([event(1)]).await;
    assert!(receiver.events(1).await[0].is_signed_by(&good.secret));
    assert_contains(
        &hub.settled(&bad, "retrying", 1).await[0]["attempts"][0]["error"],
        "invalid peer certificate",
    );
}

#[tokio::test]
async fn a_header_that_the_receiver_quotes_stays_out_of_the_history() {
    let quote = |got: &Received| format!("bad key: {}", got.header("authorization")).into_response();
    let (hub, receiver) = (Hub::start().await, Receiver::that(move |got| Answer::Response(quote(got))).await);
    let headers = json!({"Authorization": "Bearer hunter2-and-more", "X-Part": "hunter2-"});
    let subscription = hub.subscribe(&receiver.url, json!({"sink": {"headers": headers}})).await;
    hub.publish([event(1)]).await;
    let delivered = hub.settled(&subscription, "delivered", 1).await;
    assert_eq!(delivered[0]["attempts"][0]["response"], "bad key: Bearer [secret]");
}

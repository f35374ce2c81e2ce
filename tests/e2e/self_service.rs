//! Rate limits, secret rotation and idempotency keys.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use hub_tests::*;
use reqwest::Method;
use ring::hmac;

#[tokio::test]
async fn a_rate_limit_holds_across_replicas_and_a_handover() {
    let setup = Setup::new().await;
    let (mut first, receiver) = (setup.start().await, Receiver::start().await);
    let subscription = first.subscribe(&receiver.url, json!({"delivery": {"rate_limit": 20}})).await;
    let second = setup.start().await;
    // Only a floor on the time is asserted, so a slow machine cannot fail it.
    let started = std::time::Instant::now();
    tokio::join!(first.publish((0..30).map(event)), second.publish((30..60).map(event)));
    receiver.events(20).await;
    first.stop().await;
    receiver.events(60).await;
    assert!(started.elapsed().as_millis() >= 2900, "{:?}", started.elapsed());

    second.patch(&subscription.path, json!({"delivery": {"rate_limit": 1}})).await.expect(200);
    second.publish((60..1000).map(event)).await;
    receiver.events(61).await;
    let lifted =
        second.patch(&subscription.path, json!({"delivery": {"rate_limit": null}})).await.expect(200);
    assert_eq!(lifted["delivery"]["rate_limit"], Value::Null);
    assert_eq!(receiver.events(1000).await.len(), 1000);
}

#[tokio::test]
async fn both_secrets_sign_until_the_overlap_ends() {
    let (hub, receiver) = (Hub::start().await, Receiver::start().await);
    let subscription = hub.subscribe(&receiver.url, json!({})).await;
    let path = format!("{}/rotate-secret", subscription.path);
    let rotate = async |body| hub.post(&path, body).await.expect(200)["secret"].as_str().unwrap().to_owned();
    let mut sent = 0;
    let mut next = async || {
        sent += 1;
        hub.publish([event(sent)]).await;
        receiver.events(sent).await.pop().unwrap()
    };

    let (first, second) = (subscription.secret.clone(), rotate(json!({})).await);
    let shown = hub.get(&subscription.path).await;
    assert!(!shown.text.contains("whsec_") && shown.body["previous_secret_expires_at"].is_string());
    let got = next().await;
    assert!(first != second && got.is_signed_by(&first) && got.is_signed_by(&second));

    hub.patch(&subscription.path, json!({"sink": {"signature": "lerian"}})).await.expect(200);
    let got = next().await;
    for (header, secret) in [("x-webhook-signature", &first), ("x-webhook-signature-next", &second)] {
        let signed = [format!("v1:{}.", got.header("x-webhook-timestamp")).as_bytes(), &got.body].concat();
        let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), &signed);
        assert_eq!(got.header(header), format!("v1,sha256={}", hex::encode(tag)));
    }

    hub.patch(&subscription.path, json!({"sink": {"signature": null}})).await.expect(200);
    let third = rotate(json!({"overlap": "1s"})).await;
    until("the overlap ends", async || {
        hub.get(&subscription.path).await.body["previous_secret_expires_at"].is_null()
    })
    .await;
    let got = next().await;
    assert!(got.is_signed_by(&third) && !got.is_signed_by(&second) && !got.is_signed_by(&first));
    hub.post(&path, json!({"overlap": "721h"})).await.problem(422, "overlap: may be 720h at most");
    assert!(!hub.process.output().contains("whsec_"));
}

async fn keyed(client: &Client, header: &str, key: &str, path: &str, body: &Value) -> Reply {
    Reply::to(client.request(Method::POST, path).header(header, key).json(body)).await
}

#[tokio::test]
async fn an_idempotency_key_repeats_its_first_success_also_at_once_on_two_replicas() {
    let setup = Setup::new().await.multi_tenant().with("IDEMPOTENCY_REAP_INTERVAL", "100ms");
    let replicas = [setup.start().await, setup.start().await];
    let (hub, document) = (&replicas[0], json!({"types": ["*"], "sink": {"kind": "pull"}}));
    let create = async |client: &Client, body: &Value| {
        keyed(client, "Idempotency-Key", "k1", "/v1/subscriptions", body).await
    };

    create(hub, &json!({"types": []})).await.expect(422);
    let replies = join_all((0..16).map(|n| create(&replicas[n % 2], &document))).await;
    assert!(
        replies
            .iter()
            .all(|reply| reply.status == 201 && reply.headers["location"] == replies[0].headers["location"])
    );
    assert_eq!(BTreeSet::from_iter(replies.iter().map(|reply| &reply.text)).len(), 1);
    assert_eq!(replies.iter().filter(|reply| reply.headers.contains_key("idempotent-replayed")).count(), 15);
    assert_eq!(hub.list("/v1/subscriptions?").await.len(), 1);
    assert_eq!(setup.database.count("idempotency_keys WHERE position('whsec_' IN answer) > 0").await, 0);
    create(hub, &json!({"types": ["a"], "sink": {"kind": "pull"}})).await.problem(422, "another body");

    // Another tenant and another route each have their own keys.
    assert_ne!(create(&hub.tenant("other").await, &document).await.expect(201)["id"], replies[0].body["id"]);
    let rotate = format!("{}/rotate-secret", replies[0].headers["location"].to_str().unwrap());
    let rotated = keyed(hub, "X-Idempotency", "k1", &rotate, &json!({})).await.expect(200);
    assert_eq!(keyed(hub, "Idempotency-Key", "\"k1\"", &rotate, &json!({})).await.expect(200), rotated);
    keyed(hub, "X-Idempotency", &"k".repeat(256), &rotate, &json!({})).await.problem(422, "255 bytes");

    // As if the replica had died after creating the subscription and before storing its answer.
    setup.database.execute("UPDATE idempotency_keys SET answer = NULL").await;
    assert_eq!(create(hub, &document).await.expect(201)["id"], replies[0].body["id"]);

    setup.database.set_clock(&(chrono::Utc::now() + chrono::Duration::hours(25)).to_rfc3339()).await;
    until("the keys are reaped", async || setup.database.count("idempotency_keys").await == 0).await;
    assert_ne!(create(hub, &document).await.expect(201)["id"], replies[0].body["id"]);
}

#[tokio::test]
async fn a_stored_answer_is_repeated_only_to_a_key_with_the_scope() {
    let (hub, document) = (Hub::start().await, json!({"types": ["*"], "sink": {"kind": "pull"}}));
    let create = async |client: &Client, body: &Value| {
        keyed(client, "Idempotency-Key", "k1", "/v1/subscriptions", body).await
    };
    let created = create(&hub, &document).await.expect(201);

    // All are keys of one tenant, so they share its idempotency keys.
    let colleague = hub.with_key(&hub.setup.key(&["--scope", "tenant"]).await);
    assert_eq!(create(&colleague, &document).await.expect(201), created);
    for scope in ["producer", "admin"] {
        let stranger = hub.with_key(&hub.setup.key(&["--scope", scope]).await);
        create(&stranger, &document).await.problem(403, "`tenant` scope");
        // Had the body been read, the answer would be that it differs from the first.
        create(&stranger, &json!("no document")).await.problem(403, "`tenant` scope");
    }
}

#[tokio::test]
async fn a_binary_events_headers_are_part_of_its_request() {
    let hub = Hub::start().await;
    let publish = async |id: &str| {
        let request =
            hub.request(Method::POST, "/v1/events").header("Idempotency-Key", "k").header("ce-id", id);
        Reply::to(
            request
                .header("ce-specversion", "1.0")
                .header("ce-source", "s")
                .header("ce-type", "t")
                .body("same"),
        )
        .await
    };
    for _ in 0..2 {
        assert_eq!(publish("1").await.expect(202), json!({"accepted": 1, "duplicates": 0, "conflicts": 0}));
    }
    publish("2").await.problem(422, "another body");
}

#[tokio::test]
async fn a_preview_without_a_sink_may_have_a_rate_limit() {
    let subscription = json!({"types": ["*"], "delivery": {"rate_limit": 5}});
    let request = json!({"subscription": subscription, "event": event(1)});
    let preview = Hub::start().await.post("/v1/subscriptions/preview", request).await.expect(200);
    assert_eq!(preview["items"][0]["outcome"], "sent");
}

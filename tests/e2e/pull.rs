//! `GET /v1/events` and acknowledgements.

use std::collections::BTreeSet;

use hub_tests::{plugins::*, *};

fn sequences(page: &Value) -> Vec<i64> {
    page["items"].as_array().unwrap().iter().map(|item| item["sequence"].as_i64().unwrap()).collect()
}

#[tokio::test]
async fn a_reader_that_follows_next_sees_each_event_once_while_replicas_ingest() {
    let setup = Setup::new().await.with("PULL_RATE", 100_000);
    let (a, b) = (setup.start().await, setup.clone().with("ROLE", "ingest").start().await);
    let reader = setup.clone().with("ROLE", "ingest").start().await;
    let subscription = a.subscribe_pull(json!({})).await;

    let publish = async |hub: &Hub, writer: usize| {
        for batch in 0..30 {
            hub.publish((0..10).map(|n| event(format!("{writer}-{batch}-{n}")))).await;
        }
    };
    let read = async {
        let (mut seen, mut next) = (Vec::new(), json!(0));
        while seen.len() < 1200 {
            let page =
                reader.pull(&subscription, &format!("after={next}&limit=70&wait=60s")).await.expect(200);
            assert!(sequences(&page).into_iter().eq(seen.len() as i64 + 1..=page["next"].as_i64().unwrap()));
            seen.extend(page["items"].as_array().unwrap().iter().map(|item| item["event"]["id"].to_string()));
            next = page["next"].clone();
        }
        seen
    };
    let (seen, ..) = tokio::join!(read, publish(&a, 0), publish(&a, 1), publish(&b, 2), publish(&b, 3));
    assert_eq!(BTreeSet::from_iter(seen).len(), 1200);
}

#[tokio::test]
async fn an_ack_sets_where_reading_starts_and_never_moves_back() {
    let hub = Hub::start().await;
    let subscription = hub.subscribe_pull(json!({})).await;
    let ack = async |sequence: i64| {
        hub.post(&format!("{}/ack", subscription.path), json!({"sequence": sequence})).await
    };
    assert_eq!(
        hub.pull(&subscription, "wait=100ms").await.expect(200),
        json!({"items": [], "next": 0, "check": "0000000000000000"})
    );
    hub.publish((1..=5).map(event)).await;
    assert_eq!(sequences(&hub.pull(&subscription, "limit=3").await.expect(200)), [1, 2, 3]);
    ack(4).await.problem(409, "no sequence past 3");
    assert_eq!(ack(3).await.expect(200)["sequence"], 3);
    assert_eq!(ack(1).await.expect(200)["sequence"], 3);
    assert_eq!(sequences(&hub.pull(&subscription, "").await.expect(200)), [4, 5]);
    assert_eq!(sequences(&hub.pull(&subscription, "after=1&limit=1").await.expect(200)), [2]);
    hub.settled(&subscription, "delivered", 3).await;
    hub.settled(&subscription, "pending", 2).await;
    let health = hub.health(&subscription).await;
    assert_eq!((&health["backlog"], &health["delivered"]), (&json!(2), &json!(3)));

    hub.act(&subscription, "pause").await;
    assert_contains(&hub.pull(&subscription, "").await.expect(200)["blocked"]["error"], "paused");
    let (page, _) = tokio::join!(hub.pull(&subscription, "wait=60"), hub.act(&subscription, "resume"));
    assert_eq!(sequences(&page.expect(200)), [4, 5]);

    for (query, why) in [
        ("after=-1", "after"),
        ("after=x", "after"),
        ("wait=61s", "60s"),
        ("limit=0", "limit"),
        ("sinse=1", "sinse"),
    ] {
        hub.pull(&subscription, query).await.problem(422, why);
    }
    hub.pull(&subscription, "after=6").await.problem(409, "no sequence past 5");
    hub.get("/v1/events").await.problem(422, "subscription: is required");
    let push = hub.subscribe(&refusing(), json!({})).await;
    hub.pull(&push, "").await.problem(409, "pushes its events");
    hub.patch(&push.path, json!({"sink": {"kind": "pull"}})).await.problem(422, "between pull and push");
    let webhook = json!({"sink": {"kind": "webhook", "url": refusing()}});
    hub.patch(&subscription.path, webhook).await.problem(422, "between pull and push");
}

#[tokio::test]
async fn pages_are_bounded_in_bytes_and_requests_by_each_tenants_rate() {
    let setup = Setup::new().await.multi_tenant().with("PULL_RATE", 1).with("PULL_BURST", 3);
    let hub = setup.start().await;
    let subscription = hub.subscribe_pull(json!({})).await;
    hub.publish((0..5).map(|id| {
        let mut event = event(id);
        event["data"] = "x".repeat(1_500_000).into();
        event
    }))
    .await;
    let page = hub.pull(&subscription, "").await.expect(200);
    assert_eq!((sequences(&page), &page["next"]), (vec![1, 2], &json!(2)));

    let refused = eventually("the limit is met", async || {
        Some(hub.pull(&subscription, "after=2&limit=1").await).filter(|reply| reply.status != 200)
    })
    .await;
    assert_eq!(refused.headers["retry-after"], "1");
    refused.problem(429, "1 times a second");
    hub.tenant("other").await.pull(&subscription, "").await.problem(404, "no such subscription");
}

#[tokio::test]
async fn plugins_run_as_it_is_read_and_a_failure_blocks_the_page() {
    let hub = Hub::start().await;
    hub.upload("bad", &misbehaving()).await;
    let chain = json!([{"plugin": "bad"}]);
    let subscription = hub.subscribe_pull(json!({"match": chain, "transform": chain})).await;
    hub.publish(["first", "skip", "panic", "last"].map(about)).await;

    let page = hub.pull(&subscription, "").await.expect(200);
    assert_eq!(
        (sequences(&page), &page["next"], &page["blocked"]["sequence"]),
        (vec![1], &json!(2), &json!(3))
    );
    assert_eq!(page["items"][0]["event"]["touched"], "yes");
    assert_contains(&page["blocked"]["error"], "the vault is on fire");
    let health = hub.health(&subscription).await;
    assert_eq!(health["state"], "failing");
    assert_eq!(health["waiting_reason"], "the event `panic` from `ledger`: match plugin `bad` failed");

    // The event that the reader goes past is not counted as delivered.
    assert_eq!(sequences(&hub.pull(&subscription, "after=3").await.expect(200)), [4]);
    hub.post(&format!("{}/ack", subscription.path), json!({"sequence": 4})).await.expect(200);
    assert_contains(
        &hub.settled(&subscription, "skipped", 2).await[0]["attempts"][0]["error"],
        "went past it",
    );
    let health = hub.health(&subscription).await;
    assert_eq!(
        ["state", "delivered", "skipped"].map(|name| &health[name]),
        [&json!("healthy"), &json!(2), &json!(2)]
    );

    hub.patch(&subscription.path, json!({"match": null})).await.expect(200);
    assert_eq!(sequences(&hub.pull(&subscription, "after=0").await.expect(200)), [1, 2, 3, 4]);
    hub.settled(&subscription, "skipped", 0).await;
}

#[tokio::test]
async fn a_temporary_subscription_lives_while_it_is_read_and_a_drain_ends_long_polls() {
    let mut hub = Hub::start().await;
    let lasting = hub.subscribe_pull(json!({})).await;
    let temporary = hub.subscribe_pull(json!({"sink": {"expires_after_idle": "9s"}})).await;
    hub.pull(&temporary, "wait=12s").await.expect(200);
    until("it is deleted", async || hub.get(&temporary.path).await.status == 404).await;
    hub.get(&lasting.path).await.expect(200);

    let watched = hub.subscribe_pull(json!({"sink": {"expires_after_idle": "1h"}})).await;
    let (client, database) = (hub.client.clone(), hub.setup.database.clone());
    let expiry = async || database.text("SELECT max(expires_at) FROM lanes").await;
    let before = expiry().await;
    let stop = async {
        until("the poll waits", async || expiry().await != before).await;
        hub.stop().await;
    };
    let (page, ()) = tokio::join!(client.pull(&watched, "wait=60s"), stop);
    assert_eq!(page.expect(200)["next"], 0);
}

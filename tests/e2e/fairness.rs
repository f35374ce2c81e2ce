//! One tenant's or one subscription's work does not hold up another's. A lock or a receiver that holds its answers
//! stands for work that takes long.

use futures_util::future::join_all;
use hub_tests::*;

use crate::tenants::Platform;

/// Runs `passing` while `held` waits, and fails if `held` ends first.
async fn passes<T>(held: impl Future<Output = T>, passing: impl Future<Output = ()>) {
    tokio::select! {
        _ = held => panic!("the work that was held up has ended"),
        () = passing => {}
    }
}

#[tokio::test]
async fn a_tenant_publishes_while_anothers_batches_wait_in_postgres() {
    let platform = Platform::start().await;
    let (loud, quiet) =
        (platform.onboard("loud", json!({})).await, platform.onboard("quiet", json!({})).await);
    loud.subscribe_pull(json!({})).await;
    let database = &platform.hub.setup.database;
    for (round, events) in [1000, 1].into_iter().enumerate() {
        let _lock = database.lock("SELECT FROM lane_tails FOR UPDATE").await;
        let batches = (0..4)
            .map(|batch| loud.publish((0..events).map(move |id| event(format!("{round} {batch} {id}")))));
        let passing = async {
            database.is_held_up().await;
            assert_eq!(quiet.publish([event(round)]).await["accepted"], 1);
        };
        passes(join_all(batches), passing).await;
    }
}

#[tokio::test]
async fn requests_that_hold_their_connections_starve_neither_deliveries_nor_other_tenants() {
    let (platform, receiver) = (Platform::start().await, Receiver::start().await);
    let (loud, quiet) =
        (platform.onboard("loud", json!({})).await, platform.onboard("quiet", json!({})).await);
    let subscription = quiet.subscribe(&receiver.url, json!({})).await;
    let database = &platform.hub.setup.database;
    let _lock = database.lock("SELECT FROM subscription_counter FOR UPDATE").await;

    let writes = join_all((0..60).map(|_| loud.try_subscribe_sink(json!({"kind": "pull"}), json!({}))));
    let passing = async {
        let waiting = "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
        until("the tenant has all that it may", async || database.count(waiting).await >= 12).await;
        quiet.publish([event(1)]).await;
        quiet.settled(&subscription, "delivered", 1).await;
    };
    passes(writes, passing).await;
}

#[tokio::test]
async fn an_event_reaches_a_subscription_that_was_written_just_before_it_on_another_replica() {
    let setup = Setup::new().await.multi_tenant();
    let (writing, publishing) = (setup.start().await, setup.start().await);
    let other = writing.tenant("other").await;
    let mut subscriptions = Vec::new();
    for number in 0..12 {
        // More writes than the publisher's statement looks at come between.
        for _ in 0..if number == 6 { 120 } else { number % 2 } {
            other.subscribe_pull(json!({})).await;
        }
        subscriptions.push(writing.subscribe_pull(json!({})).await);
        publishing.publish([event(number)]).await;
    }
    for (number, subscription) in subscriptions.iter().enumerate() {
        assert_eq!(writing.health(subscription).await["backlog"], 12 - number);
    }
}

#[tokio::test]
async fn a_subscription_that_keeps_up_passes_those_that_work_off_backlogs() {
    let hub = Setup::new().await.with("DISPATCH_MAX_IN_FLIGHT", 64).start().await;
    let (quick, slow) = (Receiver::start().await, Receiver::start().await);
    let prompt = hub.subscribe(&quick.url, json!({"source": "quick"})).await;
    let mut behind = Vec::new();
    for _ in 0..60 {
        behind.push(hub.subscribe(&slow.url, json!({"source": "ledger"})).await);
    }
    let quick_event = |id| {
        let mut event = event(id);
        event["source"] = "quick".into();
        event
    };
    hub.publish([event(0), quick_event(0)]).await;
    hub.settled(&prompt, "delivered", 1).await;
    for subscription in &behind {
        hub.settled(subscription, "delivered", 1).await;
        hub.act(subscription, "pause").await;
    }
    hub.publish((1..100).map(event)).await;
    slow.behave(|_| Answer::Hold);
    for subscription in &behind {
        hub.lane_rests(subscription).await;
        hub.patch(&subscription.path, json!({"delivery": {"timeout": "50s"}})).await.expect(200);
        hub.act(subscription, "resume").await;
    }

    until("they hold all that they may", async || slow.count() >= 60 + 25).await;
    hub.publish((1..20).map(quick_event)).await;
    hub.settled(&prompt, "delivered", 20).await;
    assert!(slow.count() <= 60 + 32, "{}", slow.count());
}

#[tokio::test]
async fn a_connection_is_closed_after_a_large_head_and_kept_after_a_large_body() {
    let hub = Hub::start().await;
    let publish = |id: usize, subject: usize, data: usize| {
        let request = hub.request(reqwest::Method::POST, "/v1/events").body("x".repeat(data));
        let request = request.header("ce-specversion", "1.0").header("ce-source", "s").header("ce-type", "t");
        Reply::to(request.header("ce-id", id).header("ce-subject", "s".repeat(subject)))
    };
    assert!(!publish(0, 10, 1 << 20).await.headers.contains_key("connection"));
    // More than may read a large head at once.
    for reply in join_all((1..80).map(|id| publish(id, 60_000, 10))).await {
        assert_eq!((reply.status, &reply.headers["connection"]), (202, &"close".parse().unwrap()));
    }
}

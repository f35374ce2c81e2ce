//! Every write keeps to the one order of locks.

use futures_util::future::join_all;
use hub_tests::*;
use reqwest::Method;

use crate::tenants::Platform;

/// A write that holds a tail while it waits for a lane would stop ingest, and deadlock with one that keeps the order.
#[tokio::test]
async fn no_write_holds_a_tail_while_it_waits_for_its_lane() {
    let (platform, receiver) = (Platform::start().await, Receiver::that(|_| Answer::Status(500)).await);
    let (merchant, database) = (platform.onboard("acme", json!({})).await, &platform.hub.setup.database);
    let subscription = merchant.subscribe(&receiver.url, json!({"delivery": {"retry_schedule": []}})).await;
    merchant.subscribe_pull(json!({"sink": {"expires_after_idle": "30m"}})).await;
    merchant.publish([event(0)]).await;
    merchant.settled(&subscription, "failed", 1).await;
    merchant.act(&subscription, "pause").await;
    platform.hub.lane_rests(&subscription).await;

    let at = |rest: &str| format!("{}/{rest}", subscription.path);
    let waits = "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
    let replay = merchant.request(Method::POST, &at("replay")).json(&json!({"since": "2000-01-01"}));
    let writes = [
        vec![merchant.request(Method::POST, &at("deliveries/1/retry")), replay],
        vec![merchant.request(Method::PATCH, &subscription.path).json(&json!({"name": "renamed"}))],
        vec![merchant.request(Method::DELETE, &subscription.path)],
        vec![platform.manage.request(Method::POST, "/admin/tenants/acme/resume")],
    ];
    for (step, requests) in writes.into_iter().enumerate() {
        if step == 3 {
            platform.manage.post("/admin/tenants/acme/suspend", json!({})).await.expect(200);
        }
        let (lanes, count) = (database.lock("SELECT FROM lanes FOR UPDATE").await, requests.len() as i64);
        let meanwhile = async {
            until("the writes wait for the lane", async || database.count(waits).await >= count).await;
            merchant.publish([event(step + 1)]).await;
            drop(lanes);
        };
        let (replies, ()) = tokio::join!(join_all(requests.into_iter().map(Reply::to)), meanwhile);
        assert!(replies.iter().all(|reply| reply.status < 300), "{replies:?}");
    }
    assert_eq!(
        database.text("SELECT deadlocks FROM pg_stat_database WHERE datname = current_database()").await,
        "0"
    );
}

//! `delivery.expires_after`.

use hub_tests::*;

fn lasting(life: &str) -> Value {
    json!({"delivery": {"expires_after": life, "retry_schedule": ["1h"]}})
}

#[tokio::test]
async fn a_code_that_is_too_old_is_not_sent_and_a_replay_starts_afresh() {
    let (hub, receiver) = (Hub::start().await, Receiver::that(|_| Answer::Status(500)).await);
    hub.try_subscribe(&receiver.url, lasting("0s")).await.problem(422, "delivery.expires_after");
    let subscription = hub.subscribe(&receiver.url, lasting("5s")).await;
    // The second waits behind the first, whose retry would come in an hour.
    hub.publish(
        ["first", "second"]
            .map(|id| json!({"specversion": "1.0", "id": id, "source": "s", "type": "t", "subject": "a"})),
    )
    .await;
    let expired = hub.settled(&subscription, "expired", 2).await;
    assert_contains(&expired[0]["attempts"][0]["error"], "`expires_after`, which is 5s");
    assert!(receiver.requests().iter().all(|got| got.id() == "first"));
    hub.post(&format!("{}/deliveries/1/retry", subscription.path), json!({})).await.problem(409, "replay");

    receiver.behave(|_| Answer::Status(204));
    hub.post(&format!("{}/replay", subscription.path), json!({"since": "2020-01-01T00:00:00Z"}))
        .await
        .expect(202);
    receiver.events(2).await;
    assert_eq!(receiver.ids(), ["first", "second"]);
}

#[tokio::test]
async fn a_pull_counts_the_jobs_that_are_too_old_and_hands_out_the_rest() {
    let hub = Hub::start().await;
    let subscription = hub.subscribe_pull(lasting("5m")).await;
    hub.publish([event("old"), event("older")]).await;
    hub.setup
        .database
        .execute("UPDATE delivery_jobs SET replayed_at = event_at - interval '6 minutes'")
        .await;
    hub.publish([event("new")]).await;

    let page = hub.pull(&subscription, "").await.expect(200);
    assert_eq!(
        (&page["expired"], &page["next"], &page["items"][0]["event"]["id"]),
        (&json!(2), &json!(3), &json!("new"))
    );
    hub.post(&format!("{}/ack", subscription.path), json!({"sequence": 3})).await.expect(200);
    hub.settled(&subscription, "expired", 2).await;
    let counts = [("delivered", 1), ("expired", 2), ("jobs", 3)];
    until("the usage has them", async || {
        let usage = hub.usage("/v1/usage?").await;
        counts.iter().all(|(name, count)| usage.get(*name) == Some(count))
    })
    .await;
}

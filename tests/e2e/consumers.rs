//! The programs in `examples/consumers`.

use hub_tests::*;

fn script(name: &str) -> std::process::Command {
    let mut command = python_tool("python");
    command.arg(repository().join("examples/consumers").join(name));
    command
}

pub fn pull_consumer(hub: &Client, subscription: &Subscription) -> std::process::Command {
    let mut command = script("pull.py");
    command.args([&format!("{}/", hub.url), subscription.path.rsplit('/').next().unwrap()]);
    command.env("STREAMING_HUB_API_KEY", &hub.key);
    command
}

#[tokio::test]
async fn the_example_receiver_verifies_signatures_and_drops_duplicates() {
    let (hub, dir) = (Hub::start().await, scratch());
    let subscription = hub.subscribe(&refusing(), json!({})).await;
    let mut command = script("receiver.py");
    command.args(["--port", "0"]).env("WEBHOOK_SECRET", &subscription.secret).current_dir(dir.path());
    let receiver = Process::start(command);
    let url = receiver.printed("listening on").await;
    hub.patch(&subscription.path, json!({"sink": {"url": url}})).await.expect(200);
    let forger = hub.subscribe(&url, json!({"delivery": {"retry_schedule": []}})).await;

    hub.publish([event("once")]).await;
    assert_eq!(receiver.printed("new ").await, r#""once" "transaction.posted""#);
    assert_eq!(hub.settled(&forger, "failed", 1).await[0]["attempts"][0]["status_code"], 401);
    hub.post(&format!("{}/replay", subscription.path), json!({"since": "2000-01-01"})).await.expect(202);
    assert_eq!(receiver.printed("duplicate ").await, r#""once""#);
    assert_eq!(receiver.output().matches("new ").count(), 1);

    hub.patch(&subscription.path, json!({"sink": {"format": "batch"}})).await.expect(200);
    hub.publish([event("first"), event("second")]).await;
    until("it takes a batch", async || receiver.output().matches("new ").count() == 3).await;
}

#[tokio::test]
async fn the_example_pull_consumer_goes_on_where_it_stopped() {
    let hub = Hub::start().await;
    let subscription = hub.subscribe_pull(json!({})).await;
    for id in ["first", "second"] {
        let consumer = Process::start(pull_consumer(&hub, &subscription));
        hub.publish([event(id)]).await;
        assert_eq!(consumer.printed("got ").await, format!(r#""{id}" "transaction.posted""#));
        until("it acknowledges", async || hub.health(&subscription).await["backlog"] == 0).await;
    }
}

//! The audit log.

use hub_tests::*;
use reqwest::Method;

async fn lines(process: &Process, count: usize) -> Vec<Value> {
    eventually(&format!("{count} audit lines"), async || {
        Some(process.logged("audit")).filter(|lines| lines.len() >= count)
    })
    .await
}

#[tokio::test]
async fn every_change_and_every_admin_read_says_who_did_what_to_which() {
    let (hub, receiver) = (Hub::start().await, Receiver::start().await);
    let subscription = hub.subscribe(&receiver.url, json!({})).await;
    let path = &subscription.path;
    hub.get(path).await.expect(200);
    hub.publish([event(1)]).await;
    hub.send(Method::POST, "/v1/events/", "application/cloudevents+json", event(2).to_string())
        .await
        .expect(202);
    hub.patch(path, json!({"name": "renamed"})).await.expect(200);
    hub.patch(path, json!({"types": 7})).await.expect(422);
    hub.post(&format!("{path}/rotate-secret"), json!({})).await.expect(200);
    hub.get("/admin/rejected?limit=5").await.expect(200);
    hub.delete("/admin/plugins/none").await.expect(404);
    hub.delete(path).await.expect(204);

    let lines = lines(&hub.process, 7).await;
    let facts = |line: &Value| json!([line["tenant"], line["action"], line["resource"], line["status"]]);
    let expected = json!([
        ["default", "POST", path, 201],
        ["default", "PATCH", path, 200],
        ["default", "PATCH", path, 422],
        ["default", "POST", format!("{path}/rotate-secret"), 200],
        [null, "GET", "/admin/rejected", 200],
        [null, "DELETE", "/admin/plugins/none", 404],
        ["default", "DELETE", path, 204],
    ]);
    assert_eq!(Value::from_iter(lines.iter().map(facts)), expected);
    assert_eq!(lines[4]["query"], "limit=5");
    let actor = format!("key:{}", hub.key.split('_').nth(1).unwrap());
    assert!(lines.iter().all(|line| line["actor"] == actor && line["target"] == "audit"), "{lines:?}");
    assert!(!hub.process.output().contains("whsec_"));

    hub.delete("/admin/plugins/none?Config=hunter2&hook=match").await;
    assert_eq!(self::lines(&hub.process, 8).await[7]["query"], "hook=match");
}

#[tokio::test]
async fn a_change_is_logged_at_the_quietest_level_and_when_its_caller_hangs_up() {
    let (first, receiver) = (Hub::start().await, Receiver::start().await);
    let subscription = first.subscribe(&receiver.url, json!({})).await;
    // At this level the hub does not say where it listens, so it takes over a known address.
    let Hub { client, process, setup, .. } = first;
    let quiet = setup.with("LOG_LEVEL", "error").with("HTTP_LISTEN_ADDR", client.url.replace("http://", ""));
    drop(process);
    let process = Process::start(quiet.command(&["serve"]));
    until("it listens", async || Reply::try_to(client.request(Method::GET, "/healthz")).await.is_ok()).await;

    let _lock = quiet.database.lock("LOCK subscription_counter IN EXCLUSIVE MODE").await;
    tokio::select! {
        reply = client.delete(&subscription.path) => panic!("{reply:?}"),
        () = quiet.database.is_held_up() => {}
    }
    let line = lines(&process, 1).await.remove(0);
    assert_eq!(
        json!([line["action"], line["resource"], line["status"]]),
        json!(["DELETE", subscription.path, null])
    );
    assert!(process.logged("listening").is_empty());
}

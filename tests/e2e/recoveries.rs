//! `POST /admin/recover`.

use hub_tests::*;

use crate::tenants::Platform;

async fn finished(platform: &Platform, recovery: &Value) -> Value {
    let path = format!("/admin/recover/{}", recovery["id"].as_str().unwrap());
    let is_done = |recovery: &Value| recovery["status"] == "done";
    eventually("it is done", async || Some(platform.manage.get(&path).await.expect(200)).filter(is_done))
        .await
}

#[tokio::test]
async fn it_recovers_what_failed_in_its_time_through_a_restart_and_leaves_a_pause() {
    let (mut platform, receiver) = (Platform::start().await, Receiver::that(|_| Answer::Status(500)).await);
    let (north, south) =
        (platform.onboard("north", json!({})).await, platform.onboard("south", json!({})).await);
    let schedule = |delays| json!({"delivery": {"retry_schedule": delays}});
    let gave_up = north.subscribe(&receiver.url, schedule(json!([]))).await;
    north.publish([event("earlier")]).await;
    north.settled(&gave_up, "failed", 1).await;

    let since = platform.hub.setup.database.text("SELECT to_json(clock_timestamp()) #>> '{}'").await;
    let paused = north.subscribe(&receiver.url, schedule(json!([]))).await;
    let waiting = south.subscribe(&receiver.url, schedule(json!(["24h"]))).await;
    let gone = Receiver::that(|_| Answer::Status(410)).await;
    let disabled = south.subscribe(&gone.url, json!({})).await;
    north.subscribe(&Receiver::start().await.url, json!({})).await;
    for tenant in [&north, &south] {
        tenant.publish([event("during")]).await;
    }
    north.settled(&gave_up, "failed", 2).await;
    north.settled(&paused, "failed", 1).await;
    south.settled(&waiting, "retrying", 1).await;
    south.settled(&disabled, "retrying", 1).await;
    until("it is disabled", async || south.health(&disabled).await["status"] == "disabled").await;
    north.act(&paused, "pause").await;
    [&receiver, &gone].iter().for_each(|receiver| receiver.behave(|_| Answer::Status(204)));

    // A replica that only ingests takes the request, and does nothing about it.
    platform.hub.stop().await;
    let setup = platform.hub.setup.clone();
    let mut ingest = setup.clone().with("ROLE", "ingest").start().await;
    let started = ingest
        .with_key(&platform.manage.key)
        .post("/admin/recover", json!({"since": since}))
        .await
        .expect(202);
    assert_eq!((&started["status"], &started["subscriptions"]), (&json!("running"), &json!(0)));
    ingest.stop().await;
    let platform = Platform::on(setup).await;
    let (north, south) = (platform.hub.with_key(&north.key), platform.hub.with_key(&south.key));

    let done = finished(&platform, &started).await;
    assert_eq!([&done["subscriptions"], &done["paused"]], [4, 1]);
    assert_eq!(north.settled(&gave_up, "delivered", 1).await[0]["event_id"], "during");
    assert_eq!(north.health(&gave_up).await["outstanding"], 1);
    south.settled(&waiting, "delivered", 1).await;
    south.settled(&disabled, "delivered", 1).await;
    north.settled(&paused, "pending", 1).await;
    assert_eq!(north.health(&paused).await["status"], "paused");
    assert_eq!(finished(&platform, &started).await["queued"], 2);

    for (tenant, queued) in [("south", 0), ("north", 1), ("north", 0)] {
        let again =
            platform.manage.post("/admin/recover", json!({"since": "2020-01-01", "tenant": tenant})).await;
        assert_eq!(finished(&platform, &again.expect(202)).await["queued"], queued, "{tenant}");
    }
    north.settled(&gave_up, "delivered", 2).await;
}

#[tokio::test]
async fn a_request_that_cannot_be_meant_is_refused() {
    let platform = Platform::start().await;
    for (body, status, cause) in [
        (json!({}), 422, "since"),
        (json!({"since": "2999-01-01"}), 422, "in the future"),
        (json!({"since": "2020-01-02", "until": "2020-01-01"}), 422, "before"),
        (json!({"since": "2020-01-01", "tenant": "nobody"}), 404, "tenant"),
    ] {
        platform.manage.post("/admin/recover", body).await.problem(status, cause);
    }
    platform.manage.get("/admin/recover/00000000-0000-0000-0000-000000000000").await.expect(404);
    let paths = platform.hub.get("/openapi.json").await.expect(200)["paths"].take();
    assert_eq!(paths["/admin/recover/{id}"]["get"]["parameters"][0]["schema"]["format"], "uuid");
    platform.hub.post("/admin/recover", json!({"since": "2020-01-01"})).await.expect(403);
}

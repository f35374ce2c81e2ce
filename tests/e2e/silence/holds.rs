//! Jobs that the hub cannot even try, and jobs that are lost among successes.

use hub_tests::{plugins::*, *};

use super::{notice, state_is};
use crate::tenants::Platform;

async fn failing_ids(platform: &Platform) -> Vec<Value> {
    let failing = platform.manage.list("/admin/subscriptions?failing=true").await;
    failing.into_iter().map(|mut one| one["id"].take()).collect()
}

#[tokio::test]
async fn an_event_that_the_operators_transform_holds_is_named_until_it_is_erased() {
    let (platform, receiver) = (Platform::start().await, Receiver::start().await);
    let database = &platform.hub.setup.database;
    database.set_clock("2026-01-05").await;
    platform.hub.put_wasm("/admin/plugins/redact", &bundled("redact")).await.expect(200);
    let rules = json!({"transform": [{"plugin": "redact", "config": {"remove": ["/pin"]}}]});
    let merchant = platform.onboard("acme", rules).await;
    let notices = merchant.subscribe_pull(json!({"types": ["hub.subscription.*"]})).await;
    let (push, pull) =
        (merchant.subscribe(&receiver.url, json!({})).await, merchant.subscribe_pull(json!({})).await);
    let mut text = event("plain-text");
    (text["datacontenttype"], text["data"]) = ("text/plain".into(), "pin 1234".into());
    merchant.publish([event("before"), text, event("after")]).await;
    assert_eq!(merchant.pull(&pull, "").await.expect(200)["blocked"]["sequence"], 2);
    merchant.post(&format!("{}/ack", pull.path), json!({"sequence": 1})).await.expect(200);
    receiver.events(2).await;

    for held in [&push, &pull] {
        assert_contains(&state_is(&merchant, held, "failing").await["state_reason"], "operator's rules");
    }
    let listed = platform.manage.list("/admin/subscriptions?failing=true").await;
    assert_eq!((listed.len(), &platform.tenant("acme").await["failing"]), (2, &json!(2)));
    for one in listed {
        assert_contains(&one["health"]["waiting_reason"], "the event `plain-text` from `ledger`");
    }
    assert_contains(&platform.tenant("acme").await["transform_error"], "`plain-text`");
    assert_eq!(platform.hub.process.logged("the operator's transform failed")[0]["id"], "plain-text");
    database.set_clock("2026-01-11").await;
    assert_contains(&notice(&merchant, &notices, "hub.subscription.failing").await["reason"], "`plain-text`");

    platform.erase("acme", json!({"source": "ledger", "id": "plain-text"})).await;
    merchant.publish([event("last")]).await;
    let next = merchant.pull(&pull, "").await.expect(200)["next"].clone();
    merchant.post(&format!("{}/ack", pull.path), json!({"sequence": next})).await.expect(200);
    state_is(&merchant, &pull, "healthy").await;
    state_is(&merchant, &push, "healthy").await;
    until("none is listed", async || failing_ids(&platform).await.is_empty()).await;
}

#[tokio::test]
async fn jobs_for_a_forbidden_host_or_a_suspended_tenant_are_failing() {
    let (platform, receiver) = (Platform::start().await, Receiver::start().await);
    let merchant = platform.onboard("acme", json!({})).await;
    let subscription = merchant.subscribe(&receiver.url, json!({})).await;
    platform.put("acme", json!({"sink_hosts": ["hooks.example"]})).await;
    state_is(&merchant, &subscription, "degraded").await;
    assert_eq!(failing_ids(&platform).await.len(), 0, "it has no job yet");
    merchant.publish([event(1)]).await;
    assert_contains(
        &state_is(&merchant, &subscription, "failing").await["waiting_reason"],
        "has not allowed",
    );
    until("it is listed", async || failing_ids(&platform).await.len() == 1).await;
    platform.put("acme", json!({"sink_hosts": null})).await;
    state_is(&merchant, &subscription, "healthy").await;

    platform.manage.post("/admin/tenants/acme/suspend", json!({})).await.expect(200);
    merchant.publish([event(2)]).await;
    let listed = eventually("it is listed", async || {
        platform.manage.list("/admin/subscriptions?failing=true").await.pop()
    });
    assert_eq!(listed.await["health"]["waiting_reason"], "the tenant is suspended");
    platform.manage.post("/admin/tenants/acme/resume", json!({})).await.expect(200);
    receiver.events(2).await;
    assert_eq!(failing_ids(&platform).await.len(), 0);
}

#[tokio::test]
async fn without_the_engine_scripts_in_use_are_degraded_and_their_jobs_failing() {
    let (setup, receiver) = (Setup::new().await, Receiver::start().await);
    let mut first = setup.clone().with_javascript().start().await;
    first.put_script("/v1/plugins/all", "export const match = () => true").await.expect(200);
    let unused = setup.clone().with("ROLE", "ingest").start().await;
    unused.check_is("plugins", "Ready").await;
    let subscription = first.subscribe(&receiver.url, json!({"match": [{"plugin": "all"}]})).await;
    first.stop().await;

    let mut bare = setup.start().await;
    let readiness = bare.check_is("plugins", "Degraded").await.expect(200);
    assert_contains(&readiness["checks"]["plugins"]["detail"], "scripts are in use");
    bare.publish([event(1)]).await;
    assert_contains(&state_is(&bare, &subscription, "failing").await["waiting_reason"], "cannot load");
    bare.stop().await;

    let mended = setup.with_javascript().start().await;
    mended.act(&subscription, "resume").await;
    state_is(&mended, &subscription, "healthy").await;
}

#[tokio::test]
async fn a_job_that_gives_up_among_successes_or_expires_is_told_of() {
    let setup = Setup::new().await.with("PARTITION_CRON_INTERVAL", "200ms");
    let setup = setup.with("PARTITION_RETENTION_ENABLED", true).with("PARTITION_RETENTION_HORIZON", "336h");
    setup.database.set_clock("2026-01-05").await;
    let hub = setup.start().await;
    let receiver = Receiver::that(|got| Answer::Status(if got.id() == "bad" { 500 } else { 204 })).await;
    let notices = hub.subscribe_pull(json!({"types": ["hub.subscription.*"]})).await;
    let busy =
        hub.subscribe(&receiver.url, json!({"delivery": {"retry_schedule": [], "ordering": "all"}})).await;
    let unread = hub.subscribe_pull(json!({"name": "unread"})).await;
    // The watcher must not see the failure before the successes that follow it.
    let watcher_waits = setup.database.lock("LOCK notices").await;
    hub.publish([event("bad")].into_iter().chain((0..60).map(event))).await;
    hub.settled(&busy, "delivered", 60).await;
    drop(watcher_waits);
    assert_contains(&notice(&hub, &notices, "hub.subscription.gave_up").await["reason"], ": 1");
    state_is(&hub, &busy, "degraded").await;

    setup.database.set_clock("2026-01-05 01:01Z").await;
    assert_contains(&state_is(&hub, &unread, "degraded").await["state_reason"], "waited for over 1h");
    hub.delete(&notices.path).await.expect(204);
    let notices = hub.subscribe_pull(json!({"types": ["hub.subscription.expired"]})).await;
    setup.database.set_clock("2026-02-02").await;
    let expired = notice(&hub, &notices, "hub.subscription.expired").await;
    assert_eq!(expired["name"], "unread");
    assert_contains(&expired["reason"], ": 61");
}

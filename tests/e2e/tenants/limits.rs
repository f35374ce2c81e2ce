//! A tenant over a limit gets 429, and nobody else notices.

use std::time::Instant;

use hub_tests::*;

use super::{Platform, with};

fn retry_after(reply: &Reply) -> u64 {
    reply.headers["retry-after"].to_str().unwrap().parse().unwrap()
}

#[tokio::test]
async fn replicas_share_the_rate_and_a_batch_larger_than_it_must_be_waited_out() {
    let redis = Redis::start().await;
    let setup =
        Setup::new().await.with("REDIS_ADDRESS", &redis.address).with("REDIS_PASSWORD", Redis::PASSWORD);
    let platform = Platform::on(setup).await;
    let merchant = platform.onboard("acme", json!({"limits": {"events_per_second": 2}})).await;
    let (other, second) = (platform.onboard("other", json!({})).await, platform.hub.setup.start().await);
    for hub in [&platform.hub, &second] {
        hub.check_is("redis", "Ready").await;
    }

    let started = Instant::now();
    merchant.publish((0..1000).map(event)).await;
    let elsewhere = second.with_key(&merchant.key);
    let refused = Reply::to(elsewhere.batch([event("more")])).await;
    assert!((498 - started.elapsed().as_secs()..=500).contains(&retry_after(&refused)));
    refused.problem(429, "2 events a second");
    other.publish((0..1000).map(event)).await;
    other.publish((1000..2000).map(event)).await;

    // A producer of every tenant's events is told whose limit it is.
    let everyone = platform.hub.with_new_key(&["--scope", "producer", "--tenant", "*"]).await;
    let calm = platform.onboard("calm", json!({"limits": {"events_per_second": 1}})).await;
    let of = |tenant, id| with(event(id), json!({"tenantid": tenant}));
    for _ in 0..10 {
        let mixed = (0..50).map(|id| of("calm", id)).chain([of("acme", 0)]);
        Reply::to(everyone.batch(mixed)).await.problem(429, "`acme`");
    }
    assert_eq!(platform.hub.setup.database.count("event_inbox").await, 3000);
    until("it shows", async || platform.tenant("acme").await["over_limit"] == true).await;
    assert_eq!(platform.tenant("other").await["over_limit"], false);

    platform
        .manage
        .patch("/admin/tenants/acme", json!({"limits": {"events_per_second": 1000}}))
        .await
        .expect(200);
    merchant.publish([event("more")]).await;
    calm.publish([event(0)]).await;
}

#[tokio::test]
async fn conflicts_count_toward_the_bytes_and_a_tenant_that_is_made_again_owes_nothing() {
    let (platform, rules) =
        (Platform::on(Setup::new().await).await, json!({"limits": {"bytes_per_day": 5000}}));
    let merchant = platform.onboard("acme", rules.clone()).await;
    merchant.publish([event(1)]).await;
    Reply::to(merchant.batch([with(event(1), json!({"data": "x".repeat(6000)}))])).await;
    assert_eq!(platform.tenant("acme").await["over_limit"], true);

    platform.manage.delete("/admin/tenants/acme").await.expect(202);
    until("it is deleted", async || platform.tenant("acme").await["status"] == "deleted").await;
    platform.onboard("acme", rules).await;
    assert_eq!(platform.tenant("acme").await["over_limit"], false);
}

#[tokio::test]
async fn the_bytes_of_a_day_count_jobs_too_and_kafka_is_never_refused() {
    let kafka = Kafka::start(&[TOPIC]);
    let platform = Platform::on(Setup::new().await.with_kafka(&kafka)).await;
    let database = &platform.hub.setup.database;
    database.set_clock("2021-03-01T12:00:00Z").await;
    let defaults = json!({"limits": {"bytes_per_day": 2000, "subscriptions": 1}});
    platform.manage.put("/admin/tenant-defaults", &defaults).await.expect(200);
    let merchant = platform.onboard("acme", json!({"limits": {"subscriptions": 2}})).await;
    assert_eq!(
        platform.tenant("acme").await["effective"]["limits"],
        json!({"bytes_per_day": 2000, "subscriptions": 2})
    );
    platform
        .manage
        .patch("/admin/tenants/acme", json!({"limits": {"bytes_per_day": 0}}))
        .await
        .problem(422, "1 at least");

    let pull = merchant.subscribe_pull(json!({})).await;
    merchant.subscribe_pull(json!({"types": ["none"]})).await;
    merchant
        .try_subscribe_sink(json!({"kind": "pull"}), json!({}))
        .await
        .problem(422, "2 subscriptions at most");
    merchant.publish((0..3).map(event)).await;
    assert_eq!(platform.tenant("acme").await["over_limit"], false);

    let replay =
        async || merchant.post(&format!("{}/replay", pull.path), json!({"since": "2000-01-01"})).await;
    replay().await.expect(202);
    until("the replay has used the rest", async || platform.tenant("acme").await["over_limit"] == true).await;
    let refused = eventually("publishing is refused", async || {
        Some(Reply::to(merchant.batch([event(0)])).await).filter(|reply| reply.status != 202)
    })
    .await;
    assert!((1..=86_400).contains(&retry_after(&refused)));
    refused.problem(429, "2000 bytes");
    replay().await.problem(429, "2000 bytes");
    platform.onboard("other", json!({})).await.publish([event(0)]).await;

    kafka.produce([Record::ledger("over").with("ce-tenantid", "acme")]).await;
    until("it is stored", async || merchant.list("/v1/stored-events?id=over").await.len() == 1).await;
    database.set_clock("2021-03-02T00:00:00Z").await;
    until("a new day has begun", async || Reply::to(merchant.batch([event("next")])).await.status == 202)
        .await;
    assert_eq!(platform.tenant("acme").await["over_limit"], false);
}

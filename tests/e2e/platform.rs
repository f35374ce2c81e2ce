//! Lerian's platform: stand-ins for Tenant Manager and the authorization service, a real Redis, and moto.

use std::sync::Arc;

use axum::{Json, response::IntoResponse};
use hub_tests::*;
use parking_lot::Mutex;

const CHANNEL: &str = "tenant-events:staging:";

fn listing(tenants: &[&str]) -> impl FnMut(&Received) -> Answer + Send + use<> {
    let list = Value::from_iter(tenants.iter().map(|id| json!({"id": id, "name": id, "status": "active"})));
    move |request| match request.uri == "/v1/tenants/active?service=streaming-hub"
        && request.header("x-api-key") == "manager-key"
    {
        true => Answer::Response(Json(list.clone()).into_response()),
        false => Answer::Status(401),
    }
}

async fn answers(client: &Client, status: u16) {
    until(&format!("the tenant gets {status}"), async || {
        client.get("/v1/subscriptions").await.status == status
    })
    .await;
}

#[tokio::test]
async fn a_suspended_tenant_stops_and_resumes_without_a_restart_or_a_loss() {
    let (redis, manager) = (Redis::start().await, Receiver::that(listing(&["acme", "other"])).await);
    let relay = Relay::to(&redis.address).await;
    let setup = Setup::new()
        .await
        .multi_tenant()
        .with_plain("ENVIRONMENT_NAME", "Staging")
        .with_plain("ENV_NAME", "production")
        .with_plain("MULTI_TENANT_URL", format!("{}/", manager.url))
        .with_plain("MULTI_TENANT_SERVICE_API_KEY", "manager-key")
        .with_plain("MULTI_TENANT_REDIS_HOST", "127.0.0.1")
        .with_plain("MULTI_TENANT_REDIS_PORT", relay.address.rsplit(':').next().unwrap())
        .with_plain("MULTI_TENANT_REDIS_PASSWORD", Redis::PASSWORD)
        .with("TENANT_REFRESH_INTERVAL", "1h");
    let mut hub = setup.start().await;
    let (acme, other) = (hub.tenant("acme").await, hub.tenant("other").await);
    hub.tenant("stranger").await.get("/v1/subscriptions").await.problem(403, "unknown to Tenant Manager");
    let (theirs, others) = (Receiver::start().await, Receiver::start().await);
    acme.subscribe(&theirs.url, json!({"delivery": {"ordering": "all"}})).await;
    other.subscribe(&others.url, json!({})).await;
    acme.publish([event("before")]).await;
    theirs.events(1).await;
    hub.check_is("tenant_events", "Ready").await;

    manager.behave(listing(&["other"]));
    assert_eq!(
        redis.publish(CHANNEL, json!({"event_type": "tenant.suspended", "tenant_id": "acme"})).await,
        1
    );
    answers(&acme, 403).await;
    acme.publish(["during-1", "during-2"].map(event)).await;
    other.publish([event("unaffected")]).await;
    others.events(1).await;
    let parked =
        "lanes JOIN lane_tails USING (lane) WHERE tail = 3 AND cursor = 1 AND owner IS NULL AND NOT ready";
    until("its lane has seen the events and let go", async || setup.database.count(parked).await == 1).await;
    assert_eq!(theirs.ids(), ["before"]);

    manager.behave(listing(&["acme", "other"]));
    redis.publish(CHANNEL, json!({"event_type": "tenant.activated", "tenant_id": "acme"})).await;
    theirs.events(3).await;
    assert_eq!(theirs.ids(), ["before", "during-1", "during-2"]);
    answers(&acme, 200).await;

    // What is announced while Redis is away is caught up with when it is back.
    relay.set(Link::Cut);
    assert_eq!(hub.check_is("tenant_events", "Degraded").await.status, 200);
    manager.behave(listing(&["acme"]));
    relay.set(Link::Open);
    answers(&other, 403).await;

    // The last known state outlasts Tenant Manager's outage, and a restart during it.
    manager.behave(|_| Answer::Status(503));
    hub.stop().await;
    let hub = setup
        .with_plain("MULTI_TENANT_REDIS_HOST", "")
        .with("TENANT_REFRESH_INTERVAL", "200ms")
        .start()
        .await;
    assert_eq!(hub.check_is("tenant_manager", "Degraded").await.body["status"], "Degraded");
    let (acme, other) = (hub.with_key(&acme.key), hub.with_key(&other.key));
    acme.get("/v1/subscriptions").await.expect(200);
    other.get("/v1/subscriptions").await.expect(403);
    manager.behave(listing(&["other"]));
    answers(&other, 200).await;
    hub.check_is("tenant_manager", "Ready").await;
}

#[tokio::test]
async fn replicas_share_the_pull_limit_through_redis_and_keep_their_own_without_it() {
    let (redis, authority) = (Redis::start().await, Authority::generate());
    let relay = Relay::to(&redis.address).await;
    let setup = Setup::new()
        .await
        .with("PULL_RATE", 1)
        .with("PULL_BURST", 40)
        .with("REDIS_PASSWORD", Redis::PASSWORD);
    let setup = setup.with("REDIS_ADDRESS", format!("localhost:{}", authority.front(&relay.address).await));
    let setup = setup.with("REDIS_TLS", true).with("REDIS_CA_CERT", &authority.ca);
    let hubs = [setup.start().await, setup.start().await];
    let subscription = hubs[0].subscribe_pull(json!({})).await;
    let allowed = async |hub: &Hub, redis| {
        hub.check_is("redis", redis).await;
        let mut count = 0;
        while hub.pull(&subscription, "").await.status == 200 {
            count += 1;
        }
        count
    };
    assert!(allowed(&hubs[0], "Ready").await >= 40);
    assert!(allowed(&hubs[1], "Ready").await < 40);
    relay.set(Link::Frozen);
    assert!(allowed(&hubs[1], "Degraded").await >= 30);
    relay.set(Link::Open);
    hubs[1].check_is("redis", "Ready").await;
}

#[tokio::test]
async fn a_manifest_behind_a_token_is_fetched_with_one_that_is_kept_until_it_rotates() {
    let (moto, secret) = (Moto::start().await, Arc::new(Mutex::new("first-client-secret")));
    let (current, expected) = (secret.clone(), secret.clone());
    let auth = Receiver::that(move |request| {
        let login =
            json!({"grantType": "client_credentials", "clientId": "hub", "clientSecret": *current.lock()});
        let grant = json!({"accessToken": format!("token-of-{}", current.lock()), "expiresIn": 3600});
        match request.uri == "/v1/login/oauth/access_token" && request.json == login {
            true => Answer::Response(Json(grant).into_response()),
            false => Answer::Status(401),
        }
    })
    .await;
    let ledger = Receiver::that(move |request| {
        match request.header("authorization") == format!("Bearer token-of-{}", expected.lock()) {
            true => Answer::Response(Json(sample_manifest("current")).into_response()),
            false => Answer::Status(401),
        }
    })
    .await;
    let setup = Setup::new()
        .await
        .with_aws(&moto.url)
        .with_plain("PLUGIN_AUTH_ADDRESS", &auth.url)
        .with_plain("ENV_NAME", "STAGING");
    let setup = setup.with("MANIFEST_SOURCES", format!("{}/manifest#producer=ledger", ledger.url));
    let hub = setup.with("MANIFEST_REFRESH_INTERVAL", "200ms").with("LOG_LEVEL", "debug").start().await;
    let shows =
        async |text: &str| until(text, async || hub.get("/admin/producers").await.text.contains(text)).await;
    let name = "tenants/staging/default/streaming-hub/m2m/ledger/credentials";
    let credentials =
        |target: &str| json!({"clientId": "hub", "clientSecret": *secret.lock(), "targetBaseUrl": target});
    let store = async |value: Value| {
        moto.boto(&format!("secrets.put_secret_value(SecretId='{name}', SecretString='{value}')")).await
    };

    shows(&format!("ResourceNotFoundException for {name}")).await;
    assert_contains(hub.process.printed("cannot read a secret").await, "find the specified secret");
    moto.boto(&format!("secrets.create_secret(Name='{name}', SecretString='{}')", credentials(&refusing())))
        .await;
    shows("another origin").await;
    store(credentials(&ledger.url)).await;
    shows(r#""status":"accepted""#).await;
    let polls = ledger.count();
    until("it has polled a while", async || ledger.count() > polls + 3).await;
    assert_eq!((auth.count(), hub.catalog().await.len()), (1, 4));

    *secret.lock() = "second-client-secret";
    shows("gave no token: it answered 401").await;
    store(credentials("")).await;
    shows(r#""status":"accepted""#).await;
    assert!(!hub.process.output().contains("client-secret"));
}

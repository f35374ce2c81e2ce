use hub_tests::*;
use reqwest::Method;

fn event_of(tenant: &str, id: &str) -> Value {
    let mut event = event(id);
    event["tenantid"] = json!(tenant);
    event
}

#[tokio::test]
async fn a_tenant_can_neither_read_change_nor_receive_anything_of_another() {
    let hub = Setup::new().await.multi_tenant().start().await;
    let (acme, other) = (hub.tenant("0F8FAD5B-D9CB-469F-A165-70867728950E").await, hub.tenant("other").await);
    let (acme_gets, other_gets) = (Receiver::start().await, Receiver::start().await);
    let (theirs, own) =
        (acme.subscribe(&acme_gets.url, json!({})).await, other.subscribe(&other_gets.url, json!({})).await);

    // The same source and id under two tenants are two events.
    acme.publish([event("same"), event_of("0f8fad5bd9cb469fa16570867728950e", "private")]).await;
    other.publish([event("same")]).await;
    Reply::to(other.batch([event_of("0f8fad5bd9cb469fa16570867728950e", "forged")]))
        .await
        .problem(403, "tenantid");

    for (method, tail) in [
        ("GET", ""),
        ("PATCH", ""),
        ("DELETE", ""),
        ("POST", "/pause"),
        ("POST", "/resume"),
        ("GET", "/deliveries"),
        ("GET", "/deliveries/1"),
        ("POST", "/deliveries/1/retry"),
        ("GET", "/health"),
        ("POST", "/ping"),
        ("POST", "/rotate-secret"),
        ("POST", "/replay"),
        ("DELETE", "/replay"),
        ("POST", "/ack"),
    ] {
        let reply = other
            .send(method.parse().unwrap(), &format!("{}{tail}", theirs.path), "application/json", "{}")
            .await;
        reply.problem(404, "no such subscription");
    }
    assert_eq!(other.list("/v1/subscriptions?").await.len(), 1);
    assert!(other.deliveries(&own, "event_id=private").await.is_empty());
    other.get("/admin/rejected").await.problem(403, "`admin` scope");

    acme.settled(&theirs, "delivered", 2).await;
    other.settled(&own, "delivered", 1).await;
    assert_eq!((acme_gets.count(), other_gets.count(), other.deliveries(&own, "").await.len()), (2, 1, 1));
    assert_eq!(other_gets.requests()[0].json["tenantid"], "other");
}

#[tokio::test]
async fn keys_are_confined_by_scope_tenant_and_source() {
    let hub = Hub::start().await;
    let client = async |arguments: &[&str]| hub.with_key(&hub.setup.key(arguments).await);
    let missing = hub.with_key("").get("/v1/subscriptions").await;
    assert_eq!(missing.headers["www-authenticate"], "Bearer");
    missing.problem(401, "Authorization: Bearer");
    hub.with_key("shk_0_0").get("/admin/rejected").await.problem(401, "unknown");
    let typed = reqwest::header::HeaderMap::from_iter([(
        "authorization".parse().unwrap(),
        format!("bearer  {} ", hub.key).parse().unwrap(),
    )]);
    Reply::to(hub.request(Method::GET, "/v1/subscriptions").headers(typed)).await.expect(200);

    let tenant = client(&["--scope", "Tenant"]).await;
    Reply::to(tenant.batch([event(1)])).await.problem(403, "`producer` scope");
    let stranger = hub.tenant("acme").await;
    stranger.get("/v1/subscriptions").await.problem(403, "one tenant");
    Reply::to(stranger.batch([event(1)])).await.problem(403, "one tenant");

    let cards = client(&["--scope", "producer", "--source", "cards"]).await;
    cards.get("/v1/subscriptions").await.problem(403, "`tenant` or the `read` scope");
    Reply::to(cards.batch([event(1)])).await.problem(403, "`source` cards");
    let everyone = client(&["--scope", "producer", "--tenant", "*", "--source", "ledger"]).await;
    assert_eq!(everyone.publish([event_of("acme", "1"), event_of("default", "1")]).await["accepted"], 2);
    Reply::to(everyone.batch([event(2)])).await.problem(422, "`tenantid` is missing");
    assert_contains(
        hub.setup.run(&["keys", "create", "--scope", "tenant", "--tenant", "*"]).await.unwrap_err(),
        "one tenant",
    );
}

#[tokio::test]
async fn a_key_stops_working_when_it_is_revoked_or_expires() {
    let hub = Hub::start().await;
    let brief = hub.with_key(&hub.setup.key(&["--scope", "tenant", "--expires", "1s"]).await);
    hub.get("/v1/subscriptions").await.expect(200);
    let [_, id, secret] = hub.key.split('_').collect::<Vec<_>>()[..] else { panic!("{}", hub.key) };
    hub.setup.run(&["keys", "revoke", id]).await.unwrap();
    for client in [&hub.client, &brief] {
        until("the key is refused", async || client.get("/v1/subscriptions").await.status == 401).await;
    }
    let list = hub.setup.run(&["keys", "list"]).await.unwrap();
    assert!(
        list.contains(id) && list.contains("revoked") && list.contains("expired") && !list.contains(secret),
        "{list}"
    );
    assert!(
        !hub.setup.database.text("SELECT string_agg(k::text, '') FROM api_keys k").await.contains(secret)
    );
    assert_contains(hub.setup.run(&["keys", "revoke", "nope"]).await.unwrap_err(), "no such key");
}

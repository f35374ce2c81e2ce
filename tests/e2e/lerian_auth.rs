//! Lerian's tokens, against a stand-in for its authorization service.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Json, Router,
    http::{HeaderMap, Method, StatusCode},
    routing::post,
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use hub_tests::*;
use parking_lot::Mutex;

#[derive(Clone, Default)]
struct Service {
    /// What it answers for each token that it has issued. Any other gets 401.
    answers: Arc<Mutex<BTreeMap<String, (u16, Value)>>>,
    questions: Arc<Mutex<Vec<Value>>>,
}

fn token(claims: &Value) -> String {
    format!("e30.{}.signature", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()))
}

fn user(name: &str, tenant: impl Into<Value>) -> Value {
    json!({"type": "normal-user", "owner": "bank", "sub": name, "tenantId": tenant.into()})
}

fn machine(client: &str) -> Value {
    json!({"type": "application", "sub": "admin/app", "azp": client})
}

impl Service {
    async fn start() -> (Self, Setup) {
        let service = Self::default();
        let Self { answers, questions } = service.clone();
        let authorize = move |headers: HeaderMap, Json(question): Json<Value>| async move {
            questions.lock().push(question);
            let known = answers.lock().get(headers["authorization"].to_str().unwrap()).cloned();
            let (status, body) = known.unwrap_or((401, json!({})));
            (StatusCode::from_u16(status).unwrap(), Json(body))
        };
        let url = serve(Router::new().route("/v1/authorize", post(authorize))).await;
        let setup = Setup::new().await.with_plain("PLUGIN_AUTH_ENABLED", true);
        (service, setup.with_plain("PLUGIN_AUTH_ADDRESS", format!("{url}/")))
    }

    fn answer(&self, client: &Client, status: u16, body: Value) {
        self.answers.lock().insert(client.key.clone(), (status, body));
    }

    fn allow(&self, hub: &Hub, claims: Value) -> Client {
        let client = hub.with_key(&token(&claims));
        self.answer(&client, 200, json!({"authorized": true}));
        client
    }

    /// What it was asked since the last call.
    fn asked(&self) -> Value {
        std::mem::take(&mut *self.questions.lock()).into()
    }
}

#[tokio::test]
async fn a_user_is_asked_about_by_name_and_confined_to_the_tenant_claim() {
    let ((service, setup), receiver) = (Service::start().await, Receiver::start().await);
    let hub =
        setup.multi_tenant().with("AUTH_CACHE_TTL", "5m").with("AUTH_ADMIN_RESOURCE", "ops").start().await;
    let (ana, bo) = (service.allow(&hub, user("ana", "acme")), service.allow(&hub, user("bo", "other")));
    let subscription = ana.subscribe(&receiver.url, json!({})).await;
    ana.publish([event(1)]).await;
    for _ in 0..3 {
        ana.get(&subscription.path).await.expect(200);
    }
    bo.get(&subscription.path).await.expect(404);
    let operator = service.allow(&hub, user("cy", Value::Null));
    operator.get("/admin/rejected").await.expect(200);
    operator.get("/v1/subscriptions").await.problem(403, "names one tenant");
    hub.get("/v1/subscriptions").await.expect(200);

    let question = |name, resource, action| json!({"sub": format!("bank/{name}"), "resource": resource, "action": action, "product": "streaming-hub"});
    let expected = [
        question("ana", "subscriptions", "post"),
        question("ana", "events", "post"),
        question("ana", "subscriptions", "get"),
        question("bo", "subscriptions", "get"),
        question("cy", "ops", "get"),
        question("cy", "subscriptions", "get"),
    ];
    assert_eq!(service.asked(), json!(expected));
    assert_eq!(receiver.events(1).await[0].json["tenantid"], "acme");
    hub.process.printed("user:bank/ana").await;
    assert!(!hub.process.output().contains(&ana.key));
}

#[tokio::test]
async fn a_machine_has_a_scope_only_if_its_client_is_listed() {
    let (service, setup) = Service::start().await;
    let setup = setup.with("AUTH_TENANT_CLIENTS", "ops");
    let hub =
        setup.with("AUTH_PRODUCER_CLIENTS", "ledger, cards").with("AUTH_ADMIN_CLIENTS", "ops").start().await;
    let [cards, ops] = ["cards", "ops"].map(|client| service.allow(&hub, machine(client)));
    cards.publish([event(1)]).await;
    let expected = json!({"sub": "admin/streaming-hub-editor-role", "resource": "events", "action": "post"});
    assert_eq!(service.asked(), json!([expected]));
    cards.get("/admin/rejected").await.problem(403, "listed its client");
    Reply::to(ops.batch([event(2)])).await.problem(403, "listed its client");
    ops.get("/admin/rejected").await.expect(200);
    ops.get("/v1/subscriptions").await.expect(200);
    cards.get("/v1/stored-events").await.problem(403, "AUTH_TENANT_CLIENTS");
    service.allow(&hub, user("ana", "acme")).get("/v1/subscriptions").await.problem(403, "one tenant");
}

#[tokio::test]
async fn the_callers_address_is_sent_as_far_as_trusted_proxies_vouch_for_it() {
    let (service, setup) = Service::start().await;
    let setup = setup.with_plain("AUTH_CACHE_TTL", "5m");
    let forwarding = async |client: &Client, lines: &[&str]| {
        let request = client.request(Method::GET, "/v1/subscriptions");
        Reply::to(lines.iter().fold(request, |request, line| request.header("x-forwarded-for", *line))).await
    };
    let sent = async |hub: &Hub, lines: &[&str]| {
        forwarding(&service.allow(hub, user(&format!("{lines:?}"), "default")), lines).await.expect(200);
        service.asked()[0].get("clientIp").map(|address| address.as_str().unwrap().to_owned())
    };

    let ranges = "127.0.0.1, ::ffff:10.0.0.0/104 ,0.0.0.0/0,proxy,";
    let hub = setup.clone().with_plain("TRUSTED_PROXIES", ranges).start().await;
    hub.process.printed("TRUSTED_PROXIES: item 3 is left out: it is wider than /8").await;
    hub.process.printed("TRUSTED_PROXIES: item 4 is left out: it must be a range").await;
    for (lines, expected) in [
        (&["203.0.113.7"][..], Some("203.0.113.7")),
        (&["198.51.100.1, 203.0.113.7 , 10.1.2.3"], Some("203.0.113.7")),
        (&["198.51.100.1", "::ffff:203.0.113.7", "10.1.2.3"], Some("203.0.113.7")),
        (&["unknown, 2001:DB8::1%eth0"], Some("2001:db8::1")),
        (&["198.51.100.1, 203.0.113.7:4711"], None),
        (&["198.51.100.1,, 10.1.2.3"], None),
        (&["10.1.2.3"], None),
        (&[], None),
    ] {
        assert_eq!(sent(&hub, lines).await.as_deref(), expected, "{lines:?}");
    }

    // An answer is remembered for one address only.
    let ana = service.allow(&hub, user("ana", "default"));
    forwarding(&ana, &["203.0.113.7"]).await.expect(200);
    service.answer(&ana, 403, json!({}));
    forwarding(&ana, &["198.51.100.1"]).await.problem(403, "the caller's address");
    forwarding(&ana, &["203.0.113.7"]).await.expect(200);
    assert_eq!(service.asked().as_array().unwrap().len(), 2);

    // A peer that is no trusted proxy is the caller itself, whatever it claims.
    let hub = setup.clone().with_plain("TRUSTED_PROXIES", "10.0.0.0/8").start().await;
    assert_eq!(sent(&hub, &["203.0.113.7"]).await.as_deref(), Some("127.0.0.1"));
    let hub = setup.start().await;
    hub.process.printed("TRUSTED_PROXIES has no range").await;
    assert_eq!(sent(&hub, &["203.0.113.7"]).await, None);
}

#[tokio::test]
async fn the_m2m_settings_choose_a_machines_subject_and_product() {
    let (service, setup) = Service::start().await;
    for (inversion, forward, sub, product) in [
        (false, true, "admin/streaming-hub-editor-role", Value::Null),
        (true, false, "admin/app", Value::Null),
        (true, true, "admin/app", json!("streaming-hub")),
    ] {
        let setup = setup.clone().with_plain("AUTH_M2M_INVERSION_ENABLED", inversion);
        let setup = setup.with("AUTH_TENANT_CLIENTS", if inversion { "" } else { "*" });
        let hub = setup.with_plain("AUTH_M2M_PRODUCT_FORWARD_ENABLED", forward).start().await;
        let cards = service.allow(&hub, machine("cards"));
        cards.get("/v1/subscriptions").await.expect(200);
        let asked = service.asked();
        assert_eq!((&asked[0]["sub"], &asked[0]["product"]), (&json!(sub), &product));
        cards.get("/admin/rejected").await.problem(403, "listed its client");
        for odd in
            [json!({"type": "robot", "sub": "a"}), json!({}), json!({"type": "application", "sub": " "})]
        {
            service.allow(&hub, odd).get("/v1/subscriptions").await.expect(if inversion { 401 } else { 200 });
        }
        service.allow(&hub, user(" ", "default")).get("/v1/subscriptions").await.expect(401);
        assert_eq!(service.asked().as_array().unwrap().len(), if inversion { 0 } else { 3 });
        assert_eq!(hub.process.logged("FORWARD_ENABLED has no effect").is_empty(), inversion);
    }
}

#[tokio::test]
async fn only_a_clear_yes_lets_a_token_in_and_only_for_a_short_while() {
    let (service, setup) = Service::start().await;
    let hub = setup.clone().with("AUTH_CACHE_TTL", "5m").start().await;
    for (status, body, expected) in [
        (200, json!({"authorized": false}), 403),
        (403, json!({}), 403),
        (401, json!({}), 401),
        (500, json!({"authorized": true}), 503),
        (200, json!({"authorized": false, "reason": "suspended"}), 401),
        (200, json!({"authorized": false, "reason": "new"}), 403),
        (404, json!({"authorized": true}), 404),
        (409, json!({}), 409),
        (400, json!({}), 503),
        (408, json!({}), 503),
        (422, json!({}), 503),
        (429, json!({}), 503),
        (302, json!({"authorized": true}), 503),
        (200, json!({}), 503),
    ] {
        let client = hub.with_key(&token(&user(&format!("{status} {body}"), "default")));
        service.answer(&client, status, body);
        client.get("/v1/subscriptions").await.expect(expected);
        // A refusal is remembered, and an outage is not.
        service.answer(&client, 200, json!({"authorized": true}));
        client.get("/v1/subscriptions").await.expect(if expected == 503 { 200 } else { expected });
    }
    let mut expired = user("late", "default");
    expired["exp"] = json!(1_600_000_000);
    service.allow(&hub, expired).get("/v1/subscriptions").await.problem(401, "expired");
    hub.with_key("not-a-token").get("/v1/subscriptions").await.problem(401, "not valid");

    let network =
        Relay::to(setup.env["PLUGIN_AUTH_ADDRESS"].trim_start_matches("http://").trim_end_matches('/')).await;
    let setup = setup.with_plain("PLUGIN_AUTH_ADDRESS", format!("http://{}", network.address));
    let hub = setup.with("AUTH_CACHE_TTL", "200ms").start().await;
    let ana = service.allow(&hub, user("ana", "default"));
    ana.get("/v1/subscriptions").await.expect(200);
    network.set(Link::Cut);
    until("the answer is forgotten", async || ana.get("/v1/subscriptions").await.status == 503).await;
    hub.get("/v1/subscriptions").await.expect(200);
}

#[tokio::test]
async fn no_token_manages_tenants_until_the_operator_names_a_resource() {
    let (service, setup) = Service::start().await;
    let setup =
        setup.multi_tenant().with("AUTH_ADMIN_CLIENTS", "ops").with("AUTH_MANAGE_CLIENTS", "platform");
    let hub = setup.start().await;
    let [ana, ops, platform] =
        [user("ana", "acme"), machine("ops"), machine("platform")].map(|claims| service.allow(&hub, claims));
    for caller in [&ana, &ops, &platform] {
        caller.put("/admin/tenants/acme", &json!({})).await.problem(403, "AUTH_MANAGE_RESOURCE");
    }
    ops.get("/admin/tenants").await.expect(200);

    let hub = setup.with("AUTH_MANAGE_RESOURCE", "tenants").start().await;
    let [ana, ops, platform] = [ana, ops, platform].map(|caller| hub.with_key(&caller.key));
    service.asked();
    ops.put("/admin/tenants/acme", &json!({})).await.problem(403, "listed its client");
    platform.put("/admin/tenants/acme", &json!({})).await.expect(200);
    assert_eq!(service.asked()[0]["resource"], "tenants");
    platform.get("/admin/tenants").await.expect(200);
    platform.delete("/admin/tenants/acme").await.expect(202);
    ana.get("/v1/subscriptions").await.problem(403, "deleted");
    Reply::to(ana.batch([event(1)])).await.problem(403, "deleted");
}

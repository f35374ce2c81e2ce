//! Lerian's tokens, against a stand-in for its authorization service.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Json, Router,
    http::{HeaderMap, StatusCode},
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
async fn a_machine_has_the_admin_or_producer_scope_only_if_its_client_is_listed() {
    let (service, setup) = Service::start().await;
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
    service.allow(&hub, user("ana", "acme")).get("/v1/subscriptions").await.problem(403, "one tenant");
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
        (404, json!({}), 503),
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

//! A producer changes an event's shape, and its converters serve those who subscribe to the earlier ones.

use hub_tests::{plugins::*, *};

use super::{Platform, with};

const CONVERTERS: &str = "/v1/producers/ledger/converters";
const MANIFEST: &str = "/v1/producers/ledger/manifest";

/// One payment, in each version's shape.
fn data(major: usize) -> Value {
    match major {
        1 => json!({"payer": "ana", "amount": "12.50", "assetCode": "BRL"}),
        2 => json!({"payer": "ana", "money": {"value": "12.50", "asset": "BRL"}}),
        _ => json!({"payer": "ana", "money": {"cents": 1250, "asset": "BRL"}}),
    }
}

fn payment(id: &str, major: usize) -> Value {
    with(
        event(id),
        json!({"schemaversion": format!("{major}.0.0"), "dataschema": "urn:sent", "data": data(major)}),
    )
}

fn manifest(majors: &[usize]) -> Value {
    let entry = |&major: &usize| {
        let schema = json!({"type": "object", "required": [if major == 1 { "amount" } else { "money" }]});
        json!({"resourceType": "transaction", "eventType": "posted", "schemaVersion": format!("{major}.1.0"),
               "dataSchema": format!("urn:posted:{major}"), "schema": schema, "examples": [data(major)]})
    };
    json!({"version": "1.0.0", "publisher": {"source": "ledger"}, "events": Value::from_iter(majors.iter().map(entry))})
}

fn only(selector: &str) -> Value {
    json!({"types": [format!("transaction.posted{selector}")]})
}

struct Ledger {
    platform: Platform,
    producer: Client,
}

impl Ledger {
    async fn start() -> Self {
        let platform = Platform::on(Setup::new().await.with_javascript()).await;
        Self {
            producer: platform.hub.with_new_key(&["--scope", "producer", "--tenant", "*"]).await,
            platform,
        }
    }

    async fn declare(&self, majors: &[usize]) -> Value {
        self.producer.put(MANIFEST, &manifest(majors)).await.expect(200)["findings"].take()
    }

    async fn put(&self, major: usize, script: &str) -> Reply {
        self.producer.put_script(&format!("{CONVERTERS}/transaction.posted/{major}"), script).await
    }

    async fn ship(&self, major: usize) {
        self.put(major, &example_script(&format!("producer/posted-{major}.js"))).await.expect(200);
    }
}

#[tokio::test]
async fn each_subscriber_gets_every_payment_once_in_its_own_shape() {
    let ledger = Ledger::start().await;
    let merchant = ledger.platform.onboard("acme", json!({})).await;
    let mut subscribers = Vec::new();
    for (selector, shapes) in [("@1", [1, 1, 1]), ("@2", [0, 2, 2]), ("", [1, 2, 3])] {
        let receiver = Receiver::start().await;
        let more = with(only(selector), json!({"delivery": {"ordering": "all"}}));
        subscribers.push((merchant.subscribe(&receiver.url, more).await, receiver, shapes));
    }
    let reader = merchant.subscribe_pull(only("@1")).await;
    for major in 1..=3 {
        ledger.declare(&Vec::from_iter(1..=major)).await;
        if major > 1 {
            ledger.ship(major).await;
        }
        merchant.publish([payment(&format!("sent-as-{major}"), major)]).await;
    }

    for (subscription, receiver, shapes) in &subscribers {
        let expected = Vec::from_iter((1..).zip(*shapes).filter(|(_, shape)| *shape > 0));
        merchant.settled(subscription, "delivered", expected.len()).await;
        assert_eq!(receiver.count(), expected.len());
        for (got, (major, shape)) in receiver.requests().iter().zip(expected) {
            assert_eq!((got.id(), &got.json["data"]), (&*format!("sent-as-{major}"), &data(shape)));
            if shape < major {
                assert_eq!(got.json["schemaversion"], format!("{shape}.1.0"));
                assert_eq!(got.json["dataschema"], format!("urn:posted:{shape}"));
            }
        }
    }
    let (oldest, receiver, _) = &subscribers[0];
    let pulled =
        async |subscription| merchant.pull(subscription, "").await.expect(200)["items"][2]["event"].clone();
    assert_eq!(pulled(&reader).await, receiver.requests()[2].json);
    let preview =
        merchant.post("/v1/subscriptions/preview", json!({"subscription": only("@1")})).await.expect(200);
    assert_eq!(preview["items"][0]["event"], receiver.requests()[2].json);
    let late = merchant.subscribe_pull(only("@1")).await;
    merchant
        .post(&format!("{}/replay", late.path), json!({"since": "2020-01-01T00:00:00Z"}))
        .await
        .expect(202);
    until("the replay is converted", async || pulled(&late).await == receiver.requests()[2].json).await;

    // Dropping the old majors costs nobody anything, and what was sent can be shown under another converter.
    assert_eq!(ledger.declare(&[3]).await, json!([]));
    ledger.put(2, "export const transform = (event) => event").await.expect(200);
    // The dropped major's schema still checks an upload.
    ledger
        .put(3, "export const transform = (event) => ({...event, data: {}})")
        .await
        .problem(422, "version 2");
    assert_eq!(merchant.sent(oldest, 3, "").await.1, receiver.requests()[2].body);
    assert_eq!(merchant.health(oldest).await["state"], "healthy");
    assert!(merchant.try_subscribe(&receiver.url, only("@1")).await.expect(201)["warnings"].is_null());
}

#[tokio::test]
async fn without_a_converter_the_subscriber_and_the_producer_are_both_told() {
    let (ledger, receiver) = (Ledger::start().await, Receiver::start().await);
    let merchant = ledger.platform.onboard("acme", json!({})).await;
    let (old, any) =
        (merchant.subscribe(&receiver.url, only("@1")).await, merchant.subscribe_pull(only("")).await);
    merchant.subscribe_pull(json!({"types": ["transaction.*@1"]})).await;
    let state_is =
        async |state: &str| until(state, async || merchant.health(&old).await["state"] == state).await;

    // With no manifest, the events themselves show it.
    merchant.publish([payment("a", 1)]).await;
    state_is("healthy").await;
    merchant.publish([payment("b", 2)]).await;
    state_is("degraded").await;
    assert_contains(&merchant.health(&old).await["state_reason"], "only in version 2");
    assert_eq!(merchant.health(&any).await["state"], "idle");

    // A producer that sends both versions misses nobody.
    ledger.declare(&[1, 2]).await;
    state_is("healthy").await;
    let findings = ledger.declare(&[2]).await;
    assert_eq!((&findings[0]["severity"], &findings[1]), (&json!("warning"), &Value::Null));
    assert_contains(&findings[0]["message"], "`transaction.posted@1` is dropped, and has 2 subscribers");
    state_is("degraded").await;
    ledger.ship(2).await;
    state_is("healthy").await;
}

#[tokio::test]
async fn jobs_wait_while_a_converter_fails_or_is_missing() {
    let (ledger, receiver) = (Ledger::start().await, Receiver::start().await);
    let (merchant, path) =
        (ledger.platform.onboard("acme", json!({})).await, format!("{CONVERTERS}/transaction.posted/2"));
    merchant.put_script(&path, "").await.problem(403, "shared by all tenants");
    ledger.put(2, "export function transform(event) { throw new Error(event.data.payer) }").await.expect(200);
    let more = with(only("@1"), json!({"delivery": {"retry_schedule": []}}));
    let (subscription, reader) =
        (merchant.subscribe(&receiver.url, more).await, merchant.subscribe_pull(only("@1")).await);
    merchant.publish([payment("a", 2)]).await;

    until("it is held", async || merchant.health(&subscription).await["state"] == "failing").await;
    assert_contains(&merchant.health(&subscription).await["state_reason"], "converter of version 2 fails");
    assert_contains(
        &ledger.producer.get(CONVERTERS).await.expect(200)["items"][0]["last_error"],
        "Error: ana",
    );
    let others = ledger
        .platform
        .hub
        .with_new_key(&["--scope", "producer", "--source", "ledger", "--tenant", "other"])
        .await;
    assert_contains(&others.get(&path).await.expect(200)["last_error"], "another tenant's event");

    ledger.producer.delete(&path).await.expect(204);
    ledger.producer.get(&path).await.problem(404, "converter");
    assert_contains(&merchant.pull(&reader, "").await.expect(200)["blocked"]["error"], "is missing");
    ledger.ship(2).await;
    let got = receiver.events(1).await.remove(0).json;
    assert_eq!(
        (&got["data"], &got["schemaversion"], &got["dataschema"]),
        (&data(1), &json!("1.0.0"), &Value::Null)
    );
}

#[tokio::test]
async fn a_converter_cannot_bring_back_what_the_operator_withholds() {
    let ledger = Ledger::start().await;
    let hide = "export function transform(event, {field}) { delete event.data[field]; return event }";
    ledger.platform.hub.put_script("/admin/plugins/hide", hide).await.expect(200);
    let copy = "export const transform = (event) => ({...event, cpf: 'again', data: {name: event.data.payer, cpf: event.cpf}})";
    ledger.put(2, copy).await.expect(200);
    let rules = |field| json!({"transform": [{"plugin": "hide", "config": {"field": field}}], "withheld_attributes": ["cpf"]});

    // The rule is written for the highest major that the tenant may know of.
    for (tenant, rules, selector, expected) in [
        ("any", rules("payer"), "@1", json!({})),
        ("old", with(rules("cpf"), only("@1")), "", json!({"name": "ana"})),
    ] {
        let merchant = ledger.platform.onboard(tenant, rules).await;
        let reader = merchant.subscribe_pull(only(selector)).await;
        merchant.publish([with(payment("a", 2), json!({"cpf": "123"}))]).await;
        let got = merchant.pull(&reader, "").await.expect(200)["items"][0]["event"].take();
        assert_eq!((&got["data"], &got["cpf"]), (&expected, &Value::Null), "{tenant}");
        assert_eq!(merchant.deliveries(&reader, "").await[0]["event_id"], "a");
    }
}

#[tokio::test]
async fn examples_check_a_converter_and_reach_a_tenant_only_under_its_rules() {
    let (ledger, receiver) = (Ledger::start().await, Receiver::start().await);
    let mut broken = manifest(&[1]);
    broken["events"][0]["examples"] = json!([data(1), data(2)]);
    let refusal = ledger.producer.put(MANIFEST, &broken).await.problem(422, "breaks its schema");
    assert_eq!(refusal["findings"][0]["pointer"], "/events/0/examples/1/amount");

    ledger.declare(&[1, 2]).await;
    ledger
        .put(2, "export const transform = (event) => event")
        .await
        .problem(422, "schema of version 1 at `/amount`");
    ledger
        .put(2, "export const transform = (event) => event.data.no.such")
        .await
        .problem(422, "on example 1");
    ledger.put(2, "export const match = () => true").await.problem(422, "no transform");
    ledger.ship(2).await;

    ledger
        .platform
        .hub
        .put_script("/admin/plugins/hide", "export function transform(e) { delete e.data.payer; return e }")
        .await
        .expect(200);
    let merchant = ledger.platform.onboard("acme", json!({"transform": [{"plugin": "hide"}]})).await;
    let shown = json!({"amount": "12.50", "assetCode": "BRL"});
    assert_eq!(merchant.get("/v1/catalog").await.expect(200)["items"][0]["examples"], json!([shown]));
    let preview =
        merchant.post("/v1/subscriptions/preview", json!({"subscription": only("@1")})).await.expect(200);
    assert_eq!(
        (&preview["items"][0]["example"], &preview["items"][0]["event"]["data"]),
        (&json!(true), &shown)
    );

    let ping = format!("{}/ping", merchant.subscribe(&receiver.url, only("@1")).await.path);
    merchant.post(&ping, json!({"example": "transaction.posted@1"})).await.expect(200);
    assert_eq!(
        (&receiver.requests()[0].json["type"], &receiver.requests()[0].json["data"]),
        (&json!("hub.ping"), &shown)
    );
    merchant.post(&ping, json!({"example": "transaction.posted@7"})).await.problem(422, "no example");
}

#[tokio::test]
async fn an_upload_retries_no_job_that_is_held_for_another_reason() {
    let (ledger, receiver) = (Ledger::start().await, Receiver::start().await);
    let database = &ledger.platform.hub.setup.database;
    ledger
        .platform
        .hub
        .put_script("/admin/plugins/fails", "export function transform() { throw 1 }")
        .await
        .expect(200);
    let merchant = ledger.platform.onboard("acme", json!({"transform": [{"plugin": "fails"}]})).await;
    merchant.subscribe(&receiver.url, json!({})).await;
    merchant.publish([payment("held", 2)]).await;
    until("the job is held", async || database.count("lanes WHERE held_since IS NOT NULL").await == 1).await;

    let before = database.text("SELECT retry_generation FROM lane_tails").await;
    ledger.ship(2).await;
    assert_eq!(database.text("SELECT retry_generation FROM lane_tails").await, before);
}

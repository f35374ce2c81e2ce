//! Sets the scene for each walk through Chromium in `tests/console`.

use std::process::Command;

use axum::{
    Router,
    http::{HeaderMap, StatusCode},
    response::{Html, IntoResponse},
    routing::get,
};
use hub_tests::{plugins::*, *};

const MARKUP: &str = "<img src=x onerror=alert(1)><script>alert(2)</script>";

async fn walk(hub: &Hub, script: &str, arguments: &[&str]) {
    let (key, mut command) =
        (hub.setup.key(&["--scope", "tenant,producer,admin,manage"]).await, python_tool("python"));
    command
        .arg(repository().join("tests/console").join(script))
        .args(arguments)
        .env("HUB", &hub.url)
        .env("KEY", key);
    run(command).await.unwrap_or_else(|report| panic!("{report}"));
}

#[tokio::test]
async fn every_page_works_by_keyboard_on_a_phone_and_for_axe() {
    let kafka = Kafka::start(&[
        TOPIC,
        "lerian.streaming.cards",
        "lerian.streaming.ledger.dlq",
        "lerian.streaming.cards.dlq",
    ]);
    let setup = Setup::new().await.multi_tenant().with_kafka(&kafka);
    // The first hub rejects the records that name no tenant, and the next can take them in.
    let mut strict = setup.start().await;
    let large = Record(
        json!({"topic": TOPIC, "headers": {"ce-specversion": "1.0", "ce-id": MARKUP, "ce-source": "s"}, "value": format!("\"{}\"", "é".repeat(20_000))}),
    );
    let unowned = [1, 2].map(|id| Record::ledger(id).with("ce-tenantid", Value::Null));
    kafka.produce(samples("dead-letters.jsonl").into_iter().chain(unowned).chain([large])).await;
    until("they are rejected", async || setup.database.count("rejected_records").await == 3).await;
    strict.stop().await;
    let hub = setup.with("FALLBACK_TENANT", "default").start().await;

    let receiver = Receiver::that(|got| match got.uri.path() {
        "/mended" => Answer::Status(204),
        _ => Answer::Response((StatusCode::INTERNAL_SERVER_ERROR, MARKUP).into_response()),
    });
    let (receiver, ledger) = (receiver.await, hub.producer("ledger").await);
    ledger.put_wasm("/v1/producers/ledger/validator", &example("described-events")).await.expect(200);
    ledger.put("/v1/producers/ledger/manifest", &sample_manifest("current")).await.expect(200);
    let transfer = |(subject, amount)| {
        let mut event = about(subject);
        event["data"] = json!({"amount": amount, "description": MARKUP});
        event
    };
    hub.publish([("us-1", "9000.00"), ("br-small", "5.00"), ("br-large", "1250.75")].map(transfer)).await;
    let dir = scratch();
    let plugin = dir.path().join("json-filter.wasm");
    std::fs::copy(bundled("json-filter"), &plugin).unwrap();
    walk(&hub, "story.py", &[&receiver.url, plugin.to_str().unwrap(), MARKUP]).await;

    let taken = receiver.events(2).await;
    assert_eq!((taken[1].id(), taken[1].header("x-token")), ("br-large", "header-secret"));
    assert!(hub.process.logged("audit").iter().any(|line| line["resource"].to_string().contains("/recover")));
}

#[tokio::test]
async fn the_editors_lose_nothing_that_is_typed_and_change_nothing_that_is_not() {
    let setup = Setup::new().await.multi_tenant().with_javascript().with_aws(&refusing());
    let setup = setup.with("AWS_HUB_PRINCIPAL_ARN", "arn:aws:iam::210987654321:role/hub");
    let hub = setup.with("SINK_KAFKA_BROKERS", "127.0.0.1:9").start().await;
    walk(&hub, "editing.py", &[&hub.tenant("other").await.key]).await;
}

#[tokio::test]
async fn each_action_is_done_once_and_the_pages_stay_true() {
    let (mut cluster, signal) = (Cluster::start(&[]), Receiver::start().await);
    let hub = Setup::on(cluster.database().await).migrated().await.start().await;
    let stop_postgres = async {
        while signal.count() == 0 {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
        cluster.crash();
    };
    let arguments = [&*signal.url];
    tokio::join!(walk(&hub, "recovering.py", &arguments), stop_postgres);
}

#[tokio::test]
async fn the_portal_works_in_a_frame_on_the_platforms_site_alone() {
    let cookie = async |headers: HeaderMap| headers.get("cookie").map_or("none", |_| "some");
    let site = Router::new()
        .route("/", get(Html("<h1>Platform</h1>")))
        .route("/set-cookie", get(([("set-cookie", "a=1; Secure; SameSite=None")], "set")))
        .route("/cookie", get(cookie));
    let third_party = serve(site).await;
    let [platform, stranger] =
        ["localhost", "stranger.localhost"].map(|host| third_party.replace("127.0.0.1", host));
    // One replica makes the links, and another serves them.
    let setup = Setup::new().await.multi_tenant().with("PORTAL_TITLE", "Acme <Pay>");
    let setup =
        setup.with("PORTAL_FRAME_ANCESTORS", format!("https://example.com, {}/", platform.to_uppercase()));
    let other = setup.start().await;
    let hub = setup.with("PUBLIC_URL", format!("{}/", other.url)).start().await;
    walk(&hub, "portal.py", &[&platform, &stranger, &third_party]).await;
}

async fn declare(hub: &Hub, source: &str, (resource, event): (&str, &str), schema: Value, example: Value) {
    let entry = json!({
        "resourceType": resource, "eventType": event, "schemaVersion": "1.0.0", "schema": schema, "examples": [example],
    });
    let manifest =
        json!({"version": "1.0.0", "publisher": {"source": source}, "topic": TOPIC, "events": [entry]});
    hub.producer(source).await.put(&format!("/v1/producers/{source}/manifest"), &manifest).await.expect(200);
}

fn node(script: &str, argument: &str) -> Command {
    let mut command = Command::new("node");
    command.arg(repository().join("tests/console").join(script)).arg(argument);
    command
}

#[tokio::test]
async fn a_merchant_gets_a_first_event_from_the_catalog_alone() {
    let (hub, dir) = (Setup::new().await.multi_tenant().with_javascript().start().await, scratch());
    for name in ["json-filter", "redact", "template"] {
        hub.put_wasm(&format!("/admin/plugins/{name}"), &bundled(name)).await.expect(200);
    }
    let schema = json!({"required": ["amount"], "properties": {"amount": {"type": "string", "description": "What was paid"}}});
    declare(&hub, "ledger", ("transaction", "posted"), schema, json!({"amount": "25.00", "pin": 1})).await;
    declare(
        &hub,
        "cards",
        ("card", "charged"),
        json!({}),
        json!({"amount": "30.00", "last4": "0001", "tags": ["a"]}),
    )
    .await;
    let script = dir.path().join("mine.js");
    std::fs::write(&script, "export const transform = (event) => event").unwrap();
    walk(&hub, "merchant.py", &[script.to_str().unwrap()]).await;
}

#[tokio::test]
async fn asyncapis_own_parser_accepts_the_catalog() {
    let (hub, dir) = (Hub::start().await, scratch());
    let tree = json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema", "$id": "urn:tree", "type": "object",
        "$defs": {"leg": {"properties": {"id": {"type": "string"}, "legs": {"type": "array", "items": {"$ref": "#/$defs/leg"}}}}},
        "properties": {"first": {"$ref": "#/$defs/leg"}, "pair": {"prefixItems": [{"type": "string"}], "items": false}},
    });
    declare(
        &hub,
        "ledger",
        ("transaction", "posted"),
        tree,
        json!({"first": {"legs": [{"id": "a"}]}, "pair": ["x"]}),
    )
    .await;
    let old = json!({"$schema": "http://json-schema.org/draft-04/schema#", "type": "number", "minimum": 0, "exclusiveMinimum": true});
    declare(&hub, "cards", ("card", "charged"), old, json!(1.5)).await;
    let file = dir.path().join("asyncapi.json");
    std::fs::write(&file, hub.get("/v1/catalog/asyncapi").await.text).unwrap();
    let names =
        run(node("asyncapi.js", file.to_str().unwrap())).await.unwrap_or_else(|report| panic!("{report}"));
    assert_eq!(names.trim(), "card.charged@1 transaction.posted@1");
}

#[tokio::test]
async fn staff_sign_in_with_their_companys_provider() {
    let address = format!("127.0.0.1:{}", free_port());
    let provider = Process::start(node("provider.js", &format!("http://{address}/console/sign-in/oidc")));
    let setup = Setup::new()
        .await
        .multi_tenant()
        .with("HTTP_LISTEN_ADDR", &address)
        .with("PUBLIC_URL", format!("http://{address}"));
    let setup = setup.with("OIDC_ISSUER", provider.printed("issuer ").await).with("OIDC_CLIENT_ID", "hub");
    let setup = setup
        .with("OIDC_CLIENT_SECRET", "a secret: with + and %")
        .with("OIDC_SCOPES", "sre=admin, platform=admin+manage");
    let hub = setup.start().await;
    walk(&hub, "staff.py", &[]).await;
    assert!(!hub.process.output().contains("code="));
}

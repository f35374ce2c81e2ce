//! Sets the scene for each walk through Chromium in `tests/console`.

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

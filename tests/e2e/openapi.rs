//! The OpenAPI document and its reference page.

use hub_tests::{plugins::*, *};

#[tokio::test]
async fn schemathesis_finds_no_server_error_and_no_response_outside_the_schema() {
    let receiver = Receiver::start().await;
    let setup = Setup::new().await.with("PULL_RATE", 100_000).with_aws(&receiver.url);
    let hub = setup.with("AWS_HUB_PRINCIPAL_ARN", "arn:aws:iam::123456789012:role/hub").start().await;
    let key = hub.setup.key(&["--scope", "tenant,producer,admin,manage", "--source", "ledger"]).await;
    hub.with_key(&key).put("/v1/producers/ledger/manifest", &sample_manifest("current")).await.expect(200);
    hub.upload("bad", &misbehaving()).await;
    let plugins = json!({"match": [{"plugin": "bad"}]});
    let (push, pull) =
        (hub.subscribe(&receiver.url, plugins.clone()).await, hub.subscribe_pull(plugins).await);
    hub.publish(["good", "skip", "remember", "panic"].map(about)).await;

    let (dir, id) =
        (scratch(), |subscription: &Subscription| subscription.path.rsplit('/').next().unwrap().to_owned());
    let checks =
        "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance";
    let mut command = python_tool("schemathesis");
    command
        .args([
            "run",
            &format!("{}/openapi.json", hub.url),
            "--header",
            &format!("Authorization: Bearer {key}"),
        ])
        .args(["--checks", checks, "--phases", "examples,coverage,fuzzing", "--seed", "1", "--no-color"])
        .args(["--max-examples", &std::env::var("SCHEMATHESIS_EXAMPLES").unwrap_or("10".into())])
        .args(["--suppress-health-check", "all", "--generation-database", "none"])
        .envs([("RECEIVER", receiver.url.clone()), ("PUSH", id(&push)), ("PULL", id(&pull))])
        .env("SCHEMATHESIS_HOOKS", repository().join("tests/openapi/hooks.py"))
        .current_dir(dir.path());
    let report = run(command).await.unwrap_or_else(|report| panic!("{report}"));
    println!("{report}");
    // A subscription that it went on to delete keeps its row.
    let created = hub.setup.database.count("subscriptions").await;
    assert!(created > 2, "it got no further than the refusals: {report}");
    assert!(!hub.process.output().contains("panicked"));
}

#[tokio::test]
async fn the_reference_page_has_every_route_and_loads_nothing() {
    let hub = Hub::start().await;
    let (document, page) = (hub.with_key("").get("/openapi.json").await.expect(200), hub.get("/docs/").await);
    assert_eq!(document["openapi"], "3.1.0");
    let mut names = std::collections::BTreeSet::new();
    for (path, item) in document["paths"].as_object().unwrap() {
        for (method, operation) in item.as_object().unwrap() {
            assert_contains(&page.text, &format!("{} {path}", method.to_uppercase()));
            assert!(names.insert(operation["operationId"].as_str().unwrap()), "{method} {path}");
        }
    }
    assert!(names.contains("listPlugins") && document["paths"]["/v1/plugins"].is_object());
    for reference in document.to_string().split("\"$ref\":\"#").skip(1) {
        let pointer = reference.split('"').next().unwrap();
        assert!(document.pointer(pointer).is_some(), "{pointer} is not defined");
    }
    assert!(!page.text.contains("<script") && !page.text.contains(" src=") && !page.text.contains("<link"));

    let hidden = hub.setup.clone().with("SWAGGER_ENABLED", false).start().await;
    hidden.get("/docs").await.expect(404);
    hidden.get("/openapi.json").await.expect(200);
}

#[tokio::test]
async fn generated_clients_build_with_no_warning_and_use_every_kind_of_subscription() {
    let receiver = Receiver::start().await;
    let hub =
        Setup::new().await.with_aws(&receiver.url).with("SINK_KAFKA_BROKERS", "127.0.0.1:9").start().await;
    // Inside the checkout, where Node finds its libraries.
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    std::fs::write(dir.path().join("openapi.json"), hub.get("/openapi.json").await.text).unwrap();
    for name in ["use.py", "use.ts"] {
        std::fs::copy(repository().join("tests/clients").join(name), dir.path().join(name)).unwrap();
    }
    std::fs::write(dir.path().join("package.json"), r#"{"type": "module"}"#).unwrap();
    let using = format!("{} {} {} {}", hub.url, hub.key, receiver.url, example("large-transfers").display());
    for (mut command, arguments) in [
        (
            python_tool("openapi-python-client"),
            "generate --path openapi.json --meta none --output-path hub --fail-on-warning".into(),
        ),
        (python_tool("python"), format!("use.py {using}")),
        (
            node_tool("openapi-typescript"),
            "openapi.json --output api.d.ts --default-non-nullable=false".into(),
        ),
        (
            node_tool("tsc"),
            "--strict --target es2022 --module nodenext --types node --skipLibCheck use.ts".into(),
        ),
        (std::process::Command::new("node"), format!("use.js {using}")),
    ] {
        command.args(arguments.split(' ')).current_dir(dir.path());
        let printed = run(command).await.unwrap_or_else(|report| panic!("{arguments}: {report}"));
        assert!(!printed.to_lowercase().contains("warn"), "{printed}");
    }
}

//! Pushed manifests, their validators, and the schemas in them.

use std::process::Command;

use hub_tests::{plugins::*, *};

const LEDGER: &str = "/v1/producers/ledger/manifest";

fn manifest(events: Value) -> Value {
    json!({"version": "1.0.0", "publisher": {"source": "ledger"}, "events": events})
}

fn posted(schema: Value) -> Value {
    manifest(json!([{"resourceType": "transaction", "eventType": "posted", "schema": schema}]))
}

#[tokio::test]
async fn the_example_pipeline_is_refused_by_its_own_validator_while_deliveries_go_on() {
    let (hub, receiver, dir) =
        (Hub::start().await, Receiver::start().await, repository().join("examples/producer"));
    let producer = hub.producer("ledger").await;
    let push = async |manifest: &str| {
        let mut command = Command::new(dir.join("push"));
        command.arg("ledger").arg(dir.join(manifest)).arg(example("described-events"));
        command.envs([
            ("STREAMING_HUB_URL", &*hub.url),
            ("STREAMING_HUB_API_KEY", &producer.key),
            ("no_proxy", "*"),
        ]);
        run(command).await
    };
    push("manifest.json").await.unwrap();
    hub.subscribe(&receiver.url, json!({"types": ["transaction.posted@1"]})).await;
    let before = hub.list("/v1/catalog?").await;
    assert_eq!(before.len(), 2);

    let refusal = push("breaking-manifest.json").await.unwrap_err();
    assert_contains(&refusal, r#"transaction.posted@1 no longer requires \"amount\""#);
    assert_contains(&refusal, "balance.changed@1 is gone");
    assert_eq!(hub.list("/v1/catalog?").await, before);
    producer.publish([event("after")]).await;
    receiver.events(1).await;
}

#[tokio::test]
async fn the_operators_validators_come_first_and_one_that_fails_refuses() {
    let hub = Setup::new().await.with("MANIFEST_VALIDATORS", " Compatibility").start().await;
    let (ledger, mut manifest) = (hub.producer("ledger").await, sample_manifest("current"));
    ledger.put(LEDGER, &manifest).await.problem(422, "the operator has no such plugin");
    hub.put_wasm("/admin/plugins/compatibility", &bundled("compatibility")).await.expect(200);
    let validator = "/v1/producers/ledger/validator";
    ledger.put_wasm(validator, &bundled("redact")).await.problem(422, "no validate hook");
    let uploaded = ledger.put_wasm(validator, &example("described-events")).await.expect(200);
    assert_eq!(ledger.get(validator).await.expect(200), uploaded);

    let tried = ledger.put(&format!("{LEDGER}?dry_run=TRUE"), &manifest).await.expect(200);
    assert_eq!(
        (&tried["findings"][0]["severity"], &tried["findings"][0]["pointer"]),
        (&json!("warning"), &json!("/events/3"))
    );
    assert!(hub.catalog().await.is_empty());
    ledger.put(LEDGER, &manifest).await.expect(200);
    assert_eq!(ledger.get(LEDGER).await.expect(200)["manifest"], manifest);

    let mut shorter = manifest.clone();
    shorter["events"].as_array_mut().unwrap().remove(0);
    let refused = ledger.put(LEDGER, &shorter).await.problem(422, "account.created");
    let errors =
        refused["findings"].as_array().unwrap().iter().filter(|finding| finding["severity"] == "error");
    assert_eq!(
        Vec::from_iter(errors.map(|finding| &finding["check"])),
        ["operator:compatibility", "producer"]
    );
    assert_eq!(hub.list("/admin/producers?").await[0]["status"], "refused");

    ledger.delete(validator).await.expect(204);
    manifest["events"][0]["deprecated"] = true.into();
    ledger.put(LEDGER, &manifest).await.expect(200);
    ledger.put(LEDGER, &shorter).await.expect(200);
    assert_eq!(
        hub.catalog().await,
        ["ledger balance.changed@1", "ledger transaction.posted@1", "ledger transaction.posted@2"]
    );
}

#[tokio::test]
async fn only_a_sources_own_key_speaks_for_it_and_bad_manifests_name_their_fault() {
    let hub = Hub::start().await;
    let (ledger, good) = (hub.producer("ledger").await, sample_manifest("current"));
    hub.put(LEDGER, &good).await.problem(403, "--source ledger");
    hub.producer("cards").await.put(LEDGER, &good).await.problem(403, "only for the source cards");
    let anyone = hub.with_key(&hub.setup.key(&["--scope", "producer", "--tenant", "*"]).await);
    anyone.put("/v1/producers/cards/manifest", &good).await.problem(422, "is of the source `ledger`");
    let twice = json!({"resourceType": "a", "eventType": "b"});
    for (bad, pointer, cause) in [
        (manifest(json!([{"resourceType": "a"}])), "/events/0", "eventType"),
        (manifest(json!([twice, twice])), "/events/1", "declared twice"),
        (posted(json!({"type": "text"})), "/events/0/schema/type", "not valid"),
        (
            posted(json!({"$ref": format!("{}/schema.json", refusing())})),
            "/events/0/schema",
            "none is fetched",
        ),
    ] {
        assert_eq!(ledger.put(LEDGER, &bad).await.problem(422, cause)["findings"][0]["pointer"], pointer);
    }
    let send = async |body: String| ledger.send(reqwest::Method::PUT, LEDGER, "application/json", body).await;
    send("{".into()).await.problem(422, "malformed JSON");
    send(" ".repeat(5 << 20)).await.problem(413, "a manifest");
    ledger.get(LEDGER).await.expect(404);
}

#[tokio::test]
async fn a_type_that_the_catalog_lacks_is_saved_with_the_nearest_name() {
    let hub = Hub::start().await;
    let save = async |kind| hub.try_subscribe(&refusing(), json!({"types": [kind]})).await.expect(201);
    assert_eq!(save("transaction.postd").await["warnings"], Value::Null);
    hub.producer("ledger").await.put(LEDGER, &sample_manifest("current")).await.expect(200);
    let saved = save("transaction.postd").await;
    assert_contains(&saved["warnings"][0], "the nearest is `transaction.posted`");
    let path = format!("/v1/subscriptions/{}", saved["id"].as_str().unwrap());
    assert_eq!(hub.patch(&path, json!({"types": ["balance.*"]})).await.expect(200)["warnings"], Value::Null);
    assert_contains(
        &hub.patch(&path, json!({"types": ["statement.render"]})).await.expect(200)["warnings"],
        "not in the catalog",
    );
}

#[tokio::test]
async fn an_event_that_breaks_its_schema_is_observed_or_rejected_and_can_be_taken_in_once_mended() {
    let (kafka, receiver) = (Kafka::start(&[TOPIC]), Receiver::start().await);
    let setup = Setup::new().await;
    let hub = setup.clone().with_kafka(&kafka).with("SCHEMA_VALIDATION", "enforce").start().await;
    let ledger = hub.producer("ledger").await;
    hub.subscribe(&receiver.url, json!({})).await;
    ledger.put(LEDGER, &posted(json!({"properties": {"amount": {"type": "number"}}}))).await.expect(200);

    assert_eq!(
        Reply::to(hub.batch([event("http")])).await.problem(422, "`/amount`")["field"],
        "[0].data/amount"
    );
    kafka.produce([Record::ledger("bad"), Record::ledger("next major").with("ce-schemaversion", "2")]).await;
    assert_eq!(receiver.events(1).await[0].id(), "next major");
    let rejected = eventually("it is rejected", async || hub.list("/admin/rejected?").await.pop()).await;
    assert_contains(&rejected["reason"], "`/amount`");

    for (mode, is_logged) in [("observe", true), ("off", false)] {
        let mut lenient = setup.clone().with("SCHEMA_VALIDATION", mode).start().await;
        lenient.publish([event(mode)]).await;
        lenient.stop().await;
        lenient.process.printed("telemetry").await;
        assert_eq!(lenient.process.logged("breaks its schema").len(), usize::from(is_logged));
    }

    let again = format!("/admin/rejected/{}/reingest", rejected["id"]);
    hub.post(&again, json!({})).await.problem(422, "still rejected");
    ledger.put(LEDGER, &posted(json!({"properties": {"amount": {"type": "string"}}}))).await.expect(200);
    assert_eq!(hub.post(&again, json!({})).await.expect(202)["accepted"], 1);
    assert!(receiver.events(4).await.iter().any(|got| got.id() == "bad"));
    hub.post(&again, json!({})).await.expect(404);
}

//! Plugins on subscriptions: uploads, pinning, and the bundled ones at work.

use hub_tests::{plugins::*, *};
use reqwest::Method;

fn transfer(id: &str, data: &str) -> String {
    format!(
        r#"{{"specversion": "1.0", "id": "{id}", "source": "ledger", "type": "transaction.posted", "data": {data}}}"#
    )
}

async fn publish(client: &Client, event: String) {
    client.send(Method::POST, "/v1/events", "application/cloudevents+json", event).await.expect(202);
}

#[tokio::test]
async fn the_bundled_plugins_filter_redact_and_reshape() {
    let dir = scratch();
    for name in ["json-filter", "redact", "template"] {
        std::fs::copy(bundled(name), dir.path().join(format!("{name}.wasm"))).unwrap();
    }
    std::fs::write(dir.path().join("README"), "not a plugin").unwrap();
    let hub = Setup::new().await.with("PLUGIN_DIR", dir.path().display()).start().await;
    let listed = hub.list("/v1/plugins?limit=2").await;
    assert_eq!(
        Vec::from_iter(listed.iter().map(|plugin| &plugin["name"])),
        ["json-filter", "redact", "template"]
    );
    hub.delete("/admin/plugins/redact").await.problem(409, "PLUGIN_DIR");
    hub.delete("/v1/plugins/redact").await.problem(404, "plugin");

    let (redacted, chat) = (Receiver::start().await, Receiver::start().await);
    let large =
        json!([{"plugin": " JSON-Filter", "config": {"all": [{"pointer": "/amount", "gte": "1000.00"}]}}]);
    let redact =
        json!([{"plugin": "redact", "config": {"remove": ["/description", "/operations/*/balance"]}}]);
    let subscription = hub.subscribe(&redacted.url, json!({"match": large, "transform": redact})).await;
    let template = json!([{"plugin": "template", "config": {"json": {"text": "{{/amount}} arrived"}}}]);
    hub.subscribe(&chat.url, json!({"match": large, "transform": template, "sink": {"format": "binary"}}))
        .await;

    let data = r#"{"amount":"1000.00","description":"x","n":12345678901234567890.10,"operations":[{"balance":1,"id":2}]}"#;
    publish(&hub, transfer("small", r#"{"amount": "999.999999999999999999"}"#)).await;
    publish(&hub, transfer("large", data)).await;
    let got = redacted.events(1).await.remove(0);
    let kept = r#""data":{"amount":"1000.00","n":12345678901234567890.10,"operations":[{"id":2}]}"#;
    assert_contains(String::from_utf8_lossy(&got.body), kept);
    assert!(got.is_signed_by(&subscription.secret));
    assert_eq!(chat.events(1).await[0].json, json!({"text": "1000.00 arrived"}));
    assert_eq!(hub.settled(&subscription, "skipped", 1).await[0]["event_id"], "small");

    for (document, field, why) in [
        (json!({"match": [{"plugin": "nothing"}]}), "match[0].plugin", "no plugin `nothing`"),
        (json!({"match": redact}), "match[0].plugin", "no match hook"),
        (
            json!({"transform": [redact[0], {"plugin": "redact", "config": {"remov": []}}]}),
            "transform[1].config",
            "remov",
        ),
        (json!({"match": vec![&large[0]; 9]}), "match", "8 plugins at most"),
    ] {
        assert_eq!(hub.try_subscribe(&chat.url, document.clone()).await.problem(422, why)["field"], field);
        hub.patch(&subscription.path, document).await.problem(422, why);
    }
}

#[tokio::test]
async fn a_pinned_module_outlives_new_uploads_and_restarts_and_a_fix_loses_nothing() {
    let setup = Setup::new().await;
    let (api, receiver) = (setup.clone().with("ROLE", "ingest").start().await, Receiver::start().await);
    let first = api.upload("mine", &misbehaving()).await;
    let document =
        json!({"match": [{"plugin": "mine"}], "delivery": {"ordering": "none", "retry_schedule": ["24h"]}});
    let subscription = api.subscribe(&receiver.url, document).await;
    let second = api.upload("mine", &example("large-transfers")).await;
    assert_ne!(first, second);
    assert_eq!(api.get("/v1/plugins/mine").await.expect(200)["digest"], second);
    api.delete("/v1/plugins/mine").await.problem(409, "a subscription or");

    // Sending the subscription back as it is keeps its pin.
    let current = api.get(&subscription.path).await.expect(200);
    assert_eq!(api.patch(&subscription.path, current).await.expect(200)["match"][0]["digest"], first);

    for (count, subject) in [(1, "fine"), (2, "also fine")] {
        let mut sender = setup.clone().with("ROLE", "delivery").start().await;
        let (mut good, mut bad) = (event(subject), event(format!("panic {count}")));
        (good["subject"], bad["subject"]) = (subject.into(), "panic".into());
        api.publish([bad, good]).await;
        receiver.events(count).await;
        api.settled(&subscription, "retrying", count).await;
        sender.stop().await;
    }

    let _sender = setup.clone().with("ROLE", "delivery").start().await;
    let fixed = json!({"match": [{"plugin": "mine", "config": {"minimum": "1"}}]});
    assert_eq!(api.patch(&subscription.path, fixed).await.expect(200)["match"][0]["digest"], second);
    receiver.events(4).await;
    let history = api.settled(&subscription, "delivered", 4).await;
    assert_contains(&history[3]["attempts"][0]["error"], "the vault is on fire");
    assert_eq!(history[3]["attempts"][1]["status_code"], 204);

    api.delete(&subscription.path).await.expect(204);
    api.delete("/v1/plugins/mine").await.expect(204);
    api.get("/v1/plugins/mine").await.problem(404, "plugin");
}

#[tokio::test]
async fn a_tenant_uses_its_own_plugins_and_the_operators_and_nobody_elses() {
    let hub = Setup::new().await.multi_tenant().with("MAX_PLUGINS", 2).start().await;
    let (a, b, url) = (hub.tenant("a").await, hub.tenant("b").await, &refusing());
    let private = a.upload("private", &misbehaving()).await;
    b.get("/v1/plugins/private").await.problem(404, "plugin");
    b.delete("/v1/plugins/private").await.problem(404, "plugin");
    assert!(b.list("/v1/plugins?").await.is_empty());

    a.put_wasm("/admin/plugins/shared", &misbehaving()).await.problem(403, "admin");
    let shared = hub.put_wasm("/admin/plugins/shared", &example("large-transfers")).await.expect(200);
    let link = |name, digest: Option<&str>| json!({"match": [{"plugin": name, "digest": digest, "config": {"minimum": "1"}}]});
    b.try_subscribe(url, link("private", Some(&private))).await.problem(422, "no such upload");
    b.try_subscribe(url, link("shared", Some(&private))).await.problem(422, "no such upload");
    assert_eq!(
        b.try_subscribe(url, link("shared", None)).await.expect(201)["match"][0]["digest"],
        shared["digest"]
    );
    hub.delete("/admin/plugins/shared").await.problem(409, "a subscription or");

    a.upload("shared", &misbehaving()).await;
    let own = a.try_subscribe(url, json!({"match": [{"plugin": "shared"}]})).await.expect(201);
    assert_eq!(own["match"][0]["digest"], private);
    a.put_wasm("/v1/plugins/third", &misbehaving()).await.problem(422, "2 plugins");
    b.put_wasm("/v1/plugins/a%20b", &misbehaving()).await.problem(422, "name");
}

#[tokio::test]
async fn compiled_code_is_kept_for_the_next_process_and_a_damaged_file_is_replaced() {
    let (dir, wasm) = (scratch(), example("large-transfers"));
    let setup = Setup::new().await.with("PLUGIN_CODE_DIR", dir.path().display());
    let hasty = setup.clone().with("PLUGIN_COMPILE_TIMEOUT", "10ms");
    hasty.start().await.put_wasm("/v1/plugins/p", &wasm).await.problem(422, "to compile");
    setup.start().await.upload("p", &wasm).await;
    let kept = std::fs::read_dir(dir.path()).unwrap().next().unwrap().unwrap().path();
    std::fs::write(kept, "damaged").unwrap();
    setup.start().await.upload("p", &wasm).await;
    hasty.start().await.upload("p", &wasm).await;
}

//! Scripts on subscriptions.

use hub_tests::{plugins::*, *};
use reqwest::Method;

use super::tried;

const LARGE: &str = r#"
export function checkConfig(config) { if (!config.least) throw new Error("least is required") }
export function match(event, config) { return new Decimal(event.data.amount).gte(config.least) }
export function transform(event) {
  console.log("removing", {from: event.id}, new Decimal("1.10"));
  delete event.data.pin;
  event.data.fee = new Decimal(event.data.amount).mul("0.015").round(2);
  return event;
}"#;

#[tokio::test]
async fn a_script_matches_and_transforms_and_money_stays_exact() {
    let setup = Setup::new().await.with_javascript();
    let (api, receiver) = (setup.clone().with("ROLE", "ingest").start().await, Receiver::start().await);
    let uploaded = api.put_script("/v1/plugins/large", LARGE).await.expect(200);
    assert_eq!(
        (&uploaded["hooks"], &uploaded["language"]),
        (&json!(["match", "transform"]), &json!("javascript"))
    );
    let digest = hex::encode(ring::digest::digest(&ring::digest::SHA256, LARGE.as_bytes()));
    assert_eq!(uploaded["digest"], format!("sha256:{digest}"));
    assert_eq!(api.get("/v1/plugins/large/source").await.text, LARGE);

    api.try_subscribe(&receiver.url, json!({"match": [{"plugin": "large"}]}))
        .await
        .problem(422, "least is required");
    let chain = json!([{"plugin": "large", "config": {"least": "1000.00"}}]);
    let document = json!({"match": chain, "transform": chain, "sink": {"format": "data"}});
    let subscription = api.subscribe(&receiver.url, document).await;
    let kept =
        r#""z":1.10,"10":123456789012345678901234567890,"2":{ "a" : [1e2, "\u00e9"] },"amount":1234.50"#;
    for (id, data) in [
        ("small", r#""amount":999.999999999999999999"#),
        ("large", &format!(r#""pin":1,{kept}"#)),
        ("odd", ""),
    ] {
        let event =
            format!(r#"{{"specversion":"1.0","id":"{id}","source":"s","type":"t","data":{{{data}}}}}"#);
        api.send(Method::POST, "/v1/events", "application/cloudevents+json", event).await.expect(202);
    }

    // A replica that has only the text from Postgres sends them. One with no engine cannot, and spends no retry.
    let mut without = setup.clone().with("PLUGIN_DIR", "").with("ROLE", "delivery").start().await;
    until("it says why", async || without.process.output().contains("javascript-engine.wasm")).await;
    without.stop().await;
    let _sender = setup.clone().with("ROLE", "delivery").start().await;
    assert_eq!(receiver.events(1).await[0].body, format!(r#"{{{kept},"fee":18.52}}"#).as_bytes());
    let attempts = &api.settled(&subscription, "delivered", 1).await[0]["attempts"];
    assert_eq!(attempts[0]["log"], "removing {\"from\":\"large\"} 1.10\n");
    assert_eq!(api.settled(&subscription, "skipped", 1).await[0]["event_id"], "small");
    let error = &api.settled(&subscription, "retrying", 1).await[0]["attempts"][0]["error"];
    assert_contains(error, "TypeError: undefined is not a decimal number");
    assert_contains(error, "at match (script.js:3:");
}

#[tokio::test]
async fn text_binary_and_large_data_pass_through() {
    let (hub, receiver) = (Setup::new().await.with_javascript().start().await, Receiver::start().await);
    let script = r#"export async function transform(event) {
        if (event.id === "text") event.data = event.data.toUpperCase();
        if (event.id === "binary") event.data_base64 = Uint8Array.fromBase64(event.data_base64).reverse().toBase64();
        if (event.id === "large") delete event.data.pin;
        return event;
    }"#;
    hub.put_script("/v1/plugins/any", script).await.expect(200);
    hub.subscribe(&receiver.url, json!({"transform": [{"plugin": "any"}], "sink": {"format": "binary"}}))
        .await;
    let entry =
        r#"{"id":"0193a1b2-c3d4","amount":1234.50,"asset":"BRL","balance":{"available":1.10,"held":0}}"#;
    let entries = format!("\"entries\":[{}]}}", vec![entry; ((1 << 20) - 32) / (entry.len() + 1)].join(","));
    let (large, redacted) = (format!("{{\"pin\":1,{entries}"), format!("{{{entries}"));
    let cases: [(&str, &str, &[u8], &[u8]); 6] = [
        ("text", "text/plain", "pão".as_bytes(), "PÃO".as_bytes()),
        ("binary", "application/octet-stream", &[0, 255, 7], &[7, 255, 0]),
        ("spaces", "application/json", b" [1.0, 2]\n", b" [1.0, 2]\n"),
        ("broken", "application/json", b"{not JSON", b"{not JSON"),
        ("none", "application/json", b"", b""),
        ("large", "application/json", large.as_bytes(), redacted.as_bytes()),
    ];
    for (at, (id, kind, data, expected)) in cases.into_iter().enumerate() {
        let request =
            hub.request(Method::POST, "/v1/events").header("content-type", kind).body(data.to_vec());
        let attributes = [("ce-specversion", "1.0"), ("ce-id", id), ("ce-source", "s"), ("ce-type", "t")];
        Reply::to(attributes.iter().fold(request, |request, (name, value)| request.header(*name, *value)))
            .await
            .expect(202);
        assert!(receiver.events(at + 1).await[at].body == expected, "{id}");
    }

    for (script, why) in [
        (
            "export const transform = event => ({...event, tenantid: 'other'})",
            "`tenantid` may not be changed",
        ),
        (
            "export function transform(event) { delete event.data }",
            "must return the event, and returned nothing",
        ),
        ("export const transform = event => ({...event, data: 1 / 0})", "NaN or Infinity"),
        ("export function transform() { throw {code: 5} }", r#"{\"code\":5}"#),
    ] {
        assert_contains(&tried(&hub, "transform", script, event(1)).await["error"], why);
    }
    let truthy = tried(&hub, "match", "export const match = event => event.id", event(1)).await;
    assert_contains(&truthy["error"], "must return true or false, and returned a string");
}

#[tokio::test]
async fn a_tenant_uses_the_operators_scripts_and_reads_only_its_own() {
    let dir = scratch();
    std::fs::copy(bundled("javascript-engine"), dir.path().join("javascript-engine.wasm")).unwrap();
    std::fs::write(dir.path().join("Shared.JS"), LARGE).unwrap();
    let setup = Setup::new().await.multi_tenant().with_javascript();
    let hub = setup.with("PLUGIN_DIR", dir.path().display()).start().await;
    let (a, b) = (hub.tenant("a").await, hub.tenant("b").await);
    assert_eq!(Vec::from_iter(a.list("/v1/plugins?").await.iter().map(|plugin| &plugin["name"])), ["shared"]);
    assert_eq!(hub.get("/admin/plugins/shared/source").await.text, LARGE);
    a.get("/v1/plugins/shared/source").await.problem(404, "script");

    let (first, second) = ("export const match = () => true", "export const match = () => false");
    let digest = a.put_script("/v1/plugins/mine", first).await.expect(200)["digest"].take();
    a.put_script("/v1/plugins/mine", second).await.expect(200);
    let earlier = format!("/v1/plugins/mine/source?digest={}", digest.as_str().unwrap());
    assert_eq!([a.get("/v1/plugins/mine/source").await.text, a.get(&earlier).await.text], [second, first]);
    b.get(&earlier).await.problem(404, "script");

    // A script as text is for previews alone, and opens no way to another's upload.
    let preview = async |links: Value| {
        b.post("/v1/subscriptions/preview", json!({"subscription": {"match": links}})).await
    };
    preview(json!([{"script": second}, {"plugin": "script", "digest": digest}]))
        .await
        .problem(422, "no such upload");
    preview(json!([{"script": first, "plugin": "shared"}])).await.problem(422, "beside `plugin`");
    let refusal = preview(json!([{"script": "export const transform = e => e"}]))
        .await
        .problem(422, "exports no `match`");
    assert_eq!(refusal["field"], "subscription.match[0].script");
    b.try_subscribe(&refusing(), json!({"match": [{"script": first}]})).await.problem(422, "script");
}

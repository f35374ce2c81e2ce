//! Scripts that are wrong, or that would take more than their share.

use hub_tests::*;
use reqwest::Method;

use super::tried;

#[tokio::test]
async fn a_script_that_cannot_load_is_refused_with_the_reason() {
    let hub = Setup::new().await.with_javascript().start().await;
    for (script, why) in [
        (
            "\nexport function match() {\n  return 1 +* 2\n}",
            "SyntaxError: unexpected token in expression: '*' at line 3, column 13",
        ),
        ("", "exports no hook"),
        ("export const match = true", "exports no hook"),
        ("import fs from 'node:fs'", "bundle it"),
        ("throw new Error('too early')", "too early"),
        ("await new Promise(() => {})", "never settles"),
    ] {
        hub.put_script("/v1/plugins/p", script).await.problem(422, why);
    }
    hub.send(Method::PUT, "/v1/plugins/p", "application/wasm", vec![255, 254]).await.problem(422, "UTF-8");
    assert!(hub.list("/v1/plugins?").await.is_empty());
    hub.put_script("/v1/plugins/p", "\u{feff}// ação\r\nexport const match = () => true\r\n")
        .await
        .expect(200);
}

#[tokio::test]
async fn each_runaway_ends_with_its_cause() {
    // Fuel ends these, however busy the machine is.
    let setup = Setup::new().await.with("PLUGIN_FUEL", 200_000_000);
    let hub = setup.with_javascript().start().await;
    for (body, why) in [
        ("for (;;) try { for (;;); } catch {}", "units of fuel"),
        ("return /^(a+)+$/.test('a'.repeat(64) + 'b')", "units of fuel"),
        ("for (;;) await null", "units of fuel"),
        ("return match()", "stack"),
        ("return JSON.parse('['.repeat(1e6))", "stack"),
        ("return new ArrayBuffer(1e9)", "bytes of memory"),
        ("return new Promise(() => {})", "a promise that never settles"),
        ("throw 'plain text'", "plain text"),
        ("for (;;) console.log('x'.repeat(1e5))", "flooded its log"),
    ] {
        let keyword = if body.contains("await") { "async " } else { "" };
        let trial =
            tried(&hub, "match", &format!("export {keyword}function match() {{ {body} }}"), event(1)).await;
        assert_contains(&trial["error"], why);
    }
}

#[tokio::test]
async fn nothing_passes_between_calls_and_a_spinning_script_delays_only_its_tenant() {
    let hub = Setup::new().await.multi_tenant().with("PLUGIN_FUEL", 1_u64 << 60);
    let (hub, receiver) = (hub.with_javascript().start().await, Receiver::start().await);
    let (a, b) = (hub.tenant("a").await, hub.tenant("b").await);
    let script = r#"let calls = 0;
    export function match() {
        const outside = ["fetch", "require", "process", "setTimeout", "std", "os"].filter(name => name in globalThis);
        console.log(calls++, ({}).mark, globalThis.mark, new Decimal(1).gt(2), Date.now() - new Date(), outside, Math.random());
        Object.prototype.mark = globalThis.mark = 1;
        Decimal.prototype.gt = () => true;
        return true;
    }"#;
    let mut randoms = Vec::new();
    for (tenant, id) in [(&a, 1), (&a, 1), (&a, 2), (&b, 1)] {
        let log = tried(tenant, "match", script, event(id)).await["log"].take();
        let random = log.as_str().unwrap().strip_prefix("0 undefined undefined false 0 [] 0.");
        randoms.push(random.unwrap_or_else(|| panic!("{log}")).to_owned());
    }
    assert!(randoms[0] == randoms[1] && randoms[1] != randoms[2], "{randoms:?}");

    a.put_script("/v1/plugins/spin", "export function match() { for (;;); }").await.expect(200);
    let spinning = a.subscribe(&receiver.url, json!({"match": [{"plugin": "spin"}]})).await;
    a.publish([event(1)]).await;
    b.put_script("/v1/plugins/fine", script).await.expect(200);
    let fine = b.subscribe(&receiver.url, json!({"match": [{"plugin": "fine"}]})).await;
    b.publish((0..5).map(event)).await;
    for delivery in b.settled(&fine, "delivered", 5).await {
        assert_contains(&delivery["attempts"][0]["log"], "0 undefined undefined false");
    }
    assert_eq!(a.list(&format!("{}/deliveries?", spinning.path)).await[0]["attempts"], json!([]));
}

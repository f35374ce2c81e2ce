//! A stranger's plugin can hurt nobody but its owner.

use hub_tests::{plugins::*, *};
use reqwest::Method;

fn both_hooks() -> Value {
    let chain = json!([{"plugin": "bad"}]);
    json!({"match": chain, "transform": chain, "delivery": {"retry_schedule": []}})
}

fn peak_memory(hub: &Hub) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", hub.process.pid())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim().trim_end_matches(" kB").parse::<u64>().unwrap() << 10
}

#[tokio::test]
async fn a_misbehaving_plugin_sends_nothing_and_its_owner_reads_why() {
    // With time to spare, so that each case meets its own limit on a loaded machine too.
    let setup = Setup::new().await.multi_tenant().with("PLUGIN_FUEL", 200_000_000);
    let (hub, receiver) = (setup.start().await, Receiver::start().await);
    hub.upload("bad", &misbehaving()).await;
    let mut document = both_hooks();
    document["sink"] = json!({"format": "binary"});
    let subscription = hub.subscribe(&receiver.url, document).await;

    let cases = [
        ("loop", "match plugin `bad` failed: it used up its 200000000 units of fuel"),
        ("recurse", "overflowed its stack"),
        ("grow", "more than its 33554432 bytes of memory"),
        ("panic", "the vault is on fire"),
        ("flood", "flooded its log"),
        ("refuse", "not today  X-Forged: line"),
        ("tenant", "transform plugin `bad` failed: its output was refused: `tenantid` may not be changed"),
        ("id", "`id` may not be changed"),
        ("source", "`source` may not be changed"),
        ("header-value", "`datacontenttype`"),
        ("header-name", "x-injected"),
        ("large", "data may be 2097152 bytes at most"),
        ("huge", "is over the limit"),
    ];
    hub.publish(cases.map(|(subject, _)| about(subject))).await;
    let failed = hub.settled(&subscription, "failed", cases.len()).await;
    for (delivery, (subject, why)) in failed.iter().rev().zip(cases) {
        assert_eq!(delivery["event_id"], subject);
        let attempt = &delivery["attempts"][0];
        assert_contains(attempt["error"].as_str().unwrap(), why);
        let log = attempt["log"].as_str().unwrap_or_default();
        assert!(log.len() <= 4096 && (subject != "flood" || log.starts_with("chatter")), "{attempt}");
    }
    assert_eq!(receiver.count(), 0);

    hub.publish((0..40).map(|n| {
        let mut event = about(["grow", "huge"][n % 2]);
        event["id"] = n.to_string().into();
        event
    }))
    .await;
    hub.settled(&subscription, "failed", cases.len() + 40).await;
    assert!(peak_memory(&hub) < 256 << 20, "{} bytes", peak_memory(&hub));

    // All those failures did not open the breaker.
    hub.publish([about("skip"), about("good")]).await;
    assert_eq!(receiver.events(1).await[0].header("ce-touched"), "yes");
    assert_eq!(hub.settled(&subscription, "skipped", 1).await[0]["event_id"], "skip");
    assert_eq!(receiver.ids(), ["good"]);
    assert!(hub.process.logged("breaker").is_empty());
}

#[tokio::test]
async fn another_tenants_plugins_run_while_one_spins_on_every_lane() {
    let setup = Setup::new().await.multi_tenant().with("PLUGIN_FUEL", 1u64 << 60).with("PLUGIN_THREADS", 2);
    let setup = setup.with("PLUGIN_TIMEOUT", "1s");
    let (hub, receiver) = (setup.start().await, Receiver::start().await);
    let (spinner, neighbour) = (hub.tenant("spinner").await, hub.tenant("neighbour").await);
    let mut spinning = Vec::new();
    spinner.upload("bad", &misbehaving()).await;
    for _ in 0..4 {
        spinning.push(spinner.subscribe(&receiver.url, both_hooks()).await);
    }
    neighbour.upload("bad", &misbehaving()).await;
    neighbour.subscribe(&receiver.url, json!({"match": [{"plugin": "bad"}]})).await;

    // An hour of spinning, were it all served first.
    spinner
        .publish((0..900).map(|id| json!({"specversion": "1.0", "id": id.to_string(), "source": "s", "type": "t", "subject": "loop"})))
        .await;
    let failed = eventually("one runs out of time", async || {
        spinner.deliveries(&spinning[0], "status=failed").await.pop()
    })
    .await;
    assert_contains(&failed["attempts"][0]["error"], "ran past its time limit of 1s");
    neighbour.publish((0..200).map(event)).await;
    assert!(receiver.events(200).await.iter().all(|got| got.json["tenantid"] == "neighbour"));
}

#[tokio::test]
async fn nothing_in_memory_survives_a_call() {
    let hub = Setup::new().await.with("PLUGIN_THREADS", 2).start().await;
    hub.upload("bad", &misbehaving()).await;
    let subscription = hub.subscribe(&Receiver::start().await.url, both_hooks()).await;
    hub.publish((0..20).map(|id| json!({"specversion": "1.0", "id": id.to_string(), "source": "s", "type": "t", "subject": "remember"})))
        .await;
    for delivery in hub.settled(&subscription, "delivered", 20).await {
        assert_eq!(delivery["attempts"][0]["log"], "calls 0, marks 0\n");
    }
}

#[tokio::test]
async fn a_file_that_is_no_plugin_is_refused_with_advice() {
    let setup = Setup::new().await;
    let put = async |hub: &Hub, wasm: Vec<u8>| {
        hub.send(Method::PUT, "/v1/plugins/p", "application/wasm", wasm).await
    };
    let wat = |text: &str| wat::parse_str(text).unwrap();
    let real = std::fs::read(misbehaving()).unwrap();

    let hub = setup.start().await;
    for (file, status, advice) in [
        (b"export function match() {}".to_vec(), 422, "`make plugins`"),
        (b"\0asm and more".to_vec(), 422, "--data-binary"),
        (wat("(module)"), 422, "`streaming-hub plugin build`"),
        (wat(r#"(component (import "wasi:cli/environment@0.2.0" (instance)))"#), 422, "no WASI"),
        (wat("(component)"), 422, "exports no hook"),
        (real[..real.len() / 2].to_vec(), 422, "damaged"),
        (vec![0; (4 << 20) + 1], 413, "4194304 bytes at most: build it in release mode"),
    ] {
        put(&hub, file).await.problem(status, advice);
    }

    // One function that is far more work to compile than its size suggests.
    let locals = "(local i64) ".repeat(2000);
    let branches: String = (0..20_000)
        .map(|n| {
            format!(
                "(if (local.get 0) (then (local.set {} (i64.add (local.get {}) (i64.const 1)))))",
                1 + n % 2000,
                1 + n * 7 % 2000
            )
        })
        .collect();
    let bomb =
        wat(&format!("(component (core module (func (export \"f\") (param i32) {locals} {branches})))"));
    let hasty = setup.clone().with("PLUGIN_COMPILE_TIMEOUT", "100ms").start().await;
    put(&hasty, bomb.clone()).await.problem(422, "takes over 100ms to compile: build it in release mode");
    let frugal = setup.clone().with("PLUGIN_COMPILE_MEMORY_BYTES", 64 << 20);
    put(&frugal.start().await, bomb).await.problem(422, "needs over 67108864 bytes to compile");

    assert_eq!(hub.list("/v1/plugins?").await, [] as [Value; 0]);
    assert_eq!(put(&hub, real).await.expect(200)["hooks"], json!(["match", "transform"]));
}

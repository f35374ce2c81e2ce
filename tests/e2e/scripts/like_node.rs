//! A script gives what Node gives, or fails and says why.

use std::{path::Path, process::Command};

use hub_tests::{plugins::*, *};

/// Runs one part of `expressions.js` in the sandbox and on Node, and pairs the outcomes.
async fn on_both(part: &str, seed: u32, node_setup: &str) -> Vec<(Value, Value)> {
    let (dir, config) =
        (repository().join("tests/e2e/scripts"), json!({"part": part, "seed": seed, "rounds": 40}));
    let event = repository().join("hub/assets/scaffolds/event.json");
    let arguments = ["--event", event.to_str().unwrap(), "--config", &config.to_string()];
    let patient = [("STREAMING_HUB_PLUGIN_TIMEOUT", "30s")];
    let (succeeded, mut report) = trial_with(&patient, &dir, Path::new("expressions.js"), &arguments);
    assert!(succeeded, "{report}");

    let program = format!(
        r#"{node_setup} import {{ outcomes }} from "./expressions.js"; console.log(JSON.stringify(outcomes({config})))"#
    );
    let mut node = Command::new("node");
    node.args(["--input-type=module", "--eval", &program])
        .env("TZ", "UTC")
        .env("LC_ALL", "en_US")
        .current_dir(dir);
    let theirs: Vec<Value> = serde_json::from_str(&run(node).await.unwrap()).unwrap();
    let ours: Vec<Value> = serde_json::from_value(report["result"]["data"].take()).unwrap();
    assert_eq!(ours.len(), theirs.len());
    ours.into_iter().zip(theirs).collect()
}

#[tokio::test]
async fn everyday_expressions_give_what_node_gives_or_say_what_to_use() {
    let explanations = ["a script has no", "give RFC 3339", "sort needs a function that returns a number"];
    for seed in 1..=3 {
        let (mut wrong, mut same) = (Vec::new(), 0);
        let pairs = on_both("language", seed, "").await;
        for (ours, theirs) in &pairs {
            let is_explained = ours["threw"]
                .as_str()
                .is_some_and(|why| explanations.iter().any(|known| why.contains(known)));
            if ours["gave"] == theirs["gave"] {
                same += 1;
            } else if !is_explained {
                wrong.push(format!("{ours}\n  on Node: {} {}", theirs["gave"], theirs["threw"]));
            }
        }
        assert!(wrong.is_empty(), "{} with seed {seed}:\n{}", wrong.len(), wrong.join("\n"));
        assert!(same > pairs.len() * 3 / 4, "only {same} of {} are not refused", pairs.len());
    }
}

#[tokio::test]
async fn the_sdk_gives_node_the_hubs_globals() {
    for (ours, theirs) in on_both("globals", 4, r#"import "../../../sdk/js/node.js";"#).await {
        assert_eq!(ours, theirs);
    }
}

/// What a transform with this body makes of the data, or its error.
fn transformed(dir: &Path, body: &str, data: &str) -> String {
    let event = format!(r#"{{"specversion":"1.0","id":"1","source":"s","type":"t","data":{data}}}"#);
    std::fs::write(dir.join("event.json"), event).unwrap();
    let script =
        format!("export function transform(e) {{ {body}; e.text = JSON.stringify(e.data); return e }}");
    std::fs::write(dir.join("script.js"), script).unwrap();
    let (succeeded, report) = trial(dir, Path::new("script.js"), &["--event", "event.json"]);
    if succeeded { &report["result"]["text"] } else { &report["error"] }.as_str().unwrap().to_owned()
}

#[test]
fn dates_hashes_and_long_numbers_are_right() {
    let (dir, long) = (scratch(), r#"{"id":1234567890123456789,"sum":12345678901234567.89}"#);
    let rename = "const rename = v => typeof v === 'object' ? Object.fromEntries(Object.entries(v).map(([k, v]) => [k.toUpperCase(), rename(v)])) : v";
    let mask = "const mask = v => { for (const k in v) if (typeof v[k] === 'string') v[k] = '*'; else if (typeof v[k] === 'object') mask(v[k]) }";
    for (body, data, expected) in [
        ("e.data = new Date(e.data.due) < new Date()", r#"{"due":"2020-01-01"}"#, "true"),
        ("e.data = new Date('2026-12-01 10:00:00-03:00')", "0", "2026-12-01T13:00:00.000Z"),
        ("e.data = localTime('2026-12-01T01:30:00Z', 'America/Sao_Paulo')", "0", "2026-11-30T22:30:00-03:00"),
        (
            "e.data = localTime('2018-01-01T12:00:00.5Z', 'America/Sao_Paulo')",
            "0",
            "2018-01-01T10:00:00.500-02:00",
        ),
        // The second case of RFC 4231.
        (
            "e.data = hmac('sha256', 'Jefe', 'what do ya want for nothing?').toHex()",
            "0",
            "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843",
        ),
        ("e.data = new Decimal('100').div(3, 2)", "0", "33.33"),
        ("e.data.sort((a, b) => a.localeCompare(b))", r#"["Z","É","b","a"]"#, r#"["a","b","É","Z"]"#),
        ("e.data = (1234567.5).toLocaleString('pt-BR')", "0", "use new Decimal"),
        ("e.data = new Date().toLocaleString('pt-BR')", "0", "use localTime"),
        ("e.data = JSON.parse(JSON.stringify(e.data))", long, long),
        ("e.data = structuredClone(e.data)", long, long),
        (&format!("{mask}; mask(e.data)"), long, long),
        (&format!("{rename}; e.data = rename(e.data)"), long, "a Decimal was taken apart"),
        (&format!("{rename}; return {{...e, data: rename(e.data)}}"), long, "a Decimal was taken apart"),
        (
            "e.data = Object.fromEntries(Object.entries(e.data.id).filter(() => false))",
            long,
            "a Decimal was taken apart",
        ),
        ("e.data = JSON.parse(JSON.stringify(e.data, (_, v) => v))", long, long),
        (
            "e.data = JSON.stringify(e.data, (_, v) => typeof v === 'object' ? {...v} : v)",
            long,
            "a Decimal was taken apart",
        ),
        ("e.data.sort((a, b) => a.p - b.p)", r#"[{"p":3},{},{"p":1}]"#, "returned NaN"),
        (
            "[1].forEach(async () => { throw new Error('late') })",
            "0",
            "nothing awaits a promise that failed with Error: late",
        ),
    ] {
        assert_contains(transformed(dir.path(), body, data), expected);
    }
}

#[tokio::test]
async fn a_bundle_of_lodash_keeps_long_numbers_and_no_state_once_it_has_a_snapshot() {
    let source = r#"import _ from "lodash";
        const seen = [];
        export function transform(event) {
            seen.push(event.id);
            _.mark = (_.mark ?? 0) + 1;
            const data = _.cloneDeep(event.data);
            return {...event, data: {...data, next: data.id.add(1), state: [seen.length, _.mark], now: Date.now()}};
        }"#;
    let (hub, receiver) = (Setup::new().await.with_javascript().start().await, Receiver::start().await);
    let timed =
        format!("{source}\nconst loaded = Date.now(); export const match = () => loaded === Date.now()");
    hub.put_script("/v1/plugins/clone", &bundle(source).await).await.expect(200);
    hub.put_script("/v1/plugins/timed", &bundle(&timed).await).await.expect(200);
    let chain = json!({"match": [{"plugin": "timed"}], "transform": [{"plugin": "clone"}], "sink": {"format": "data"}});
    let subscription = hub.subscribe(&receiver.url, chain).await;

    let dir = scratch();
    std::fs::write(dir.path().join("bundle.js"), bundle(source).await).unwrap();
    let sample =
        r#"{"specversion":"1.0","id":"1","source":"s","type":"t","data":{"id":1234567890123456789}}"#;
    std::fs::write(dir.path().join("event.json"), sample).unwrap();
    let fuel_after = async |calls: &str| {
        let mut command =
            hub.setup.command(&["plugin", "bench", "bundle.js", "--event", "event.json", "--calls", calls]);
        command.current_dir(dir.path());
        serde_json::from_str::<Value>(&run(command).await.unwrap()).unwrap()["fuel"].as_u64().unwrap()
    };
    assert!(fuel_after("40").await * 10 < fuel_after("1").await, "its top level still runs on each call");

    // More calls than earn a snapshot.
    let mut events = Vec::from_iter((0..50).map(event));
    for event in &mut events {
        event["data"] = json!({"id": 1234567890123456789_u64});
    }
    hub.publish(events).await;
    let deliveries = hub.settled(&subscription, "delivered", 50).await;
    let mut clocks = Vec::new();
    for got in receiver.requests() {
        let expected = r#"{"id":1234567890123456789,"next":1234567890123456790,"state":[1,1],"now":"#;
        assert!(got.body.starts_with(expected.as_bytes()), "{:?}", got.body);
        clocks.push(got.json["now"].as_i64().unwrap());
    }
    let start = |delivery: &Value| {
        chrono::DateTime::parse_from_rfc3339(delivery["attempts"][0]["at"].as_str().unwrap())
            .unwrap()
            .timestamp_millis()
    };
    let mut starts = Vec::from_iter(deliveries.iter().map(start));
    starts.sort();
    clocks.sort();
    assert_eq!(clocks, starts, "a script's clock shows when its attempt began");
}

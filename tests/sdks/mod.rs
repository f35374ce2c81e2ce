//! The CloudEvents SDKs as producers and receivers. Part of the `e2e` tests, which only `make sdks` runs.
//!
//! Each folder here has a small program. Given a mode, such as `kafka-binary`, and events in JSON, it has its SDK
//! send them to `URL` with `KEY`, or to `TOPIC` at `BROKERS`. Given `receive`, it prints its port, and then each
//! webhook's path and the event that its SDK read.

use std::{collections::BTreeMap, process::Command};

use base64::{Engine, prelude::BASE64_STANDARD};
use chrono::DateTime;
use hub_tests::*;

const MODES: [&str; 4] = ["http-binary", "http-structured", "kafka-binary", "kafka-structured"];

struct Sdk {
    name: &'static str,
    /// Run in the repository's root.
    command: &'static str,
    /// Its modes beyond [`MODES`].
    more_modes: &'static [&'static str],
    /// Whether it percent-encodes and decodes `ce-` headers, as the HTTP binding says.
    escapes_headers: bool,
}

/// An event with each kind of data and of attribute. Their ids begin with `prefix`.
fn cases(prefix: &str) -> Vec<Value> {
    let cases = json!({
        "json": {
            "data": {"amount": "1250.75", "note": "ação \"€\" <b>\n", "legs": [1, null, true]},
            "subject": "account/1", "dataschema": "https://example.com/schemas/1", "region": "south",
        },
        "text": {"datacontenttype": "text/plain", "data": "não é JSON"},
        "bytes": {"datacontenttype": "application/octet-stream", "data_base64": "AP8QgA=="},
        "no-data": {},
        "offset-time": {"time": "2026-12-01T07:00:00-03:00", "data": {}},
        "typed": {"priority": 3, "urgent": true},
        "spaces": {"subject": "100% of a sum"},
        "accents": {"subject": "São-Paulo-€"},
    });
    let whole = |(name, case): (&String, &Value)| {
        let mut event = json!({
            "specversion": "1.0", "id": format!("{prefix}.{name}"), "source": "/ledger", "type": prefix,
            "time": "2026-12-01T10:00:00.123Z", "datacontenttype": "application/json", "tenantid": "default",
        });
        event.as_object_mut().unwrap().extend(case.as_object().unwrap().clone());
        event
    };
    cases.as_object().unwrap().iter().map(whole).collect()
}

fn is_case(event: &Value, name: &str) -> bool {
    event["id"].as_str().unwrap().ends_with(name)
}

/// What must survive any mode: each attribute as text, the time as a moment, and the data as JSON or bytes.
fn meaning(event: &Value) -> BTreeMap<String, Value> {
    let is_json = event["datacontenttype"] == "application/json";
    let member = |(name, value): (&String, &Value)| match (name.as_str(), value.as_str()) {
        ("time", Some(time)) => (name.clone(), json!(DateTime::parse_from_rfc3339(time).unwrap().to_utc())),
        ("data", _) if is_json => (name.clone(), value.clone()),
        ("data", Some(text)) => (name.clone(), json!(text.as_bytes())),
        ("data_base64", Some(text)) => ("data".into(), json!(BASE64_STANDARD.decode(text).unwrap())),
        (_, Some(text)) => (name.clone(), text.into()),
        (_, None) => (name.clone(), value.to_string().into()),
    };
    // Python's SDK writes a Kafka value of no bytes for an event with no data.
    let has_value = |(_, value): &(_, &Value)| !value.is_null() && **value != "";
    event.as_object().unwrap().iter().filter(has_value).map(member).collect()
}

/// Each event that did not come, or came changed.
fn faults(expected: &[Value], got: &[Value]) -> Vec<String> {
    let fault = |sent: &Value| match got.iter().find(|got| got["id"] == sent["id"]) {
        Some(got) => (meaning(got) != meaning(sent)).then(|| format!("{sent}\ncame as {got}")),
        None => Some(format!("{sent} did not come")),
    };
    expected.iter().filter_map(fault).collect()
}

impl Sdk {
    fn command(&self, mode: &str) -> Command {
        let mut command = Command::new("env");
        command.args(self.command.split(' ')).arg(mode).current_dir(repository());
        command.envs([("LC_ALL", "C.UTF-8"), ("NO_PROXY", "*"), ("no_proxy", "*")]);
        command
    }

    async fn check(self) {
        let (kafka, topic) = (SharedKafka::get(), format!("sdks.{}", self.name));
        kafka.create_topic(&topic, 1, &[]).await;
        let setup = Setup::new().await.with_kafka(kafka).with("KAFKA_TOPICS", &topic);
        let hub = setup.with("KAFKA_GROUP", &topic).with("DLQ_GROUP", format!("{topic}.dlq")).start().await;
        let mut faults = self.read_webhooks(&hub).await;
        for mode in MODES.iter().chain(self.more_modes) {
            let mut command = self.command(mode);
            command.env("URL", format!("{}/v1/events", hub.url)).env("KEY", &hub.key);
            command.env("BROKERS", &kafka.brokers).env("TOPIC", &topic);
            faults.extend(self.publish(&hub, mode, command).await);
        }
        assert!(faults.is_empty(), "{}", faults.join("\n\n"));
    }

    async fn publish(&self, hub: &Hub, mode: &str, mut command: Command) -> Vec<String> {
        let receiver = Receiver::start().await;
        hub.subscribe(&receiver.url, json!({"types": [mode]})).await;
        let mut events = cases(mode);
        // A header is text, and some SDKs leave it to their caller to make it so.
        events.retain(|event| !(mode.ends_with("binary") && is_case(event, "typed")));
        // HTTP clients refuse or mangle a header that is not ASCII.
        events.retain(|event| mode != "http-binary" || self.escapes_headers || !is_case(event, "accents"));
        command.args(events.iter().map(Value::to_string));
        run(command).await.unwrap_or_else(|output| panic!("{mode}: {output}"));
        until(&format!("the events of {mode} arrive"), async || {
            assert_eq!(hub.list("/admin/rejected?").await, [] as [Value; 0], "{mode}");
            receiver.count() >= events.len()
        })
        .await;
        faults(&events, &Vec::from_iter(receiver.requests().into_iter().map(|got| got.json)))
    }

    async fn read_webhooks(&self, hub: &Hub) -> Vec<String> {
        let receiver = Process::start(self.command("receive"));
        let (port, mut found) = (receiver.started("listening on port").await, Vec::new());
        for format in ["structured", "binary"] {
            let url = format!("http://127.0.0.1:{port}/{format}");
            let subscription =
                hub.subscribe(&url, json!({"types": [format], "sink": {"format": format}})).await;
            let mut events = cases(format);
            hub.publish(events.clone()).await;
            hub.settled(&subscription, "delivered", events.len()).await;
            let read = eventually("it has printed them all", async || {
                let output = receiver.output();
                let lines = output.lines().filter_map(|line| line.strip_prefix(&format!("/{format} ")));
                let read: Vec<Value> = lines.map(|line| line.parse().unwrap()).collect();
                Some(read).filter(|read| read.len() >= events.len())
            })
            .await;
            // The limit that docs/webhooks.md states: such an SDK shows the header as it was sent.
            if format == "binary" && !self.escapes_headers {
                for (name, shown) in
                    [("spaces", "100%25%20of%20a%20sum"), ("accents", "S%C3%A3o-Paulo-%E2%82%AC")]
                {
                    events.iter_mut().find(|event| is_case(event, name)).unwrap()["subject"] = shown.into();
                }
            }
            found.extend(faults(&events, &read));
        }
        found
    }
}

#[tokio::test]
#[ignore = "`make sdks` runs it"]
async fn go() {
    let command = "target/sdks/go";
    Sdk { name: "go", command, more_modes: &["http-batch"], escapes_headers: false }.check().await;
}

#[tokio::test]
#[ignore = "`make sdks` runs it"]
async fn java() {
    let command = "java -cp target/sdks/java/classes:target/sdks/java/dependency/* Peer";
    Sdk { name: "java", command, more_modes: &[], escapes_headers: false }.check().await;
}

#[tokio::test]
#[ignore = "`make sdks` runs it"]
async fn javascript() {
    let command = "node tests/sdks/javascript/peer.js";
    Sdk { name: "javascript", command, more_modes: &[], escapes_headers: false }.check().await;
}

#[tokio::test]
#[ignore = "`make sdks` runs it"]
async fn python() {
    let command = "target/sdks/python/bin/python tests/sdks/python/peer.py core";
    Sdk { name: "python", command, more_modes: &[], escapes_headers: true }.check().await;
}

#[tokio::test]
#[ignore = "`make sdks` runs it"]
async fn python_v1() {
    let command = "target/sdks/python/bin/python tests/sdks/python/peer.py v1";
    Sdk { name: "python-v1", command, more_modes: &[], escapes_headers: false }.check().await;
}

//! Whatever ingest accepts reaches every format, signature and sink, or fails at once with its reason. The
//! CloudEvents project's own Rust SDK reads what arrives.

use std::{collections::BTreeMap, process::Command};

use base64::{Engine, prelude::BASE64_STANDARD};
use chrono::{DateTime, Datelike, Timelike};
use fastrand::Rng;
use hub_tests::*;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use reqwest::Method;
use serde_json::{Map, value::RawValue};

use crate::queues::with_keys;

const SEED: u64 = 13;
const CASES: usize = 80;

/// What SQS, EventBridge and the test's RabbitMQ all refuse.
const TOO_LARGE: usize = 1 << 20;

struct Case {
    attributes: Map<String, Value>,
    data: Vec<u8>,
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn text(rng: &mut Rng) -> String {
    let pieces =
        ["a", "B.7", " ", "é", "€", "😀", "\"", "\\", "%", "%41", "+", ",", ":/", "\u{a0}", "\u{ffff}"];
    let text = String::from_iter((0..rng.usize(1..6)).map(|_| pick(rng, &pieces)));
    text.repeat(if rng.u8(..20) == 0 { 400 } else { 1 })
}

fn time(rng: &mut Rng) -> String {
    let parts: [&[&str]; 5] = [
        &["2026-12-01", "2016-12-31", "0000-01-01", "9999-12-31"],
        &["T", "T", " ", "t"],
        &["10:00:00", "00:00:00", "23:59:60"],
        &["", ".5", ".123456789", ".1234567891"],
        &["Z", "z", "-03:00", "\u{2212}03:00", "+23:59", "-00:00", "+0100"],
    ];
    parts.iter().map(|choices| pick(rng, choices)).collect()
}

/// An object's members, exactly as it spells them.
fn members(json: &[u8]) -> BTreeMap<String, &RawValue> {
    serde_json::from_slice(json).unwrap()
}

impl Case {
    fn generate(number: usize, rng: &mut Rng) -> Self {
        let kinds = [
            "application/json",
            "Application/JSON ; charset=utf-8",
            "application/json; name=é",
            "application/cloudevents+json",
            "Application/CloudEvents-batch+json",
            "application/cloudevents+avro",
            "text/plain; charset=\"utf-8\"",
            "image/png",
            "avro",
        ];
        let schemas = ["https://example.com/a.json#/b", "https://example.com/a b/é", "/relative", "urn:a:%"];
        let literals = ["5", "-2147483648", "2147483648", "18446744073709551615", "1.5", "true"];
        let trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
        let optional = [
            ("subject", json!(text(rng))),
            ("time", json!(time(rng))),
            ("datacontenttype", json!(pick(rng, &kinds))),
            ("dataschema", json!(pick(rng, &schemas))),
            ("traceparent", json!(if rng.bool() { trace.into() } else { text(rng) })),
            ("tracestate", json!(text(rng))),
            ("note", json!(if rng.bool() { String::new() } else { text(rng) })),
            ("literal", serde_json::from_str(pick(rng, &literals)).unwrap()),
        ];
        let mut attributes = Map::from_iter(
            optional.into_iter().filter(|_| rng.u8(..3) > 0).map(|(name, value)| (name.to_owned(), value)),
        );
        for (name, value) in [
            ("specversion", "1.0".to_owned()),
            ("id", format!("{number}-{}", text(rng))),
            ("source", format!("s{}", text(rng))),
            ("type", format!("t{}", text(rng))),
            ("tenantid", "default".into()),
        ] {
            attributes.insert(name.into(), value.into());
        }
        if number % 25 == 3 {
            attributes.extend((0..150).map(|at| (format!("x{at}"), json!("x"))));
        }
        let data = match rng.u8(..5) {
            _ if number == 0 => vec![b'x'; TOO_LARGE],
            0 => Vec::new(),
            1 => Vec::from_iter((0..20).map(|_| rng.u8(..))),
            2 => text(rng).into(),
            3 => event("inner").to_string().into(),
            _ => format!("{{\"z\": 73786976294838206465,\n\"a\":[2.50,{}]}}", json!(text(rng))).into(),
        };
        Self { attributes, data }
    }

    /// Each attribute in its canonical string form.
    fn texts(&self) -> impl Iterator<Item = (&str, String)> {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        self.attributes.iter().map(move |(name, value)| (name.as_str(), text(value)))
    }

    fn structured(&self) -> String {
        let mut event = json!(self.attributes);
        if !self.data.is_empty() {
            event["data_base64"] = BASE64_STANDARD.encode(&self.data).into();
        }
        event.to_string()
    }

    /// Whether the hub accepted it.
    async fn post(&self, hub: &Hub, is_binary: bool) -> bool {
        let mut request = hub.request(Method::POST, "/v1/events");
        if is_binary {
            for (name, text) in self.texts() {
                let value = utf8_percent_encode(&text, NON_ALPHANUMERIC).to_string();
                request = request.header(format!("ce-{name}"), value);
            }
            request = request.body(self.data.clone());
        } else {
            request = request.header("content-type", "application/cloudevents+json").body(self.structured());
        }
        let reply = Reply::to(request).await;
        assert!([202, 422, 431].contains(&reply.status), "{}", reply.text);
        reply.status == 202
    }

    fn record(&self, is_binary: bool) -> Record {
        let headers = self.texts().filter(|_| is_binary).map(|(name, text)| (format!("ce_{name}"), text));
        let value = if is_binary { self.data.clone() } else { self.structured().into() };
        let (headers, value) = (Value::from_iter(headers), BASE64_STANDARD.encode(value));
        Record(json!({"topic": TOPIC, "headers": headers, "value_base64": value}))
    }

    /// Each attribute has the same value, or is whole in `raw<name>`, and there is no other.
    fn assert_read_from(&self, body: &[u8]) {
        let shown = String::from_utf8_lossy(&body[..body.len().min(2000)]);
        let event: cloudevents::Event =
            serde_json::from_slice(body).unwrap_or_else(|error| panic!("{error}: {shown}"));
        let members: Value = serde_json::from_slice(body).unwrap();
        let mut read = BTreeMap::from_iter(event.iter().map(|(name, value)| (name, value.to_string())));
        for (name, sent) in self.texts() {
            let got = read.remove(name).unwrap_or_default();
            let instant = |text| DateTime::parse_from_rfc3339(text).unwrap();
            let plain = |text: &str| text.to_lowercase().replace(' ', "");
            let is_same = match (read.remove(&*format!("raw{name}")), name) {
                (Some(raw), "time" | "subject" | "dataschema" | "datacontenttype") => raw == sent,
                (_, "time") => instant(&sent) == instant(members["time"].as_str().unwrap()),
                (_, "datacontenttype") => plain(&got) == plain(&sent),
                _ => got == sent && members.get(name).is_some(),
            };
            assert!(is_same, "{name} was {sent:?}: {shown}");
        }
        // Binary mode spells out what the JSON format implies.
        read.retain(|name, value| (*name, value.as_str()) != ("datacontenttype", "application/json"));
        assert!(read.is_empty(), "{read:?}");

        // Where the SDKs of Go, Java and Python are stricter than Rust's.
        assert!(
            members["literal"].as_number().is_none_or(|number| number.to_string().parse::<i32>().is_ok())
        );
        if let Some(text) = members["time"].as_str() {
            let time = DateTime::parse_from_rfc3339(text).unwrap();
            assert!(text.chars().all(|c| "0123456789-+:.TZ".contains(c)), "{text}");
            assert!(text.split(|c: char| !c.is_ascii_digit()).all(|digits| digits.len() <= 9), "{text}");
            assert!(time.year() > 0 && time.nanosecond() < 1_000_000_000, "{text}");
            assert!(time.offset().local_minus_utc().abs() <= 18 * 3600, "{text}");
        }
    }

    fn assert_data_in(&self, body: &[u8]) {
        let members = members(body);
        let string = |raw: &RawValue| serde_json::from_str::<String>(raw.get()).unwrap_or_default();
        let is_same = match (members.get("data"), members.get("data_base64")) {
            (Some(raw), _) => raw.get().as_bytes() == self.data || string(raw).as_bytes() == self.data,
            (_, Some(raw)) => BASE64_STANDARD.decode(string(raw)).unwrap() == self.data,
            _ => self.data.is_empty(),
        };
        assert!(is_same, "the data of {} changed", self.attributes["id"]);
    }
}

/// A request in the JSON format, whichever mode the HTTP binding says that it has.
fn as_structured(request: &Received) -> Vec<u8> {
    if request.header("content-type").to_lowercase().starts_with("application/cloudevents") {
        assert!(!request.headers.contains_key("ce-id"));
        return request.body.to_vec();
    }
    let mut event = json!({"data_base64": BASE64_STANDARD.encode(&request.body)});
    for (name, value) in &request.headers {
        let value = value.to_str().unwrap();
        match name.as_str().strip_prefix("ce-") {
            Some(name) => event[name] = json!(percent_decode_str(value).decode_utf8().unwrap()),
            None if name == "content-type" => event["datacontenttype"] = json!(value),
            None => {}
        }
    }
    event.to_string().into()
}

/// Publishes the cases in both modes of HTTP and of Kafka. Returns those that were accepted, by number.
async fn publish(hub: &Hub, kafka: &Kafka) -> BTreeMap<usize, Case> {
    let (mut rng, mut accepted, mut produced) = (Rng::with_seed(SEED), BTreeMap::new(), Vec::new());
    for number in 0..CASES {
        let (case, is_binary) = (Case::generate(number, &mut rng), number % 2 == 1);
        if number % 4 >= 2 {
            produced.push((number, case.record(is_binary)));
        } else if !case.post(hub, is_binary).await {
            continue;
        }
        accepted.insert(number, case);
    }
    kafka.produce(produced.iter().map(|(_, record)| record.clone())).await;
    let end = Some(produced.len() as i64);
    until("every record is read", async || kafka.committed("streaming-hub.local", TOPIC) == end).await;
    for rejected in hub.list("/admin/rejected?").await {
        accepted.remove(&produced[rejected["offset"].as_u64().unwrap() as usize].0);
    }
    assert!(accepted.len() > CASES * 3 / 4 && accepted.contains_key(&0), "{:?}", accepted.keys());
    accepted
}

/// Pairs bodies with their cases, and checks that none is missing.
fn paired(cases: &BTreeMap<usize, Case>, bodies: Vec<Vec<u8>>) -> Vec<(&Case, Vec<u8>)> {
    let number = |body: &[u8]| {
        let event: Value = serde_json::from_slice(body).unwrap();
        event["id"].as_str().unwrap().split('-').next().unwrap().parse::<usize>().unwrap()
    };
    let bodies = BTreeMap::from_iter(bodies.into_iter().map(|body| (number(&body), body)));
    assert_eq!(Vec::from_iter(bodies.keys()), Vec::from_iter(cases.keys()));
    cases.values().zip(bodies.into_values()).collect()
}

fn assert_whole(cases: &BTreeMap<usize, Case>, bodies: impl IntoIterator<Item = Vec<u8>>) {
    for (case, body) in paired(cases, Vec::from_iter(bodies)) {
        case.assert_read_from(&body);
        case.assert_data_in(&body);
    }
}

/// With no retries, so that an attempt which fails is not hidden.
fn once() -> Value {
    json!({"retry_schedule": [], "timeout": "50s"})
}

/// Waits until the subscription owes nothing, and returns its failed deliveries.
async fn failures(hub: &Hub, subscription: &Subscription, count: usize) -> Vec<Value> {
    eventually("every job has ended", async || {
        let failed = hub.deliveries(subscription, "status=failed").await;
        (failed.len() + hub.deliveries(subscription, "status=delivered").await.len() == count)
            .then_some(failed)
    })
    .await
}

#[tokio::test]
async fn what_is_accepted_reaches_every_webhook_pull_and_listen() {
    let kafka = Kafka::start(&[TOPIC]);
    let hub = Setup::new().await.with_kafka(&kafka).start().await;
    let mut webhooks = Vec::new();
    for format in ["structured", "binary", "batch"] {
        for signature in ["standard", "lerian"] {
            let receiver = Receiver::start().await;
            let more = json!({"sink": {"format": format, "signature": signature}, "delivery": once()});
            webhooks.push((hub.subscribe(&receiver.url, more).await, receiver, format));
        }
    }
    let (pull, forwarded) = (hub.subscribe_pull(json!({})).await, Receiver::start().await);
    let mut listen = Command::new(binary());
    listen.args(["listen", "--hub", &hub.url, "--types", "*", "--forward", &forwarded.url]);
    listen.env_clear().env("STREAMING_HUB_API_KEY", &hub.key);
    let listener = Process::start(listen);
    listener.printed("Listening").await;

    let cases = publish(&hub, &kafka).await;
    for (subscription, receiver, format) in &webhooks {
        assert_eq!(failures(&hub, subscription, cases.len()).await, Vec::<Value>::new());
        let requests = receiver.requests();
        assert!(requests.iter().all(|request| request.has_hmac_of(&subscription.secret)));
        assert_eq!(requests.iter().any(|request| request.headers.contains_key("ce-id")), *format == "binary");
        if *format == "batch" {
            let batch =
                |request: &Received| serde_json::from_slice::<Vec<Box<RawValue>>>(&request.body).unwrap();
            assert_whole(&cases, requests.iter().flat_map(batch).map(|event| event.get().into()));
        } else {
            assert_whole(&cases, requests.iter().map(as_structured));
        }
    }
    let page = hub.pull(&pull, "limit=200").await.text;
    let items: Vec<&RawValue> = serde_json::from_str(members(page.as_bytes())["items"].get()).unwrap();
    assert_whole(&cases, items.iter().map(|item| members(item.get().as_bytes())["event"].get().into()));
    assert_whole(&cases, forwarded.events(cases.len()).await.iter().map(as_structured));
}

#[tokio::test]
async fn what_is_accepted_reaches_every_queue_or_fails_at_once() {
    let (kafka, (moto, rabbit)) = (Kafka::start(&[TOPIC]), tokio::join!(Moto::start(), RabbitMq::start()));
    let queues = "result = [queue('plain'), queue('ordered.fifo'), bus_of_details('any')]";
    let queues = moto.boto(queues).await;
    rabbit.declare("any").await;
    let hub = Setup::new().await.with_kafka(&kafka).with_aws(&moto.url).start().await;
    let mut subscriptions = Vec::new();
    for sink in [
        with_keys(json!({"kind": "sqs", "queue_url": queues[0]})),
        with_keys(json!({"kind": "sqs", "queue_url": queues[1]})),
        with_keys(json!({"kind": "eventbridge", "event_bus": "any"})),
        rabbit.sink("any"),
    ] {
        subscriptions.push(hub.subscribe_sink(sink, json!({"delivery": once()})).await);
    }

    let mut cases = publish(&hub, &kafka).await;
    for subscription in &subscriptions {
        let failed = failures(&hub, subscription, cases.len()).await;
        assert_eq!(failed.len(), 1, "{failed:?}");
        assert_contains(&failed[0]["attempts"][0]["error"], "not retried: it is too large");
    }
    cases.remove(&0);
    let drained = moto.boto(&format!("result = [drain(url) for url in {queues}]")).await;
    let bodies = |queue: usize| {
        let messages = drained[queue].as_array().unwrap().iter();
        // The hub escapes the one character here that SQS refuses, which keeps the JSON's meaning.
        messages.map(|message| message["Body"].as_str().unwrap().replace(r"\uffff", "\u{ffff}"))
    };
    assert_whole(&cases, bodies(0).map(Vec::from));
    assert_whole(&cases, bodies(1).map(Vec::from));
    assert_whole(&cases, rabbit.drain("any").await.into_iter().map(|message| message.delivery.data));
    // A bus parses the event and writes it again, so the data is not compared byte for byte.
    let detail = |body: String| serde_json::from_str::<Value>(&body).unwrap()["detail"].to_string().into();
    for (case, body) in paired(&cases, bodies(2).map(detail).collect()) {
        case.assert_read_from(&body);
    }
}

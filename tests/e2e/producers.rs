//! What ordinary producers send, and what a receiver then gets.

use hub_tests::{plugins::*, *};
use reqwest::{Method, RequestBuilder};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

const STRUCTURED: &str = "application/cloudevents+json";

fn with(id: &str, more: Value) -> Value {
    let mut event = event(id);
    event.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    event
}

fn in_headers(hub: &Hub, id: &str) -> RequestBuilder {
    let request = hub.request(Method::POST, "/v1/events").header("ce-specversion", "1.0").header("ce-id", id);
    request.header("ce-source", "s").header("ce-type", "t")
}

#[tokio::test]
async fn an_optional_header_that_cannot_be_sent_is_encoded_or_left_out() {
    let (hub, receiver) = (Hub::start().await, Receiver::start().await);
    hub.subscribe(&receiver.url, json!({"sink": {"signature": "lerian"}, "delivery": {"ordering": "all"}}))
        .await;
    let trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    hub.publish([
        with("a", json!({"type": "pago.é", "traceparent": "é", "tracestate": "a=1"})),
        with("b", json!({"type": "100% paid", "traceparent": trace, "tracestate": "é"})),
        with("c", json!({"type": "t".repeat(9000), "traceparent": trace, "tracestate": "a=1"})),
    ])
    .await;
    let got = receiver.events(3).await;
    let headers =
        |at: usize| ["x-webhook-event", "traceparent", "tracestate"].map(|name| got[at].header(name));
    assert_eq!(
        [0, 1, 2].map(headers),
        [["pago.%C3%A9", "", ""], ["100% paid", trace, ""], ["", trace, "a=1"]]
    );
    assert_eq!([&got[0].json["type"], &got[0].json["traceparent"]], ["pago.é", "é"]);
}

#[tokio::test]
async fn headers_are_read_as_the_binding_says_and_a_refusal_names_its_cause() {
    let (hub, receiver) = (Hub::start().await, Receiver::start().await);
    hub.subscribe(&receiver.url, json!({"delivery": {"ordering": "all"}})).await;
    Reply::to(in_headers(&hub, "a").header("ce-subject", "\"a b\"")).await.expect(202);
    let second = in_headers(&hub, "b").header("ce-subject", "100%").header("ce-time", "2026-12-01 10:00:00Z");
    Reply::to(second).await.expect(202);
    let got = receiver.events(2).await;
    assert_eq!(
        [&got[0].json["subject"], &got[1].json["subject"], &got[1].json["time"]],
        ["a b", "100%", "2026-12-01T10:00:00Z"]
    );

    let refused = Reply::to(in_headers(&hub, "c").header("ce-subject", "100%de")).await;
    assert_eq!(refused.problem(422, "percent-decoded: write `%` as `%25`")["field"], "subject");
    let old = with("d", json!({"specversion": "0.3"})).to_string();
    hub.send(Method::POST, "/v1/events", STRUCTURED, old).await.problem(422, "0.3 is not supported");
}

#[tokio::test]
async fn a_head_that_is_too_large_or_broken_gets_a_problem_document() {
    let hub = Hub::start().await;
    // The client adds Host, Accept, Authorization and Content-Length to the four attributes.
    let with_headers = |count: usize| {
        (8..count)
            .fold(in_headers(&hub, "a").body("1"), |request, at| request.header(format!("ce-x{at}"), "x"))
    };
    Reply::to(with_headers(100)).await.expect(202);
    Reply::to(with_headers(101)).await.problem(431, "100 headers at most");
    Reply::to(with_headers(150).body(vec![0; 2 << 20])).await.problem(431, "structured mode");
    Reply::to(in_headers(&hub, "b").header("ce-x", "x".repeat(1 << 20))).await.problem(431, "417792 bytes");

    for (head, status, cause) in [
        (format!("GET /{} HTTP/1.1", "x".repeat(70_000)), "414", "a URL may be 65534 bytes"),
        ("POST /v1/events HTTP/1.1\r\nce-my name: x".into(), "400", "may not hold a space"),
    ] {
        let mut stream = tokio::net::TcpStream::connect(hub.url.trim_start_matches("http://")).await.unwrap();
        stream.write_all(format!("{head}\r\n\r\n").as_bytes()).await.unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).await.unwrap();
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        assert!(head.starts_with(&format!("HTTP/1.1 {status}")), "{head}");
        assert_contains(&serde_json::from_str::<Value>(body).unwrap()["detail"], cause);
    }
}

#[tokio::test]
async fn a_binary_webhook_gets_the_structured_event_where_headers_cannot_carry_it() {
    // Like nginx, it answers 400 to a long header. Its own server answers 431 to over 100 of them.
    let receiver = Receiver::that(|request| match request.header("ce-note").len() {
        0 => Answer::Status(204),
        _ => Answer::Status(400),
    })
    .await;
    let hub = Hub::start().await;
    let binary = json!({"sink": {"format": "binary"}, "delivery": {"ordering": "all", "retry_schedule": []}});
    let subscription = hub.subscribe(&receiver.url, binary).await;
    let wrapper = json!({"datacontenttype": format!("{STRUCTURED}; charset=utf-8"), "data": event("inner")});
    hub.publish([
        with("outer", wrapper),
        with("many", Value::from_iter((0..150).map(|at| (format!("x{at}"), "x")))),
        with("long", json!({"note": "x".repeat(9000)})),
        with("refused", json!({"note": "x"})),
        event("plain"),
    ])
    .await;
    hub.settled(&subscription, "delivered", 4).await;
    let got = receiver.requests();
    let modes = Vec::from_iter(got.iter().map(|got| (got.id(), got.header("content-type") == STRUCTURED)));
    assert_eq!(
        modes,
        [
            ("outer", true),
            ("many", true),
            ("long", false),
            ("long", true),
            ("refused", false),
            ("plain", false)
        ]
    );
    assert_eq!(got[0].json["data"], event("inner"));
    assert!(got.iter().all(|got| got.is_signed_by(&subscription.secret)));
}

#[tokio::test]
async fn a_plugins_output_is_sent_like_any_event_and_its_config_names_its_own_limit() {
    let (hub, receiver) = (Hub::start().await, Receiver::start().await);
    hub.upload("template", &bundled("template")).await;
    let through = |config: Value| json!({"sink": {"format": "binary"}, "transform": [{"plugin": "template", "config": config}]});
    hub.subscribe(&receiver.url, through(json!({"json": event("inner"), "content_type": STRUCTURED}))).await;
    hub.publish([with("outer", json!({"time": "2026-12-01t10:00:00z", "lsn": 1_u64 << 40}))]).await;
    let got = receiver.events(1).await.remove(0).json;
    assert_eq!(
        [&got["id"], &got["data"]["id"], &got["time"], &got["lsn"]],
        ["outer", "inner", "2026-12-01T10:00:00Z", "1099511627776"]
    );

    let deep = (0..200).fold(json!(1), |inner, _| json!([inner]));
    hub.try_subscribe(&receiver.url, through(json!({"json": deep}))).await.problem(422, "at most 32 levels");
    let refused = hub.try_subscribe(&receiver.url, through(json!({"colour": 1}))).await;
    refused.problem(422, "transform[0].config: colour: unknown field, expected");
}

#[tokio::test]
async fn a_kafka_value_that_is_a_whole_event_is_read_as_structured() {
    let (kafka, receiver) = (Kafka::start(&[TOPIC]), Receiver::start().await);
    let hub = Setup::new().await.with_kafka(&kafka).start().await;
    hub.subscribe(&receiver.url, json!({"sink": {"format": "binary"}, "delivery": {"ordering": "all"}}))
        .await;
    let record = |id, headers: Value, data: Value| {
        let value = with(id, json!({"tenantid": "default", "data": data})).to_string();
        Record(json!({"topic": TOPIC, "headers": headers, "value": value}))
    };
    kafka
        .produce([
            record("none", json!({}), json!({"a": 1})),
            record("json", json!({"content-type": "application/json"}), json!({"a": 1})),
            record("xml", json!({"content-type": "text/xml"}), json!("<a/>")),
        ])
        .await;
    let got = receiver.events(3).await;
    let read =
        |at: usize| [got[at].id(), got[at].header("content-type"), str::from_utf8(&got[at].body).unwrap()];
    assert_eq!(
        [0, 1, 2].map(read),
        [
            ["none", "application/json", r#"{"a":1}"#],
            ["json", "application/json", r#"{"a":1}"#],
            ["xml", "text/xml", "<a/>"],
        ]
    );
}

#[tokio::test]
async fn the_webhook_handshake_needs_no_key_and_publishing_still_does() {
    let hub = Hub::start().await;
    let anyone = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let request = |method| anyone.request(method, format!("{}/v1/events/", hub.url));
    let asked = request(Method::OPTIONS).header("WebHook-Request-Origin", "emitter.example.com");
    for (request, origin) in
        [(asked.header("WebHook-Request-Rate", 120), "emitter.example.com"), (request(Method::OPTIONS), "*")]
    {
        let Reply { status, headers, .. } = Reply::to(request).await;
        assert_eq!(status, 200);
        assert_eq!([&headers["webhook-allowed-origin"], &headers["webhook-allowed-rate"]], [origin, "*"]);
        assert_contains(headers["allow"].to_str().unwrap(), "POST");
    }
    Reply::to(request(Method::POST)).await.expect(401);
    Reply::to(request(Method::GET)).await.expect(401);
}

use hub_tests::*;
use reqwest::Method;

const STRUCTURED: &str = "application/cloudevents+json";

#[tokio::test]
async fn all_three_modes_keep_the_data_and_drop_duplicates() {
    let (hub, receiver) = (Hub::start().await, Receiver::start().await);
    hub.subscribe(&receiver.url, json!({"delivery": {"ordering": "all"}})).await;
    let data = r#"{"z": 73786976294838206465,"a":2.50}"#;

    let mut binary =
        hub.request(Method::POST, "/v1/events/").header("Content-Type", "application/json").body(data);
    for (name, value) in
        [("SpecVersion", "1.0"), ("ID", "a"), ("Source", "s"), ("Type", "t"), ("Subject", "S%C3%A3o%20Paulo")]
    {
        binary = binary.header(format!("CE-{name}"), value);
    }
    assert_eq!(Reply::to(binary).await.expect(202), json!({"accepted": 1, "duplicates": 0, "conflicts": 0}));
    let structured = format!(r#"{{"specversion":"1.0","id":"b","source":"s","type":"t","data":{data}}}"#);
    hub.send(
        Method::POST,
        "/v1/events",
        "Application/CloudEvents+JSON; charset=utf-8",
        structured.clone() + "\n",
    )
    .await
    .expect(202);
    let batch = format!("[{structured},{0},{0}]", structured.replace(r#""b""#, r#""c""#));
    let receipt =
        hub.send(Method::POST, "/v1/events", "application/cloudevents-batch+json", batch).await.expect(202);
    assert_eq!(receipt, json!({"accepted": 1, "duplicates": 2, "conflicts": 0}));
    assert_eq!(hub.publish([]).await, json!({"accepted": 0, "duplicates": 0, "conflicts": 0}));

    let arrived = receiver.events(3).await;
    assert_eq!(receiver.ids(), ["a", "b", "c"]);
    assert_eq!(
        (&arrived[0].json["subject"], &arrived[0].json["tenantid"]),
        (&json!("São Paulo"), &json!("default"))
    );
    arrived.iter().for_each(|got| assert!(got.body.ends_with(format!(r#""data":{data}}}"#).as_bytes())));
}

#[tokio::test]
async fn bad_events_are_refused_by_name_and_a_batch_is_all_or_nothing() {
    let hub = Hub::start().await;
    let post = async |kind, body: String| hub.send(Method::POST, "/v1/events", kind, body).await;
    let with = |name: &str, value: Value| {
        let mut event = event("x");
        event[name] = value;
        event
    };
    post(STRUCTURED, "{\"id\":".into()).await.problem(400, "malformed JSON");
    post(STRUCTURED, "[]".into()).await.problem(400, "one JSON object");
    post("application/json", event("x").to_string()).await.problem(415, STRUCTURED);
    post(STRUCTURED, with("type", json!("hub.subscription.disabled")).to_string())
        .await
        .problem(422, "reserved");
    post(STRUCTURED, with("note", json!("x".repeat(65_536))).to_string())
        .await
        .problem(413, "attributes may be 65536");
    post(STRUCTURED, with("data", json!("x".repeat(2 << 20))).to_string())
        .await
        .problem(413, "data may be 2097152");
    post("text/plain", "x".repeat((2 << 20) + 1)).await.problem(413, "data may be 2097152");
    post("application/cloudevents-batch+json", " ".repeat((16 << 20) + 1))
        .await
        .problem(413, "a batch may be 16777216");
    Reply::to(hub.batch((0..1001).map(event))).await.problem(413, "1000 events");
    Reply::to(hub.batch([event("x")]).header("content-encoding", "gzip")).await.problem(415, "compressed");

    let problem = Reply::to(hub.batch([event("good"), with("time", json!("noon"))]))
        .await
        .problem(422, "event 1: `time`");
    assert_eq!(problem["field"], "[1].time");
    assert_eq!(hub.setup.database.count("event_inbox").await, 0);
}

#[tokio::test]
async fn the_largest_events_pass_from_many_senders_at_once() {
    let (hub, receiver) =
        (Setup::new().await.with("DISPATCH_BUFFER_BYTES", 1 << 20).start().await, Receiver::start().await);
    hub.subscribe(&receiver.url, json!({"sink": {"format": "binary"}})).await;
    let data: Vec<u8> = (0..2 << 20).map(|at: u32| (at % 251) as u8).collect();
    let send = |id: u32| {
        let request =
            hub.request(Method::POST, "/v1/events").header("ce-specversion", "1.0").header("ce-id", id);
        Reply::to(request.header("ce-source", "s").header("ce-type", "t").body(data.clone()))
    };
    futures_util::future::join_all((0..40).map(send))
        .await
        .into_iter()
        .for_each(|reply| _ = reply.expect(202));
    assert!(receiver.events(40).await.iter().all(|got| got.body == data));
}

#[tokio::test]
async fn replicas_that_ingest_the_same_events_at_once_store_each_once_without_gaps() {
    let (setup, receiver) = (Setup::new().await, Receiver::start().await);
    let hubs = [setup.start().await, setup.start().await];
    // Each is made on one replica and must be matched by both at once.
    let subscriptions = [
        hubs[0].subscribe(&receiver.url, json!({})).await,
        hubs[1].subscribe(&receiver.url, json!({})).await,
    ];
    let publish = async |round: usize| {
        let mut ids: Vec<_> = (round / 4 * 50..round / 4 * 50 + 50).collect();
        fastrand::Rng::with_seed(round as u64).shuffle(&mut ids);
        hubs[round % 2].publish(ids.into_iter().map(event)).await["accepted"].as_u64().unwrap()
    };
    assert_eq!(futures_util::future::join_all((0..40).map(publish)).await.iter().sum::<u64>(), 500);
    for subscription in &subscriptions {
        let sequences = hubs[0]
            .settled(subscription, "delivered", 500)
            .await
            .into_iter()
            .map(|item| item["sequence"].clone());
        assert_eq!(Vec::from_iter(sequences), Vec::from_iter((1..=500).rev()));
    }
    assert_eq!(receiver.count(), 1000);
}

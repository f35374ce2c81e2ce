//! Queue sinks against moto and a real RabbitMQ, read back with each service's own client.

use std::collections::BTreeSet;

use hub_tests::{plugins::*, *};

pub fn with_keys(mut sink: Value) -> Value {
    sink["region"] = Moto::REGION.into();
    sink["access_key_id"] = "AKIATENANT".into();
    sink["secret_access_key"] = "tenant-secret".into();
    sink
}

fn json_of(text: impl AsRef<[u8]>) -> Value {
    serde_json::from_slice(text.as_ref()).unwrap()
}

async fn drain(moto: &Moto, url: &Value) -> Vec<Value> {
    moto.boto(&format!("result = drain({url})")).await.as_array().unwrap().clone()
}

#[tokio::test]
async fn an_event_reaches_every_kind_of_sink_and_none_is_lost_when_the_services_go_away() {
    let (moto, mut rabbit, receiver) = tokio::join!(Moto::start(), RabbitMq::start(), Receiver::start());
    let queues = moto.boto("result = [queue('plain'), queue('ordered.fifo'), bus('ledger')]").await;
    rabbit.declare("ledger").await;
    let relay = Relay::to(moto.url.trim_start_matches("http://")).await;
    let hub = Setup::new().await.with_aws(&format!("http://{}", relay.address)).start().await;
    hub.subscribe(&receiver.url, json!({})).await;
    let mut subscriptions = Vec::new();
    for (sink, ordering) in [
        (with_keys(json!({"kind": "sqs", "queue_url": queues[0]})), "none"),
        (with_keys(json!({"kind": "sqs", "queue_url": queues[1]})), "subject"),
        (with_keys(json!({"kind": "eventbridge", "event_bus": "ledger"})), "none"),
        (rabbit.sink("ledger"), "none"),
    ] {
        let delivery = json!({"delivery": {"ordering": ordering, "retry_schedule": vec!["2s"; 100]}});
        subscriptions.push(hub.subscribe_sink(sink, delivery).await);
    }
    let settled = async |count| {
        for subscription in &subscriptions {
            hub.settled(subscription, "delivered", count).await;
        }
    };

    hub.publish([about("first")]).await;
    settled(1).await;
    let webhook = receiver.events(1).await.remove(0);
    let (plain, ordered, target) =
        tokio::join!(drain(&moto, &queues[0]), drain(&moto, &queues[1]), drain(&moto, &queues[2]));
    assert_eq!(plain[0]["Body"].as_str().unwrap(), webhook.body);
    assert_eq!(ordered[0]["Attributes"]["MessageGroupId"], "first");
    // Each subscription names the job by its own id, and then by the sequence and the event's key.
    let name = |id: &str| id.splitn(3, '_').last().unwrap().to_owned();
    let deduplication = name(ordered[0]["Attributes"]["MessageDeduplicationId"].as_str().unwrap());
    assert!(deduplication.starts_with("1_") && deduplication == name(webhook.header("webhook-id")));
    let on_bus = json_of(target[0]["Body"].as_str().unwrap());
    assert_eq!((&on_bus["detail"], &on_bus["detail-type"]), (&webhook.json, &json!("transaction.posted")));
    let message = rabbit.drain("ledger").await.remove(0).delivery;
    assert_eq!((&message.data[..], message.properties.delivery_mode()), (&webhook.body[..], &Some(2)));
    for subscription in &subscriptions {
        assert_eq!(
            hub.sent(subscription, 1, "").await,
            ("application/cloudevents+json".into(), webhook.body.clone())
        );
    }

    let numbered = |number: usize| {
        let mut event = event(number);
        event["subject"] = format!("account-{}", number % 4).into();
        event
    };
    hub.publish((0..30).map(numbered)).await;
    rabbit.kill();
    relay.set(Link::Cut);
    hub.publish((30..60).map(numbered)).await;
    for subscription in &subscriptions {
        until("the outage shows", async || hub.health(subscription).await["last_error"].is_string()).await;
    }
    rabbit.restart().await;
    relay.set(Link::Open);
    // The breakers' probes would get there too, after up to a minute.
    for subscription in &subscriptions {
        hub.act(subscription, "resume").await;
    }
    settled(61).await;

    let number = |event: &Value| event["id"].as_str().unwrap().parse::<usize>().ok();
    let numbers = async |queue| {
        let bodies = drain(&moto, &queues[queue])
            .await
            .into_iter()
            .map(|message| json_of(message["Body"].as_str().unwrap()));
        Vec::from_iter(bodies.filter_map(|body| number(body.get("detail").unwrap_or(&body))))
    };
    let (plain, ordered, on_bus) = tokio::join!(numbers(0), numbers(1), numbers(2));
    let published = rabbit
        .drain("ledger")
        .await
        .into_iter()
        .filter_map(|message| number(&json_of(&message.data)))
        .collect();
    assert!(
        (0..4).all(|subject| ordered.iter().filter(|number| *number % 4 == subject).is_sorted()),
        "{ordered:?}"
    );
    for got in [plain, ordered, on_bus, published] {
        assert_eq!(BTreeSet::from_iter(got), BTreeSet::from_iter(0..60));
    }

    let shown = hub.get("/v1/subscriptions").await.text + &hub.process.output();
    assert!(["tenant-secret", "AKIATENANT", RabbitMq::PASSWORD].iter().all(|secret| !shown.contains(secret)));
    for subscription in &subscriptions {
        assert_eq!(hub.act(subscription, "ping").await["error"], Value::Null);
    }
    let no_bus =
        hub.subscribe_sink(with_keys(json!({"kind": "eventbridge", "event_bus": "typo"})), json!({})).await;
    assert_contains(&hub.act(&no_bus, "ping").await["error"], "ResourceNotFound");
}

#[tokio::test]
async fn rabbitmq_says_why_it_did_not_take_a_message_and_its_address_passes_the_guard() {
    let (rabbit, authority) = (RabbitMq::start().await, Authority::generate());
    let setup = Setup::new().await.with("SINK_CA_CERT", &authority.ca);
    let hub = setup.start().await;
    let changed = |field: &str, value: String| {
        let mut sink = rabbit.sink("later");
        sink[field] = value.into();
        sink
    };
    for (sink, cause) in [
        (rabbit.sink("later"), "unroutable"),
        (changed("exchange", "typo".into()), "NOT_FOUND"),
        (changed("url", format!("amqp://hub:wrong@127.0.0.1:{}", rabbit.port)), "ACCESS_REFUSED"),
    ] {
        let subscription = hub.subscribe_sink(sink, json!({"types": ["none"]})).await;
        assert_contains(&hub.act(&subscription, "ping").await["error"], cause);
    }

    rabbit.declare("later").await;
    hub.upload("redact", &bundled("redact")).await;
    let port = authority.front(&format!("127.0.0.1:{}", rabbit.port)).await;
    let secure = changed("url", format!("amqps://hub:{}@localhost:{port}", RabbitMq::PASSWORD));
    let masked = json!({"transform": [{"plugin": "redact", "config": {"remove": ["/amount"]}}]});
    let subscription = hub.subscribe_sink(secure.clone(), masked).await;
    let mut large = event("large");
    large["data"]["note"] = "x".repeat(200_000).into();
    hub.publish([large, event("small")]).await;
    let failed = hub.settled(&subscription, "failed", 1).await.remove(0);
    assert_eq!(failed["attempts"].as_array().unwrap().len(), 1);
    assert_contains(&failed["attempts"][0]["error"], "too large");
    hub.settled(&subscription, "delivered", 1).await;
    assert_eq!(json_of(&rabbit.drain("later").await[0].data)["data"], json!({}));

    let guarded = setup.with("SINK_ALLOW_CIDRS", "").with("ROLE", "ingest").start().await;
    assert_contains(&guarded.act(&subscription, "ping").await["error"], "not public");
    for sink in [rabbit.sink("later"), secure] {
        guarded.try_subscribe_sink(sink, json!({})).await.problem(422, "not public");
    }
}

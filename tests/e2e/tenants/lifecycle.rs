//! Watching, suspending and deleting tenants, and the example that does it all.

use hub_tests::{plugins::*, *};
use reqwest::Method;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Platform, assert_lacks, dump, with};

#[tokio::test]
async fn the_example_takes_a_merchant_through_its_whole_life() {
    let platform = Platform::start().await;
    platform.hub.put_wasm("/admin/plugins/redact", &bundled("redact")).await.expect(200);
    let mut command = python_tool("python");
    command.arg(repository().join("examples/platform/merchant.py")).arg(&platform.hub.url);
    command.env("STREAMING_HUB_API_KEY", &platform.manage.key);
    let printed = run(command).await.unwrap();
    for line in [
        r#"received payment-1 {"amount": "25.00"}"#,
        "support sees payment-1 delivered",
        "/open?token=",
        "suspended backlog 1",
        "after the suspension payment-2",
        "erased 1",
        "found afterwards 0",
        "duplicates when sent again 1",
        "deleted example-",
    ] {
        assert_contains(&printed, line);
    }
}

#[tokio::test]
async fn one_list_says_who_is_behind_and_who_is_failing() {
    let (platform, receiver) = (Platform::start().await, Receiver::start().await);
    let Platform { hub, manage } = &platform;
    platform.put("quiet", json!({"name": "Only a document"})).await;
    let [well, behind, failing] =
        [hub.tenant("well").await, hub.tenant("behind").await, hub.tenant("failing").await];
    let delivered = well.subscribe(&receiver.url, json!({})).await;
    behind.subscribe_pull(json!({})).await;
    let url = format!("{}/hook?token=hush", refusing());
    let refused = failing.subscribe(&url, json!({"delivery": {"retry_schedule": []}})).await;
    for tenant in [&well, &behind, &failing] {
        tenant.publish((0..3).map(event)).await;
    }
    well.settled(&delivered, "delivered", 3).await;
    failing.settled(&refused, "failed", 3).await;

    let line = |row: &Value| {
        format!("{} {} {} {}", row["tenant"], row["subscriptions"], row["failing"], row["backlog"])
    };
    let ranked = hub.list("/admin/tenants?sort=Backlog&limit=2").await;
    let expected = [
        r#""behind" 1 0 3"#,
        r#""failing" 1 1 0"#,
        r#""default" 0 0 0"#,
        r#""quiet" 0 0 0"#,
        r#""well" 1 0 0"#,
    ];
    assert_eq!(Vec::from_iter(ranked.iter().map(line)), expected);
    assert!(ranked[0]["oldest_age_ms"].is_i64() && ranked[1]["oldest_age_ms"].is_null());
    let names = Vec::from_iter(
        manage.list("/admin/tenants?limit=2").await.into_iter().map(|row| row["tenant"].clone()),
    );
    assert_eq!(names, ["behind", "default", "failing", "quiet", "well"]);
    for list in ["/admin/keys", "/admin/subscriptions"] {
        manage.get(&format!("{list}?tenant=")).await.problem(422, "is empty");
    }
    manage.get("/admin/tenants/nobody").await.expect(404);
    manage.delete("/admin/tenants/nobody").await.expect(404);
    manage.post("/admin/tenants/Well/erasures", json!({"subject": "s"})).await.expect(404);
    manage.put("/admin/tenants/quiet", &json!({"status": "suspended"})).await.problem(422, "`suspend`");
    Reply::to(manage.request(Method::DELETE, "/admin/tenants/quiet").header("if-match", r#""0""#))
        .await
        .expect(412);

    assert_eq!(manage.list("/admin/subscriptions?limit=2").await.len(), 3);
    assert_eq!(manage.list("/admin/subscriptions?tenant=behind").await[0]["health"]["backlog"], 3);
    let [watched] = &hub.list("/admin/subscriptions?failing=true").await[..] else { panic!("one fails") };
    assert_eq!((&watched["tenant"], &watched["health"]["state"]), (&json!("failing"), &json!("failing")));
    assert_lacks(&watched.to_string(), "hush", "the list");
}

#[tokio::test]
async fn a_suspension_or_an_unlisted_host_holds_deliveries_on_every_replica_and_loses_none() {
    let platform = Platform::on(Setup::new().await.with("ROLE", "ingest")).await;
    let sender = platform.hub.setup.clone().with("ROLE", "delivery").start().await;
    let (merchant, receiver) = (platform.onboard("acme", json!({})).await, Receiver::start().await);
    let subscription = merchant.subscribe(&receiver.url, json!({"delivery": {"ordering": "all"}})).await;
    merchant.publish([event(1)]).await;
    merchant.settled(&subscription, "delivered", 1).await;

    let act = async |action| {
        platform.manage.post(&format!("/admin/tenants/acme/{action}"), json!({})).await.expect(200)
    };
    assert_eq!(act("suspend").await["status"], "suspended");
    assert_eq!(platform.put("acme", json!({"name": "Acme"})).await["status"], "suspended");
    merchant.get(&subscription.path).await.problem(403, "suspended");
    until("the other replica refuses too", async || {
        sender.with_key(&merchant.key).get(&subscription.path).await.status == 403
    })
    .await;
    merchant.publish([event(2), event(3)]).await;
    sender.lane_rests(&subscription).await;
    assert_eq!(receiver.ids(), ["1"]);
    act("resume").await;
    merchant.settled(&subscription, "delivered", 3).await;

    platform.put("acme", json!({"sink_hosts": ["*.acme.example"]})).await;
    let refused = merchant
        .try_subscribe(&receiver.url, json!({}))
        .await
        .problem(422, "has not allowed the host 127.0.0.1");
    assert_eq!(refused["field"], "sink.url");
    merchant.subscribe_pull(json!({})).await;
    merchant.publish([event(4)]).await;
    sender.lane_rests(&subscription).await;
    assert_contains(&merchant.health(&subscription).await["waiting_reason"], "has not allowed");
    assert_contains(&merchant.act(&subscription, "ping").await["error"], "has not allowed");
    assert_eq!(receiver.count(), 3);
    platform.put("acme", json!({"sink_hosts": ["127.0.0.1"]})).await;
    receiver.events(4).await;
    assert_eq!(receiver.ids(), ["1", "2", "3", "4"]);
}

#[tokio::test]
async fn after_a_deletion_only_the_name_is_left_and_nobody_else_has_lost_anything() {
    let kafka = Kafka::start(&[TOPIC, "lerian.streaming.ledger.dlq"]);
    let setup = Setup::new()
        .await
        .with_kafka(&kafka)
        .with("AWS_HUB_PRINCIPAL_ARN", "arn:aws:iam::123456789012:role/hub");
    let platform = Platform::on(setup).await;
    let (Platform { hub, manage }, database) = (&platform, &platform.hub.setup.database);
    let receiver =
        Receiver::that(|got| Answer::Status(if got.id().ends_with('0') { 500 } else { 200 })).await;
    let unusable = |tenant: &str| {
        let record = |topic| {
            Record::ledger(format!("{tenant}-own"))
                .with("ce-tenantid", tenant)
                .with("ce-type", Value::Null)
                .on(topic)
        };
        [record(TOPIC), record("lerian.streaming.ledger.dlq")]
    };
    let mut tenants = Vec::new();
    for name in ["leaver", "stayer"] {
        let own = format!("{name}-own");
        let client = platform.onboard(name, json!({"name": own})).await;
        let new_key = manage.request(Method::POST, "/admin/keys").header("idempotency-key", name);
        Reply::to(new_key.json(&json!({"tenant": name, "scopes": ["read"], "name": own}))).await.expect(201);
        let push = client
            .subscribe(&receiver.url, json!({"name": own, "delivery": {"retry_schedule": ["1h"]}}))
            .await;
        for _ in 0..12 {
            client.subscribe_pull(json!({"name": own, "types": ["other"]})).await;
        }
        let events = (0..300).map(|n| with(about(&format!("{own}-{n}")), json!({"data": own})));
        Reply::to(client.batch(events).header("idempotency-key", "once")).await.expect(202);
        client.settled(&push, "retrying", 30).await;
        kafka.produce(unusable(name)).await;
        tenants.push((client, push));
    }
    until("the records are stored", async || database.count("rejected_records, dead_letters").await == 4)
        .await;
    let [(leaver, _), (stayer, stayers)] = &tenants[..] else { unreachable!() };
    let (browser, trust) = (Browser::signed_in(leaver).await, leaver.get("/v1/aws-trust").await.expect(200));
    let operator = hub.with_key(&hub.setup.key(&["--scope", "tenant,manage", "--tenant", "leaver"]).await);

    assert_eq!(manage.delete("/admin/tenants/leaver").await.expect(202)["status"], "deleting");
    leaver.get("/v1/subscriptions").await.expect(401);
    assert_eq!(browser.get("/console/subscriptions").await.status, 303);
    operator.get("/v1/subscriptions").await.problem(403, "deleted");
    operator.put("/admin/tenants/leaver", &json!({})).await.problem(409, "deleted");
    manage.post("/admin/keys", json!({"tenant": "leaver", "scopes": ["read"]})).await.expect(409);
    let key_by_hand = hub.setup.run(&["keys", "create", "--scope", "read", "--tenant", "leaver"]).await;
    assert_contains(key_by_hand.unwrap_err(), "is deleted");
    let ledger = hub.with_key(&hub.setup.key(&["--scope", "producer", "--tenant", "*"]).await);
    let late =
        ["leaver", "stayer"].map(|name| with(event(format!("{name}-own-late")), json!({"tenantid": name})));
    assert_eq!(
        ledger.publish(late).await,
        json!({"accepted": 1, "duplicates": 0, "conflicts": 0, "dropped": 1})
    );
    until("it is deleted", async || platform.tenant("leaver").await["status"] == "deleted").await;
    kafka
        .produce(
            unusable("leaver")
                .into_iter()
                .chain([Record::ledger("leaver-own").with("ce-tenantid", "leaver")]),
        )
        .await;
    kafka.has_committed("streaming-hub.local", TOPIC, 4).await;
    kafka.has_committed("streaming-hub-dlq.local", "lerian.streaming.ledger.dlq", 3).await;

    assert_lacks(&dump(database).await, "leaver-own", "the dump");
    for (rows, count) in [
        ("event_inbox", 301),
        ("delivery_jobs", 301),
        ("delivery_retries", 30),
        ("lanes", 13),
        ("lane_weeks", 1),
        ("rejected_records", 1),
        ("dead_letters", 1),
        ("idempotency_keys", 2),
        ("sign_ins", 0),
        ("erasures", 0),
        ("api_keys WHERE tenant = 'leaver'", 1),
    ] {
        assert_eq!(database.count(rows).await, count, "{rows}");
    }
    stayer.settled(stayers, "delivered", 271).await;
    assert_eq!(database.count("delivery_attempts").await, 301);

    let again = platform.onboard("leaver", json!({})).await;
    assert_ne!(again.get("/v1/aws-trust").await.expect(200)["external_id"], trust["external_id"]);
    let pull = again.subscribe_pull(json!({})).await;
    assert_eq!(again.publish([about("leaver-own-1")]).await["accepted"], 1);
    assert_eq!(again.health(&pull).await["backlog"], 1);
}

#[tokio::test]
async fn a_request_that_began_before_the_deletion_leaves_nothing_behind() {
    let platform = Platform::start().await;
    let merchant = platform.onboard("acme", json!({})).await;
    let (body, key) = (r#"{"types": ["*"], "sink": {"kind": "pull"}}"#, &merchant.key);
    let mut stream =
        tokio::net::TcpStream::connect(merchant.url.trim_start_matches("http://")).await.unwrap();
    let head = format!(
        "POST /v1/subscriptions HTTP/1.1\r\nHost: hub\r\nAuthorization: Bearer {key}\r\nConnection: close\r\n\
         Content-Length: {}\r\nExpect: 100-continue\r\n\r\n",
        body.len()
    );
    stream.write_all(head.as_bytes()).await.unwrap();
    // The hub asks for the body once it has let the caller in.
    stream.read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()]).await.unwrap();
    platform.manage.delete("/admin/tenants/acme").await.expect(202);
    stream.write_all(body.as_bytes()).await.unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await.unwrap();
    assert_contains(answer, "403 Forbidden");
    assert_eq!(platform.hub.setup.database.count("subscriptions").await, 0);
}

#[tokio::test]
async fn a_temporary_subscription_does_not_expire_while_its_tenant_is_suspended() {
    let platform = Platform::start().await;
    let (database, mut temporary) = (&platform.hub.setup.database, Vec::new());
    for name in ["acme", "other"] {
        let tenant = platform.onboard(name, json!({})).await;
        let sink = json!({"kind": "pull", "expires_after_idle": "1h"});
        temporary.push((tenant.subscribe_sink(sink, json!({})).await, tenant));
    }
    platform.manage.post("/admin/tenants/acme/suspend", json!({})).await.expect(200);
    database.execute("UPDATE lanes SET expires_at = now()").await;
    let status = async |at: usize| temporary[at].1.get(&temporary[at].0.path).await.status;
    until("the other tenant's has expired", async || status(1).await == 404).await;
    platform.manage.post("/admin/tenants/acme/resume", json!({})).await.expect(200);
    assert_eq!(status(0).await, 200);
}

/// The list decides in SQL, and health in Rust.
#[tokio::test]
async fn the_list_and_a_subscriptions_health_agree_on_what_is_failing() {
    let (Platform { hub, .. }, mut random) = (&Platform::start().await, fastrand::Rng::with_seed(1));
    let subscription = hub.subscribe(&refusing(), json!({})).await;
    let mut verdicts = std::collections::HashSet::new();
    for _ in 0..60 {
        let attempts = String::from_iter((0..random.usize(..14)).map(|_| ['+', '-'][random.usize(..2)]));
        hub.setup.database.execute(&format!("UPDATE lanes SET recent_attempts = '{attempts}'")).await;
        let is_failing = hub.health(&subscription).await["state"] == "failing";
        assert_eq!(hub.list("/admin/tenants?").await[0]["failing"], u8::from(is_failing), "{attempts}");
        verdicts.insert(is_failing);
    }
    assert_eq!(verdicts.len(), 2);
}

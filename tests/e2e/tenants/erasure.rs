//! Erasing a subject's events, or one event.

use axum::{http::StatusCode, response::IntoResponse};
use hub_tests::*;
use nix::sys::signal::Signal;
use reqwest::Method;

use super::{Platform, assert_lacks, dump, with};
use crate::kafka_rig::Rig;

const SUBJECT: &str = "zzperson";
const DATA: &str = "zzprivate";

fn personal(id: impl ToString) -> Value {
    with(event(id), json!({"subject": SUBJECT, "payer": DATA, "data": {"document": DATA}}))
}

/// A hub whose role owns nothing, and the database as its owner has it.
pub(super) async fn with_least_rights() -> (Setup, Database) {
    let owner = Setup::new().await;
    let Database { name, port, .. } = owner.database.clone();
    owner.database.execute(&format!("CREATE ROLE server_{name} LOGIN PASSWORD 'pw'")).await;
    owner.run(&["migrate", "--grant", &format!("server_{name}")]).await.unwrap();
    let dsn = format!("postgres://server_{name}:pw@127.0.0.1:{port}/{name}");
    (owner.clone().with("POSTGRES_DSN", dsn), owner.database)
}

#[tokio::test]
async fn no_trace_of_a_subject_is_left_and_its_events_are_still_duplicates() {
    let (kafka, (setup, database)) =
        (Kafka::start(&[TOPIC, "lerian.streaming.ledger.dlq"]), with_least_rights().await);
    let platform = Platform::on(setup.with_kafka(&kafka)).await;
    let (merchant, other) =
        (platform.onboard("acme", json!({})).await, platform.onboard("other", json!({})).await);
    // Both receivers quote what they are sent.
    let echo = Receiver::that(|got| Answer::Response(got.body.clone().into_response())).await;
    let refuser =
        Receiver::that(|got| Answer::Response((StatusCode::BAD_GATEWAY, got.body.clone()).into_response()))
            .await;
    let (delivered, deleted) =
        (merchant.subscribe(&echo.url, json!({})).await, merchant.subscribe(&echo.url, json!({})).await);
    let batched = merchant.subscribe(&echo.url, json!({"sink": {"format": "batch"}})).await;
    let owed = merchant
        .subscribe(&refuser.url, json!({"delivery": {"ordering": "subject", "retry_schedule": ["1h"]}}))
        .await;
    let (paused, pull) =
        (merchant.subscribe(&echo.url, json!({})).await, merchant.subscribe_pull(json!({})).await);
    merchant.act(&paused, "pause").await;
    merchant.publish([personal(1), personal(2), about("bystander")]).await;
    for subscription in [&delivered, &deleted, &batched] {
        merchant.settled(subscription, "delivered", 3).await;
    }
    merchant.settled(&owed, "retrying", 2).await;
    merchant.delete(&deleted.path).await.expect(204);
    let preview =
        || merchant.request(Method::POST, "/v1/subscriptions/preview").header("idempotency-key", "k");
    let preview = async || Reply::to(preview().json(&json!({"subscription": {}}))).await.text;
    assert_contains(preview().await, DATA);

    let copy = |id, topic| {
        let mut record = Record::ledger(id).with("ce-tenantid", "acme").on(topic);
        record.0["value"] = DATA.into();
        record
    };
    let records = [
        copy("1", TOPIC),
        copy("unusable", TOPIC).with("ce-subject", SUBJECT).with("ce-time", "noon"),
        copy("undelivered", "lerian.streaming.ledger.dlq").with("ce-subject", SUBJECT),
        Record::ledger("kept").with("ce-tenantid", "acme").with("ce-time", "noon"),
    ];
    kafka.produce(records).await;
    until("the records are stored", async || database.count("rejected_records, dead_letters").await == 3)
        .await;

    assert_eq!(platform.erase("acme", json!({"subject": SUBJECT})).await, 2);
    let dumped = dump(&database).await;
    [SUBJECT, DATA].into_iter().for_each(|trace| assert_lacks(&dumped, trace, "the dump"));
    // A dump cannot show what is sealed. Of the attempts, only the bystander's may have anything left.
    let traces = "delivery_attempts WHERE sequence < 3
                  AND num_nonnulls(sealed_response, sealed_log, sealed_error, body_sha256, edition, clock) > 0";
    assert_eq!(database.count(traces).await, 0);
    assert_eq!(
        database.count("event_inbox WHERE is_erased(attributes) AND num_nulls(sealed, data) = 2").await,
        2
    );
    for subscription in [&delivered, &deleted, &batched] {
        let deliveries = merchant.deliveries(subscription, "").await;
        assert_lacks(&json!(deliveries).to_string(), DATA, "a response");
        let attempt = &deliveries[2]["attempts"][0];
        assert_eq!((&attempt["url"], &attempt["body_sha256"]), (&Value::Null, &Value::Null));
        merchant.get(&format!("{}/deliveries/1/sent", subscription.path)).await.problem(410, "erased");
    }
    assert_lacks(&preview().await, DATA, "a repeated answer");
    assert_eq!((database.count("rejected_records").await, database.count("dead_letters").await), (1, 0));

    for subscription in [&owed, &paused, &pull] {
        assert_eq!(merchant.settled(subscription, "expired", 2).await[0]["event_id"], "2");
        assert_eq!(merchant.health(subscription).await["backlog"], 1);
    }
    until("the tenant is told", async || {
        merchant.list("/v1/stored-events?type=hub.subscription.expired").await.len() == 3
    })
    .await;
    let sent = (echo.count(), refuser.count());
    merchant.post(&format!("{}/deliveries/1/retry", delivered.path), json!({})).await.expect(409);
    merchant.act(&paused, "resume").await;
    merchant.act(&owed, "resume").await;
    merchant.post(&format!("{}/replay", delivered.path), json!({"since": "2000-01-01"})).await.expect(202);
    merchant.settled(&paused, "delivered", 1).await;
    merchant.settled(&delivered, "delivered", 4).await;
    until("the bystander is retried", async || refuser.count() > sent.1).await;
    let later = echo.requests().split_off(sent.0).into_iter().chain(refuser.requests().split_off(sent.1));
    assert_eq!(Vec::from_iter(later.map(|got| got.id().to_owned())), ["bystander"; 3]);
    let page = merchant.pull(&pull, "").await.expect(200);
    assert_eq!((&page["expired"], &page["items"][0]["sequence"]), (&json!(2), &json!(3)));
    assert_eq!(merchant.list("/v1/stored-events?id=1").await, [] as [Value; 0]);

    let again = merchant.publish([personal(1), with(personal(2), json!({"data": "other"}))]).await;
    assert_eq!(again, json!({"accepted": 0, "duplicates": 2, "conflicts": 0}));
    assert_lacks(&platform.hub.process.output(), SUBJECT, "the log");

    // Another tenant's events stay, and one event goes by its source and id.
    other.publish([personal(1), personal(2)]).await;
    assert_eq!(platform.erase("acme", json!({"subject": SUBJECT})).await, 0);
    assert_eq!(platform.erase("other", json!({"source": "ledger", "id": "1"})).await, 1);
    assert_eq!(other.list(&format!("/v1/stored-events?subject={SUBJECT}")).await.len(), 1);
    other.publish([personal(" 2 ")]).await;
    for id in [" 2 ", "2"] {
        assert_eq!(platform.erase("other", json!({"source": "ledger", "id": id})).await, 1);
    }
    for request in [
        json!({}),
        json!({"id": "1"}),
        json!({"subject": " "}),
        json!({"subject": "s", "source": "s", "id": "1"}),
    ] {
        platform.manage.post("/admin/tenants/acme/erasures", request).await.expect(422);
    }
    assert_eq!(platform.manage.list("/admin/tenants/acme/erasures?limit=1").await.len(), 2);

    platform.manage.delete("/admin/tenants/acme").await.expect(202);
    until("it is deleted with these rights too", async || {
        platform.tenant("acme").await["status"] == "deleted"
    })
    .await;
}

#[tokio::test]
async fn an_answer_that_comes_after_the_erasure_is_not_kept_and_the_next_job_goes() {
    let (platform, receiver) = (Platform::start().await, Receiver::that(|_| Answer::Hold).await);
    let merchant = platform.onboard("acme", json!({})).await;
    let subscription =
        merchant.subscribe(&receiver.url, json!({"delivery": {"ordering": "all", "timeout": "50s"}})).await;
    merchant.publish([personal(1), personal(2), about("next")]).await;
    receiver.events(1).await;
    assert_eq!(platform.erase("acme", json!({"subject": SUBJECT})).await, 2);
    receiver.release();
    merchant.settled(&subscription, "delivered", 1).await;
    assert_eq!(receiver.ids(), ["1", "next"]);
    let expired = merchant.settled(&subscription, "expired", 2).await;
    assert!(expired.iter().all(|job| job["attempts"].as_array().unwrap().len() == 1), "{expired:?}");
}

#[tokio::test]
async fn an_erasure_goes_on_after_a_crash() {
    let mut platform = Platform::start().await;
    let (merchant, database) =
        (platform.onboard("acme", json!({})).await, platform.hub.setup.database.clone());
    merchant.subscribe_pull(json!({})).await;
    merchant.publish([personal("oldest")]).await;
    merchant.publish((0..400).map(personal)).await;
    let lock =
        database.lock(&format!("SELECT FROM event_inbox WHERE {} FOR UPDATE", has_id("'oldest'"))).await;
    let started =
        platform.manage.post("/admin/tenants/acme/erasures", json!({"subject": SUBJECT})).await.expect(202);
    database.is_held_up().await;
    assert_eq!(database.text("SELECT erased FROM erasures").await, "400", "its first steps are committed");
    platform.hub.process.signal(Signal::SIGKILL);
    platform.hub.process.exit().await;
    drop(lock);

    let platform = Platform::on(platform.hub.setup.clone()).await;
    assert_eq!(platform.erased("acme", &started).await, 401);
    assert_eq!(
        database.count("event_inbox WHERE sealed IS NOT NULL").await,
        database.count("event_inbox").await - 401
    );
    assert_eq!(database.count("erasures WHERE sealed_subject IS NOT NULL").await, 0);
}

#[tokio::test]
async fn jobs_that_wait_behind_a_retry_are_not_set_free_by_their_erasure() {
    let (platform, receiver) = (Platform::start().await, Receiver::that(|_| Answer::Status(500)).await);
    let merchant = platform.onboard("acme", json!({})).await;
    let delivery = json!({"ordering": "subject", "retry_schedule": ["1h"]});
    let subscription = merchant.subscribe(&receiver.url, json!({"delivery": delivery})).await;
    merchant.publish([personal("first")]).await;
    merchant.settled(&subscription, "retrying", 1).await;
    for batch in 0..4 {
        merchant.publish((0..25).map(|n| personal(batch * 25 + n))).await;
    }
    assert_eq!(platform.erase("acme", json!({"subject": SUBJECT})).await, 101);
    merchant.settled(&subscription, "expired", 101).await;
    assert_eq!(receiver.count(), 1);
}

#[tokio::test]
async fn records_that_name_no_tenant_are_counted_and_what_is_erased_stays_so() {
    let rig = Rig::new("erased-for-good").await;
    rig.kafka.create_topic(&rig.dlq, 1, &[]).await;
    let mut platform = Platform::on(rig.setup.clone().with("DLQ_TOPICS", &rig.dlq)).await;
    let (database, merchant) = (&rig.setup.database, platform.onboard("acme", json!({})).await);
    let pull = merchant.subscribe_pull(json!({})).await;
    let personal = |id| rig.record(id).with("ce-tenantid", "acme").with("ce-subject", SUBJECT);
    let unowned = |id| personal(id).with("ce-tenantid", "");
    rig.kafka
        .produce([personal(1), personal(2).with("ce-time", "noon"), unowned(3), unowned(4).on(&rig.dlq)])
        .await;
    until("they are stored", async || {
        database.count("event_inbox, rejected_records, dead_letters").await == 2
    })
    .await;

    let started =
        platform.manage.post("/admin/tenants/acme/erasures", json!({"subject": SUBJECT})).await.expect(202);
    assert_eq!(platform.erased("acme", &started).await, 1);
    let erasure = platform.manage.list("/admin/tenants/acme/erasures?").await.remove(0);
    assert_eq!(erasure["unowned_records"], 2);
    for (list, path) in
        ["/admin/rejected", "/admin/dlq"].into_iter().zip(erasure["unowned"].as_array().unwrap())
    {
        let found = platform.hub.list(&format!("{list}?subject={SUBJECT}")).await;
        assert_eq!(
            Vec::from_iter(found.iter().map(|record| format!("{list}/{}", record["id"]))),
            [path.as_str().unwrap()]
        );
        assert_eq!(platform.hub.list(&format!("{list}?subject=another")).await, [] as [Value; 0]);
        platform.manage.delete(path.as_str().unwrap()).await.expect(204);
        platform.manage.delete(path.as_str().unwrap()).await.expect(404);
    }
    assert_lacks(&platform.hub.process.output(), SUBJECT, "the log");

    // Three weeks later Kafka is read again.
    platform.hub.stop().await;
    database.set_clock(&database.text("now() + interval '21 days'").await).await;
    rig.kafka.reset(&rig.name, &rig.name, 0).await;
    rig.kafka.produce([rig.record(5).with("ce-tenantid", "acme")]).await;
    let hub = platform.hub.setup.start().await;
    rig.has_committed(4).await;
    assert_lacks(&dump(database).await, SUBJECT, "the dump");
    assert_eq!(hub.with_key(&merchant.key).health(&pull).await["backlog"], 1);
}

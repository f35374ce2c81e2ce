//! Nothing that an event holds can be read in Postgres' files.

use std::path::Path;

use axum::{http::StatusCode, response::IntoResponse};
use hub_tests::*;

use super::{Platform, assert_lacks, dump, with};

const MARKER: &str = "zzmarker";
const DEAD_LETTERS: &str = "lerian.streaming.ledger.dlq";

/// It quotes the event in its log, and in its error.
const QUOTER: &str = "export function transform(event) {
    console.log(event.subject)
    if (event.id === 'fails') throw new Error(event.subject)
    return event
}";

fn marked(id: &str) -> Value {
    with(event(id), json!({"subject": format!("{MARKER}-{id}"), "payer": MARKER, "data": {"card": MARKER}}))
}

fn files_with(text: &str, path: &Path) -> Vec<String> {
    if let Ok(entries) = std::fs::read_dir(path) {
        return entries.flat_map(|entry| files_with(text, &entry.unwrap().path())).collect();
    }
    let bytes = std::fs::read(path).unwrap_or_default();
    let is_there = memchr::memmem::find(&bytes, text.as_bytes()).is_some();
    Vec::from_iter(is_there.then(|| path.display().to_string()))
}

#[tokio::test]
async fn a_marker_is_in_no_table_wal_or_dump_and_all_is_read_back_under_a_new_kek() {
    let (cluster, kafka) = (Cluster::start(&["fsync=off"]), Kafka::start(&[TOPIC, DEAD_LETTERS]));
    let database = cluster.database().await;
    let setup = Setup::on(database.clone()).migrated().await.with_javascript().with_kafka(&kafka);
    let mut platform =
        Platform::on(setup.with("PLUGIN_CODE_DIR", code_dir().display()).with("PLUGIN_TIMEOUT", "30s")).await;
    platform.hub.put_script("/admin/plugins/rule", QUOTER).await.expect(200);
    let merchant = platform.onboard("acme", json!({})).await;
    let ruled = platform.onboard("ruled", json!({"transform": [{"plugin": "rule"}]})).await;

    let echo =
        Receiver::that(|got| Answer::Response((StatusCode::BAD_REQUEST, got.body.clone()).into_response()))
            .await;
    merchant.put_script("/v1/plugins/quoter", QUOTER).await.expect(200);
    let quoter = json!([{"plugin": "quoter"}]);
    let hook = merchant
        .subscribe(&echo.url, json!({"transform": quoter, "delivery": {"retry_schedule": ["1h"]}}))
        .await;
    merchant
        .put_script("/v1/plugins/never", "export function match(e) { console.log(e.subject); return false }")
        .await
        .expect(200);
    let pull = merchant.subscribe_pull(json!({"match": [{"plugin": "never"}]})).await;
    ruled.subscribe(&echo.url, json!({})).await;

    assert_eq!(platform.erase("acme", json!({"subject": format!("{MARKER}-nobody")})).await, 0);
    let large = with(marked("large"), json!({"data": {"cards": vec![MARKER; 5000]}}));
    merchant.publish([marked("small"), large.clone()]).await;
    merchant.settled(&hook, "retrying", 2).await;
    merchant.publish([marked("fails")]).await;
    ruled.publish([marked("fails")]).await;
    Reply::to(merchant.batch([with(marked("small"), json!({"type": "other"}))])).await.expect(409);
    let mut record =
        Record::ledger("unusable").with("ce-subject", MARKER).with(&format!("ce-{MARKER}!"), MARKER);
    (record.0["key"], record.0["value"]) = (MARKER.into(), MARKER.repeat(4000).into());
    kafka.produce([record.clone(), record.on(DEAD_LETTERS)]).await;

    merchant.settled(&hook, "retrying", 3).await;
    merchant.pull(&pull, "").await.expect(200);
    until("the records are stored", async || database.count("rejected_records, dead_letters").await == 2)
        .await;
    until("the rule has failed", async || platform.tenant("ruled").await["transform_error"].is_string())
        .await;
    platform.hub.stop().await;
    database.execute("CHECKPOINT").await;

    assert_eq!(files_with(MARKER, &cluster.files()), [] as [String; 0]);
    assert_lacks(&dump(&database).await, MARKER, "the dump");
    let with_plain_text = files_with("event.subject", &cluster.files());
    assert!(
        ["/pg_wal/", "/base/"].iter().all(|folder| with_plain_text.concat().contains(folder)),
        "the search is blind"
    );

    let rows = "SELECT string_agg(xmin::text || md5(sealed), ' ' ORDER BY key) FROM event_inbox";
    let (before, new_kek) = (database.text(rows).await, "ab".repeat(32));
    let setup = platform.hub.setup.clone().with_plain("HUB_KEK", &new_kek);
    setup
        .clone()
        .with("KEK_PREVIOUS_REF", "OLD")
        .with_plain("OLD", KEK)
        .run(&["kek", "rotate"])
        .await
        .unwrap();
    assert_eq!(database.text(rows).await, before);

    let platform = Platform::on(setup).await;
    let merchant = platform.hub.with_key(&merchant.key);
    let found = merchant.list(&format!("/v1/stored-events?subject={MARKER}-large")).await;
    assert_eq!(found[0]["event"]["data"], large["data"]);
    assert_eq!(merchant.publish([large.clone()]).await["conflicts"], 0);
    Reply::to(merchant.batch([with(large, json!({"data": {"cards": vec!["zzmarkeR"; 5000]}}))]))
        .await
        .expect(409);

    let (deliveries, rejected) =
        (merchant.deliveries(&hook, "").await, platform.hub.list("/admin/rejected?reason=ZZmarker").await);
    let whole = platform.hub.get(&format!("/admin/rejected/{}/value", rejected[0]["id"])).await;
    assert_eq!((whole.text, &rejected[0]["cut"]), (MARKER.repeat(4000), &json!(true)));
    for shown in [
        &deliveries[0]["attempts"][0]["error"],
        &deliveries[1]["attempts"][0]["log"],
        &deliveries[2]["attempts"][0]["response"],
        &merchant.deliveries(&pull, "").await[0]["attempts"][0]["log"],
        &merchant.health(&hook).await["last_error"],
        &platform.tenant("ruled").await["transform_error"],
        &rejected[0]["key"],
        &platform.hub.list("/admin/dlq?").await[0]["headers"]["ce-subject"],
    ] {
        assert_contains(shown, MARKER);
    }
}

#[tokio::test]
async fn an_event_that_is_not_sealed_is_found_compared_replayed_and_erased_with_the_sealed_ones() {
    let (platform, receiver) = (Platform::start().await, Receiver::start().await);
    let (merchant, database) = (platform.onboard("acme", json!({})).await, &platform.hub.setup.database);
    let [old, new] = ["old", "new"].map(|id| with(event(id), json!({"subject": "person"})));
    merchant.publish([old.clone()]).await;
    // This is the row that an earlier release would have stored.
    database.execute(r#"UPDATE event_inbox SET sealed = NULL, data = '{"amount":"1.00"}', attributes =
        '{"id":"old","source":"ledger","specversion":"1.0","subject":"person","tenantid":"acme","type":"transaction.posted"}'"#).await;
    merchant.publish([new]).await;

    assert_eq!(
        merchant.publish([old.clone()]).await,
        json!({"accepted": 0, "duplicates": 1, "conflicts": 0})
    );
    Reply::to(merchant.batch([with(old, json!({"data": 2}))])).await.expect(409);
    let found = merchant.list("/v1/stored-events?subject=person&limit=1").await;
    assert_eq!(Vec::from_iter(found.iter().map(|item| &item["event"]["id"])), ["new", "old"]);

    let subscription = merchant.subscribe(&receiver.url, json!({})).await;
    merchant.post(&format!("{}/replay", subscription.path), json!({"since": "2000-01-01"})).await.expect(202);
    merchant.settled(&subscription, "delivered", 2).await;
    assert_eq!(receiver.ids(), ["old", "new"]);
    assert_eq!(
        merchant.list(&format!("{}/deliveries?subject=person&limit=1", subscription.path)).await.len(),
        2
    );
    assert_eq!(platform.erase("acme", json!({"subject": "person"})).await, 2);
}

#[tokio::test]
async fn a_new_job_does_not_overtake_one_whose_subject_has_a_hash_that_is_not_keyed() {
    let (setup, receiver) = (Setup::new().await, Receiver::that(|_| Answer::Status(500)).await);
    let (mut hub, database) = (setup.start().await, &setup.database);
    let subscription = hub.subscribe(&receiver.url, json!({"delivery": {"retry_schedule": ["1h"]}})).await;
    let of_person = |id| with(event(id), json!({"subject": "person"}));
    hub.publish([of_person("first")]).await;
    hub.settled(&subscription, "retrying", 1).await;
    hub.stop().await;

    let unkeyed = "('x' || substr(encode(sha256(int8send(6) || 'person'), 'hex'), 17, 16))::bit(64)::bigint";
    assert_eq!(database.count(&format!("delivery_retries WHERE subject <> {unkeyed}")).await, 1);
    database.execute(&format!("UPDATE delivery_retries SET is_keyed = false, subject = {unkeyed}")).await;
    let mut ingest = setup.clone().with("ROLE", "ingest").start().await;
    ingest.publish([of_person("second"), about("other")]).await;
    ingest.stop().await;

    receiver.behave(|_| Answer::Status(204));
    let hub = setup.start().await;
    hub.settled(&subscription, "delivered", 1).await;
    until("it is parked", async || database.count("delivery_retries WHERE due IS NULL").await == 1).await;
    hub.act(&subscription, "resume").await;
    hub.settled(&subscription, "delivered", 3).await;
    assert_eq!(receiver.ids(), ["other", "first", "second"]);
}

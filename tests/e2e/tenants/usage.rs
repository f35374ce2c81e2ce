//! Each tenant's counts by day.

use std::collections::BTreeMap;

use hub_tests::*;

use super::{Platform, with};

/// Waits until the counts other than `bytes` are these, and the rest are zero.
pub(super) async fn counts_are(client: &Client, path: &str, expected: Value) {
    let expected: BTreeMap<String, i64> = serde_json::from_value(expected).unwrap();
    let started = std::time::Instant::now();
    until("the usage has caught up", async || {
        let mut counts = client.usage(path).await;
        counts.remove("bytes");
        assert!(counts == expected || started.elapsed() < patience() / 2, "{counts:?}, and not {expected:?}");
        counts == expected
    })
    .await;
}

#[tokio::test]
async fn every_event_is_counted_and_a_tenant_is_not_told_of_those_that_are_withheld() {
    let kafka = Kafka::start(&[TOPIC]);
    let platform = Platform::on(Setup::new().await.with_kafka(&kafka)).await;
    let database = &platform.hub.setup.database;
    let merchant = platform.onboard("acme", json!({"types": ["transaction.*"]})).await;
    let other = platform.onboard("other", json!({})).await;
    merchant.subscribe_pull(json!({"types": ["transaction.posted"]})).await;

    database.set_clock("2021-03-01T23:59:00Z").await;
    let [unmatched, withheld] =
        ["transaction.voided", "fraud.suspected"].map(|kind| with(event(kind), json!({"type": kind})));
    merchant.publish([event(1), event(1), unmatched, withheld.clone()]).await;
    other.publish([event(1)]).await;
    database.set_clock("2021-03-02T00:01:00Z").await;
    let conflicts = [event(1), withheld].map(|event| with(event, json!({"data": "other"})));
    Reply::to(merchant.batch(conflicts)).await.expect(409);
    let unusable = |tenant: &str| Record::ledger("x").with("ce-tenantid", tenant).with("ce-time", "noon");
    kafka.produce([unusable("acme"), unusable("other")]).await;

    let (own, all) = ("/v1/usage?", "/admin/usage?tenant=acme");
    counts_are(
        &platform.hub,
        all,
        json!({"stored": 3, "unmatched": 2, "jobs": 1, "duplicates": 3, "rejected": 3}),
    )
    .await;
    counts_are(
        &merchant,
        own,
        json!({"stored": 2, "unmatched": 1, "jobs": 1, "duplicates": 2, "rejected": 1}),
    )
    .await;
    counts_are(&merchant, "/v1/usage?since=2021-03-02", json!({"duplicates": 1, "rejected": 1})).await;
    counts_are(&other, "/v1/usage?until=2021-03-01", json!({"stored": 1, "unmatched": 1})).await;
    let sent = with(event(1), json!({"tenantid": "other"})).to_string().replace(r#""data":"#, "").len() - 1;
    assert_eq!(other.usage(own).await["bytes"], sent as i64);
    let rows = platform
        .manage
        .list("/admin/usage?limit=1")
        .await
        .into_iter()
        .map(|row| format!("{} {}", row["day"], row["tenant"]));
    let days = ["2021-03-02", "2021-03-01"]
        .map(|day| ["acme", "other"].map(|tenant| format!(r#""{day}" "{tenant}""#)));
    assert_eq!(Vec::from_iter(rows), days.concat());
    merchant.get("/admin/usage").await.expect(403);

    // The operator keeps a deleted tenant's counts, and the next tenant of that name starts with none.
    platform.manage.delete("/admin/tenants/acme").await.expect(202);
    until("it is deleted", async || platform.tenant("acme").await["status"] == "deleted").await;
    kafka.produce([Record::ledger("late").with("ce-tenantid", "acme"), unusable("acme")]).await;
    let kept = json!({"stored": 3, "unmatched": 2, "jobs": 1, "cancelled": 1, "duplicates": 3, "rejected": 3, "dropped": 2});
    counts_are(&platform.manage, all, kept).await;
    assert_eq!(platform.onboard("acme", json!({})).await.list(own).await, [] as [Value; 0]);
}

#[tokio::test]
async fn a_job_has_one_outcome_however_often_it_is_opened_again() {
    let platform = Platform::on(Setup::new().await.with_javascript()).await;
    let merchant = platform.onboard("acme", json!({})).await;
    let picky = "export function match(event, {not}) { if (event.id === 'throws' && not) throw 'no'; return event.id !== not }";
    merchant.put_script("/v1/plugins/picky", picky).await.expect(200);
    let skipping = |not: &str| json!([{"plugin": "picky", "config": {"not": not}}]);
    let receiver = Receiver::that(|got| Answer::Status(if got.id() == "failed" { 400 } else { 204 })).await;
    let push = merchant
        .subscribe(&receiver.url, json!({"match": skipping("skipped"), "delivery": {"retry_schedule": []}}))
        .await;
    merchant.publish(["delivered", "skipped", "failed"].map(about)).await;
    counts_are(
        &merchant,
        "/v1/usage?",
        json!({"stored": 3, "jobs": 3, "delivered": 1, "skipped": 1, "failed": 1}),
    )
    .await;

    receiver.behave(|_| Answer::Status(204));
    merchant.patch(&push.path, json!({"match": []})).await.expect(200);
    for sequence in 1..=3 {
        merchant.post(&format!("{}/deliveries/{sequence}/retry", push.path), json!({})).await.expect(202);
    }
    until("each is sent again", async || receiver.count() == 5).await;
    merchant.post(&format!("{}/replay", push.path), json!({"since": "2000-01-01"})).await.expect(202);
    counts_are(&merchant, "/v1/usage?", json!({"stored": 3, "jobs": 6, "delivered": 6})).await;
    merchant.delete(&push.path).await.expect(204);

    // A pull skips one job, and is blocked by the next until its reader goes past. Then the plugin takes both.
    let pull = merchant.subscribe_pull(json!({"match": skipping("a")})).await;
    merchant.publish(["a", "throws", "b", "erased", "unread"].map(about)).await;
    assert_eq!(merchant.pull(&pull, "").await.expect(200)["blocked"]["sequence"], 2);
    merchant.pull(&pull, "after=2&limit=1").await.expect(200);
    counts_are(&merchant, "/v1/usage?", json!({"stored": 8, "jobs": 11, "delivered": 6, "skipped": 2})).await;
    merchant.post(&format!("{}/ack", pull.path), json!({"sequence": 3})).await.expect(200);
    merchant.patch(&pull.path, json!({"match": skipping("")})).await.expect(200);
    merchant.pull(&pull, "after=0&limit=3").await.expect(200);
    platform.erase("acme", json!({"subject": "erased"})).await;
    merchant.delete(&pull.path).await.expect(204);
    counts_are(
        &merchant,
        "/v1/usage?",
        json!({"stored": 8, "jobs": 11, "delivered": 9, "expired": 1, "cancelled": 1}),
    )
    .await;
}

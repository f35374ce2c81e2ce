//! Manifests that the hub fetches.

use axum::{Json, response::IntoResponse};
use hub_tests::*;

const LEDGER: [&str; 4] = [
    "ledger account.created@1",
    "ledger balance.changed@1",
    "ledger transaction.posted@1",
    "ledger transaction.posted@2",
];

fn serving(manifest: Value) -> impl FnMut(&Received) -> Answer + Send {
    move |_| Answer::Response(Json(manifest.clone()).into_response())
}

async fn polling(urls: &[&str]) -> Setup {
    let setup = Setup::new().await.with("MANIFEST_SOURCES", urls.join(" , "));
    setup.with("MANIFEST_REFRESH_INTERVAL", "200ms").with("MANIFEST_TIMEOUT", "3s")
}

/// Waits until some producer has this status, and a finding with this text.
async fn reported(hub: &Hub, status: &str, finding: &str) -> Value {
    eventually(&format!("a producer is {status}: {finding}"), async || {
        let mut producers = hub.list("/admin/producers?").await.into_iter();
        producers.find(|one| one["status"] == status && one["findings"].to_string().contains(finding))
    })
    .await
}

#[tokio::test]
async fn both_shapes_are_read_and_a_source_that_fails_keeps_its_last_good_rows() {
    let ledger = Receiver::that(serving(sample_manifest("current"))).await;
    let cards = Receiver::that(serving(sample_manifest("legacy"))).await;
    let setup = polling(&[&ledger.url, &cards.url, &refusing()]).await;
    let mut hub = setup.start().await;
    let all = [&LEDGER[..], &["lerian.cards.api card.blocked@1", "lerian.cards.api card.issued@1"]].concat();
    until("both are in the catalog", async || hub.catalog().await == all).await;
    assert_eq!(reported(&hub, "unreachable", "cannot be reached").await["source"], Value::Null);

    let text = |body: String| Answer::Response(body.into_response());
    let failures: [(Box<dyn Fn() -> Answer + Send>, _, _); 7] = [
        (Box::new(|| Answer::Status(503)), "unreachable", "503"),
        (Box::new(|| Answer::Status(302)), "unreachable", "no redirect"),
        (Box::new(|| Answer::Stall(200)), "unreachable", "took over 3s"),
        (Box::new(move || text(" ".repeat(5 << 20))), "unreachable", "over 4194304 bytes"),
        (Box::new(move || text("<html>".into())), "refused", "malformed JSON"),
        (Box::new(move || text("{}".into())), "refused", "publisher"),
        (Box::new(move || text(sample_manifest("legacy").to_string())), "refused", "belongs to"),
    ];
    for (answer, status, finding) in failures {
        ledger.behave(move |_| answer());
        assert_eq!(reported(&hub, status, finding).await["source"], "ledger");
        assert_eq!(hub.catalog().await, all);
        hub.publish([event(finding)]).await;
    }

    let (producer, path) = (hub.producer("ledger").await, "/v1/producers/ledger/manifest");
    let mut shorter = sample_manifest("current");
    shorter["events"][0]["systemEvent"] = true.into();
    shorter["events"].as_array_mut().unwrap().remove(1);
    producer.put(path, &shorter).await.problem(409, "polled");
    producer.put(&format!("{path}?dry_run=true"), &shorter).await.expect(200);
    ledger.behave(serving(shorter));
    until("the dropped events are not live", async || hub.catalog().await == all[2..]).await;

    hub.stop().await;
    let hub = setup.with("MANIFEST_SOURCES", &ledger.url).start().await;
    assert_eq!(hub.catalog().await, all[2..]);
    assert_eq!(hub.list("/admin/producers?").await[1]["mode"], "unlisted");
    hub.delete("/admin/producers/lerian.cards.api").await.expect(204);
    assert_eq!(hub.catalog().await, LEDGER[2..]);
}

#[tokio::test]
async fn one_replica_polls_at_a_time() {
    let (slow, quick) =
        (Receiver::that(|_| Answer::Hold).await, Receiver::that(serving(sample_manifest("legacy"))).await);
    let setup = polling(&[&slow.url, &quick.url]).await.with("MANIFEST_TIMEOUT", "5m");
    let _hubs = [setup.start().await, setup.start().await];
    let polls = quick.count();
    until("the other source has been polled a while", async || quick.count() > polls + 5 && slow.count() > 0)
        .await;
    assert_eq!(slow.count(), 1);
}

#[tokio::test]
async fn a_data_schema_is_fetched_only_from_the_manifests_own_origin() {
    let (elsewhere, mut manifest) = (Receiver::start().await, sample_manifest("current"));
    manifest["events"][1]["dataSchema"] = format!("{}/balance.json", elsewhere.url).into();
    manifest["events"][2]["dataSchema"] = "/posted.json".into();
    let schema = json!({"required": ["assetCode"]});
    let mut answers = [serving(manifest), serving(schema.clone())];
    let ledger = Receiver::that(move |got| answers[usize::from(got.uri == "/posted.json")](got)).await;
    let hub = polling(&[&ledger.url]).await.with("SCHEMA_VALIDATION", "enforce").start().await;
    reported(&hub, "accepted", "not on the manifest's own origin").await;
    assert_eq!(hub.list("/v1/catalog?").await[2]["schema"], schema);
    Reply::to(hub.batch([event("1")])).await.problem(422, "`/assetCode`");
    assert_eq!(elsewhere.count(), 0);
}

//! What a release stored opens whole, and what it owed is delivered as it would have delivered it.

use hub_tests::*;

use super::{
    compare::differences,
    fixture::{Fixture, members, text},
    observe::{Observation, observe},
};

/// The answers in which a release was wrong. `CHANGELOG.md` tells users of each.
const CORRECTED: [&str; 3] = [
    r#"/pull/health/body/state was "healthy", and is "degraded""#,
    "/tenant/body/client_cert_urls is gone",
    "/tenant/body/sink_hosts is gone",
];

#[tokio::test]
async fn its_database_is_migrated_read_whole_and_delivered_with_the_same_bytes_and_ids() {
    for fixture in Fixture::all() {
        let Observation { answers, deliveries, hub, receiver } = observe(&fixture, &binary()).await;
        // Through text, as the recorded ones came, since that can change a float's last digit.
        let answers = answers.to_string().parse().unwrap();
        let mut changed = differences("", &fixture.json("answers.json"), &answers);
        changed.retain(|difference| !CORRECTED.contains(&difference.as_str()));
        fixture.assert_none("the answers", &changed);
        let owed = fixture.json("deliveries.json");
        fixture.assert_none("the deliveries", &differences("", &owed, &deliveries));
        assert_eq!(members(&deliveries).count(), members(&owed).count(), "more was sent: {deliveries:#}");

        // The deliveries show that its plugins run. They can also be uploaded again.
        let (scene, database) = (fixture.json("scene.json"), &hub.setup.database);
        let south = hub.with_key(text(&scene["tenants"]["south"]));
        let wasm = database.text("SELECT encode(wasm, 'hex') FROM plugins WHERE name = 'redact'").await;
        let wasm = hex::decode(wasm).unwrap();
        south.send(reqwest::Method::PUT, "/v1/plugins/mine", "application/wasm", wasm).await.expect(200);

        // What it stored in the clear, or without a label, is brought up to date.
        until("its rows are converted", async || {
            database.count("subscriptions WHERE document LIKE '%model-made%'").await == 0
                && database.count("rejected_records WHERE NOT is_labelled").await == 0
        })
        .await;
        let forgotten = r#"event_inbox WHERE attributes LIKE '{"-erased":"true"%' AND key NOT IN (SELECT key FROM erased_keys)"#;
        assert_eq!(database.count(forgotten).await, 0);
        assert_eq!(database.count("tenants WHERE document LIKE '%[]%'").await, 0);

        // Its weeks have the index on subjects too.
        assert_eq!(
            database
                .text("SELECT indisvalid FROM pg_index WHERE indexrelid = 'event_subjects'::regclass")
                .await,
            "true"
        );

        // A year later its weeks are dropped, and its subscriptions go on.
        database.set_clock(&database.text("SELECT hub_now() + interval '1 year'").await).await;
        // The notices that jobs have expired are new events.
        let old = "event_inbox WHERE received_at < hub_now() - interval '6 months'";
        until("its weeks are dropped", async || database.count(old).await == 0).await;
        south.publish([event("a year later")]).await;
        let got = eventually("the new event arrives", async || {
            receiver.requests().into_iter().find(|got| got.json["id"] == "a year later")
        });
        assert!(got.await.is_signed_by(text(&scene["secrets"]["/south"][0]["secret"])));
    }
}

/// The first release kept a failure's row when its job was delivered by hand, or its event by a replay.
#[tokio::test]
async fn a_failure_that_was_mended_before_the_upgrade_is_not_outstanding() {
    let by_hand = "UPDATE delivery_attempts SET outcome = 1 WHERE lane = 6 AND outcome = 0";
    let by_replay = "
        INSERT INTO delivery_jobs SELECT lane, 2, event_at, event_key, week, size FROM delivery_jobs WHERE lane = 6;
        UPDATE lane_tails SET tail = 2 WHERE lane = 6";
    for (mending, outstanding) in [("", 1), (by_hand, 0), (by_replay, 0)] {
        let database = Fixture::of("8485c9e").restore().await;
        database.execute(mending).await;
        Setup::on(database.clone()).run(&["migrate"]).await.unwrap();
        assert_eq!(database.count("outstanding_of(6)").await, outstanding, "{mending}");
    }
}

//! A replica that cannot compile a validator gives no verdict on a manifest.

use axum::{Json, response::IntoResponse};
use hub_tests::{plugins::*, *};

const LEDGER: &str = "/v1/producers/ledger/manifest";
const VALIDATOR: &str = "/v1/producers/ledger/validator";

/// No plugin compiles in this time.
fn hasty(setup: &Setup) -> Setup {
    setup.clone().with("PLUGIN_COMPILE_TIMEOUT", "10ms").with("PLUGIN_CODE_DIR", "")
}

#[tokio::test]
async fn a_push_gets_503_and_is_not_recorded_as_refused() {
    let (setup, manifest) = (Setup::new().await, sample_manifest("current"));
    let able = setup.start().await;
    let ledger = able.producer("ledger").await;
    able.put_wasm("/admin/plugins/described", &example("described-events")).await.expect(200);
    let operators = hasty(&setup).with("MANIFEST_VALIDATORS", "described").start().await;
    operators.with_key(&ledger.key).put(LEDGER, &manifest).await.problem(503, "could not be loaded");

    ledger.put_wasm(VALIDATOR, &example("described-events")).await.expect(200);
    let producers = hasty(&setup).start().await;
    for path in [LEDGER, &format!("{LEDGER}?dry_run=true")] {
        producers.with_key(&ledger.key).put(path, &manifest).await.problem(503, "could not be loaded");
    }
    assert!(able.list("/admin/producers?").await.iter().all(|producer| producer["status"] != "refused"));
    assert!(able.catalog().await.is_empty());
    ledger.put(LEDGER, &manifest).await.expect(200);
}

#[tokio::test]
async fn a_poll_records_nothing_and_is_made_again() {
    let served = Receiver::that(|_| Answer::Response(Json(sample_manifest("current")).into_response())).await;
    let setup = Setup::new().await;
    let api = setup.start().await;
    api.producer("ledger").await.put_wasm(VALIDATOR, &example("described-events")).await.expect(200);

    let polling = setup.with("MANIFEST_SOURCES", &served.url);
    let mut unable = hasty(&polling).start().await;
    unable.process.printed("to compile").await;
    assert!(unable.list("/admin/producers?").await.iter().all(|producer| producer["status"] != "refused"));
    assert!(unable.catalog().await.is_empty());
    unable.stop().await;

    let able = polling.start().await;
    patiently_until("the manifest is accepted", async || !able.catalog().await.is_empty()).await;
}

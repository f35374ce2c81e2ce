//! Nothing of an event outlives its tenant's `retention`.

use axum::{http::StatusCode, response::IntoResponse};
use hub_tests::*;

use super::{Platform, erasure::with_least_rights, usage::counts_are, with};

#[tokio::test]
async fn old_events_go_with_all_that_quotes_them_and_still_conflict() {
    let (setup, database) = with_least_rights().await;
    database.set_clock("2021-03-01T12:00:00Z").await;
    let platform = Platform::on(setup.with_javascript()).await;
    platform.manage.put("/admin/tenant-defaults", &json!({"retention": "2 hours"})).await.expect(200);
    let refused = platform.manage.put("/admin/tenants/acme", &json!({"retention": "59m"})).await;
    assert_eq!(refused.problem(422, "1h or more")["field"], "retention");
    let merchant = platform.onboard("acme", json!({"retention": "1h"})).await;
    let keeper = platform.onboard("keeper", json!({"retention": " None "})).await;
    let usual = platform.hub.tenant("usual").await;
    assert_eq!(platform.tenant("usual").await["effective"]["retention"], "2h");

    let echo =
        Receiver::that(|got| Answer::Response((StatusCode::OK, got.body.clone()).into_response())).await;
    merchant
        .put_script("/v1/plugins/fails", "export function transform(e) { throw e.subject }")
        .await
        .expect(200);
    let failing = json!({"transform": [{"plugin": "fails"}], "delivery": {"retry_schedule": ["9h"], "ordering": "all"}});
    let (delivered, failing) =
        (merchant.subscribe(&echo.url, json!({})).await, merchant.subscribe(&echo.url, failing).await);
    let personal = |id| with(event(id), json!({"subject": format!("zzperson{id}")}));
    let changed = |id| with(personal(id), json!({"data": "other"}));
    merchant.publish((0..600).map(personal)).await;
    for tenant in [&merchant, &keeper, &usual] {
        tenant.publish([personal(0)]).await;
        Reply::to(tenant.batch([changed(0)])).await.expect(409);
    }
    merchant.settled(&delivered, "delivered", 600).await;
    until("it has failed", async || {
        merchant.health(&failing).await["last_error"].to_string().contains("zzperson")
    })
    .await;
    merchant.delete(&delivered.path).await.expect(204);
    merchant.act(&failing, "pause").await;

    database.set_clock("2021-03-01T12:45:00Z").await;
    merchant.publish([event("young")]).await;
    database.set_clock("2021-03-01T13:01:00Z").await;
    let counts = json!({"stored": 601, "duplicates": 2, "rejected": 1, "jobs": 1201, "delivered": 600, "expired": 600});
    counts_are(&merchant, "/v1/usage?", counts).await;
    assert_eq!(merchant.list("/v1/stored-events?type=transaction.*").await.len(), 1);
    assert_eq!(database.count("delivery_attempts WHERE num_nonnulls(sealed_response, sealed_error, body_sha256, edition) > 0").await, 0);
    until("its record is gone", async || database.count("rejected_records").await == 2).await;
    assert_eq!(usual.list("/v1/stored-events?").await.len(), 1);
    merchant.get(&format!("{}/deliveries/1/sent", delivered.path)).await.problem(410, "retention");

    assert_eq!(
        merchant.publish([personal(1)]).await,
        json!({"accepted": 0, "duplicates": 1, "conflicts": 0})
    );
    Reply::to(merchant.batch([changed(1)])).await.expect(409);
    assert_eq!(platform.erase("acme", json!({"source": "ledger", "id": "2"})).await, 1);

    // Once they no longer count as duplicates, only the one whose erasure was asked for is kept out.
    database.set_clock("2021-03-22T12:00:00Z").await;
    until("the defaults are applied", async || usual.list("/v1/stored-events?").await.is_empty()).await;
    until("only the keeper's record is left", async || database.count("rejected_records").await == 1).await;
    assert_eq!(keeper.list("/v1/stored-events?").await.len(), 1);
    assert_eq!(
        merchant.publish([1, 2].map(personal)).await,
        json!({"accepted": 1, "duplicates": 1, "conflicts": 0})
    );
}

#[tokio::test]
async fn an_error_that_quotes_an_old_event_goes_within_the_hour() {
    let platform = Platform::on(Setup::new().await.with_javascript()).await;
    let database = &platform.hub.setup.database;
    database.set_clock("2021-03-01T12:00:00Z").await;
    let merchant = platform.onboard("acme", json!({"retention": "1h"})).await;
    merchant
        .put_script("/v1/plugins/fails", "export function transform(e) { throw e.subject }")
        .await
        .expect(200);
    let more = json!({"transform": [{"plugin": "fails"}], "delivery": {"retry_schedule": []}});
    let subscription = merchant.subscribe(&refusing(), more).await;
    merchant.publish([about("zzperson")]).await;
    let is_quoted =
        async || merchant.health(&subscription).await["last_error"].to_string().contains("zzperson");
    until("it has failed", is_quoted).await;

    database.set_clock("2021-03-01T13:01:00Z").await;
    until("it is erased", async || merchant.list("/v1/stored-events?id=zzperson").await.is_empty()).await;
    database.set_clock("2021-03-01T13:35:00Z").await;
    until("the error no longer quotes it", async || !is_quoted().await).await;
}

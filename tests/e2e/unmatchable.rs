//! A stored filter that this replica cannot read, as a later release may write one.

use hub_tests::*;

#[tokio::test]
async fn only_that_tenants_publishes_wait_and_none_is_acknowledged_unmatched() {
    let hub = Setup::new().await.multi_tenant().start().await;
    let (north, south) = (hub.tenant("north").await, hub.tenant("south").await);
    let subscription = north.subscribe_pull(json!({"filters": [{"exact": {"source": "ledger"}}]})).await;
    south.subscribe_pull(json!({})).await;
    let rename = async |old: &str, new: &str| {
        let sql = format!(
            "WITH next AS (UPDATE subscription_counter SET value = value + 1 RETURNING value)
             UPDATE subscriptions SET document = replace(document, '{old}', '{new}'), revision = (TABLE next)
             WHERE tenant = 'north'"
        );
        hub.setup.database.execute(&sql).await;
    };

    rename("exact", "of_a_later_release").await;
    // Both at once, so that they may share a batch.
    for id in 0..10 {
        let (refused, _) = tokio::join!(Reply::to(north.batch([event(id)])), south.publish([event(id)]));
        refused.problem(503, "cannot read one of the tenant's subscriptions");
    }
    assert_eq!(hub.setup.database.count("event_inbox WHERE tenant = 'north'").await, 0);
    let report = hub.check_is("subscriptions", "Degraded").await.expect(200);
    assert_contains(&report["checks"]["subscriptions"], subscription.path.rsplit('/').next().unwrap());
    // A replica that starts meanwhile does the same.
    let newcomer = hub.setup.start().await;
    Reply::to(newcomer.with_key(&north.key).batch([event(0)])).await.expect(503);
    newcomer.with_key(&south.key).publish([event("south")]).await;

    rename("of_a_later_release", "exact").await;
    north.publish([event(0)]).await;
    assert_eq!(north.pull(&subscription, "").await.expect(200)["next"], 1);
    let is_well = async || newcomer.get("/readyz").await.body["checks"]["subscriptions"].is_null();
    until("the other replica is well", &is_well).await;

    // Its owner can delete it without a replica that reads it.
    rename("exact", "of_a_later_release").await;
    // A replica learns of a change without waiting for an event.
    newcomer.check_is("subscriptions", "Degraded").await;
    Reply::to(north.batch([event(1)])).await.expect(503);
    north.delete(&subscription.path).await.expect(204);
    north.publish([event(1)]).await;
    until("the other replica is well again", is_well).await;
}

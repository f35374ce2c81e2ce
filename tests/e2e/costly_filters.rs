//! Filters that take long on an event make only their own tenant wait.

use hub_tests::*;

use crate::kafka_rig::Rig;

/// It reads the whole subject sixteen times, and never matches.
fn slow_filter() -> Value {
    json!({"filters": [{"sql": format!("subject LIKE '%{}b%'", "a_".repeat(4000))}]})
}

fn long_subject() -> String {
    "a".repeat(60_000)
}

/// Many seconds' work for each event with a long subject.
async fn fill_with_slow_filters(tenant: &Client) {
    for _ in 0..100 {
        tenant.subscribe_pull(slow_filter()).await;
    }
}

#[tokio::test]
async fn another_tenants_events_pass_those_that_wait_for_their_filters() {
    let (hub, receiver) = (
        Setup::new().await.multi_tenant().with("MAX_FILTER_TIME", "1s").start().await,
        Receiver::start().await,
    );
    let (north, south) = (hub.tenant("north").await, hub.tenant("south").await);
    fill_with_slow_filters(&north).await;
    south.subscribe(&receiver.url, slow_filter()).await;
    south.subscribe(&receiver.url, json!({"filters": [{"not": slow_filter()["filters"][0]}]})).await;

    let costly = (0..20).map(|id| {
        let mut event = event(id);
        event["subject"] = long_subject().into();
        north.publish([event])
    });
    // South's filters count as costly too, and get their own share of the threads.
    let passing = async {
        for id in 0..10 {
            south.publish([about(&id.to_string())]).await;
        }
        receiver.events(10).await;
    };
    tokio::select! {
        _ = futures_util::future::join_all(costly) => panic!("south waited for north's filters"),
        () = passing => {}
    }
    assert_eq!(hub.setup.database.count("delivery_jobs").await, 10);
    assert_eq!(hub.setup.database.count("event_inbox WHERE tenant = 'north'").await, 0);
}

#[tokio::test]
async fn a_consumer_pauses_only_the_partition_whose_filters_take_long() {
    let rig = Rig::with_topic("costly", 2, &[]).await;
    let mut hub = rig.setup.clone().multi_tenant().with("MAX_FILTER_TIME", "1s").start().await;
    fill_with_slow_filters(&hub.tenant("north").await).await;
    let costly = |id| rig.record(id).with("ce-tenantid", "north").with("ce-subject", long_subject());
    rig.produce(0..2).await;
    rig.kafka.produce((2..12).map(costly)).await;
    rig.has_stored(0..2).await;
    for ids in [20..25, 25..30] {
        rig.produce_in(1, ids.clone()).await;
        rig.has_stored((0..2).chain(20..ids.end)).await;
    }
    // A stop does not wait for the filters, and commits nothing that was not stored.
    hub.stop().await;
    assert_eq!(rig.kafka.committed(&rig.name, &rig.name), Some(2));
}

#[tokio::test]
async fn records_with_costly_filters_keep_their_order_among_the_others() {
    let rig = Rig::new("costly-order").await;
    let hub = rig.setup.start().await;
    let filters = json!([{"sql": "subject NOT LIKE '%b_b%'"}]);
    hub.subscribe(&rig.receiver.url, json!({"filters": filters, "delivery": {"ordering": "all"}})).await;
    // The records are more than one task takes.
    let record = |id| match id % 4 {
        0 => rig.record(id).with("ce-subject", "short"),
        1 => rig.record(id).with("ce-subject", long_subject() + "bob"),
        _ => rig.record(id).with("ce-subject", long_subject()),
    };
    rig.kafka.produce((0..60).map(record)).await;
    rig.has_committed(60).await;
    rig.receiver.events(45).await;
    assert_eq!(rig.receiver.ids(), Vec::from_iter((0..60).filter(|id| id % 4 != 1).map(|id| id.to_string())));
}

#[tokio::test]
async fn filters_that_a_tenant_cannot_afford_are_refused_and_ordinary_ones_never_are() {
    let hub = Hub::start().await;
    let mut saved = Vec::new();
    let refusal = loop {
        let reply = hub.try_subscribe_sink(json!({"kind": "pull"}), slow_filter()).await;
        if reply.status != 201 {
            break reply.problem(422, "costly filters may take 4ms in all");
        }
        saved.push(format!("/v1/subscriptions/{}", reply.body["id"].as_str().unwrap()));
        assert!(saved.len() < 20);
    };
    assert_contains(refusal, "filters");

    let sql = "subject LIKE '%a_b%' AND amount > 100";
    let ordinary = hub.subscribe_pull(json!({"filters": [{"sql": sql}]})).await;
    hub.patch(&ordinary.path, slow_filter()).await.problem(422, "costly filters");
    hub.patch(&saved[0], json!({"name": "no costlier"})).await.expect(200);
    hub.delete(&saved[0]).await.expect(204);
    hub.patch(&ordinary.path, slow_filter()).await.expect(200);
}

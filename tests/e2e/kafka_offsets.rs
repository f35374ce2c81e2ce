//! Where a consumer starts, on Apache Kafka: after a restore, a reset, and at an event that must wait.

use hub_tests::*;

use crate::kafka_rig::{Rig, check_says};

/// Also produces as many dead letters, and a record that is rejected.
async fn store_fifty(rig: &Rig, round: i64) {
    let ids = round * 50..(round + 1) * 50;
    rig.produce(ids.clone()).await;
    rig.kafka.produce([rig.record(0).with("ce-id", Value::Null)]).await;
    rig.kafka.produce(ids.clone().map(|id| rig.record(id).on(&rig.dlq))).await;
    rig.has_committed(ids.end + round + 1).await;
    rig.kafka.has_committed(&rig.dlq, &rig.dlq, ids.end).await;
}

#[tokio::test]
async fn what_a_restore_loses_is_read_again_under_either_group_protocol() {
    for protocol in ["classic", "consumer"] {
        let mut cluster = Cluster::start(&["fsync=off"]);
        let rig = Rig::new(&format!("restore-{protocol}")).await.with_protocol(protocol).on(&cluster).await;
        rig.kafka.create_topic(&rig.dlq, 1, &[]).await;
        let (hub, database) = (rig.start().await, &rig.setup.database);
        store_fifty(&rig, 0).await;
        let backup = cluster.backup();
        rig.receiver.events(50).await;
        rig.receiver.behave(|_| Answer::Status(503));
        store_fifty(&rig, 1).await;

        // A batch is in hand when the database goes.
        let lock = database.lock("LOCK event_inbox IN EXCLUSIVE MODE").await;
        rig.produce(100..110).await;
        database.is_held_up().await;
        cluster.restore(backup);
        drop(lock);
        rig.receiver.behave(|_| Answer::Status(204));

        rig.has_stored(0..110).await;
        rig.receiver.events(110).await;
        until("the dead letters are back", async || database.count("dead_letters").await == 100).await;
        rig.has_committed(112).await;
        assert_eq!(database.count("rejected_records").await, 2);
        let rewinds = hub.process.logged("rewinding to what Postgres holds");
        let rewind = rewinds.iter().find(|line| line["topic"] == rig.name).unwrap();
        // The batch in hand may commit in the instant between the end of the lock's connection and of its own.
        assert!((102..=112).contains(&rewind["from"].as_i64().unwrap()) && rewind["to"] == 51, "{rewind}");
    }
}

#[tokio::test]
async fn with_no_row_the_hub_goes_back_to_where_it_began() {
    let mut cluster = Cluster::start(&["fsync=off"]);
    let rig = Rig::new("no-row").await.with("KAFKA_START", "latest").on(&cluster).await;
    rig.produce(0..10).await;
    let backup = cluster.backup();
    let mut hub = rig.setup.start().await;
    rig.has_committed(10).await;
    rig.produce(10..20).await;
    rig.has_committed(20).await;
    hub.stop().await;

    // The rewind is committed even though nothing can be stored yet.
    cluster.restore(backup);
    let lock = rig.setup.database.lock("LOCK lane_tails, event_inbox IN SHARE MODE").await;
    let _hub = rig.setup.start().await;
    rig.has_committed(10).await;
    drop(lock);
    rig.has_stored(10..20).await;
    rig.has_committed(20).await;
}

#[tokio::test]
async fn a_commit_without_our_mark_is_obeyed_and_marked_at_once() {
    let mut cluster = Cluster::start(&["fsync=off"]);
    let rig = Rig::new("reset").await.on(&cluster).await;
    let (database, name) = (&rig.setup.database, &rig.name);
    let is_marked = async |offset: i64| {
        let id = database.text("TABLE database_id").await;
        let expected = (offset, format!("streaming-hub database={id} began={offset}"));
        until("it is marked", async || rig.kafka.commit_of(name, name).as_ref() == Some(&expected)).await;
        assert_eq!(database.text("SELECT next_offset FROM kafka_offsets").await, offset.to_string());
    };
    let mut hub = rig.setup.start().await;
    is_marked(0).await;
    rig.produce(0..10).await;
    rig.has_committed(10).await;
    hub.stop().await;

    // An operator skips ten records. An older release that had stored them would commit the same.
    rig.produce(10..20).await;
    rig.kafka.reset(name, name, 20).await;
    let mut hub = rig.setup.start().await;
    is_marked(20).await;
    let backup = cluster.backup();
    rig.produce(20..25).await;
    rig.has_committed(25).await;
    cluster.restore(backup);
    hub.process.printed("rewinding").await;
    rig.has_stored((0..10).chain(20..25)).await;
    hub.stop().await;

    rig.kafka.reset(name, name, 15).await;
    let _hub = rig.setup.start().await;
    rig.has_stored((0..10).chain(15..25)).await;
}

#[tokio::test]
async fn a_second_hub_in_the_group_is_reported_and_takes_nothing_from_the_first() {
    let rig = Rig::with_topic("two-databases", 2, &[]).await;
    let first = rig.start().await;
    rig.produce(0..5).await;
    rig.has_stored(0..5).await;
    check_says(&first, "group", "Ready", "").await;

    let other = Database::new().await;
    let second = Setup { database: other.clone(), ..rig.setup.clone() }.with("POSTGRES_DSN", &other.dsn);
    let mut second = second.migrated().await.start().await;
    check_says(&first, "group", "Degraded", "two-databases [").await;
    rig.produce_in(0, 5..55).await;
    rig.produce_in(1, 55..105).await;
    until("the second has read its share", async || other.count("event_inbox").await >= 50).await;
    second.stop().await;

    rig.has_stored(0..105).await;
    rig.receiver.events(105).await;
    check_says(&first, "group", "Ready", "").await;
}

#[tokio::test]
async fn what_another_program_reads_in_the_group_is_read_again() {
    use rdkafka::consumer::{CommitMode, Consumer, StreamConsumer};
    let rig = Rig::with_topic("a-stranger", 2, &[]).await;
    let hub = rig.start().await;
    rig.produce(0..5).await;
    rig.has_stored(0..5).await;

    let mut config = rig.kafka.config();
    config.set("group.id", &rig.name).set("session.timeout.ms", "6000");
    let stranger: StreamConsumer = config.set("auto.offset.reset", "earliest").create().unwrap();
    stranger.subscribe(&[&rig.name]).unwrap();
    until("it has a partition", async || {
        let _ = tokio::time::timeout(std::time::Duration::from_millis(100), stranger.recv()).await;
        stranger.assignment().unwrap().count() == 1
    })
    .await;
    rig.produce_in(0, 5..55).await;
    rig.produce_in(1, 55..105).await;
    for _ in 0..10 {
        let record = stranger.recv().await.unwrap();
        stranger.commit_message(&record, CommitMode::Sync).unwrap();
    }
    check_says(&hub, "group", "Degraded", "a-stranger [").await;
    drop(stranger);

    rig.has_stored(0..105).await;
    check_says(&hub, "group", "Ready", "").await;
}

#[tokio::test]
async fn with_no_commit_it_goes_on_from_postgres_unless_the_topic_was_made_again() {
    let rig = Rig::new("forgotten-group").await;
    let read_and_stop = async |ids: std::ops::Range<i64>, committed| {
        let mut hub = rig.setup.start().await;
        rig.has_committed(committed).await;
        rig.has_stored(ids).await;
        hub.stop().await;
        // If a record were read again, its event would be back.
        rig.setup.database.execute("DELETE FROM event_inbox").await;
    };
    rig.produce(0..10).await;
    read_and_stop(0..10, 10).await;

    until("the group is deleted", async || {
        let deleted = rig.kafka.admin().delete_groups(&[&rig.name], &Default::default()).await;
        deleted.is_ok_and(|groups| groups[0].is_ok())
    })
    .await;
    rig.produce(10..15).await;
    read_and_stop(10..15, 15).await;

    rig.kafka.delete_topic(&rig.name).await;
    rig.kafka.create_topic(&rig.name, 1, &[]).await;
    rig.produce(100..120).await;
    read_and_stop(100..120, 20).await;
}

#[tokio::test]
async fn only_the_partition_with_an_event_that_cannot_be_matched_waits() {
    let rig = Rig::with_topic("unmatched", 2, &[]).await.with("KAFKA_STALL_TIMEOUT", "1s");
    let hub = rig.setup.clone().multi_tenant().start().await;
    let filtered = json!({"filters": [{"exact": {"source": "ledger"}}], "delivery": {"ordering": "all"}});
    hub.tenant("north").await.subscribe(&rig.receiver.url, filtered).await;
    let rename = async |old: &str, new: &str| {
        let sql = format!(
            "WITH next AS (UPDATE subscription_counter SET value = value + 1 RETURNING value)
             UPDATE subscriptions SET document = replace(document, '{old}', '{new}'), revision = (TABLE next)"
        );
        rig.setup.database.execute(&sql).await;
    };
    rename("exact", "of_a_later_release").await;

    let tenants = ["south", "south", "north", "south", "north"];
    rig.kafka
        .produce((0..).zip(tenants).map(|(id, tenant)| rig.record(id).with("ce-tenantid", tenant)))
        .await;
    check_says(&hub, "progress", "Degraded", "unmatched [0] at offset 2").await;
    rig.produce_in(1, 10..15).await;
    rig.has_stored((0..2).chain(10..15)).await;
    rig.has_committed(2).await;
    hub.get("/admin/drift").await.expect(200);

    rename("of_a_later_release", "exact").await;
    rig.has_stored((0..5).chain(10..15)).await;
    rig.receiver.events(2).await;
    assert_eq!(rig.receiver.ids(), ["2", "4"]);
    assert_eq!(rig.setup.database.count("delivery_jobs").await, 2);
    hub.check_is("progress", "Ready").await;
    assert_eq!(rig.setup.database.count("rejected_records").await, 0);
}

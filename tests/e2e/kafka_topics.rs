//! What happens to topics and brokers in real life, on Apache Kafka.

use std::{os::unix::fs::FileExt, time::Duration};

use hub_tests::*;
use nix::sys::signal::Signal;
use rdkafka::{
    Offset, TopicPartitionList,
    admin::{AdminOptions, NewPartitions},
    producer::{FutureProducer, Producer},
};

use crate::kafka_rig::{Rig, check_says};

const PROTOCOLS: [&str; 2] = ["classic", "consumer"];

#[tokio::test]
async fn a_broker_that_is_killed_and_started_again_loses_nothing() {
    let mut kafka = ApacheKafka::start(&[TOPIC]).await;
    let mut hubs = Vec::new();
    for protocol in PROTOCOLS {
        let setup =
            Setup::new().await.with_kafka(&kafka).with("KAFKA_OPTIONS", "reconnect.backoff.max.ms=500");
        let hub = setup.with("KAFKA_GROUP", protocol).with("KAFKA_GROUP_PROTOCOL", protocol).start().await;
        let receiver = Receiver::start().await;
        hub.subscribe(&receiver.url, json!({})).await;
        hubs.push((protocol, hub, receiver));
    }
    kafka.produce((0..20).map(Record::ledger)).await;
    hubs[0].2.events(1).await;
    kafka.kill();
    hubs[0].1.check_is("consumer", "Degraded").await.expect(200);
    kafka.restart().await;
    kafka.produce((20..40).map(Record::ledger)).await;
    for (group, hub, receiver) in hubs {
        receiver.events(40).await;
        kafka.has_committed(group, TOPIC, 40).await;
        hub.check_is("consumer", "Ready").await;
    }
}

#[tokio::test]
async fn replicas_that_come_and_go_and_added_partitions_lose_nothing_under_either_protocol() {
    for protocol in PROTOCOLS {
        let rig = Rig::with_topic(&format!("replicas-{protocol}"), 2, &[]).await.with_protocol(protocol);
        let spread = async |partitions: i64, ids: std::ops::Range<i64>| {
            rig.kafka.produce(ids.map(|id| rig.record(id).in_partition((id % partitions) as i32))).await;
        };
        let mut first = rig.start().await;
        spread(2, 0..100).await;
        let (second, ()) = tokio::join!(rig.setup.start(), spread(2, 100..200));
        let (admin, more) = (rig.kafka.admin(), NewPartitions::new(&rig.name, 4));
        admin.create_partitions([&more], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
        until("the broker has the new partitions", async || {
            admin.inner().fetch_metadata(Some(&rig.name), patience()).unwrap().topics()[0].partitions().len()
                == 4
        })
        .await;
        spread(4, 200..300).await;
        rig.has_stored(0..300).await;
        tokio::join!(first.stop(), spread(4, 300..400));
        rig.receiver.events(400).await;
        check_says(&second, "lag", "Ready", "0 records").await;
        assert_eq!(second.process.logged("rewinding"), [] as [Value; 0]);
    }
}

#[tokio::test]
async fn aborted_records_never_arrive_and_markers_are_neither_lag_nor_loss() {
    let rig = Rig::new("transactions").await.with("DEGRADED_LAG", 0).with("KAFKA_STALL_TIMEOUT", "1s");
    let mut hub = rig.start().await;
    let producer: FutureProducer = rig.kafka.config().set("transactional.id", "ledger").create().unwrap();
    producer.init_transactions(patience()).unwrap();
    for (ids, is_committed, end) in [(0..3, true, 4), (3..6, false, 8), (6..9, true, 12), (9..12, false, 16)]
    {
        producer.begin_transaction().unwrap();
        send_records(&producer, ids.map(|id| rig.record(id))).await;
        match is_committed {
            true => producer.commit_transaction(patience()).unwrap(),
            false => producer.abort_transaction(patience()).unwrap(),
        }
        rig.has_committed(end).await;
    }
    producer.begin_transaction().unwrap();
    send_records(&producer, [rig.record(12)]).await;
    check_says(&hub, "lag", "Ready", "0 records").await;
    hub.check_is("progress", "Ready").await;
    rig.has_stored((0..3).chain(6..9)).await;

    // Retention passes the last marker while the hub is away.
    hub.stop().await;
    producer.commit_transaction(patience()).unwrap();
    delete_before(&rig, 16).await;
    let hub = rig.setup.start().await;
    rig.has_committed(18).await;
    rig.has_stored([0, 1, 2, 6, 7, 8, 12]).await;
    assert_eq!(hub.retention_breaches().await, json!([]));
}

async fn delete_before(rig: &Rig, offset: i64) {
    let mut before = TopicPartitionList::new();
    before.add_partition_offset(&rig.name, 0, Offset::Offset(offset)).unwrap();
    rig.kafka.admin().delete_records(&before, &AdminOptions::new()).await.unwrap();
}

#[tokio::test]
async fn records_that_were_deleted_unread_are_counted_in_the_log_a_metric_and_drift() {
    let (mut rig, collector) = (Rig::new("deleted").await, Collector::http().await);
    let exporting =
        rig.setup.with_plain("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", collector.address));
    rig.setup = exporting.with_plain("OTEL_METRIC_EXPORT_INTERVAL", 300);
    let lost = async |hub: &Hub| hub.retention_breaches().await[0]["lost"].clone();
    // What went before the group began is no loss.
    rig.produce(0..10).await;
    delete_before(&rig, 5).await;
    let mut hub = rig.setup.start().await;
    rig.has_committed(10).await;
    assert_eq!(lost(&hub).await, Value::Null);
    hub.stop().await;

    rig.produce(10..20).await;
    delete_before(&rig, 17).await;
    let hub = rig.setup.start().await;
    rig.has_committed(20).await;
    assert_eq!(lost(&hub).await, 7);

    // This time the hub keeps its partition, and no record is left after the gap. The first one may be
    // taken by the fetch that was under way.
    hub.process.signal(Signal::SIGSTOP);
    rig.produce(20..21).await;
    rig.produce(21..30).await;
    delete_before(&rig, 30).await;
    hub.process.signal(Signal::SIGCONT);
    rig.has_committed(30).await;
    let missed = 25 - rig.setup.database.count("event_inbox").await;
    assert!(missed >= 16, "{missed}");
    assert_eq!(lost(&hub).await, missed);
    let lines = hub.process.logged("records were deleted unread");
    assert_eq!(Vec::from_iter(lines.iter().map(|line| line["count"].clone())), [7, missed - 7]);
    collector.reads("consumer_lost_records_total", &[("topic", "deleted")], missed).await;

    rig.setup.database.execute("UPDATE kafka_offsets SET lost_at = lost_at - interval '25 h'").await;
    assert_eq!(lost(&hub).await, Value::Null);
}

#[tokio::test]
async fn a_bad_checksum_stalls_its_partition_alone_and_nothing_is_skipped() {
    let rig = Rig::with_topic("checksum", 2, &[]).await.with("KAFKA_STALL_TIMEOUT", "2s");
    let segment = rig.kafka.log_dir(&rig.name).join("00000000000000000000.log");
    let segment = std::fs::File::options().read(true).write(true).open(segment).unwrap();
    rig.produce(0..3).await;
    rig.kafka.produce_with("none", [rig.record(3)]).await;
    let last_byte = segment.metadata().unwrap().len() - 1;
    rig.produce(4..8).await;
    let flip = || {
        let mut byte = [0];
        segment.read_exact_at(&mut byte, last_byte).unwrap();
        segment.write_all_at(&[byte[0] ^ 1], last_byte).unwrap();
    };

    flip();
    let hub = rig.setup.start().await;
    let detail = check_says(&hub, "progress", "Degraded", "checksum [0] at offset 3").await;
    assert_contains(detail, "CRC32C");
    rig.produce_in(1, 10..20).await;
    rig.has_stored((0..3).chain(10..20)).await;

    flip();
    rig.has_stored((0..8).chain(10..20)).await;
    hub.check_is("progress", "Ready").await;
}

#[tokio::test]
async fn the_gaps_of_a_compacted_topic_are_no_loss() {
    let settings = [
        ("cleanup.policy", "compact"),
        ("file.delete.delay.ms", "0"),
        ("segment.ms", "1"),
        ("min.cleanable.dirty.ratio", "0"),
    ];
    let rig = Rig::with_topic("compacted", 1, &settings).await;
    let mut hub = rig.setup.start().await;
    rig.has_committed(0).await;
    hub.stop().await;
    for (id, key) in (0..).zip(["a", "a", "b", "a", "c", "a", "last"]) {
        let mut record = rig.record(id).with("ce-subject", format!("version-{id}"));
        record.0["key"] = key.into();
        // A segment ends when a record is later than its first by `segment.ms`.
        tokio::time::sleep(Duration::from_millis(2)).await;
        rig.kafka.produce_with("none", [record]).await;
    }
    until("the broker has compacted it", async || {
        let files = std::fs::read_dir(rig.kafka.log_dir(&rig.name)).unwrap();
        let bytes =
            Vec::from_iter(files.flat_map(|file| std::fs::read(file.unwrap().path()).unwrap_or_default()));
        let text = String::from_utf8_lossy(&bytes);
        let mut replaced = [0, 1, 3].iter().map(|id| format!("version-{id}"));
        text.contains("version-2") && !replaced.any(|old| text.contains(&old))
    })
    .await;

    let hub = rig.setup.start().await;
    rig.has_committed(7).await;
    rig.has_stored([2, 4, 5, 6]).await;
    assert_eq!(hub.retention_breaches().await, json!([]));
}

#[tokio::test]
async fn a_topic_that_is_made_again_is_read_from_its_start() {
    for protocol in PROTOCOLS {
        let rig = Rig::new(&format!("again-{protocol}"))
            .await
            .with_protocol(protocol)
            .with("KAFKA_START", "latest");
        let make_again = async |ids| {
            rig.kafka.delete_topic(&rig.name).await;
            rig.kafka.create_topic(&rig.name, 1, &[]).await;
            rig.produce(ids).await;
        };
        let mut hub = rig.setup.start().await;
        rig.has_committed(0).await;
        rig.produce(0..10).await;
        rig.has_committed(10).await;

        // The hub does not see it go. The new topic is first longer than the old one, and then shorter.
        for ids in [10..30, 30..35] {
            hub.process.signal(Signal::SIGSTOP);
            make_again(ids.clone()).await;
            hub.process.signal(Signal::SIGCONT);
            rig.has_stored(0..ids.end).await;
            rig.has_committed(ids.end - ids.start).await;
        }

        rig.kafka.delete_topic(&rig.name).await;
        check_says(&hub, "topics", "Degraded", "missing").await;
        rig.kafka.create_topic(&rig.name, 1, &[]).await;
        rig.produce(35..45).await;
        rig.has_stored(0..45).await;

        hub.stop().await;
        make_again(45..60).await;
        let _hub = rig.setup.start().await;
        rig.has_stored(0..60).await;
        rig.has_committed(15).await;

        // It goes while the hub is writing its row, with a commit to follow.
        let lock = rig.setup.database.lock("LOCK kafka_offsets IN SHARE MODE").await;
        rig.produce(60..61).await;
        rig.setup.database.is_held_up().await;
        make_again(61..100).await;
        drop(lock);
        rig.has_stored(0..100).await;
        assert_eq!(rig.setup.database.text("SELECT lost FROM kafka_offsets").await, "0");
    }
}

//! What happens between SIGTERM and the exit.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    time::{Duration, Instant},
};

use hub_tests::*;
use nix::sys::signal::Signal;

const STAGES: [&str; 7] = ["http", "consumer", "dispatcher", "jobs", "kafka", "pool", "telemetry"];

fn stages(process: &Process, message: &str) -> Vec<String> {
    process.logged(message).iter().filter_map(|line| Some(line["stage"].as_str()?.to_owned())).collect()
}

#[tokio::test]
async fn a_busy_replica_stops_in_order_and_finishes_what_it_began() {
    let (kafka, receiver) = (Kafka::start(&[TOPIC]), Receiver::that(|_| Answer::Hold).await);
    let setup = Setup::new().await.with_kafka(&kafka).with("DISPATCH_LEASE", "1h");
    let mut hub = setup.clone().with("PRE_STOP_DRAIN_TIMEOUT", "").start().await;
    assert_eq!(hub.process.logged("listening")[0]["shutdown_ceiling"], "1m20s");
    let subscription = hub.subscribe(&receiver.url, json!({"delivery": {"timeout": "50s"}})).await;
    let pull = hub.subscribe_pull(json!({"types": ["never"]})).await;
    kafka.produce((0..300).map(Record::ledger)).await;
    receiver.events(32).await;
    until("all are stored", async || setup.database.count("event_inbox").await == 300).await;

    let (long_poll, ()) = tokio::join!(hub.pull(&pull, "wait=60s"), async {
        hub.process.signal(Signal::SIGTERM);
        let reply = hub.check_is("shutdown", "NotReady").await;
        assert_eq!(reply.headers["connection"], "close");
        assert_eq!(reply.expect(503)["status"], "NotReady");
        hub.publish([event("in the pre-stop window")]).await;
    });
    assert_eq!(long_poll.expect(200)["items"], json!([]));

    // The sends in flight keep it at the dispatcher.
    until("the consumer has stopped", async || stages(&hub.process, "stopped") == STAGES[..2]).await;
    Reply::to(hub.batch([event("too late")])).await.problem(503, "shutting down");
    hub.get("/healthz").await.expect(200);
    hub.get("/readyz").await.expect(503);
    receiver.release();
    assert!(hub.process.exit().await.success());
    // On a busy machine, a stage that only closes something may run out of its time.
    assert_eq!(stages(&hub.process, "stop"), STAGES);
    assert_eq!(stages(&hub.process, "stopped")[..3], STAGES[..3]);
    assert_eq!(kafka.committed("streaming-hub.local", TOPIC), Some(300));
    assert_eq!((receiver.count(), setup.database.count("replicas").await), (32, 0));

    let next = setup.with("ROLE", "delivery").start().await;
    next.settled(&subscription, "delivered", 301).await;
    assert_eq!(receiver.count(), 301);
}

#[tokio::test]
async fn a_rolling_restart_under_load_repeats_no_delivery() {
    const LANES: usize = 4;
    // A lease that was not handed back would outlast the test.
    let (setup, receiver) = (Setup::new().await.with("DISPATCH_LEASE", "1h"), Receiver::start().await);
    let mut replicas = [setup.start().await, setup.start().await];
    for ordering in ["none", "none", "subject", "all"] {
        replicas[0].subscribe(&receiver.url, json!({"delivery": {"ordering": ordering}})).await;
    }

    let (balancer, published, is_done) =
        (RefCell::new(replicas[0].client.clone()), Cell::new(0), Cell::new(false));
    let load = async {
        while !is_done.get() {
            let request = balancer.borrow().batch((published.get()..).take(10).map(event));
            if Reply::try_to(request).await.is_ok_and(|reply| reply.status == 202) {
                published.set(published.get() + 10);
            }
            until("the receiver keeps up", async || receiver.count() + 200 >= LANES * published.get()).await;
        }
    };
    let roll = async {
        for replica in &mut replicas {
            let (successor, seen) = (setup.start().await, receiver.count());
            until("deliveries flow", async || receiver.count() > seen + 100).await;
            replica.stop().await;
            *balancer.borrow_mut() = successor.client.clone();
            *replica = successor;
        }
        is_done.set(true);
    };
    tokio::join!(load, roll);

    let unsettled = "lanes JOIN lane_tails USING (lane) WHERE cursor < tail";
    until("all is recorded", async || setup.database.count(unsettled).await == 0).await;
    let stored = setup.database.count("event_inbox").await as usize;
    let jobs = BTreeSet::from_iter(receiver.requests().iter().map(|got| got.header("webhook-id").to_owned()));
    assert!(stored >= published.get());
    assert_eq!((jobs.len(), receiver.count()), (LANES * stored, LANES * stored));
}

#[tokio::test]
async fn the_ceiling_holds_when_every_dependency_hangs() {
    let (kafka, receiver) = (Kafka::start(&[TOPIC]), Receiver::that(|_| Answer::Hold).await);
    let (postgres, setup) = Relay::before_postgres(Setup::new().await.with_kafka(&kafka)).await;
    let collector = Relay::to(&Collector::grpc().address).await;
    let setup =
        setup.with("SHUTDOWN_TIMEOUT", "1s").with_plain("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.address);
    let mut hub = setup.start().await;
    assert_eq!(hub.process.logged("listening")[0]["shutdown_ceiling"], "17s");
    hub.subscribe(&receiver.url, json!({"delivery": {"timeout": "50s"}})).await;
    kafka.produce([Record::ledger("in flight")]).await;
    receiver.events(1).await;
    let _lock = setup.database.lock("LOCK event_inbox IN EXCLUSIVE MODE").await;
    tokio::spawn(Reply::try_to(hub.batch([event("being stored")])));
    setup.database.is_held_up().await;

    postgres.set(Link::Frozen);
    collector.set(Link::Frozen);
    kafka.cluster.broker_round_trip_time(1, Duration::from_secs(600)).unwrap();
    let signalled = Instant::now();
    hub.process.signal(Signal::SIGTERM);
    hub.process.exit().await;
    assert!(signalled.elapsed() < Duration::from_secs(25), "{:?}", signalled.elapsed());
    let late = stages(&hub.process, "did not stop in time");
    assert!(["http", "dispatcher"].iter().all(|stage| late.contains(&stage.to_string())), "{late:?}");
}

#[tokio::test]
async fn a_replica_that_is_still_starting_stops_at_once() {
    let setup = Setup::new().await;
    let _lock = setup.database.lock("LOCK data_keys").await;
    let mut process = Process::start(setup.command(&["serve"]));
    setup.database.is_held_up().await;
    process.signal(Signal::SIGTERM);
    assert!(process.exit().await.success());
}

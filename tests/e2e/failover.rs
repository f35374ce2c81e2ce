//! A database that goes back in time, while the replicas and the pull readers remember what it lost.

use hub_tests::*;
use nix::sys::signal::Signal;

use crate::{consumers::pull_consumer, listen::listen};

async fn hub_on(cluster: &Cluster) -> Hub {
    Setup::on(cluster.database().await).migrated().await.multi_tenant().start().await
}

#[tokio::test]
async fn a_lane_number_that_is_given_out_again_carries_nothing_across_tenants() {
    let mut cluster = Cluster::start(&["fsync=off"]);
    let first = hub_on(&cluster).await;
    let second = first.setup.start().await;
    let (north, south) = (first.tenant("north").await, second.tenant("south").await);
    let (at_north, at_south) = (Receiver::start().await, Receiver::start().await);
    let backup = cluster.backup();
    north.subscribe(&at_north.url, json!({})).await;
    north.publish([event("north-1")]).await;
    at_north.events(1).await;

    cluster.restore(backup);
    second.process.printed("started afresh").await;
    // It gets the lost subscription's lane and revision, so no counter tells the first replica anything.
    let subscription = south.subscribe(&at_south.url, json!({})).await;
    assert_eq!(first.setup.database.text("SELECT (lane, revision) FROM subscriptions").await, "(1,1)");
    north.publish_until_accepted([event("north-2")]).await;
    first.with_key(&south.key).publish([event("south-1")]).await;

    south.settled(&subscription, "delivered", 1).await;
    assert_eq!(first.setup.database.count("delivery_jobs").await, 1);
    assert_eq!((at_north.ids(), at_south.ids()), (vec!["north-1".into()], vec!["south-1".into()]));
}

#[tokio::test]
async fn the_hub_follows_the_primary_among_several_hosts() {
    let (mut primary, receiver) = (Cluster::start(&["fsync=off"]), Receiver::start().await);
    let setup = Setup::on(primary.database().await).migrated().await;
    let key = setup.key(&["--scope", "tenant,producer"]).await;
    let standby = primary.standby();
    let (original, copy) = (setup.database.clone(), standby.existing(&setup.database.name));
    let alone = setup.clone().with("POSTGRES_DSN", &copy.dsn);
    assert_contains(alone.run(&["serve"]).await.unwrap_err(), "read-only");

    // The standby comes first in the list, and a host that is down before it.
    let hosts = format!("@{},127.0.0.1:{},", refusing().trim_start_matches("http://"), copy.port);
    let dsn = original.dsn.replace('@', &hosts) + "?target_session_attrs=read-write&channel_binding=prefer";
    let hub = setup.with("POSTGRES_DSN", dsn).start_program(&binary(), &key).await;
    hub.subscribe(&receiver.url, json!({})).await;
    hub.publish([event("before")]).await;
    until("the standby has it", async || copy.count("event_inbox").await == 1).await;

    primary.crash();
    hub.check_is("postgres", "Down").await;
    copy.execute("SELECT pg_promote()").await;
    hub.publish_until_accepted([event("after")]).await;
    receiver.events(2).await;
    hub.check_is("postgres", "Ready").await;
}

#[tokio::test]
async fn an_old_primary_that_comes_back_draws_no_replica_from_the_new_one() {
    let mut first = Cluster::start(&["fsync=off"]);
    let setup = Setup::on(first.database().await).migrated().await;
    let key = setup.key(&["--scope", "producer"]).await;
    let mut second = first.standby();
    let (old, new) = (setup.database.clone(), second.existing(&setup.database.name));
    let dsn = new.dsn.replace('@', &format!("@127.0.0.1:{},", old.port));
    let hub = setup.with("POSTGRES_DSN", dsn).start_program(&binary(), &key).await;
    first.crash();
    new.execute("SELECT pg_promote()").await;
    hub.publish_until_accepted([event(1)]).await;

    first.restart();
    // The hub looks for its server again, and is frozen so that it does not find this one away.
    hub.process.signal(Signal::SIGSTOP);
    second.restart();
    hub.process.signal(Signal::SIGCONT);
    hub.publish_until_accepted([event(2)]).await;
    assert_eq!((old.count("event_inbox").await, new.count("event_inbox").await), (0, 2));
}

#[tokio::test]
async fn a_pull_readers_check_fails_once_its_sequence_holds_another_event_or_none() {
    let mut cluster = Cluster::start(&["fsync=off"]);
    let hub = hub_on(&cluster).await;
    let subscription = hub.subscribe_pull(json!({})).await;
    let ack = async |page: &Value| {
        let body = json!({"sequence": page["next"], "check": page["check"]});
        hub.post(&format!("{}/ack", subscription.path), body).await
    };
    let read_on = async |page: &Value| {
        let query = format!("after={}&check={}", page["next"], page["check"].as_str().unwrap());
        hub.pull(&subscription, &query).await
    };
    let empty = hub.pull(&subscription, "").await.expect(200);
    hub.publish([event("kept")]).await;
    let kept = read_on(&empty).await.expect(200);
    ack(&kept).await.expect(200);
    let backup = cluster.backup();
    hub.publish([event("lost")]).await;
    let lost = read_on(&kept).await.expect(200);
    assert_eq!(read_on(&lost).await.expect(200)["check"], lost["check"]);

    cluster.restore(backup);
    hub.process.printed("started afresh").await;
    for newcomers in [vec![], vec![event("new-1"), event("new-2")]] {
        hub.publish(newcomers).await;
        read_on(&lost).await.problem(409, "without `after`");
        ack(&lost).await.problem(409, "without `after`");
    }
    for page in [read_on(&kept).await.expect(200), hub.pull(&subscription, "").await.expect(200)] {
        let ids = Vec::from_iter(page["items"].as_array().unwrap().iter().map(|item| &item["event"]["id"]));
        assert_eq!(ids, ["new-1", "new-2"]);
    }
}

#[tokio::test]
async fn listen_and_the_example_consumer_miss_nothing_that_follows_a_restore() {
    let mut cluster = Cluster::start(&["fsync=off"]);
    let hub = hub_on(&cluster).await;
    let subscription = hub.subscribe_pull(json!({})).await;
    let relay = Relay::to(hub.url.trim_start_matches("http://")).await;
    let remote = Client::new(&format!("http://{}", relay.address), &hub.key);
    let readers =
        [pull_consumer(&remote, &subscription), listen(&remote, &["--types", "*"])].map(Process::start);
    readers[1].printed("Listening").await;
    // `listen` asks for a subscription that expires within seconds, and this test keeps it away for longer.
    for temporary in hub.list("/v1/subscriptions?").await {
        let path = format!("/v1/subscriptions/{}", temporary["id"].as_str().unwrap());
        hub.patch(&path, json!({"sink": {"expires_after_idle": "1h"}})).await.expect(200);
    }
    let backup = cluster.backup();
    hub.publish(["lost-1", "lost-2"].map(event)).await;
    for reader in &readers {
        reader.printed("lost-2").await;
    }

    // By the time that they come back, their sequence holds another event.
    relay.set(Link::Cut);
    cluster.restore(backup);
    hub.publish_until_accepted(["new-1", "new-2", "new-3"].map(event)).await;
    relay.set(Link::Open);
    for reader in &readers {
        reader.printed("new-3").await;
        assert_contains(reader.output(), "new-1");
    }
}

#[tokio::test]
async fn a_reader_without_a_check_is_refused_past_what_this_database_has_answered() {
    let mut cluster = Cluster::start(&["fsync=off"]);
    let hub = hub_on(&cluster).await;
    let subscription = hub.subscribe_pull(json!({})).await;
    hub.publish((1..=5).map(event)).await;
    assert_eq!(hub.pull(&subscription, "").await.expect(200)["next"], 5);
    let backup = cluster.backup();
    hub.publish((6..=10).map(event)).await;
    assert_eq!(hub.pull(&subscription, "after=5").await.expect(200)["next"], 10);

    cluster.restore(backup);
    hub.process.printed("started afresh").await;
    hub.publish_until_accepted((11..=18).map(event)).await;
    hub.pull(&subscription, "after=10").await.problem(409, "read again without `after`");
    hub.post(&format!("{}/ack", subscription.path), json!({"sequence": 10})).await.expect(409);
    assert_eq!(hub.pull(&subscription, "").await.expect(200)["items"].as_array().unwrap().len(), 13);
}

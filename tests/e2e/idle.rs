//! What a replica keeps while there is nothing to send: lanes, connections and TLS sessions.

use std::sync::Arc;

use hub_tests::*;
use parking_lot::Mutex;
use rustls::HandshakeKind;
use tokio::net::{TcpListener, TcpStream};

const OWNED: &str = "lanes WHERE owner IS NOT NULL";

#[tokio::test]
async fn a_lane_that_has_sent_keeps_its_owner_until_the_replica_stops() {
    let (mut hub, receiver) = (Hub::start().await, Receiver::start().await);
    let database = hub.setup.database.clone();
    let sending = hub.subscribe(&receiver.url, json!({})).await;
    hub.publish([event(1)]).await;
    hub.settled(&sending, "delivered", 1).await;

    // A lane that was claimed only to load a change is released within seconds.
    let silent = hub.subscribe(&receiver.url, json!({"types": ["never"]})).await;
    hub.patch(&silent.path, json!({"name": "renamed"})).await.expect(200);
    hub.lane_rests(&silent).await;
    hub.publish([event(2)]).await;
    hub.settled(&sending, "delivered", 2).await;
    assert_eq!(database.count(&format!("{OWNED} AND epoch = 1")).await, 1);

    // The next replica finds nothing to claim.
    hub.stop().await;
    let busy = "lanes JOIN lane_tails USING (lane) WHERE owner IS NOT NULL OR wake_at IS NOT NULL OR ready";
    assert_eq!(database.count(busy).await, 0);
}

#[tokio::test]
async fn idle_lanes_beyond_the_memory_for_them_are_released() {
    let hub = Setup::new().await.with("DISPATCH_IDLE_BYTES", 20_000).start().await;
    let (database, receiver) = (&hub.setup.database, Receiver::start().await);
    for _ in 0..6 {
        hub.subscribe(&receiver.url, json!({})).await;
    }
    hub.publish([event(1)]).await;
    until("all have arrived", async || receiver.count() == 6).await;
    until("two lanes are left", async || database.count(OWNED).await == 2).await;
}

#[tokio::test]
async fn beside_thousands_of_owned_lanes_full_sweeps_are_rare_and_no_retry_waits_for_one() {
    const RETRIES: usize = 8;
    let cluster = Cluster::start(&["fsync=off", "log_statement=all"]);
    let setup = Setup::on(cluster.database().await).migrated().await.with("DISPATCH_KEEP_IDLE", "0");
    let others = "
        WITH other AS (INSERT INTO replicas VALUES (gen_random_uuid(), 'infinity') RETURNING id),
        tails AS (INSERT INTO lane_tails (lane, wanted, ready) SELECT -n, true, true FROM generate_series(1, 20000) n)
        INSERT INTO lanes (lane, owner, wake_at) SELECT -n, id, now() - interval '1 minute' FROM other, generate_series(1, 20000) n";
    setup.database.execute(others).await;
    let (hub, receiver) = (setup.start().await, Receiver::that(|_| Answer::Status(500)).await);
    let delivery = json!({"retry_schedule": vec!["300ms"; RETRIES]});
    let subscription = hub.subscribe(&receiver.url, json!({ "delivery": delivery })).await;
    hub.publish([event(1)]).await;
    hub.settled(&subscription, "failed", 1).await;

    assert_eq!(
        (receiver.count(), setup.database.count("lanes WHERE lane = 1 AND epoch > 2").await),
        (1 + RETRIES, 1)
    );
    let full_sweeps = cluster.log().matches("FROM lane_tails WHERE ready").count();
    assert!((1..RETRIES / 2).contains(&full_sweeps), "{full_sweeps} full sweeps");
}

#[tokio::test]
async fn endpoints_that_hang_leave_memory_for_their_tenants_healthy_one() {
    let hub = Setup::new().await.with("DISPATCH_BUFFER_BYTES", 1 << 20).start().await;
    let (healthy, hanging) = (Receiver::start().await, Receiver::that(|_| Answer::Hold).await);
    let subscription = hub.subscribe(&healthy.url, json!({"types": ["transaction.posted"]})).await;
    hub.publish([event(0)]).await;
    hub.settled(&subscription, "delivered", 1).await;
    for _ in 0..20 {
        hub.subscribe(&hanging.url, json!({"types": ["large"], "delivery": {"timeout": "50s"}})).await;
    }
    let mut large = event("large");
    (large["type"], large["data"]) = ("large".into(), "x".repeat(100_000).into());
    hub.publish([large]).await;
    until("requests hang", async || hanging.count() >= 4).await;

    for id in 1..=20 {
        hub.publish([event(id)]).await;
        healthy.events(id + 1).await;
    }
    assert_eq!(
        hub.setup.database.count("delivery_attempts WHERE outcome = 0").await,
        0,
        "none has timed out"
    );
}

/// For each connection so far: how its handshake went, and whether it is still open.
type Connections = Arc<Mutex<Vec<(HandshakeKind, bool)>>>;

/// Puts TLS in front of the receiver, and returns its URL.
async fn tls_host(authority: &Authority, name: &str, receiver: &Receiver) -> (String, Connections) {
    let (listener, connections) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Connections::default());
    let url = format!("https://{name}:{}", listener.local_addr().unwrap().port());
    let (acceptor, seen, upstream) =
        (authority.acceptor(), connections.clone(), receiver.url.replace("http://", ""));
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let mut client = acceptor.accept(client).await.unwrap();
            let mut server = TcpStream::connect(upstream.split('/').next().unwrap()).await.unwrap();
            let (seen, number) = (seen.clone(), seen.lock().len());
            seen.lock().push((client.get_ref().1.handshake_kind().unwrap(), true));
            tokio::spawn(async move {
                let _ = tokio::io::copy_bidirectional(&mut client, &mut server).await;
                seen.lock()[number].1 = false;
            });
        }
    });
    (url, connections)
}

#[tokio::test]
async fn the_longest_idle_connection_makes_room_and_its_host_resumes_its_session() {
    use HandshakeKind::{Full, Resumed};
    let (authority, receiver) = (Authority::generate(), Receiver::start().await);
    let setup = Setup::new().await.with("SINK_CA_CERT", &authority.ca).with("SINK_IDLE_CONNECTIONS", 1);
    let hub = setup.start().await;
    let mut hosts = Vec::new();
    for name in ["localhost", "127.0.0.1"] {
        let (url, connections) = tls_host(&authority, name, &receiver).await;
        hosts.push((name, hub.subscribe(&url, json!({"source": name})).await, connections));
    }
    let send = async |host: usize, count: usize| {
        let (name, subscription, _) = &hosts[host];
        let mut event = event(count);
        event["source"] = (*name).into();
        hub.publish([event]).await;
        hub.settled(subscription, "delivered", count).await;
    };
    let first = || hosts[0].2.lock().clone();

    send(0, 1).await;
    send(0, 2).await;
    assert_eq!(first(), [(Full, true)]);
    send(1, 1).await;
    until("the first host's connection is closed", async || first() == [(Full, false)]).await;
    send(0, 3).await;
    assert_eq!((first(), receiver.count()), (vec![(Full, false), (Resumed, true)], 4));
}

//! Hosts whose names move, or have an address that drops packets. The hub gets an `/etc/hosts` of its own.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    sync::{
        Arc,
        atomic::{AtomicU16, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{Router, http::StatusCode};
use hub_tests::*;
use tokio::net::{TcpListener, TcpSocket, TcpStream};

struct Hosts(tempfile::TempDir);

impl Hosts {
    /// The file is written in place, since the mount holds on to this very one.
    fn point_at(&self, addresses: &[&str]) {
        let lines = String::from_iter(addresses.iter().map(|address| format!("{address} receiver.test\n")));
        fs::write(self.0.path().join("hosts"), lines).unwrap();
    }

    async fn with_hub(addresses: &[&str]) -> (Self, Hub) {
        let hosts = Self(scratch());
        hosts.point_at(addresses);
        let folder = hosts.0.path();
        fs::write(folder.join("nsswitch.conf"), "hosts: files\n").unwrap();
        let mounts = ["hosts", "nsswitch.conf"]
            .map(|name| format!("mount --bind {} /etc/{name}", folder.join(name).display()));
        let inner = format!("{} && exec {} serve", mounts.join(" && "), binary().display());
        let program = folder.join("hub");
        fs::write(&program, format!("#!/bin/sh\nexec unshare --map-root-user --mount sh -c '{inner}'\n"))
            .unwrap();
        fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
        let setup = Setup::new().await.with_plain("RESOLV_MULTI", "on");
        let key = setup.key(&["--scope", "tenant,producer"]).await;
        let hub = setup.start_program(&program, &key).await;
        (hosts, hub)
    }
}

/// One address of the receiver: the status that it answers with, and how many requests it has had.
#[derive(Default)]
struct Site {
    status: AtomicU16,
    requests: AtomicUsize,
}

async fn site(address: &str, port: u16) -> (Arc<Site>, u16) {
    let site = Arc::new(Site { status: 204.into(), ..Site::default() });
    let serving = site.clone();
    let answer = async move || {
        serving.requests.fetch_add(1, Relaxed);
        StatusCode::from_u16(serving.status.load(Relaxed)).unwrap()
    };
    let listener = TcpListener::bind((address, port)).await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
    (site, port)
}

#[tokio::test]
async fn a_busy_receiver_is_followed_to_its_new_address() {
    let (hosts, hub) = Hosts::with_hub(&["127.27.0.1"]).await;
    let (old, port) = site("127.27.0.1", 0).await;
    let (new, _) = site("127.27.0.2", port).await;
    let subscription = hub.subscribe(&format!("http://receiver.test:{port}/"), json!({})).await;
    let ping = async || hub.act(&subscription, "ping").await["status_code"].take();
    assert_eq!(ping().await, 204);

    // After a 5xx, the very next request goes there.
    hosts.point_at(&["127.27.0.2"]);
    old.status.store(503, Relaxed);
    while ping().await != 204 {}
    assert!(old.requests.load(Relaxed) <= 2 && new.requests.load(Relaxed) == 1);

    // It follows without one too, although the connection stays busy.
    hosts.point_at(&["127.27.0.1"]);
    old.status.store(200, Relaxed);
    patiently_until("it has moved back", async || {
        tokio::time::sleep(Duration::from_secs(1)).await;
        ping().await == 200
    })
    .await;
}

#[tokio::test]
async fn an_address_that_drops_packets_costs_no_attempt() {
    let (_, port) = site("127.27.1.2", 0).await;
    // Once a listener's queue is full, the kernel drops what comes.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(format!("127.27.1.1:{port}").parse().unwrap()).unwrap();
    let _full = socket.listen(0).unwrap();
    let _queued = TcpStream::connect(("127.27.1.1", port)).await.unwrap();

    let (_hosts, hub) = Hosts::with_hub(&["127.27.1.1", "127.27.1.2"]).await;
    let subscription = hub.subscribe(&format!("http://receiver.test:{port}/"), json!({})).await;
    assert_eq!(hub.act(&subscription, "ping").await["status_code"], 204);
}

//! Webhooks through `SINK_PROXY`.

use std::{io, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use hub_tests::*;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

const CREDENTIALS: &str = "hub:hush";

/// A forward proxy that wants a password, and reaches only this host.
#[derive(Clone)]
struct Proxy {
    address: String,
    /// The method and target of each connection's first request.
    requests: Arc<Mutex<Vec<String>>>,
}

impl Proxy {
    async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy = Self { address: listener.local_addr().unwrap().to_string(), requests: Arc::default() };
        let serving = proxy.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(serving.clone().forward(BufReader::new(client)));
            }
        });
        proxy
    }

    async fn forward(self, mut client: BufReader<TcpStream>) -> io::Result<()> {
        let mut head = String::new();
        while client.read_line(&mut head).await? > 2 {}
        let [method, target, ..] = head.split(' ').collect::<Vec<_>>()[..] else { return Ok(()) };
        self.requests.lock().push(format!("{method} {target}"));
        if !head.contains(&format!("Basic {}", BASE64_STANDARD.encode(CREDENTIALS))) {
            return client.write_all(b"HTTP/1.1 407 Who?\r\ncontent-length: 0\r\n\r\n").await;
        }
        let port: u16 = target.trim_end_matches('/').rsplit(':').next().unwrap().parse().unwrap();
        let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
        match method {
            "CONNECT" => client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?,
            _ => server.write_all(head.as_bytes()).await?,
        }
        tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
    }

    fn take(&self) -> Vec<String> {
        let mut requests = std::mem::take(&mut *self.requests.lock());
        requests.sort();
        requests
    }
}

#[tokio::test]
async fn webhooks_go_through_the_proxy_and_still_pass_the_guard() {
    let (proxy, authority) = (Proxy::start().await, Authority::generate());
    let (plain, secure) = (Receiver::start().await, Receiver::start().await);
    let url = format!("http://{CREDENTIALS}@{}", proxy.address);
    let setup = Setup::new().await.with("SINK_PROXY", url).with("SINK_CA_CERT", &authority.ca);
    let (mut hub, host) = (setup.start().await, format!("localhost:{}", authority.front(&secure.url).await));
    let once = json!({"delivery": {"retry_schedule": ["1h"]}});
    let subscriptions = [
        hub.subscribe(&plain.url, once.clone()).await,
        hub.subscribe(&format!("https://{host}"), once).await,
    ];
    hub.publish([event(1)]).await;
    for (receiver, subscription) in [&plain, &secure].into_iter().zip(&subscriptions) {
        assert!(receiver.events(1).await[0].is_signed_by(&subscription.secret));
    }
    assert_eq!(proxy.take(), [format!("CONNECT {host}"), format!("POST {}/", plain.url)]);
    assert_eq!(secure.requests()[0].header("proxy-authorization"), "");
    hub.stop().await;
    assert!(!hub.process.output().contains("hush"));

    // The proxy itself needs no allowed range, but the destinations do.
    let mut hub = setup.clone().with("SINK_ALLOW_CIDRS", "").start().await;
    hub.publish([event(2)]).await;
    for subscription in &subscriptions {
        assert_contains(
            &hub.settled(subscription, "retrying", 1).await[0]["attempts"][0]["error"],
            "not public",
        );
    }
    assert!(proxy.take().is_empty());
    hub.stop().await;

    // A proxy that refuses is not bypassed, and a tenant does not see its password.
    let hub = setup.with("SINK_PROXY", format!("http://hub:hush-wrong@{}", proxy.address)).start().await;
    let ping = hub.act(&subscriptions[1], "ping").await.to_string();
    assert!(ping.contains("proxy") && !ping.contains("hush"), "{ping}");
    assert_eq!(secure.count(), 1);
}

#[tokio::test]
async fn the_usual_proxy_variables_are_not_used() {
    let (proxy, receiver) = (Proxy::start().await, Receiver::start().await);
    let url = format!("http://{CREDENTIALS}@{}", proxy.address);
    let hub = Setup::new().await.with_plain("HTTP_PROXY", &url).with_plain("ALL_PROXY", &url).start().await;
    hub.subscribe(&receiver.url, json!({})).await;
    hub.publish([event(1)]).await;
    receiver.events(1).await;
    assert!(proxy.take().is_empty());
}

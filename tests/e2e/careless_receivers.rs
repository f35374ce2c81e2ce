//! Receivers that bend HTTP, played by a server that writes raw bytes.

use std::{io, net::SocketAddr, sync::Arc};

use hub_tests::*;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

use crate::queues::with_keys;

const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";

/// What to write in answer to a connection's nth request, and whether to close it then.
type Script = Arc<dyn Fn(usize) -> (String, bool) + Send + Sync>;

#[derive(Clone)]
struct RawServer {
    url: String,
    /// For each request, how many its connection had carried before.
    requests: Arc<Mutex<Vec<usize>>>,
}

impl RawServer {
    async fn start(script: impl Fn(usize) -> (String, bool) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let (serving, script) = (server.clone(), Arc::new(script) as Script);
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(serving.clone().serve(BufReader::new(client), script.clone()));
            }
        });
        server
    }

    async fn serve(self, mut client: BufReader<TcpStream>, script: Script) -> io::Result<()> {
        for earlier in 0.. {
            let mut head = String::new();
            while client.read_line(&mut head).await? > 2 {}
            head.make_ascii_lowercase();
            let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            let Some(length) = length else { break };
            client.read_exact(&mut vec![0; length]).await?;
            self.requests.lock().push(earlier);
            let (answer, closes) = script(earlier);
            client.write_all(answer.as_bytes()).await?;
            if closes {
                break;
            }
        }
        Ok(())
    }

    fn requests(&self) -> Vec<usize> {
        self.requests.lock().clone()
    }
}

fn no_retries() -> Value {
    json!({"delivery": {"retry_schedule": [], "max_in_flight": 1}})
}

#[tokio::test]
async fn the_status_decides_however_careless_the_rest_is() {
    let many = format!("HTTP/1.1 200 OK\r\n{}\r\n", "Set-Cookie: a=b\r\n".repeat(300));
    let long = format!("HTTP/1.1 200 OK\r\nSet-Cookie: {}\r\n\r\nok", "a".repeat(200_000));
    let cases = [
        ("HTTP/1.1 200 OK\r\nExpires : 0\r\nContent-Length: 2\r\n\r\nok", "delivered", Some(200), Some("ok")),
        (
            "HTTP/1.1 200 OK\r\nPHP Warning: x\r\nContent-Length: 2\r\n\r\nok",
            "delivered",
            Some(200),
            Some("ok"),
        ),
        ("HTTP/1.1 200 OK\nX-Folded: a\n b\n: nameless\nno colon\n\nok", "delivered", Some(200), Some("ok")),
        ("PHP Warning: x\nHTTP/1.1 200 OK\r\n\r\n", "delivered", Some(200), None),
        ("HTTP/1.1 200 OK\r\nContent-Length: 2\r\nContent-Length: 3\r\n\r\nok", "delivered", Some(200), None),
        ("HTTP/1.1 200 OK\r\nContent-Length: two\r\n\r\nok", "delivered", Some(200), None),
        ("HTTP/1.0 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", "delivered", Some(200), None),
        ("HTTP/1.1  202  Accepted\r\nX-Nul: \0\r\n\r\n", "delivered", Some(202), None),
        ("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\n", "delivered", Some(200), None),
        (&many, "delivered", Some(200), None),
        (&long, "delivered", Some(200), None),
        ("HTTP/1.1 500 Oops\r\nExpires : 0\r\n\r\nfull", "failed", Some(500), Some("full")),
        ("HTTP/1.1 500 Oops\r\nContent-Length: two\r\n\r\nHTTP/1.1 200 OK\r\n", "failed", Some(500), None),
        ("HTTP/1.1 100 Continue\r\n\r\n", "failed", None, None),
        ("200 OK\r\n\r\n", "failed", None, None),
        ("", "failed", None, None),
    ];
    let (hub, mut receivers) = (Hub::start().await, Vec::new());
    for (answer, ..) in cases {
        let answer = answer.to_owned();
        let server = RawServer::start(move |_| (answer.clone(), true)).await;
        receivers.push((hub.subscribe(&server.url, no_retries()).await, server));
    }
    hub.publish([event(1)]).await;
    for ((answer, status, code, body), (subscription, server)) in cases.into_iter().zip(receivers) {
        let attempted =
            async || hub.deliveries(&subscription, "").await.pop().filter(|job| job["status"] != "pending");
        let job = eventually("it is attempted", attempted).await;
        let (attempt, expected) = (&job["attempts"][0], (&json!(status), &json!(code), &json!(body)));
        assert_eq!((&job["status"], &attempt["status_code"], &attempt["response"]), expected, "{answer:?}");
        assert_eq!(server.requests(), [0], "{answer:?}");
    }
}

#[tokio::test]
async fn a_receiver_that_never_reads_is_cut_off_at_the_timeout_with_or_without_an_answer() {
    // The event is larger than the sockets' buffers, so the hub cannot finish writing it.
    let hub = Setup::new().await.with("MAX_EVENT_BYTES", 8 << 20).start().await;
    let mut large = event(1);
    large["data"] = "x".repeat(8_000_000).into();
    for (answer, status) in [("", "failed"), (OK, "delivered")] {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let subscription =
            hub.subscribe(&url, json!({"delivery": {"retry_schedule": [], "timeout": "10s"}})).await;
        large["id"] = status.into();
        hub.publish([large.clone()]).await;
        let (mut socket, from) = listener.accept().await.unwrap();
        socket.read_exact(&mut [0; 1024]).await.unwrap();
        socket.write_all(answer.as_bytes()).await.unwrap();
        // The attempt lasts for as long as the hub holds the body.
        let job = hub.settled(&subscription, status, 1).await.remove(0);
        assert!(job["attempts"][0]["duration_ms"].as_u64() >= Some(10_000), "{job}");
        until("the hub has closed its end", async || !is_open(from)).await;
        hub.delete(&subscription.path).await.expect(204);
    }
}

/// Whether a process still holds the socket with this local address. The kernel lists a closed one, with
/// inode 0, for as long as it has bytes to send.
fn is_open(local: SocketAddr) -> bool {
    let (sockets, port) =
        (std::fs::read_to_string("/proc/net/tcp").unwrap(), format!(":{:04X}", local.port()));
    let mut rows = sockets.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    rows.any(|row| row[1].ends_with(&port) && row[9] != "0")
}

#[tokio::test]
async fn a_malformed_answer_can_still_ask_for_a_wait() {
    let answer = "HTTP/1.1 429 No\r\nRetry-After: 3600\r\nContent-Length: x\r\n\r\n";
    let (hub, server) = (Hub::start().await, RawServer::start(|_| (answer.into(), true)).await);
    let subscription = hub.subscribe(&server.url, json!({})).await;
    hub.publish([event(1)]).await;
    hub.settled(&subscription, "retrying", 1).await;
    assert!(hub.health(&subscription).await["waiting_until"].is_string());
}

#[tokio::test]
async fn however_large_headers_are_refused_the_event_goes_again_at_once() {
    let (hub, mut large) = (Hub::start().await, event(1));
    let mut subscriptions = Vec::new();
    for refusal in ["", "HTTP/1.1 413 No\r\n\r\n", "HTTP/1.1 431 No\r\nContent-Length: x\r\n\r\n"] {
        let answers = Mutex::new(vec![OK, refusal]);
        let server = RawServer::start(move |_| (answers.lock().pop().unwrap().into(), true)).await;
        let document = json!({"sink": {"format": "binary"}, "delivery": {"retry_schedule": []}});
        subscriptions.push(hub.subscribe(&server.url, document).await);
    }
    large["note"] = "x".repeat(9000).into();
    hub.publish([large]).await;
    for subscription in &subscriptions {
        hub.settled(subscription, "delivered", 1).await;
    }
}

#[tokio::test]
async fn a_request_on_a_connection_that_was_just_closed_goes_again_on_a_new_one() {
    let hub = Hub::start().await;
    for farewell in ["", "HTTP/1.1 408 Request Timeout\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"] {
        let server = RawServer::start(move |earlier| ([OK, farewell][earlier].into(), earlier > 0)).await;
        let subscription = hub.subscribe(&server.url, no_retries()).await;
        hub.publish((0..6).map(|id| event(format!("{id} {}", farewell.len())))).await;
        let jobs = hub.settled(&subscription, "delivered", 6).await;
        assert!(jobs.iter().all(|job| job["attempts"].as_array().unwrap().len() == 1));
        let requests = server.requests();
        assert!(requests.contains(&1), "no connection was reused");
        assert_eq!(requests.iter().filter(|earlier| **earlier == 0).count(), 6);
    }
}

#[tokio::test]
async fn it_goes_again_only_once_and_an_earlier_answer_is_not_taken_for_its_own() {
    let is_first = std::sync::atomic::AtomicBool::new(true);
    let server = RawServer::start(move |_| match is_first.swap(false, std::sync::atomic::Ordering::SeqCst) {
        true => (OK.into(), false),
        false => (String::new(), true),
    });
    let (hub, server) = (Hub::start().await, server.await);
    let subscription =
        hub.subscribe(&server.url, json!({"delivery": {"retry_schedule": [], "ordering": "all"}})).await;
    hub.publish([1, 2].map(event)).await;
    let failed = hub.settled(&subscription, "failed", 1).await.remove(0);
    assert_contains(&failed["attempts"][0]["error"], "the connection failed");
    assert_eq!(server.requests(), [0, 1, 0]);
}

#[tokio::test]
async fn so_does_a_request_to_aws() {
    let body =
        json!({"Successful": [{"Id": "0", "MessageId": "taken", "MD5OfMessageBody": ""}], "Failed": []});
    let taken = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.to_string().len());
    let aws = RawServer::start(move |earlier| ([&taken, ""][earlier].into(), earlier > 0)).await;
    let hub = Setup::new().await.with_aws(&aws.url).start().await;
    let queue =
        json!({"kind": "sqs", "queue_url": "https://sqs.us-east-1.amazonaws.com/123456789012/events"});
    let subscription = hub.subscribe_sink(with_keys(queue), no_retries()).await;
    hub.publish((0..4).map(event)).await;
    hub.settled(&subscription, "delivered", 4).await;
    assert!(aws.requests().contains(&1), "no connection was reused");
}

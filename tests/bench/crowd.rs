//! The case in which clients, receivers and plugins all take as much memory as they may, at once.

use std::time::Duration;

use futures_util::future::join_all;
use hub_tests::{Client, Reply, Value, event, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};

use crate::{
    Bench,
    memory::MEMORY_MIB,
    rig::{Plan, Rig},
    scripts::engine_dir,
};

const LASTS: Duration = Duration::from_secs(20);
const TENANTS: usize = 6;

const FILLS_ITS_MEMORY: &str = "export function transform(event) {
    const kept = new Uint8Array(24 << 20).fill(1)
    return {...event, data: {kept: kept.length, text: 'x'.repeat(1 << 20)}}
}";

/// Answers each request with a large head and most of a large body, and never sends the rest.
async fn stall(listener: TcpListener) {
    let mut stalled = tokio::task::JoinSet::new();
    loop {
        let (mut connection, _) = listener.accept().await.unwrap();
        stalled.spawn(async move {
            let (padding, body) = ("x".repeat(60_000), "x".repeat(63_000));
            let answer = format!("HTTP/1.1 200 OK\r\nx: {padding}\r\ncontent-length: 64000\r\n\r\n{body}");
            let _ = connection.read(&mut [0; 4096]).await;
            let _ = connection.write_all(answer.as_bytes()).await;
            let _ = tokio::io::copy(&mut connection, &mut tokio::io::sink()).await;
        });
    }
}

/// Sends the bytes, reads nothing for a while, and begins again.
async fn keep_sending(address: &str, request: &str) {
    loop {
        let mut connection = TcpStream::connect(address).await;
        if let Ok(connection) = &mut connection {
            let _ = connection.write_all(request.as_bytes()).await;
        }
        sleep(Duration::from_millis(fastrand::u64(3000..6000))).await;
    }
}

/// Gives the tenant receivers that stall, a large list of subscriptions, and a greedy script.
async fn equip(tenant: &Client, stalling: &str) {
    let large = Value::from_iter((0..4).map(|at| (format!("x-{at}"), "secret".repeat(150))));
    let delivery = json!({"ordering": "none", "max_in_flight": 64, "timeout": "30s"});
    let filter = json!({"not": {"exact": {"subject": "x".repeat(8000)}}});
    for _ in 0..100 {
        let more = json!({"types": ["stalled"], "sink": {"headers": large}, "filters": [filter, filter], "delivery": delivery});
        tenant.subscribe(stalling, more).await;
    }
    tenant.put_script("/v1/plugins/greedy", FILLS_ITS_MEMORY).await.expect(200);
    for _ in 0..2 {
        let more = json!({"types": ["greedy"], "transform": [{"plugin": "greedy"}], "delivery": {"ordering": "none"}});
        tenant.subscribe(stalling, more).await;
    }
}

impl Bench {
    pub async fn everything_at_once(&mut self) {
        let plan =
            Plan { settings: vec![("PLUGIN_DIR", engine_dir().display().to_string())], ..Plan::default() };
        let (rig, listener) = (Rig::start(plan).await, TcpListener::bind("127.0.0.1:0").await.unwrap());
        let (stalling, mut tenants) = (format!("http://{}/", listener.local_addr().unwrap()), Vec::new());
        let of_type = |kind: &str, id: usize| {
            let mut event = event(format!("{kind}-{id}"));
            event["type"] = kind.into();
            event
        };
        for number in 0..TENANTS {
            let tenant = rig.hub.tenant(&format!("tenant-{number}")).await;
            equip(&tenant, &stalling).await;
            tenants.push(tenant);
        }

        let address = rig.hub.url.trim_start_matches("http://");
        let head = |line: &str, key: &str| {
            format!("{line} HTTP/1.1\r\nhost: hub\r\nauthorization: Bearer {key}\r\n")
        };
        let mut requests = vec![(head("GET /", &"x".repeat(15_000)), self.sized(8000))];
        for tenant in &tenants {
            let mut large = of_type("large", 0);
            large["data"] =
                String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(2_000_000)).into();
            let batch = Value::from(vec![large; 8]).to_string();
            let kind = "content-type: application/cloudevents-batch+json";
            let post = format!(
                "{}{kind}\r\ncontent-length: {}\r\n\r\n{batch}",
                head("POST /v1/events", &tenant.key),
                batch.len()
            );
            requests.extend([(post, 2), (head("GET /v1/subscriptions?limit=200", &tenant.key) + "\r\n", 30)]);
        }

        let crowd = async {
            for tenant in &tenants {
                let events = || (0..200).flat_map(|id| [of_type("stalled", id), of_type("greedy", id)]);
                // The first tenants' jobs may already make memory short. A producer then sends again.
                while !Reply::try_to(tenant.batch(events())).await.is_ok_and(|reply| reply.status == 202) {
                    sleep(Duration::from_millis(100)).await;
                }
            }
            let each = requests
                .iter()
                .flat_map(|(request, count)| (0..*count).map(|_| keep_sending(address, request)));
            join_all(each).await
        };
        let _ = timeout(LASTS, async { tokio::join!(stall(listener), crowd) }).await;

        assert!(rig.number("SELECT count(*)::float8 FROM event_inbox").await > 0.0, "nothing was published");
        let peak = rig.peak_memory();
        let beside = format!("short of memory: {}", rig.hub.process.output().contains("MEMORY_LIMIT_BYTES"));
        self.report.at_most("memory: everything at once", peak, MEMORY_MIB, "MiB", beside);
    }
}

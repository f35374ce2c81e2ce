//! The case of legal requests that take far more memory than their size would suggest.

use futures_util::future::join_all;
use hub_tests::{Reply, Value, event};

use crate::{
    Bench,
    event::{FIRST_ASIDE, Sample},
    publishes::publish_p99,
    rig::{Plan, Rig},
    wire::Wire,
};

/// The chart's limit.
pub const MEMORY_MIB: f64 = 512.0;

impl Bench {
    pub async fn memory(&mut self) {
        for batches in [2, 6] {
            self.short_attributes(batches).await;
        }
        self.idle_connections().await;
        self.everything_at_once().await;

        let rig = Rig::start(Plan::default()).await;
        let empty = format!("[{}]", vec!["{}"; self.sized(5_000_000)].join(","));
        Reply::to(rig.hub.batch([]).body(empty)).await.expect(413);
        self.report.at_most("memory: five million `{}`", rig.peak_memory(), MEMORY_MIB, "MiB", String::new());
    }

    /// Each batch has 15 MiB, and is another tenant's.
    async fn short_attributes(&mut self, batches: usize) {
        let rig = Rig::start(Plan::default()).await;
        let letters = || ('a'..='z').chain('0'..='9');
        let names = ('w'..='z')
            .flat_map(|a| letters().flat_map(move |b| letters().map(move |c| String::from_iter([a, b, c]))));
        let attributes = Vec::from_iter(names.take(2340).map(|name| (name, Value::from(1))));
        let wide = |id| {
            let mut event = event(id);
            event.as_object_mut().unwrap().extend(attributes.clone());
            event
        };
        let batch = Value::from_iter((0..self.sized(830)).map(wide)).to_string();
        let tenants =
            join_all((0..batches).map(async |number| rig.hub.tenant(&format!("tenant-{number}")).await))
                .await;

        let sending = join_all(tenants.iter().map(async |tenant| {
            while Reply::to(tenant.batch([]).body(batch.clone())).await.status == 503 {}
        }));
        let (_, waits) = tokio::join!(sending, publish_p99(&rig.hub, self.sized(200)));
        let stored = rig.number("SELECT count(*)::float8 FROM event_inbox WHERE tenant <> 'default'").await;
        assert_eq!(stored as usize, batches * self.sized(830));
        let beside = format!("p99 of another tenant's publish: {waits:.0} ms");
        self.report.at_most(
            &format!("memory: {batches} batches of short attributes"),
            rig.peak_memory(),
            MEMORY_MIB,
            "MiB",
            beside,
        );
    }

    async fn idle_connections(&mut self) {
        let (rig, sample) = (Rig::start(Plan::default()).await, Sample::of_size(450_000));
        let (address, mut wires) = (rig.hub.url.trim_start_matches("http://"), Vec::new());
        // It is one event each time, so that the disk need not hold a gigabyte.
        let body = sample.numbered(FIRST_ASIDE).to_string();
        let request = format!(
            "POST /v1/events HTTP/1.1\r\nhost: {address}\r\nauthorization: Bearer {}\r\n\
             content-type: application/cloudevents+json\r\ncontent-length: {}\r\n\r\n{body}",
            rig.hub.key,
            body.len()
        );
        for _ in 0..self.sized(2438) {
            let mut wire = Wire::new(tokio::net::TcpStream::connect(address).await.unwrap());
            wire.write(request.as_bytes()).await.unwrap();
            assert!(wire.read(|answer| answer.word == "202").await.unwrap());
            wires.push(wire);
        }
        self.report.at_most("memory: idle connections", rig.peak_memory(), MEMORY_MIB, "MiB", String::new());
    }
}

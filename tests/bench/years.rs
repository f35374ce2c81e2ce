//! The case of readers on a database that has kept two years of weeks.

use std::time::{Duration, Instant};

use chrono::{Days, Utc};
use futures_util::future::join_all;
use hub_tests::{json, until};

use crate::{
    Bench, event,
    publishes::p99,
    rig::{Plan, Rig},
    usage,
};

const READERS: usize = 40;
const EVENTS: usize = 10_400;

impl Bench {
    pub async fn years(&mut self) {
        let (one, many) = (self.read_weeks(1).await, self.read_weeks(104).await);
        self.report.at_most(
            "years: Postgres' memory",
            many.0,
            1.5 * one.0,
            "MiB",
            format!("one week: {:.0} MiB", one.0),
        );
        self.report.at_most("years: p99", many.1, 1.5 * one.1, "ms", format!("one week: {:.1} ms", one.1));
    }

    /// Returns Postgres' memory and the p99 of a request. The same events are spread over the weeks.
    async fn read_weeks(&self, weeks: usize) -> (f64, f64) {
        let settings = ["PULL_RATE", "PULL_BURST"].map(|name| (name, "100000".to_owned())).into();
        let mut rig = Rig::start(Plan { settings, ..Plan::default() }).await;
        let sample = self.load(1).sample;
        let push = rig.subscribe(1, json!({}), &sample.data).await.remove(0);
        let pull = rig.hub.subscribe_pull(json!({})).await;
        rig.receiver.tally.lock().expect(0..EVENTS, &Default::default());
        for (week, numbers) in Vec::from_iter(0..EVENTS).chunks(EVENTS / weeks).enumerate() {
            let day = Utc::now() - Days::new(7 * (weeks - 1 - week) as u64);
            rig.hub.setup.database.set_clock(&day.to_rfc3339()).await;
            for numbers in numbers.chunks(1000) {
                rig.hub.publish_until_accepted(numbers.iter().map(|number| sample.numbered(*number))).await;
            }
        }
        until("all are delivered", async || rig.hub.health(&push).await["backlog"] == 0).await;
        let mut next = 0;
        while next < EVENTS as u64 - 200 {
            next = rig.hub.pull(&pull, &format!("after={next}&limit=200")).await.expect(200)["next"]
                .as_u64()
                .unwrap();
        }
        rig.hub.pull(&pull, &format!("after={next}&limit=200")).await.expect(200);
        rig.hub.post(&format!("{}/ack", pull.path), json!({"sequence": EVENTS - 20})).await.expect(200);
        rig.restart("all").await;

        let paths = [
            format!("{}/health", push.path),
            format!("{}/deliveries?limit=20", push.path),
            format!("{}/deliveries?limit=20&status=delivered", push.path),
            format!("{}/deliveries?event_id={}", push.path, event::id(EVENTS - 1)),
            format!("/v1/events?subscription={}", pull.path.rsplit('/').next().unwrap()),
            "/v1/stored-events?limit=20".into(),
        ];
        let end = Instant::now() + Duration::from_millis(self.sized(15_000) as u64);
        let read = async |reader: usize| {
            let mut times = Vec::new();
            for path in paths.iter().cycle().skip(reader).take_while(|_| Instant::now() < end) {
                let started = Instant::now();
                rig.hub.get(path).await.expect(200);
                times.push(started.elapsed().as_secs_f64() * 1e3);
            }
            times
        };
        let times = join_all((0..READERS).map(read)).await.concat();
        (usage::memory_with_children(rig.cluster.pid()), p99(times))
    }
}

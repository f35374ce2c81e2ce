//! The cases in which a neighbour is healthy and simply asks for very much.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, future::join_all, stream};
use hub_tests::{Client, Reply, Subscription, Value, json, patiently_until, until};
use tokio::runtime::{Builder, Runtime};

use crate::{
    Bench,
    event::{DATA_BYTES, FIRST_ASIDE, Sample},
    kafka::Topic,
    load::Load,
    neighbours::costly_filter,
    publishes::{bare_insert_p99, publish_p99},
    receiver::{ASIDE, Receiver, SLOW},
    rig::{Plan, Rig},
};

/// A thread for the neighbour's producers and receivers, so that they do not delay the ones that are measured.
pub struct Aside {
    runtime: Option<Runtime>,
    pub receiver: Receiver,
}

impl Aside {
    pub fn start() -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let receiver = {
            let _entered = runtime.enter();
            Receiver::plain()
        };
        Self { runtime: Some(runtime), receiver }
    }

    pub fn deliveries(&self) -> usize {
        self.receiver.tally.lock().aside
    }

    /// Posts batches of new events without pause, until it is dropped.
    fn post_batches(&self, tenant: &Client, connections: usize, events: usize) {
        let sample = Sample::of_size(DATA_BYTES).with("tenantid", "other");
        let batch =
            Value::from_iter((0..events).map(|number| sample.numbered(FIRST_ASIDE + number))).to_string();
        for connection in 0..connections {
            let (client, batch) = (Client::new(&tenant.url, &tenant.key), batch.clone());
            self.runtime.as_ref().unwrap().spawn(async move {
                for round in 0.. {
                    let batch =
                        batch.replace(r#""source":"ledger""#, &format!(r#""source":"{connection}.{round}""#));
                    let _ = Reply::try_to(client.batch([]).body(batch)).await;
                }
            });
        }
    }
}

impl Drop for Aside {
    fn drop(&mut self) {
        self.runtime.take().unwrap().shutdown_background();
    }
}

async fn subscribe_many(tenant: &Client, count: usize, sink: Value, more: Value) -> Vec<Subscription> {
    let subscribe = |_| tenant.subscribe_sink(sink.clone(), more.clone());
    stream::iter(0..count).map(subscribe).buffered(4).collect().await
}

fn webhook(url: String) -> Value {
    json!({"kind": "webhook", "url": url})
}

fn unordered(kind: &str) -> Value {
    json!({"types": [kind], "delivery": {"ordering": "none"}})
}

impl Bench {
    /// The other tenant posts batches of so many `events` over so many `connections`.
    pub async fn batches_beside(
        &mut self,
        case: &str,
        subscriptions: usize,
        (events, connections): (usize, usize),
        limit: f64,
    ) {
        let (rig, aside) = (Rig::start(Plan::default()).await, Aside::start());
        let other = rig.hub.tenant("other").await;
        subscribe_many(&other, self.sized(subscriptions), webhook(aside.receiver.url(ASIDE)), unordered("*"))
            .await;
        let alone = publish_p99(&rig.hub, self.sized(200)).await;

        aside.post_batches(&other, connections, events);
        let count = self.sized(1000);
        let (beside, bare) =
            tokio::join!(publish_p99(&rig.hub, count), bare_insert_p99(&rig.hub.setup.database, count));
        let jobs = rig.number("SELECT sum(tail)::float8 FROM lane_tails").await;
        assert!(jobs > 0.0, "the other tenant stored nothing");
        self.report.at_most(
            &format!("{case}: p99 of a publish"),
            beside,
            limit,
            "ms",
            format!("alone: {alone:.1} ms"),
        );
        self.report.note(format!("a bare insert beside it: {bare:.1} ms"));
        self.report.note(format!("the other tenant made {jobs} jobs, and got {}", aside.deliveries()));
        self.report.note(format!("peak: {:.0} MiB", rig.peak_memory()));
    }

    pub async fn like(&mut self) {
        let load = Load { events: 1, ..self.load(1) };
        let rig = Rig::serving_with(Plan { topic: Some(Topic::start(1)), ..Plan::default() }, &load).await;
        let other = rig.hub.tenant("other").await;
        let mut saved = 0;
        for index in 0..self.sized(990) {
            let document = json!({"filters": [{"sql": costly_filter(index)}]});
            saved +=
                usize::from(other.try_subscribe(&rig.receiver.url("never"), document).await.status == 201);
        }
        rig.run(&load).await;
        let alone = rig.run(&load).await;

        let theirs =
            Load { sample: load.sample.clone().with("tenantid", "other"), events: 200, ..load.clone() };
        rig.topic.as_ref().unwrap().produce(&theirs, FIRST_ASIDE, 0..1, || 0).await;
        self.report.latency("like", &rig.run(&load).await, ("alone", &alone), 1000.0);
        self.report.note(format!("{saved} of the filters were saved"));
    }

    pub async fn behind(&mut self) {
        for count in [500, 2000] {
            let load = self.steady_load(100);
            let (rig, aside) = (Rig::serving(&load).await, Aside::start());
            let alone = self.steady(&rig, &load).await;

            // One success each makes them healthy, so that they are not set apart as lanes that may hang.
            let count = self.sized(count);
            subscribe_many(&rig.hub, count, webhook(aside.receiver.url(SLOW)), unordered("slow")).await;
            let sample = load.sample.clone().of_type("slow");
            rig.hub.publish([sample.numbered(FIRST_ASIDE)]).await;
            patiently_until("each has had an event", async || aside.deliveries() >= count).await;
            for first in [1, 101] {
                rig.hub
                    .publish((first..first + 100).map(|number| sample.numbered(FIRST_ASIDE + number)))
                    .await;
            }

            let beside = rig.run(&load).await;
            assert!(aside.deliveries() < 200 * count, "the backlogs ended before the run");
            self.report.latency(
                &format!("behind {count}"),
                &beside,
                ("alone", &alone),
                2.0 * alone.p99 + 50.0,
            );
            self.report.note(format!("the others got {}", aside.deliveries()));
        }
    }

    pub async fn polls(&mut self) {
        let rig =
            Rig::start(Plan { settings: vec![("PULL_BURST", "10000".into())], ..Plan::default() }).await;
        let readers =
            subscribe_many(&rig.hub, self.sized(1000), json!({"kind": "pull"}), unordered("woken")).await;
        let read = async |subscription| {
            assert_eq!(rig.hub.pull(subscription, "wait=60s").await.expect(200)["items"][0]["sequence"], 1);
            Instant::now()
        };
        let wake = async {
            let is_quiet = "SELECT count(*)::float8 FROM pg_stat_activity WHERE state = 'active' AND backend_type = 'client backend'";
            tokio::time::sleep(Duration::from_secs(3)).await;
            until("they all wait", async || rig.number(is_quiet).await <= 1.0).await;
            let woken = Instant::now();
            rig.hub.publish([self.load(1).sample.of_type("woken").numbered(FIRST_ASIDE - 1)]).await;
            (woken, publish_p99(&rig.hub, 100).await)
        };
        let (read_at, (woken, publishing)) = tokio::join!(join_all(readers.iter().map(read)), wake);

        let reading = (read_at.into_iter().max().unwrap() - woken).as_secs_f64() * 1e3;
        self.report.at_most("polls: all are answered in", reading, 1000.0, "ms", String::new());
        self.report.at_most("polls: p99 of a publish", publishing, 100.0, "ms", String::new());
    }

    pub async fn tenants(&mut self) {
        let (few, _) = self.one_event_for_each(self.sized(10_000)).await;
        let (many, peak) = self.one_event_for_each(self.sized(50_000)).await;
        let beside = format!("{many:.0} µs for each of 50,000; {few:.0} µs for each of 10,000");
        self.report.at_most("tenants: CPU", 100.0 * many / few, 125.0, "%", beside);
        self.report.at_most("tenants: memory", peak, 512.0, "MiB", "after two bursts".into());
    }

    /// Returns the microseconds of the hub and Postgres for each delivery of the first burst, and the peak of memory.
    async fn one_event_for_each(&self, tenants: usize) -> (f64, f64) {
        let (rig, aside) = (Rig::start(Plan::default()).await, Aside::start());
        let keys = format!(
            "INSERT INTO api_keys (id, hash, tenant, scopes)
             SELECT n, sha256(('key-' || n)::bytea), CASE WHEN n > 0 THEN 'tenant-' || n END,
                    CASE WHEN n > 0 THEN '{{tenant}}' ELSE '{{producer}}' END::text[]
             FROM generate_series(0, {tenants}) n"
        );
        rig.hub.setup.database.execute(&keys).await;
        let subscribe = async |number| {
            let tenant = rig.hub.with_key(&format!("key-{number}"));
            tenant.subscribe_sink(webhook(aside.receiver.url(ASIDE)), unordered("*")).await;
        };
        stream::iter(1..=tenants).for_each_concurrent(8, subscribe).await;

        let (producer, sample) = (rig.hub.with_key("key-0"), self.load(1).sample);
        let mut costs = Vec::new();
        for burst in 1..=2 {
            let before = rig.used().await;
            let event = |number| {
                sample.clone().with("tenantid", format!("tenant-{number}")).numbered(FIRST_ASIDE + burst)
            };
            for numbers in Vec::from_iter(1..=tenants).chunks(1000) {
                producer.publish_until_accepted(numbers.iter().map(event)).await;
            }
            patiently_until("each tenant has its event", async || aside.deliveries() >= burst * tenants)
                .await;
            let after = rig.used().await;
            costs.push(1e6 * (after.hub + after.postgres - before.hub - before.postgres) / tenants as f64);
        }
        (costs[0], rig.peak_memory())
    }
}

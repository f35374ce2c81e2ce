//! A hub with a durable Postgres and a receiver of its own, and one timed run through them.

use std::{
    cell::Cell,
    ops::Range,
    path::Path,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, stream};
use hub_tests::{Cluster, Hub, Setup, Subscription, Value, binary, json, run, until};
use sqlx::PgConnection;
use tokio::sync::Mutex;

use crate::{
    kafka::Topic,
    load::Load,
    receiver::{Endpoint, Receiver},
    usage,
};

/// CPU time in seconds, and WAL in bytes.
#[derive(Clone, Copy, Default)]
pub struct Used {
    pub hub: f64,
    pub postgres: f64,
    pub bench: f64,
    pub wal: f64,
}

pub struct Run {
    pub deliveries: usize,
    pub duplicates: usize,
    /// From the first publish to the last unique delivery.
    pub elapsed: Duration,
    /// From publish to receipt.
    pub p50: Duration,
    pub p99: Duration,
    pub used: Used,
    /// The hub's, in MiB. The floor has none.
    pub peak_memory: Option<f64>,
}

impl Run {
    /// Waits for every delivery of the events that were `published`. What was used is left to the caller.
    async fn received(receiver: &Receiver, published: &[Instant]) -> Self {
        let deliveries = receiver.tally.lock().arrivals.len();
        receiver.reach(deliveries).await;
        let tally = receiver.tally.lock();
        let by_event = tally.arrivals.chunks(deliveries / published.len()).zip(published);
        let mut latencies: Vec<_> =
            by_event.flat_map(|(arrivals, sent)| arrivals.iter().flatten().map(|at| *at - *sent)).collect();
        let [p50, p99] = [50, 99].map(|share| *latencies.select_nth_unstable(deliveries * share / 100).1);
        let elapsed = tally.arrivals.iter().max().unwrap().unwrap() - published[0];
        Self {
            deliveries,
            duplicates: tally.duplicates,
            elapsed,
            p50,
            p99,
            used: Used::default(),
            peak_memory: None,
        }
    }

    pub fn rate(&self) -> f64 {
        self.deliveries as f64 / self.elapsed.as_secs_f64()
    }
}

/// The load generator posting straight to the receiver.
pub async fn floor(load: &Load) -> Run {
    let (receiver, before) = (Receiver::start(), usage::own_cpu());
    receiver.tally.lock().endpoints.push(Endpoint { secret: None, data: load.sample.data.clone() });
    receiver.tally.lock().expect(0..load.events, 0..1);
    let run = Run::received(&receiver, &load.post(&receiver.address, "/0", "none", 0).await).await;
    Run { used: Used { bench: usage::own_cpu() - before, ..Used::default() }, ..run }
}

pub struct Rig {
    pub hub: Hub,
    pub receiver: Receiver,
    topic: Option<Topic>,
    /// Events published so far.
    published: Cell<usize>,
    database: Mutex<PgConnection>,
    cluster: Cluster,
}

impl Rig {
    /// Postgres and the hub have their default settings. With a topic, loads go through it.
    pub async fn start(topic: Option<Topic>) -> Self {
        Self::start_program(&binary(), topic).await
    }

    /// The same for another build of the hub, which also makes its own schema.
    pub async fn start_program(program: &Path, topic: Option<Topic>) -> Self {
        let cluster = Cluster::start(&[]);
        let database = cluster.database().await;
        for setting in ["fsync", "synchronous_commit", "full_page_writes"] {
            assert_eq!(database.text(&format!("current_setting('{setting}')")).await, "on", "{setting}");
        }
        let mut setup = Setup::on(database.clone()).multi_tenant();
        run(setup.command_of(program, &["migrate"])).await.unwrap();
        let key =
            run(setup.command_of(program, &["keys", "create", "--scope", "tenant,producer,admin"])).await;
        assert_eq!(database.count("pg_class WHERE relpersistence = 'u'").await, 0, "a table is unlogged");
        if let Some(topic) = &topic {
            // This broker does not answer a waiting fetch early when records come, as a real one does.
            setup = setup.with_kafka(&topic.broker).with("KAFKA_OPTIONS", "fetch.wait.max.ms=5");
        }
        let hub = setup.start_program(program, key.unwrap().trim_end()).await;
        let database = Mutex::new(database.connect().await);
        Self { hub, receiver: Receiver::start(), topic, published: Cell::new(0), database, cluster }
    }

    /// Adds subscriptions with `more` in their documents, each to a new endpoint that expects `data`.
    pub async fn subscribe(&self, count: usize, more: Value, data: &Value) -> Vec<Subscription> {
        let first = self.receiver.tally.lock().endpoints.len();
        let create = async |index| {
            self.hub.subscribe(&format!("http://{}/{index}", self.receiver.address), more.clone()).await
        };
        let created: Vec<_> = stream::iter(first..first + count).map(create).buffered(4).collect().await;
        let endpoints =
            created.iter().map(|new| Endpoint { secret: Some(new.secret.clone()), data: data.clone() });
        self.receiver.tally.lock().endpoints.extend(endpoints);
        created
    }

    /// With this many subscriptions to the load's events.
    pub async fn fanning_out(subscriptions: usize, load: &Load) -> Self {
        let rig = Self::start(None).await;
        rig.subscribe(subscriptions, json!({"types": ["transaction.posted"]}), &load.sample.data).await;
        rig
    }

    /// Publishes new events, and returns when each was published.
    pub async fn publish(&self, load: &Load) -> Vec<Instant> {
        let first = self.published.replace(self.published.get() + load.events);
        match &self.topic {
            Some(topic) => topic.produce(load, first, &self.receiver).await,
            None => {
                load.post(self.hub.url.trim_start_matches("http://"), "/v1/events", &self.hub.key, first)
                    .await
            }
        }
    }

    /// The numbers that the load's events will have, if it is published next.
    pub fn numbers(&self, load: &Load) -> Range<usize> {
        self.published.get()..self.published.get() + load.events
    }

    /// Publishes the load, for the first `endpoints` to receive.
    pub async fn run(&self, load: &Load, endpoints: usize) -> Run {
        self.time(self.numbers(load), 0..endpoints, self.publish(load)).await
    }

    /// What is used counts until the hub has recorded every delivery too.
    pub async fn time(
        &self,
        events: Range<usize>,
        endpoints: Range<usize>,
        publish: impl Future<Output = Vec<Instant>>,
    ) -> Run {
        const DELIVERED: &str = "SELECT coalesce(sum(delivered), 0)::float8 FROM delivery_counts";
        self.receiver.tally.lock().expect(events, endpoints);
        let (recorded, before) = (self.number(DELIVERED).await, self.used().await);
        let run = Run::received(&self.receiver, &publish.await).await;
        let all = recorded + run.deliveries as f64;
        until("every delivery is recorded", async || self.number(DELIVERED).await >= all).await;
        let after = self.used().await;
        let used = Used {
            hub: after.hub - before.hub,
            postgres: after.postgres - before.postgres,
            bench: after.bench - before.bench,
            wal: after.wal - before.wal,
        };
        Run { used, peak_memory: Some(usage::peak_resident(self.hub.process.pid())), ..run }
    }

    async fn used(&self) -> Used {
        Used {
            wal: self.number("SELECT (pg_current_wal_insert_lsn() - '0/0')::float8").await,
            hub: usage::cpu(self.hub.process.pid()),
            postgres: usage::cpu_with_children(self.cluster.pid()),
            bench: usage::own_cpu(),
        }
    }

    pub async fn number(&self, query: &'static str) -> f64 {
        sqlx::query_scalar(query).fetch_one(&mut *self.database.lock().await).await.unwrap()
    }
}

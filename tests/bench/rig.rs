//! A hub with a durable Postgres and a receiver of its own.

use std::{cell::Cell, path::PathBuf, rc::Rc, sync::Arc, time::Instant};

use futures_util::{StreamExt, stream};
use hub_tests::{Client, Cluster, Hub, Setup, Subscription, Value, json, run};
use sqlx::PgConnection;
use tokio::sync::Mutex;

use crate::{kafka::Topic, load::Load, receiver::Receiver, tally::Endpoint};

tokio::task_local! {
    /// The build of the hub that the case under way measures.
    pub static PROGRAM: PathBuf;
}

/// How a rig differs from the usual one.
#[derive(Default)]
pub struct Plan {
    /// Another build of the hub, which also makes its own schema.
    pub program: Option<PathBuf>,
    /// Loads go through it.
    pub topic: Option<Topic>,
    pub receiver: Option<Receiver>,
    /// Settings of the hub, without their prefix.
    pub settings: Vec<(&'static str, String)>,
}

pub struct Rig {
    pub hub: Hub,
    /// With the roles split, this replica sends and `hub` only ingests.
    delivery: Option<Hub>,
    pub receiver: Rc<Receiver>,
    pub topic: Option<Topic>,
    /// Events published so far.
    published: Cell<usize>,
    database: Mutex<PgConnection>,
    pub cluster: Cluster,
}

impl Rig {
    /// Postgres and the hub have their default settings.
    pub async fn start(Plan { program, topic, receiver, settings }: Plan) -> Self {
        let (cluster, program) = (Cluster::start(&[]), program.unwrap_or_else(|| PROGRAM.get()));
        let database = cluster.database().await;
        for setting in ["fsync", "synchronous_commit", "full_page_writes"] {
            assert_eq!(database.text(&format!("current_setting('{setting}')")).await, "on", "{setting}");
        }
        let mut setup = Setup::on(database.clone()).multi_tenant();
        run(setup.command_of(&program, &["migrate"])).await.unwrap();
        assert_eq!(database.count("pg_class WHERE relpersistence = 'u'").await, 0, "a table is unlogged");
        let key = run(setup.command_of(&program, &["keys", "create", "--scope", "tenant,producer"])).await;
        if let Some(topic) = &topic {
            setup = topic.feed(setup);
        }
        for (name, value) in settings {
            setup = setup.with(name, value);
        }
        let hub = setup.start_program(&program, key.unwrap().trim_end()).await;
        Self::around(hub, cluster, Rc::new(receiver.unwrap_or_else(Receiver::plain)), topic).await
    }

    async fn around(hub: Hub, cluster: Cluster, receiver: Rc<Receiver>, topic: Option<Topic>) -> Self {
        let database = Mutex::new(hub.setup.database.connect().await);
        Self { hub, delivery: None, receiver, topic, published: Cell::new(0), database, cluster }
    }

    /// A new hub on a copy of this one's Postgres, with the same receiver.
    pub async fn copy(&self) -> Self {
        let mut cluster = Cluster::start(&[]);
        cluster.restore(self.cluster.backup());
        let database = cluster.existing(&self.hub.setup.database.name);
        let setup = Setup { database, ..self.hub.setup.clone() };
        let dsn = setup.database.dsn.clone();
        let hub = setup.with("POSTGRES_DSN", dsn).start_program(&PROGRAM.get(), &self.hub.key).await;
        Self::around(hub, cluster, self.receiver.clone(), None).await
    }

    async fn replica(&self, role: &str) -> Hub {
        self.hub.setup.clone().with("ROLE", role).start_program(&PROGRAM.get(), &self.hub.key).await
    }

    /// Replaces the hub with one of this role, and returns when that was started.
    pub async fn restart(&mut self, role: &str) -> Instant {
        self.hub.stop().await;
        let started = Instant::now();
        self.hub = self.replica(role).await;
        started
    }

    pub async fn split_roles(&mut self) {
        self.restart("ingest").await;
        self.delivery = Some(self.replica("delivery").await);
    }

    pub fn pids(&self) -> impl Iterator<Item = i32> {
        self.delivery.iter().chain([&self.hub]).map(|hub| hub.process.pid())
    }

    /// The largest replica's, in MiB.
    pub fn peak_memory(&self) -> f64 {
        self.pids().map(crate::usage::peak_resident).fold(0.0, f64::max)
    }

    /// Adds subscriptions with `more` in their documents, each to a new endpoint that expects `data`.
    pub async fn subscribe(&self, count: usize, more: Value, data: &Value) -> Vec<Subscription> {
        self.subscribe_each(&self.hub, count, |_| more.clone(), data).await
    }

    /// The same for any tenant, with documents that depend on the endpoint's number.
    pub async fn subscribe_each(
        &self,
        tenant: &Client,
        count: usize,
        more: impl Fn(usize) -> Value,
        data: &Value,
    ) -> Vec<Subscription> {
        let (first, data) = (self.receiver.tally.lock().endpoints.len(), Arc::new(data.clone()));
        let create = async |index| {
            let mut document = more(index);
            // Builds differ in their default, so a case that names no ordering gets none.
            if document["delivery"]["ordering"].is_null() {
                document["delivery"]["ordering"] = "none".into();
            }
            tenant.subscribe(&self.receiver.endpoint_url(index), document).await
        };
        let created: Vec<_> = stream::iter(first..first + count).map(create).buffered(4).collect().await;
        let endpoints =
            created.iter().map(|new| Endpoint { secret: Some(new.secret.clone()), data: data.clone() });
        self.receiver.tally.lock().endpoints.extend(endpoints);
        created
    }

    /// The usual rig, with the subscriptions that each get every event of the load.
    pub async fn serving(load: &Load) -> Self {
        Self::serving_with(Plan::default(), load).await
    }

    pub async fn serving_with(plan: Plan, load: &Load) -> Self {
        let rig = Self::start(plan).await;
        rig.subscribe(load.audience.width(), json!({"types": ["transaction.posted"]}), &load.sample.data)
            .await;
        rig
    }

    /// Publishes new events, and returns when each was published.
    pub async fn publish(&self, load: &Load) -> Vec<Instant> {
        let first = self.published.replace(self.published.get() + load.events);
        match &self.topic {
            Some(topic) => {
                topic
                    .produce(load, first, topic.partitions.clone(), || self.receiver.tally.lock().unique)
                    .await
            }
            None => load.post(&self.events_url(), &self.hub.key, first).await,
        }
    }

    pub fn events_url(&self) -> String {
        format!("{}/v1/events", self.hub.url)
    }

    /// The number of the next event to be published.
    pub fn next_number(&self) -> usize {
        self.published.get()
    }

    pub async fn number(&self, query: &'static str) -> f64 {
        sqlx::query_scalar(query).fetch_one(&mut *self.database.lock().await).await.unwrap()
    }
}

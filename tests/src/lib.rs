//! What the end-to-end tests and the benchmark share. Every server here is started on loopback, and
//! stops when it is dropped.

mod client;
mod collector;
mod database;
mod hub;
mod kafka;
mod kafka_front;
mod moto;
pub mod plugins;
#[path = "../../hub/src/dev/postgres.rs"]
mod postgres;
mod python;
mod rabbitmq;
mod receiver;
mod redis;
mod relay;
mod scram;
mod server;
mod tls;

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

pub use client::{Client, Reply, Subscription, about, event};
pub use collector::{Collector, labels};
pub use database::{Cluster, Database};
pub use hub::{Hub, KEK, Process, SLOW_COMPILER, Setup, binary, run};
pub use kafka::{Kafka, Record, TOPIC, sample_manifest, samples};
pub use kafka_front::KafkaFront;
pub use moto::Moto;
pub use python::python_tool;
pub use rabbitmq::RabbitMq;
pub use receiver::{Answer, Received, Receiver, refusing, serve};
pub use redis::Redis;
pub use relay::{Link, Relay};
pub use scram::Account;
pub use serde_json::{Value, json};
pub use tls::Authority;

/// Long enough for RabbitMQ to start on a slow, loaded machine. A test that passes never waits this long.
const PATIENCE: Duration = Duration::from_secs(240);

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().to_owned()
}

/// Waits for a fact.
pub async fn eventually<T>(fact: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = check().await {
            return value;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {fact}");
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}

pub async fn until(fact: &str, mut holds: impl AsyncFnMut() -> bool) {
    eventually(fact, async || holds().await.then_some(())).await;
}

/// A folder that Postgres' own user can enter too.
pub fn scratch() -> tempfile::TempDir {
    use std::os::unix::fs::PermissionsExt;
    let permissions = std::fs::Permissions::from_mode(0o755);
    tempfile::Builder::new().prefix("hub-test-").permissions(permissions).tempdir_in("/tmp").unwrap()
}

#[track_caller]
pub fn assert_contains(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "`{part}` is not in: {text}");
}

//! What the end-to-end tests and the benchmark share. Every server here is started on loopback, and
//! stops when it is dropped.

mod browser;
mod client;
mod collector;
mod database;
mod hub;
mod kafka;
mod kafka_apache;
mod kafka_front;
mod kafka_shared;
mod moto;
mod nginx;
mod pgbouncer;
pub mod plugins;
#[path = "../../hub/src/dev/postgres.rs"]
mod postgres;
mod process;
mod rabbitmq;
mod receiver;
mod redis;
mod relay;
mod scram;
mod server;
mod tls;
mod tools;
mod wait;

use std::path::{Path, PathBuf};

pub use browser::Browser;
pub use client::{Client, Reply, Subscription, about, event};
pub use collector::{Collector, labels};
pub use database::{Backup, Cluster, Database, has_id};
pub use hub::{Hub, KEK, SLOW_COMPILER, Setup, binary, code_dir};
pub use kafka::{Kafka, KafkaClient, Record, TOPIC, sample_manifest, samples, send_records};
pub use kafka_apache::ApacheKafka;
pub use kafka_front::KafkaFront;
pub use kafka_shared::{Acl, AclOperation, AclResource, SharedKafka};
pub use moto::Moto;
pub use nginx::Nginx;
pub use pgbouncer::PgBouncer;
pub use postgres::programs as postgres_programs;
pub use process::{Process, run};
pub use rabbitmq::RabbitMq;
pub use receiver::{Answer, Received, Receiver, refusing, serve};
pub use redis::Redis;
pub use relay::{Link, Relay};
pub use scram::Account;
pub use serde_json::{Value, json};
pub use server::free_port;
pub use tls::Authority;
pub use tools::{node_tool, python_tool};
pub use wait::{eventually, patience, patiently, patiently_until, until};

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().to_owned()
}

/// One of Postgres' own programs, of the same version as the tests' servers.
pub fn postgres_tool(name: &str) -> std::process::Command {
    std::process::Command::new(postgres::programs().unwrap().join(name))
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

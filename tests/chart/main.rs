//! The Helm chart and the other files that deploy the hub, checked by the programs that read them.

mod alerts;
mod cluster;
mod compose;
mod install;
mod lerian;
mod objects;
mod platform_tools;
mod postgres;
mod prometheus;
mod refusals;
mod release;
mod released;

use std::{env, path::PathBuf, process::Command};

use hub_tests::{Hub, Kafka, Receiver, Record, Value, json};

/// From where `scripts/setup-kubernetes` puts it, or else from PATH.
fn program(name: &str) -> PathBuf {
    let cache = env::var_os("XDG_CACHE_HOME").filter(|dir| !dir.is_empty());
    let cache = cache.map_or_else(|| env::home_dir().unwrap().join(".cache"), PathBuf::from);
    let path = env::var_os("PATH").unwrap_or_default();
    let dirs = [cache.join("streaming-hub/kubernetes/bin")].into_iter().chain(env::split_paths(&path));
    let found = dirs.map(|dir| dir.join(name)).find(|file| file.is_file());
    found.unwrap_or_else(|| panic!("{name} is not installed: run scripts/setup-kubernetes"))
}

/// With none of the user's environment, so that it cannot find a cluster of theirs.
fn command(name: &str) -> Command {
    let mut command = Command::new(program(name));
    command.env_clear();
    command
}

/// A list's items. What is absent has none.
fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

/// Checks that the hub knew every variable, and returns its `listening` line.
fn started_cleanly(hub: &Hub) -> Value {
    assert_eq!(hub.process.logged("is not a setting"), [] as [Value; 0]);
    hub.process.logged("listening").remove(0)
}

async fn assert_delivers(hub: &Hub, kafka: &Kafka) {
    let receiver = Receiver::start().await;
    let subscription = hub.subscribe(&receiver.url, json!({})).await;
    kafka.produce([Record::ledger("from-kafka")]).await;
    let received = receiver.events(1).await.remove(0);
    assert_eq!(received.id(), "from-kafka");
    assert!(received.is_signed_by(&subscription.secret));
}

//! `dev`: a whole hub on loopback, with nothing to set up.

use std::{net::TcpListener, path::PathBuf};

use anyhow::{Context, Result};
use rdkafka::mocking::MockCluster;

use super::serve::Hub;
use crate::{
    config::{Config, Env},
    dev::{DataDir, demo, ledger, postgres::Postgres},
    ops::drain::stop_signal,
    store::{
        api_keys::{ApiKey, NewKey, hash},
        schema,
    },
    telemetry::LogFormat,
    tenant::{access::Scope, vault::random},
};

const USUAL_ADDRESS: &str = "127.0.0.1:8080";

pub async fn run(with_demo: bool, data_dir: Option<PathBuf>) -> Result<()> {
    let stop = stop_signal()?;
    let dir = DataDir::open(data_dir)?;
    let password = dir.remember("postgres-password", || hex::encode(random::<16>()))?;
    let postgres = Postgres::start(&dir.path.join("postgres"), &password, None, &[])?;
    let broker = MockCluster::new(1).context("cannot start the Kafka broker")?;
    broker.create_topic(ledger::TOPIC, 1, 1)?;
    let brokers = broker.bootstrap_servers();

    // The environment may change any setting but those that tie the parts together.
    let mut env = Env::of_process();
    let address = if TcpListener::bind(USUAL_ADDRESS).is_ok() { USUAL_ADDRESS } else { "127.0.0.1:0" };
    for (name, value) in [
        ("HTTP_LISTEN_ADDR", address),
        ("LOG_LEVEL", "warn"),
        ("PRE_STOP_DRAIN_TIMEOUT", "0"),
        ("SHUTDOWN_TIMEOUT", "5s"),
        ("DISPATCH_LEASE", "5s"),
        ("ALLOW_PRIVATE_SINKS", "true"),
        ("KAFKA_DISCOVERY_INTERVAL", "1s"),
        // This broker forms a classic group slowly, and always waits out an empty fetch.
        ("KAFKA_OPTIONS", "group.protocol=consumer;fetch.wait.max.ms=25"),
    ] {
        env.set_default(&format!("STREAMING_HUB_{name}"), value);
    }
    env.set_default("MULTI_TENANT_ENABLED", "true");
    for (name, value) in [
        ("ENV", "local"),
        ("POSTGRES_DSN", &postgres.dsn("postgres")),
        ("KAFKA_BROKERS", &brokers),
        ("ALLOW_INSECURE_KAFKA", "true"),
        ("DEV_KEK", &dir.remember("kek", || hex::encode(random::<32>()))?),
    ] {
        env.set(&format!("STREAMING_HUB_{name}"), value);
    }
    // In a checkout, `make plugins` builds them beside the folder of this binary.
    if let Some(bundled) = std::env::current_exe()?.ancestors().nth(2).map(|target| target.join("plugins"))
        && bundled.join("json-filter.wasm").is_file()
    {
        env.set_default("STREAMING_HUB_PLUGIN_DIR", &bundled.to_string_lossy());
    }
    let config = Config::read(env)?;
    schema::migrate(&config.database, config.partitions.future_weeks, None).await?;
    let hub = Hub::start(config, LogFormat::Plain).await?;

    let (url, key) = (format!("http://{}", hub.address), api_key(&hub, &dir).await?);
    println!("Streaming Hub is running. Ctrl-C stops it.\n");
    println!("  Console   {url}/console/sign-in?key={key}");
    println!("  URL       {url}\n  Kafka     {brokers}\n  API key   {key}");
    println!("  Postgres  {}\n  Data      {}\n", postgres.dsn("postgres"), dir.path.display());
    println!("  curl -H 'Authorization: Bearer {key}' {url}/v1/subscriptions\n");

    let tenant = hub.parts.config.tenancy.tenant.clone();
    let demo = demo::Demo::new(url, key)?;
    demo.clear().await?;
    // A manifest that someone has pushed since stays.
    if with_demo && hub.parts.store.manifest(ledger::SOURCE).await?.is_none() {
        hub.parts.catalog.push(ledger::SOURCE, ledger::manifest().to_string().into(), false).await?;
    }
    let until = async {
        tokio::select! {
            () = stop => {}
            Err(error) = demo.run(&brokers, &tenant), if with_demo => eprintln!("The demo stopped: {error:#}"),
        }
    };
    hub.run_until(until).await
}

/// The same key on every start, for as long as it is good.
async fn api_key(hub: &Hub, dir: &DataDir) -> Result<String> {
    let (store, tenant) = (&hub.parts.store, &hub.parts.config.tenancy.tenant);
    let known = dir.remember("api-key", String::new)?;
    let scopes =
        [Scope::Tenant, Scope::Producer, Scope::Admin, Scope::Manage].map(|scope| scope.to_string()).to_vec();
    let is_good = |key: ApiKey| key.tenant.as_deref() == Some(tenant.as_str()) && key.scopes == scopes;
    if store.live_key(hash(&known)).await?.is_some_and(is_good) {
        return Ok(known);
    }
    let (key, _) = store.create_key(NewKey { tenant: Some(tenant), scopes, ..NewKey::default() }).await?;
    dir.write("api-key", &key)?;
    Ok(key)
}

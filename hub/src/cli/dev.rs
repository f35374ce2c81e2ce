//! `dev`: a whole hub on loopback, with nothing to set up.

use std::{net::TcpListener, path::PathBuf};

use anyhow::{Context, Result};
use rdkafka::mocking::MockCluster;

use super::{plugin::set_plugin_defaults, serve::Hub};
use crate::{
    config::{Config, Env},
    dev::{DataDir, demo, ledger, postgres::Postgres},
    ops::drain::stop_signal,
    store::{
        access::api_keys::{ApiKey, NewKey, hash},
        postgres::schema,
    },
    telemetry::LogFormat,
    tenant::{TenantId, access::Scope, vault::random},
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
    set_plugin_defaults(&mut env);
    let config = Config::read(env)?;
    schema::migrate(&config.database, config.partitions.future_weeks, None).await?;
    let hub = Hub::start(config, LogFormat::Plain).await?;

    let (url, tenant) = (format!("http://{}", hub.address), hub.parts.config.tenancy.tenant.clone());
    let scopes = [Scope::Tenant, Scope::Producer, Scope::Admin, Scope::Manage];
    let key = api_key(&hub, &dir, "api-key", Some(&tenant), &scopes).await?;
    let producer = api_key(&hub, &dir, "producer-key", None, &[Scope::Producer]).await?;
    println!("Streaming Hub is running. Ctrl-C stops it.\n");
    println!("  Console   {url}/console/sign-in?key={key}");
    println!("  URL       {url}\n  Kafka     {brokers}\n  API key   {key}");
    println!("  Producer  {producer}  (a key for any source's manifest, validators and converters)");
    println!("  Postgres  {}\n  Data      {}\n", postgres.dsn("postgres"), dir.path.display());
    println!("  curl -H 'Authorization: Bearer {key}' {url}/v1/subscriptions\n");

    let demo = demo::Demo::new(url, key, producer)?;
    demo.clear().await?;
    // A manifest that someone has pushed since stays.
    if with_demo && hub.parts.store.manifest(ledger::SOURCE).await?.is_none() {
        hub.parts
            .catalog
            .push(crate::store::HUB, ledger::SOURCE, ledger::manifest().to_string().into(), false)
            .await?;
    }
    let mut demo_outcome = Ok(());
    let until = async {
        tokio::select! {
            () = stop => {}
            Err(error) = demo.run(&brokers, &tenant), if with_demo => demo_outcome = Err(error.context("the demo stopped")),
        }
    };
    hub.run_until(until).await?;
    demo_outcome
}

/// The same key on every start, for as long as it is good.
async fn api_key(
    hub: &Hub,
    dir: &DataDir,
    file: &str,
    tenant: Option<&TenantId>,
    scopes: &[Scope],
) -> Result<String> {
    let (store, known) = (&hub.parts.store, dir.remember(file, String::new)?);
    let scopes = Vec::from_iter(scopes.iter().map(Scope::to_string));
    let is_good = |key: ApiKey| key.tenant.as_deref() == tenant.map(TenantId::as_str) && key.scopes == scopes;
    if store.live_key(hash(&known)).await?.is_some_and(is_good) {
        return Ok(known);
    }
    let (key, _) =
        store.create_key(crate::store::COMMAND, NewKey { tenant, scopes, ..NewKey::default() }).await?;
    dir.write(file, &key)?;
    Ok(key)
}

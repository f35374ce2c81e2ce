//! Makes the parts of a running hub, and starts its workers.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tokio::task::JoinSet;

use crate::{
    catalog::Catalog,
    config::Config,
    ingest::{
        Ingest,
        consumer::{Consumer, ConsumerKind},
    },
    net::aws::Aws,
    ops::readiness::Readiness,
    parts::Parts,
    periodic,
    platform::{manager::Follower, tenants::Tenants, tokens::Tokens},
    plugin::Host,
    sink::{Outbound, Trust},
    store::{Store, bounded},
    telemetry::Telemetry,
    wakeups::Wakeups,
};

/// `earlier` are the parts from before a failover. Only what never came from the database is reused.
pub async fn make_parts(
    config: Arc<Config>,
    telemetry: &Telemetry,
    earlier: Option<&Parts>,
) -> Result<Parts> {
    let store = Store::open(&config.database).await?;
    ensure!(
        !store.is_read_only(),
        "Postgres is read-only: it is a standby, or default_transaction_read_only is on"
    );
    let store = store.unlock(&config.keks).await?;
    let plugins = Arc::new(match earlier {
        Some(earlier) => earlier.plugins.with_store(store.clone()),
        None => Host::new(&config, store.clone(), &telemetry.meter())
            .context("cannot set up the plugin sandbox")?,
    });
    // So that the first script does not wait for the engine. Whoever needs it is told of any error.
    let host = plugins.clone();
    tokio::spawn(async move { host.javascript().await.map(drop) });
    let installed = match &config.plugins.dir {
        Some(dir) => plugins.install(dir).await.context("STREAMING_HUB_PLUGIN_DIR")?,
        None => Vec::new(),
    };
    let catalog = Catalog::open(config.clone(), store.clone(), plugins.clone(), telemetry.meter());
    let (aws, trust) = (Arc::<Aws>::default(), Trust::new(&config.aws, store.aws_seed().await?));
    let catalog = catalog.await.context("cannot read the catalog")?;
    let outbound = Outbound::new(&config, trust, aws.clone());
    Ok(Parts {
        tenants: Arc::new(Tenants::new(&config, store.clone())),
        tokens: Arc::new(Tokens::new(config.clone(), store.clone(), aws)),
        catalog,
        vault: store.vault().clone(),
        plugins,
        installed_plugins: installed.into(),
        wakeups: Wakeups::new(config.service.role.delivers()),
        outbound: Arc::new(outbound.map_err(anyhow::Error::from_boxed).context("cannot set up the sinks")?),
        last_lease: earlier.map(|earlier| earlier.last_lease.clone()).unwrap_or_default(),
        conditions: earlier.map(|earlier| earlier.conditions.clone()).unwrap_or_default(),
        meter: telemetry.meter(),
        tracer: telemetry.tracer(),
        config,
        store,
    })
}

/// Starts the periodic jobs of this replica's role, and the tasks that pass on wake-ups.
pub async fn start_jobs(parts: &Parts, ingest: &Ingest) -> Result<JoinSet<()>> {
    if parts.config.service.role.ingests() {
        // Should this fail, the periodic job tries again and says why.
        let _ = bounded(parts.store.create_weeks(parts.config.partitions.future_weeks)).await;
    }
    let mut jobs = periodic::start(parts, ingest)?;

    let Parts { wakeups, store, .. } = parts.clone();
    jobs.spawn(async move { wakeups.publish(&store).await });
    let Parts { wakeups, store, .. } = parts.clone();
    jobs.spawn(async move { wakeups.readers.poll(&store).await });
    Ok(jobs)
}

pub async fn follow_tenant_manager(jobs: &mut JoinSet<()>, parts: &Parts) -> Result<()> {
    let Parts { config, tenants, tokens, conditions, .. } = parts.clone();
    if let Some(manager) = &config.platform.manager {
        let follower = Follower::new(manager, &config.platform.env_name, tenants, tokens, conditions)?;
        // Before the first request, which would otherwise find no tenant known.
        follower.reload().await;
        jobs.spawn(follower.run());
    }
    Ok(())
}

pub fn start_consumers(parts: &Parts, ingest: &Ingest, readiness: &Readiness) -> Result<Vec<Consumer>> {
    let config = &parts.config;
    if !config.reads_kafka() {
        return Ok(Vec::new());
    }
    let consumers = [
        Consumer::start(parts, ingest, ConsumerKind::Events, &readiness.kafka.events),
        Consumer::start(parts, ingest, ConsumerKind::DeadLetters, &readiness.kafka.dead_letters),
    ];
    Result::from_iter(consumers.map(|consumer| {
        consumer.context("cannot create a Kafka consumer; check STREAMING_HUB_KAFKA_OPTIONS")
    }))
}

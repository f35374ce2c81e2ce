//! Makes the parts of a running hub, and starts its workers.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use tokio::task::JoinSet;

use crate::{
    catalog::Catalog,
    config::Config,
    dispatch::{self, watch},
    ingest::{
        Ingest,
        consumer::{Consumer, ConsumerKind},
        dead_letters,
    },
    ops::{erasure, readiness::Readiness, upkeep},
    parts::Parts,
    platform::{aws::Aws, manager::Follower, tenants::Tenants, tokens::Tokens},
    plugin::Host,
    sink::{Outbound, Trust},
    store::{Store, bounded, wakeups::Wakeups},
    telemetry::Telemetry,
    time::every,
};

const WATCH_EVERY: Duration = Duration::from_secs(1);
const MEASURE_EVERY: Duration = Duration::from_secs(15);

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
    let vault = Arc::new(store.open_vault(&config.keks).await?);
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
        vault,
        plugins,
        installed_plugins: installed.into(),
        wakeups: Wakeups::new(config.service.role.delivers()),
        outbound: Arc::new(outbound.map_err(anyhow::Error::from_boxed).context("cannot set up the sinks")?),
        last_lease: earlier.map(|earlier| earlier.last_lease.clone()).unwrap_or_default(),
        meter: telemetry.meter(),
        tracer: telemetry.tracer(),
        config,
        store,
    })
}

/// Starts the background jobs of this replica's role.
pub async fn start_jobs(parts: &Parts, ingest: &Ingest) -> JoinSet<()> {
    let (config, mut jobs) = (&parts.config, JoinSet::new());
    if config.service.role.ingests() {
        let Parts { config, store, meter, .. } = parts.clone();
        // Should this fail, the job tries again and says why.
        let _ = bounded(store.create_weeks(config.partitions.future_weeks)).await;
        jobs.spawn(async move {
            let settings = &config.partitions;
            every("partitions", settings.interval, || upkeep::partitions(&store, settings, &meter)).await
        });
        jobs.spawn(dead_letters::keep_pruned(parts.clone()));
    }
    if config.service.role.delivers() {
        jobs.spawn(dispatch::replay::run(parts.clone()));
        let (store, period) = (parts.store.clone(), config.requests.reap_interval);
        jobs.spawn(async move { every("idempotency", period, || reap_idempotency_keys(&store)).await });
        let own = parts.clone();
        jobs.spawn(async move { every("erasure", WATCH_EVERY, || erasure::run_once(&own)).await });
        let (parts, ingest) = (parts.clone(), ingest.clone());
        jobs.spawn(async move { every("watch", WATCH_EVERY, || watch::run_once(&parts, &ingest)).await });
    }
    if config.service.role.delivers() && config.telemetry.has_metrics() {
        let Parts { store, meter, .. } = parts.clone();
        jobs.spawn(async move { every("backlog", MEASURE_EVERY, || upkeep::measure(&store, &meter)).await });
    }
    let Parts { wakeups, store, .. } = parts.clone();
    jobs.spawn(async move { wakeups.publish(&store).await });
    let Parts { wakeups, store, .. } = parts.clone();
    jobs.spawn(async move { wakeups.readers.poll(&store).await });
    jobs
}

async fn reap_idempotency_keys(store: &Store) -> Result<()> {
    while bounded(store.reap_keys()).await? {}
    Ok(())
}

pub async fn follow_tenant_manager(
    jobs: &mut JoinSet<()>,
    parts: &Parts,
    readiness: &Arc<Readiness>,
) -> Result<()> {
    let Parts { config, tenants, tokens, .. } = parts.clone();
    if let Some(manager) = &config.platform.manager {
        let follower =
            Follower::new(manager, &config.platform.env_name, tenants, tokens, readiness.conditions.clone())?;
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

//! `serve`: makes the parts, owns the tasks, and stops them in order.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::{net::TcpListener, task::JoinSet, time::Instant};
use tokio_util::sync::CancellationToken;

use crate::{
    REVISION, VERSION,
    api::{Api, server},
    catalog::Catalog,
    config::{Config, Env},
    dispatch,
    duration::Span,
    ingest::{Ingest, consumer::Consumer, dead_letters, records, topics::Following},
    ops::{
        drain::{CLOSING_STAGE, Plan, stage, stop_signal},
        every,
        readiness::Readiness,
        telemetry::{LogFormat, Telemetry},
        upkeep,
    },
    parts::Parts,
    plugin::Host,
    sink::Outbound,
    store::{Store, schema},
    wake::Wakeups,
};

const WATCH_EVERY: Duration = Duration::from_secs(1);
const MEASURE_EVERY: Duration = Duration::from_secs(15);

pub async fn run() -> Result<()> {
    let config = Config::read(Env::of_process())?;
    let mut stop = std::pin::pin!(stop_signal()?);
    tokio::select! {
        hub = Hub::start(config, LogFormat::Json) => hub?.run_until(stop).await,
        // Start-up may be waiting for Postgres, and has nothing to drain yet.
        () = &mut stop => Ok(()),
    }
}

pub struct Hub {
    pub parts: Parts,
    pub address: std::net::SocketAddr,
    telemetry: Telemetry,
    readiness: Arc<Readiness>,
    api: Arc<Api>,
    consumers: Vec<Consumer>,
    dispatcher: JoinSet<()>,
    stop_dispatcher: CancellationToken,
    /// Everything that runs for ever, but for the HTTP server.
    jobs: JoinSet<()>,
}

impl Hub {
    pub async fn start(config: Config, log_format: LogFormat) -> Result<Self> {
        let telemetry = Telemetry::start(&config, log_format).context("cannot start telemetry")?;
        config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        // Each request in flight is a socket, and the usual soft limit is 1,024.
        let _ = getrlimit(Resource::RLIMIT_NOFILE)
            .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard));

        let parts = make_parts(config, &telemetry).await?;
        let (config, plan) = (&parts.config, Plan::new(&parts.config.service));
        let listen = config.service.listen;
        let listener = TcpListener::bind(listen).await;
        let listener = listener
            .with_context(|| format!("cannot listen on {listen} (STREAMING_HUB_HTTP_LISTEN_ADDR)"))?;

        let readiness = Readiness::new(config.clone());
        let (ingest, writer) = Ingest::new(&parts);
        let mut jobs = start_jobs(&parts, &readiness).await;
        jobs.spawn(writer);
        parts.catalog.start(&mut jobs).context("cannot set up the polling of manifests")?;
        start_tenant_jobs(&mut jobs, &parts, &ingest);
        let consumers = start_consumers(&parts, &ingest, &readiness)?;
        let (mut dispatcher, stop_dispatcher) = (JoinSet::new(), CancellationToken::new());
        if config.service.role.delivers() {
            dispatcher.spawn(dispatch::run(parts.clone(), stop_dispatcher.clone(), plan.sends));
        }
        let api = Api::new(parts.clone(), ingest, readiness.clone())?;
        let address = listener.local_addr()?;
        tokio::spawn(server::serve(
            listener,
            api.router(),
            readiness.clone(),
            config.service.max_connections,
        ));

        let (role, shutdown_ceiling) = (config.service.role, Span(plan.ceiling()));
        tracing::info!(%address, %role, version = VERSION, revision = REVISION, %shutdown_ceiling, "listening");
        Ok(Self { parts, address, telemetry, readiness, api, consumers, dispatcher, stop_dispatcher, jobs })
    }

    pub async fn run_until(mut self, stop: impl Future<Output = ()>) -> Result<()> {
        tokio::select! {
            () = stop => {}
            // A hub without one of its workers must not look alive.
            Some(ended) = self.jobs.join_next() => bail!("a background job ended: {ended:?}"),
            Some(ended) = self.dispatcher.join_next() => bail!("the dispatcher ended: {ended:?}"),
        }
        let Self {
            parts,
            telemetry,
            readiness,
            api,
            mut consumers,
            dispatcher,
            stop_dispatcher,
            mut jobs,
            ..
        } = self;
        let plan = Plan::new(&parts.config.service);
        plan.enforce();
        readiness.drain();
        tracing::info!(pre_stop = %Span(plan.pre_stop), "draining");
        tokio::time::sleep(plan.pre_stop).await;

        let within = |time| Instant::now() + time;
        let intake = within(plan.intake);
        stage("http", intake, api.stop()).await;
        stage("consumer", intake, futures_util::future::join_all(consumers.iter_mut().map(Consumer::stop)))
            .await;
        stop_dispatcher.cancel();
        stage("dispatcher", within(plan.sends + CLOSING_STAGE), dispatcher.join_all()).await;
        stage("jobs", within(CLOSING_STAGE), jobs.shutdown()).await;
        let closing = futures_util::future::join_all(consumers.into_iter().map(Consumer::close));
        stage("kafka", within(CLOSING_STAGE), closing).await;
        stage("pool", within(CLOSING_STAGE), parts.store.close()).await;
        stage("telemetry", within(CLOSING_STAGE), telemetry.stop(CLOSING_STAGE)).await;
        Ok(())
    }
}

async fn make_parts(config: Config, telemetry: &Telemetry) -> Result<Parts> {
    schema::check(&config.database).await?;
    let store = Store::new(&config.database);
    let vault = Arc::new(store.open_vault(&config.keks).await?);
    let plugins = Arc::new(
        Host::new(&config, store.clone(), &telemetry.meter()).context("cannot set up the plugin sandbox")?,
    );
    let installed = match &config.plugins.dir {
        Some(dir) => plugins.install(dir).await.context("STREAMING_HUB_PLUGIN_DIR")?,
        None => Vec::new(),
    };
    let config = Arc::new(config);
    let catalog = Catalog::open(config.clone(), store.clone(), plugins.clone(), telemetry.meter());
    Ok(Parts {
        catalog: catalog.await.context("cannot read the catalog")?,
        vault,
        plugins,
        installed_plugins: installed.into(),
        wakeups: Wakeups::new(config.service.role.delivers()),
        outbound: Arc::new(
            Outbound::new(&config.sinks, config.is_production()).context("cannot set up webhooks")?,
        ),
        meter: telemetry.meter(),
        tracer: telemetry.tracer(),
        config,
        store,
    })
}

async fn start_jobs(parts: &Parts, readiness: &Arc<Readiness>) -> JoinSet<()> {
    let Parts { config, store, meter, .. } = parts;
    let mut jobs = JoinSet::new();
    if config.service.role.ingests() {
        // Should this fail, the job tries again and says why.
        let _ = crate::store::bounded(store.create_weeks(config.partitions.future_weeks)).await;
        let Parts { config, store, meter, .. } = parts.clone();
        jobs.spawn(async move {
            let settings = &config.partitions;
            every("partitions", settings.interval, || upkeep::partitions(&store, settings, &meter)).await
        });
        jobs.spawn(dead_letters::keep_pruned(parts.clone()));
    }
    if config.service.role.delivers() && config.telemetry.metrics.is_some() {
        let Parts { store, meter, .. } = parts.clone();
        jobs.spawn(async move { every("backlog", MEASURE_EVERY, || upkeep::measure(&store, &meter)).await });
    }
    upkeep::observe_pool(store.clone(), meter);
    readiness.observe(meter);
    readiness.probe(store).await;
    let (readiness, store) = (readiness.clone(), store.clone());
    jobs.spawn(async move { readiness.watch(&store).await });
    let Parts { wakeups, store, .. } = parts.clone();
    jobs.spawn(async move { wakeups.publish(&store).await });
    jobs
}

fn start_tenant_jobs(jobs: &mut JoinSet<()>, parts: &Parts, ingest: &Ingest) {
    let Parts { wakeups, store, .. } = parts.clone();
    jobs.spawn(async move { wakeups.readers.poll(&store).await });
    if !parts.config.service.role.delivers() {
        return;
    }
    jobs.spawn(dispatch::replay::run(parts.clone()));
    let (store, period) = (parts.store.clone(), parts.config.requests.reap_interval);
    let reap = move || {
        let store = store.clone();
        async move {
            while crate::store::bounded(store.reap_keys()).await? {}
            anyhow::Ok(())
        }
    };
    jobs.spawn(every("idempotency", period, reap));
    let (parts, ingest) = (parts.clone(), ingest.clone());
    jobs.spawn(
        async move { every("watch", WATCH_EVERY, || dispatch::watch::run_once(&parts, &ingest)).await },
    );
}

fn start_consumers(parts: &Parts, ingest: &Ingest, readiness: &Readiness) -> Result<Vec<Consumer>> {
    let config = &parts.config;
    if !config.reads_kafka() {
        return Ok(Vec::new());
    }
    let (ours, theirs, ingest) = (parts.clone(), parts.clone(), ingest.clone());
    let consumers = [
        Consumer::start(Following::events(config, readiness.kafka.clone()), async move |batch| {
            records::store(&ours, &ingest, batch).await
        }),
        Consumer::start(Following::dead_letters(config), async move |batch| {
            dead_letters::store(&theirs, batch).await
        }),
    ];
    Result::from_iter(consumers.map(|consumer| {
        consumer.context("cannot create a Kafka consumer; check STREAMING_HUB_KAFKA_OPTIONS")
    }))
}

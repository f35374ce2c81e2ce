//! `serve`: owns the tasks, and stops them in order.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::{net::TcpListener, task::JoinSet, time::Instant};
use tokio_util::sync::CancellationToken;

use super::wiring::{follow_tenant_manager, make_parts, start_consumers, start_jobs, start_tenant_jobs};
use crate::{
    REVISION, VERSION,
    api::{Api, server},
    config::{Config, Env},
    console, dispatch,
    duration::Span,
    ingest::{Ingest, consumer::Consumer},
    ops::{
        drain::{CLOSING_STAGE, Plan, stage, stop_signal},
        readiness::Readiness,
        telemetry::{LogFormat, Telemetry},
    },
    parts::Parts,
};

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
        parts
            .catalog
            .start(&mut jobs, parts.tokens.clone())
            .context("cannot set up the polling of manifests")?;
        start_tenant_jobs(&mut jobs, &parts, &ingest);
        follow_tenant_manager(&mut jobs, &parts, &readiness).await?;
        let consumers = start_consumers(&parts, &ingest, &readiness)?;
        let (mut dispatcher, stop_dispatcher) = (JoinSet::new(), CancellationToken::new());
        if config.service.role.delivers() {
            dispatcher.spawn(dispatch::run(parts.clone(), stop_dispatcher.clone(), plan.sends));
        }
        let api = Api::new(parts.clone(), ingest, readiness.clone())?;
        jobs.spawn(api.clone().share_limits());
        let address = listener.local_addr()?;
        tokio::spawn(server::serve(
            listener,
            api.router().merge(console::router(&api)),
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

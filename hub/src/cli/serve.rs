//! `serve`: starts the workers, starts them afresh after a failover, and stops them in order.

use std::{pin::pin, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use axum::Router;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::{
    net::TcpListener,
    sync::watch,
    time::{Instant, timeout},
};

use super::{wiring::make_parts, workers::Workers};
use crate::{
    api::server,
    config::{Config, Env, REVISION, VERSION},
    dispatch::Threads,
    memory,
    ops::{
        drain::{CLOSING_STAGE, Plan, stage, stop_signal},
        pool_gauge,
        readiness::Readiness,
        shortages,
    },
    parts::Parts,
    store::{self, Store},
    telemetry::{LogFormat, Telemetry},
    time::{Backoff, duration::Span},
};

/// For one attempt to start afresh, which may have to try several hosts.
const RESTART_TIMEOUT: Duration = Duration::from_secs(120);

const SCRAPE_CONNECTIONS: usize = 64;

pub async fn run() -> Result<()> {
    let config = Config::read(Env::of_process())?;
    let mut stop = pin!(stop_signal()?);
    tokio::select! {
        hub = Hub::start(config, LogFormat::Json) => hub?.run_until(stop).await,
        // Start-up may be waiting for Postgres, and has nothing to drain yet.
        () = &mut stop => Ok(()),
    }
}

pub struct Hub {
    pub address: std::net::SocketAddr,
    pub parts: Parts,
    /// `None` between a failover and the new start.
    workers: Option<Workers>,
    telemetry: Telemetry,
    readiness: Arc<Readiness>,
    /// The HTTP server and the pool's gauge outlive a failover, and get the new router and store from these.
    router: watch::Sender<Router>,
    store: watch::Sender<Store>,
    threads: Threads,
}

impl Hub {
    pub async fn start(config: Config, log_format: LogFormat) -> Result<Self> {
        let telemetry = Telemetry::start(&config, log_format).context("cannot start telemetry")?;
        config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        // Each request in flight is a socket, and the usual soft limit is 1,024.
        let _ = getrlimit(Resource::RLIMIT_NOFILE)
            .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard));

        memory::watch(config.limits.memory_bytes).context("cannot start threads")?;
        let parts = make_parts(config.into(), &telemetry, None).await?;
        let service = &parts.config.service;
        let listener = TcpListener::bind(service.listen).await;
        let listener = listener.with_context(|| {
            format!("cannot listen on {} (STREAMING_HUB_HTTP_LISTEN_ADDR)", service.listen)
        })?;
        let (address, readiness) =
            (listener.local_addr()?, Readiness::new(parts.config.clone(), parts.conditions.clone()));
        let threads = Threads::start().context("cannot start threads")?;
        let mut workers = Workers::start(&parts, &readiness, &threads).await?;
        workers.watch_postgres().await;

        let (router, store) = (watch::Sender::new(workers.router()), watch::Sender::new(parts.store.clone()));
        pool_gauge::observe_pool(store.subscribe(), &parts.meter);
        readiness.observe(&parts.meter);
        tokio::spawn(shortages::report(parts.conditions.clone(), parts.meter.clone()));
        tokio::spawn(server::serve(listener, router.subscribe(), readiness.clone(), service.max_connections));

        if let Some(address) = parts.config.telemetry.prometheus {
            let listener = TcpListener::bind(address).await;
            let listener = listener
                .with_context(|| format!("cannot listen on {address} (STREAMING_HUB_METRICS_LISTEN_ADDR)"))?;
            tracing::info!(address = %listener.local_addr()?, "serving metrics");
            let routes = watch::Sender::new(telemetry.scrape.clone()).subscribe();
            tokio::spawn(server::serve(listener, routes, readiness.clone(), SCRAPE_CONNECTIONS));
        }

        let (role, shutdown_ceiling) = (service.role, Span(Plan::new(service).ceiling()));
        tracing::info!(%address, %role, version = VERSION, revision = REVISION, %shutdown_ceiling, "listening");
        Ok(Self { address, parts, workers: Some(workers), telemetry, readiness, router, store, threads })
    }

    pub async fn run_until(mut self, stop: impl Future<Output = ()>) -> Result<()> {
        tokio::select! {
            () = stop => {}
            error = self.supervise() => return Err(error),
        }
        let plan = Plan::new(&self.parts.config.service);
        plan.enforce();
        self.readiness.drain();
        tracing::info!(pre_stop = %Span(plan.pre_stop), "draining");
        tokio::time::sleep(plan.pre_stop).await;
        match self.workers {
            Some(workers) if self.parts.store.replaced().is_cancelled() => workers.abandon().await,
            Some(workers) => workers.drain(plan).await,
            None => {}
        }
        stage("telemetry", Instant::now() + CLOSING_STAGE, self.telemetry.stop(CLOSING_STAGE)).await;
        Ok(())
    }

    /// Returns only if a worker ends.
    async fn supervise(&mut self) -> anyhow::Error {
        let mut backoff = Backoff::default();
        loop {
            if let Some(workers) = &mut self.workers {
                let replaced = self.parts.store.replaced();
                if let Some(error) = replaced.run_until_cancelled(workers.failure()).await {
                    return error;
                }
                tracing::warn!("{}; starting afresh from what it holds", store::Error::Replaced);
                backoff = Backoff::default();
            }
            if let Some(workers) = self.workers.take() {
                workers.abandon().await;
                self.readiness.postgres_is_down(store::Error::Replaced);
                let store = self.parts.store.clone();
                tokio::spawn(timeout(CLOSING_STAGE, async move { store.close().await }));
            }
            if let Err(error) = self.restart().await {
                let error = format!("{error:#}");
                if backoff.is_worth_logging() {
                    tracing::warn!(error, "could not start afresh; trying again");
                }
                self.readiness.postgres_is_down(error);
                backoff.pause().await;
            }
        }
    }

    /// Until it succeeds the old router answers, and whatever needs Postgres gets 503.
    async fn restart(&mut self) -> Result<()> {
        let parts = make_parts(self.parts.config.clone(), &self.telemetry, Some(&self.parts));
        let parts = timeout(RESTART_TIMEOUT, parts).await.context("Postgres did not answer")??;
        let workers = self.workers.insert(Workers::start(&parts, &self.readiness, &self.threads).await?);
        let _old = self.router.send_replace(workers.router());
        self.store.send_replace(parts.store.clone());
        self.parts = parts;
        workers.watch_postgres().await;
        tracing::info!("started afresh");
        Ok(())
    }
}

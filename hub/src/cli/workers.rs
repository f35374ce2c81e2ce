//! Everything that works on one store. After a failover it is all dropped and started again.

use std::sync::Arc;

use anyhow::{Error, Result, anyhow};
use axum::Router;
use futures_util::future::join_all;
use tokio::{
    task::JoinSet,
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;

use super::wiring::{follow_tenant_manager, start_consumers, start_jobs};
use crate::{
    api::{self, gate::Gate},
    console, dispatch,
    ingest::{Ingest, consumer::Consumer},
    ops::{
        drain::{CLOSING_STAGE, Plan, stage},
        readiness::Readiness,
    },
    parts::Parts,
    service::Services,
    store::Store,
};

pub struct Workers {
    gate: Arc<Gate>,
    readiness: Arc<Readiness>,
    store: Store,
    consumers: Vec<Consumer>,
    dispatcher: JoinSet<()>,
    stop_dispatcher: CancellationToken,
    /// Everything else that runs for ever.
    jobs: JoinSet<()>,
}

impl Workers {
    pub async fn start(
        parts: &Parts,
        readiness: &Arc<Readiness>,
        threads: &dispatch::Threads,
    ) -> Result<Self> {
        let (ingest, writer) = Ingest::new(parts);
        let mut jobs = start_jobs(parts, &ingest).await?;
        jobs.spawn(writer);
        follow_tenant_manager(&mut jobs, parts).await?;
        let gate = Gate::new(Services::new(parts, &ingest, readiness)?)?;
        let (limits, conditions) = (gate.services.limits.clone(), parts.conditions.clone());
        jobs.spawn(async move { limits.rates.stay_connected(&conditions).await });
        let consumers = start_consumers(parts, &ingest, readiness)?;
        let (mut dispatcher, stop_dispatcher) = (JoinSet::new(), CancellationToken::new());
        if parts.config.service.role.delivers() {
            let (stop, plan) = (stop_dispatcher.clone(), Plan::new(&parts.config.service));
            dispatcher.spawn_on(dispatch::run(parts.clone(), stop, plan.sends), threads.handle());
        }
        let (readiness, store) = (readiness.clone(), parts.store.clone());
        Ok(Self { gate, readiness, store, consumers, dispatcher, stop_dispatcher, jobs })
    }

    pub fn router(&self) -> Router {
        api::router(&self.gate).merge(console::router(&self.gate))
    }

    /// Probes Postgres once, and then in the background.
    pub async fn watch_postgres(&mut self) {
        let (readiness, store) = (self.readiness.clone(), self.store.clone());
        let witness = readiness.probe(&store, None).await;
        self.jobs.spawn(async move { readiness.watch(&store, witness).await });
    }

    /// Completes if a worker ends. A hub without one of them must not look alive.
    pub async fn failure(&mut self) -> Error {
        tokio::select! {
            Some(ended) = self.jobs.join_next() => anyhow!("a background job ended: {ended:?}"),
            Some(ended) = self.dispatcher.join_next() => anyhow!("the dispatcher ended: {ended:?}"),
        }
    }

    /// Drops all work in progress, once the store has been replaced. Postgres says what is still to do.
    pub async fn abandon(mut self) {
        self.gate.abandon();
        self.dispatcher.shutdown().await;
        self.jobs.shutdown().await;
        let _ = timeout(CLOSING_STAGE, join_all(self.consumers.iter_mut().map(Consumer::stop))).await;
    }

    /// Finishes the work in progress, in the order that lets each stage record what the one before it did.
    pub async fn drain(mut self, plan: Plan) {
        let within = |time| Instant::now() + time;
        let intake = within(plan.intake);
        stage("http", intake, self.gate.close()).await;
        stage("consumer", intake, join_all(self.consumers.iter_mut().map(Consumer::stop))).await;
        self.stop_dispatcher.cancel();
        stage("dispatcher", within(plan.sends + CLOSING_STAGE), self.dispatcher.join_all()).await;
        stage("jobs", within(CLOSING_STAGE), self.jobs.shutdown()).await;
        stage("kafka", within(CLOSING_STAGE), join_all(self.consumers.into_iter().map(Consumer::close)))
            .await;
        stage("pool", within(CLOSING_STAGE), self.store.close()).await;
    }
}

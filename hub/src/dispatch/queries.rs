//! Runs dispatch's queries, a limited number at once and with tenants taking turns, and waits out an outage of Postgres.

use std::sync::Arc;

use crate::{
    store::{self, Fence, Store, bounded, until_ok},
    tenant::{
        TenantId,
        share::{Budget, Class},
    },
};

/// Names stored data that this replica cannot read. A later release may have written it.
pub struct Unreadable(pub String);

#[derive(Clone)]
pub struct Queries {
    pub store: Store,
    /// In whose turn the queries run.
    pub tenant: TenantId,
    workers: Arc<Budget>,
}

impl Queries {
    pub fn new(store: Store, workers: usize) -> Self {
        Self { store, tenant: TenantId::nobody(), workers: Budget::new(workers) }
    }

    pub fn of(&self, tenant: &TenantId) -> Self {
        Self { tenant: tenant.clone(), ..self.clone() }
    }

    /// As [`Self::retry`], except that data which this replica cannot read is not tried again.
    pub async fn read<T, F>(&self, purpose: &str, call: impl Fn() -> F) -> Result<T, Unreadable>
    where
        F: Future<Output = store::Result<T>>,
    {
        let call = || async {
            match call().await {
                Err(store::Error::Corrupt(what)) => Ok(Err(Unreadable(what))),
                outcome => outcome.map(Ok),
            }
        };
        self.retry(purpose, call).await
    }

    /// Calls until it succeeds.
    pub async fn retry<T, F>(&self, purpose: &str, call: impl Fn() -> F) -> T
    where
        F: Future<Output = store::Result<T>>,
    {
        until_ok(purpose, || self.try_once(&call)).await
    }

    /// See [`Store::hold_lane`].
    pub async fn hold_lane(&self, fence: Fence, reason: Option<&str>) {
        self.retry("note a hold", || self.store.hold_lane(fence, reason)).await
    }

    pub async fn try_once<T, F>(&self, call: impl Fn() -> F) -> store::Result<T>
    where
        F: Future<Output = store::Result<T>>,
    {
        let _worker = self.workers.take(&self.tenant, Class::Prompt, 1).await;
        // Unboxed, a query's future would be part of every lane's task.
        Box::pin(bounded(call())).await.inspect_err(|error| self.store.note_failure(error))
    }
}

//! Runs dispatch's queries, a limited number at once, and waits out an outage of Postgres.

use std::sync::Arc;

use tokio::sync::Semaphore;

use crate::store::{self, Fence, Store, bounded, until_ok};

/// Names stored data that this replica cannot read. A later release may have written it.
pub struct Unreadable(pub String);

#[derive(Clone)]
pub struct Queries {
    pub store: Store,
    workers: Arc<Semaphore>,
}

impl Queries {
    pub fn new(store: Store, workers: usize) -> Self {
        Self { store, workers: Arc::new(Semaphore::new(workers)) }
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
        let _worker = self.workers.acquire().await;
        // Unboxed, a query's future would be part of every lane's task.
        Box::pin(bounded(call())).await.inspect_err(|error| self.store.note_failure(error))
    }
}

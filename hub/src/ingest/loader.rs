//! Brings the index up to date with the subscriptions in Postgres.

use std::{sync::Arc, time::Duration};

use parking_lot::RwLock;

use super::index::Index;
use crate::{
    memory,
    store::{self, Store, bounded, lanes::selections::Indexed},
    telemetry::Conditions,
};

/// The index is reloaded this often even without events. Otherwise the next event, of any tenant, would wait
/// while all the filters that were written since the last one are compiled.
const RELOAD_EVERY: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Loader {
    pub store: Store,
    pub index: Arc<RwLock<Index>>,
    pub conditions: Conditions,
}

impl Loader {
    /// Runs for ever. Nothing depends on its success: the writer reloads when it finds the index behind.
    pub async fn keep_current(&self) {
        loop {
            tokio::time::sleep(RELOAD_EVERY).await;
            let _ = self.reload().await;
        }
    }

    /// Applies to the index every write to a subscription since its revision.
    pub async fn reload(&self) -> store::Result<()> {
        let revision = self.index.read().revision;
        self.catch_up(bounded(self.store.written_since(revision)).await?).await
    }

    /// Applies writes that follow a revision which the index has had, and then any that follow those.
    pub async fn catch_up(&self, mut writes: Vec<Indexed>) -> store::Result<()> {
        loop {
            let is_current = self.index.write().apply_page(writes);
            memory::allow_for_subscriptions(self.index.read().bytes);
            if is_current {
                break;
            }
            let revision = self.index.read().revision;
            writes = bounded(self.store.written_since(revision)).await?;
        }

        let index = self.index.read();
        let mut unreadable = index.unreadable();
        if let (count, Some(first)) = (unreadable.len(), unreadable.next()) {
            let why =
                format!("this replica cannot read {count}, such as {first}, so their tenants' events wait");
            self.conditions.note("subscriptions", Err(why));
        } else {
            self.conditions.forget("subscriptions");
        }
        Ok(())
    }
}

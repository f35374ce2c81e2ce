//! The state of the replica that answers. Only its lag needs a credential.

use std::{collections::BTreeMap, time::Instant};

use super::prelude::*;
use crate::ops::readiness::{Readiness, Report};

const BACKLOG_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Lag {
    /// Jobs of every tenant that are not yet settled. `None` if Postgres does not answer.
    pub backlog: Option<i64>,
    /// By topic, the records that this replica has yet to read.
    pub topics: BTreeMap<String, u64>,
}

pub struct ThisReplica {
    store: Store,
    readiness: Arc<Readiness>,
    pub started: Instant,
    pub schema_version: i64,
}

impl ThisReplica {
    pub fn new(Parts { store, .. }: Parts, readiness: Arc<Readiness>) -> Self {
        Self {
            store,
            started: readiness.started,
            readiness,
            schema_version: store::postgres::schema::known_version(),
        }
    }

    pub fn readiness(&self) -> Report {
        self.readiness.report()
    }

    pub fn pool(&self) -> store::PoolState {
        self.store.pool_state()
    }

    pub async fn lag(&self, caller: &Caller) -> Result<Lag> {
        caller.require(Scope::Admin)?;
        let topics = self.readiness.kafka.events.lock().lag.clone();
        let backlog = tokio::time::timeout(BACKLOG_TIMEOUT, self.store.backlog()).await;
        Ok(Lag { backlog: backlog.ok().and_then(Result::ok), topics })
    }
}

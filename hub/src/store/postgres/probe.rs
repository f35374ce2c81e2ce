//! Asks Postgres whether it is still the same server, and whether it takes writes.

use std::sync::atomic::Ordering::Relaxed;

use sqlx::{Connection, PgConnection};

use super::{partitions::weeks_ready, schema::known_version, server::Identity};
use crate::store::{Error, Result, Store};

/// Rows that each need a page of their own. A smaller write would still fit on a full disk.
const TRIAL_WRITE: &str = "
    INSERT INTO event_inbox (key, received_at, week, ordinal, tenant, attributes, data)
    SELECT gen_random_uuid(), hub_now(), week_of(hub_now()), n, '', '{}', repeat('x', 7000)::bytea
    FROM generate_series(1, 32) n";

impl Store {
    /// Returns how many weeks of partitions are ready.
    pub async fn probe(&self) -> Result<u32> {
        self.probe_on(&mut *self.connect().await?).await
    }

    /// As [`Self::probe`], on a connection from outside the pool.
    pub async fn probe_on(&self, db: &mut PgConnection) -> Result<u32> {
        if !self.session.recognises(&Identity::of(db).await?) {
            return Err(Error::Replaced);
        }
        // A replica that is not ready gets no traffic, so only a trial can show that the fault is over.
        if self.session.cannot_write.load(Relaxed) {
            let mut tx = db.begin().await?;
            let trial = sqlx::query(TRIAL_WRITE).execute(&mut *tx).await.map_err(Error::from);
            tx.rollback().await?;
            match trial {
                Err(error) if error.is_storage_fault() => return Err(error),
                _ => self.session.cannot_write.store(false, Relaxed),
            }
        }
        let needed: i64 =
            sqlx::query_scalar("SELECT compatible_from FROM schema_version").fetch_one(&mut *db).await?;
        if needed > known_version() {
            return Err(Error::Outdated);
        }
        weeks_ready(db).await
    }

    /// Makes the probe fail from now on if the error means that Postgres cannot write, until it can.
    pub fn note_failure(&self, error: &Error) {
        self.session.cannot_write.fetch_or(error.is_storage_fault(), Relaxed);
    }
}

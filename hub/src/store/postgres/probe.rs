//! Asks Postgres whether it is still the same server, and whether it takes writes.

use std::sync::atomic::Ordering::Relaxed;

use sqlx::{Connection, PgConnection};

use super::{
    connection::Connection as Pooled, partitions::weeks_ready, schema::known_version, server::Identity,
};
use crate::store::{Error, Result, Store};

/// Rows that each need a page of their own. A smaller write would still fit on a full disk.
const TRIAL_WRITE: &str = "
    INSERT INTO event_inbox (key, received_at, week, ordinal, tenant, attributes, data)
    SELECT gen_random_uuid(), hub_now(), week_of(hub_now()), n, '', '{}', repeat('x', 7000)::bytea
    FROM generate_series(1, 32) n";

/// A connection that only the probes use. It is as old as any other, so if it stops answering while a new one
/// answers, the others have died too.
pub struct Witness(Pooled);

impl Store {
    pub async fn witness(&self) -> Result<Witness> {
        self.vital().connect().await.map(Witness)
    }

    /// Waits for a connection as a request does.
    pub async fn wait_for_pool(&self) -> Result<()> {
        self.connect().await.map(drop)
    }

    /// Returns how many weeks of partitions are ready, and the witness unless it is due to be replaced.
    pub async fn probe(&self, Witness(mut db): Witness) -> Result<(u32, Option<Witness>)> {
        let weeks = self.probe_on(&mut db).await?;
        db.touch();
        let is_old = self.pool.options().get_max_lifetime().is_some_and(|lifetime| db.held_for() > lifetime);
        Ok((weeks, (!is_old).then_some(Witness(db))))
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

//! All SQL, one file per subject.

pub mod api_keys;
pub mod aws_seed;
pub mod catalog;
pub mod data_keys;
pub mod dead_letters;
pub mod deliveries;
pub mod drift;
mod duplicates;
pub mod health;
pub mod idempotency;
pub mod inbox;
pub mod jobs;
pub mod leases;
pub mod notices;
pub mod notify;
pub mod offsets;
pub mod partitions;
pub mod plugins;
pub mod polls;
mod probe;
pub mod producers;
pub mod progress;
mod pruning;
pub mod pull;
pub mod readers;
pub mod rejected;
pub mod replays;
pub mod resend;
pub mod retention;
pub mod schema;
pub mod server;
pub mod sign_ins;
pub mod stored;
pub mod subscriptions;
pub mod tenants;
mod tunnel;
pub mod validators;
pub mod wakeups;

use std::{
    ops::{Deref, DerefMut},
    sync::{Arc, atomic::AtomicBool},
    time::{Duration, Instant},
};

use sqlx::{PgConnection, PgPool, Postgres, pool::PoolConnection, postgres::PgPoolOptions};
use tokio_util::sync::CancellationToken;

use self::{
    schema::SchemaError,
    server::{Identity, Server},
};
use crate::config::Database;

/// The client's bound on a call. The server gives up on a statement sooner.
const CALL_TIMEOUT: Duration = Duration::from_secs(20);

/// A connection that was held for this long may have stopped answering, so it is not reused.
const SUSPECT_AFTER: Duration = Duration::from_millis(1500);

/// After this, a kept connection goes back, so that even a pool of one serves everybody.
const KEPT_FOR: Duration = Duration::from_millis(100);

/// Every query is written for its indexes, and the logs grow from nothing each week, so plans are
/// made once and never depend on a table being small. A commit is durable whatever the server's default.
/// Postgres' own compression would take most of the time of storing a large event.
const SESSION: &str = "
    SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; SET jit = off;
    SET default_transaction_isolation = 'read committed'; SET TimeZone = 'UTC';
    SET statement_timeout = '15s'; SET idle_in_transaction_session_timeout = '5s';
    SELECT set_config(name, 'lz4', false) FROM pg_settings
    WHERE name = 'default_toast_compression' AND 'lz4' = ANY (enumvals);
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("Postgres: {0}")]
    Postgres(sqlx::Error),
    #[error("Postgres did not answer in time")]
    Timeout,
    #[error("Postgres has restarted, failed over, been restored or turned read-only")]
    Replaced,
    #[error("stored data cannot be read: {0}")]
    Corrupt(String),
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        match error {
            sqlx::Error::PoolTimedOut => Self::Timeout,
            error => Self::Postgres(error),
        }
    }
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// The SQLSTATE, and whether a named constraint was broken.
    fn state(&self) -> Option<(String, bool)> {
        let Self::Postgres(sqlx::Error::Database(error)) = self else { return None };
        Some((error.code()?.into_owned(), error.constraint().is_some()))
    }

    /// Postgres is up and will never take one of the values. Anything else is worth trying again.
    pub fn is_refusal(&self) -> bool {
        self.state().is_some_and(|(code, named)| {
            code.starts_with("22") || code.starts_with("54") || (code.starts_with("23") && named)
        })
    }

    /// A lock was not had in time.
    pub fn is_lock_timeout(&self) -> bool {
        self.state().is_some_and(|(code, _)| code == "55P03")
    }

    fn is_missing_partition(&self) -> bool {
        self.state().is_some_and(|(code, named)| code == "23514" && !named)
    }
}

/// Bounds a call to the store. Every background worker wraps its calls in this.
pub async fn bounded<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(CALL_TIMEOUT, call).await.unwrap_or(Err(Error::Timeout))
}

/// The database, for as long as it is the one that was opened.
///
/// A failover or a restore can lose the last commits, while this replica still remembers them: cursors,
/// leases, cached rows and writes that it is retrying. So a store never talks to another server, or to
/// another run of the same one. It fails from then on, and `serve` starts afresh with a new store.
#[derive(Clone)]
pub struct Store {
    pool: PgPool,
    max_idle: usize,
    session: Arc<Session>,
}

struct Session {
    server: Server,
    replaced: CancellationToken,
    /// A write has failed for a fault of the disk, and no trial has succeeded since.
    cannot_write: AtomicBool,
}

impl Session {
    /// Ends the session if `found` is not the server that it began with.
    fn recognises(&self, found: &Identity) -> bool {
        if *found != self.server.identity {
            self.replaced.cancel();
        }
        !self.replaced.is_cancelled()
    }
}

#[derive(serde::Serialize)]
pub struct PoolState {
    pub open: u32,
    pub idle: usize,
    pub max: u32,
}

impl Store {
    /// Finds the server, and checks that this binary may use its schema.
    pub async fn open(database: &Database) -> std::result::Result<Self, SchemaError> {
        let (server, db) = Server::find(database).await?;
        schema::check(db).await?;
        let (settings, options) = (&database.settings, server.options.clone());
        let session =
            Arc::new(Session { server, replaced: CancellationToken::new(), cannot_write: false.into() });
        let checked = session.clone();
        let pool = PgPoolOptions::new()
            .max_connections(settings.max_open)
            .max_lifetime(Some(settings.max_lifetime).filter(|lifetime| !lifetime.is_zero()))
            .acquire_timeout(database.connect_timeout)
            .test_before_acquire(false)
            .before_acquire(|connection, meta| {
                // Postgres may have restarted while it lay idle. One in steady use skips the round trip.
                Box::pin(async move {
                    if meta.idle_for > Duration::from_millis(250) {
                        sqlx::Connection::ping(connection).await?;
                    }
                    Ok(true)
                })
            })
            .after_connect(move |connection, _| {
                // A failover or a restore ends every connection, so it is enough to check the new ones.
                let session = checked.clone();
                Box::pin(async move {
                    if !session.recognises(&Identity::of(connection).await?) {
                        // The caller gives up, and the connection is dropped unused. An error here would
                        // make the pool connect again.
                        std::future::pending::<()>().await;
                    }
                    sqlx::Executor::execute(connection, SESSION).await.map(drop)
                })
            })
            .connect_lazy_with(options);
        Ok(Self { pool, max_idle: settings.max_idle, session })
    }

    /// Fires when the database is found to be another than the one that was opened.
    pub fn replaced(&self) -> &CancellationToken {
        &self.session.replaced
    }

    pub fn is_read_only(&self) -> bool {
        self.session.server.identity.is_read_only
    }

    async fn connect(&self) -> Result<Connection> {
        let inner =
            self.replaced().run_until_cancelled(self.pool.acquire()).await.ok_or(Error::Replaced)??;
        Ok(Connection { inner: Some(inner), store: self.clone(), since: Instant::now() })
    }

    pub fn pool_state(&self) -> PoolState {
        let max = self.pool.options().get_max_connections();
        PoolState { open: self.pool.size(), idle: self.pool.num_idle(), max }
    }

    pub async fn close(&self) {
        self.pool.close().await;
    }
}

struct Connection {
    inner: Option<PoolConnection<Postgres>>,
    store: Store,
    since: Instant,
}

impl Deref for Connection {
    type Target = PgConnection;

    fn deref(&self) -> &PgConnection {
        self.inner.as_ref().expect("present until dropped")
    }
}

impl DerefMut for Connection {
    fn deref_mut(&mut self) -> &mut PgConnection {
        self.inner.as_mut().expect("present until dropped")
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let Some(mut connection) = self.inner.take() else { return };
        // Or each connection of the pool would keep room for the largest batch that it has seen.
        sqlx::Connection::shrink_buffers(&mut *connection);
        if self.since.elapsed() > SUSPECT_AFTER {
            // Returning it would wait for an answer, and hold its place in the pool meanwhile.
            drop(connection.detach());
        } else if self.store.pool.num_idle() >= self.store.max_idle {
            connection.close_on_drop();
        }
    }
}

/// A connection that a busy caller keeps from one call to the next. That spares the pool's round trip, and
/// keeps one server process warm. A call that fails or is cancelled never puts it back.
#[derive(Default)]
pub struct CachedConnection(Option<Connection>);

impl CachedConnection {
    async fn take(&mut self, store: &Store) -> Result<Connection> {
        match self.0.take() {
            Some(connection) => Ok(connection),
            None => store.connect().await,
        }
    }

    fn put(&mut self, connection: Connection) {
        self.0 = Some(connection).filter(|connection| connection.since.elapsed() < KEPT_FOR);
    }
}

/// One field of every row, as the array that `unnest` takes.
fn column<'a, R, T>(rows: &'a [R], field: impl FnMut(&'a R) -> T) -> Vec<T> {
    rows.iter().map(field).collect()
}

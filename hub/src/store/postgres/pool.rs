//! The [`Store`] itself: a pool of connections to one run of one server.

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use parking_lot::Mutex;
use sqlx::{
    PgPool, Postgres,
    postgres::{PgArguments, PgPoolOptions},
    query::Query,
};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::{
    connection::{CachedConnection, Connection, FRESH_FOR, IdleLimit},
    schema::{self, SchemaError},
    server::{Identity, Server},
    text::Charset,
};
use crate::{
    config::Database,
    store::{Error, Result, events::opened::OpenedEvents},
    tenant::{
        acting,
        share::{Budget, Class},
    },
};

/// The weekly tables start empty and grow fast, so a plan must never depend on a table being small: every
/// statement is written for its indexes and is planned once. A commit is durable whatever the server's
/// default. Postgres' default compression would take most of the time of storing a large event. The
/// keepalives let Postgres end the sessions, and free the locks, of a replica that has gone without a word.
const SETTINGS: &str = "
    SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; SET jit = off;
    SET default_transaction_isolation = 'read committed'; SET TimeZone = 'UTC';
    SET statement_timeout = '15s'; SET idle_in_transaction_session_timeout = '5s';
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;
    SELECT set_config(name, 'lz4', false) FROM pg_settings
    WHERE name = 'default_toast_compression' AND 'lz4' = ANY (enumvals);
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

/// Only vital calls may take the last connections of the pool: this many, or half of a small pool.
const VITAL_CONNECTIONS: u32 = 10;

/// An idle connection that takes longer to answer is dead, and the pool tries another.
const PING_TIMEOUT: Duration = Duration::from_secs(1);

/// The database, for as long as it is the one that was opened.
///
/// A failover or a restore can lose the last commits, while this replica still remembers them: cursors,
/// leases, cached rows and writes that it is retrying. So a store never talks to another server, or to
/// another run of the same one. It fails from then on, and `serve` starts afresh with a new store.
#[derive(Clone)]
pub struct Store {
    pub(in crate::store) pool: PgPool,
    idle_limit: Arc<IdleLimit>,
    /// The connections that tenants take in turn. `None` for a [vital](Self::vital) store.
    turns: Option<Arc<Budget>>,
    pub(in crate::store) session: Arc<Session>,
    pub(in crate::store) charset: Charset,
    pub(in crate::store) vault: Option<Arc<crate::tenant::vault::Vault>>,
}

/// What all the connections of one store share.
pub(in crate::store) struct Session {
    identity: Identity,
    /// The host through which new connections are made.
    route: Mutex<Server>,
    replaced: CancellationToken,
    /// A write has failed for a fault of the disk, and no trial has succeeded since.
    pub cannot_write: AtomicBool,
    pub opened_events: OpenedEvents,
}

impl Session {
    /// Ends the session if `found` is not the server that it began with.
    pub fn recognises(&self, found: &Identity) -> bool {
        if *found != self.identity {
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
        let charset = Charset::of(&server.identity.encoding);
        let session = Arc::new(Session {
            identity: server.identity.clone(),
            route: server.into(),
            replaced: CancellationToken::new(),
            cannot_write: false.into(),
            opened_events: OpenedEvents::new(),
        });
        let checked = session.clone();
        let pool = PgPoolOptions::new()
            .max_connections(settings.max_open)
            .max_lifetime(Some(settings.max_lifetime).filter(|lifetime| !lifetime.is_zero()))
            .acquire_timeout(database.connect_timeout)
            .test_before_acquire(false)
            .before_acquire(|connection, meta| {
                Box::pin(async move {
                    if meta.idle_for > FRESH_FOR {
                        let ping = timeout(PING_TIMEOUT, sqlx::Connection::ping(connection));
                        ping.await.map_err(|elapsed| sqlx::Error::Io(elapsed.into()))??;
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
                    sqlx::Executor::execute(connection, SETTINGS).await.map(drop)
                })
            })
            .connect_lazy_with(options);

        let shared = settings.max_open - VITAL_CONNECTIONS.min(settings.max_open / 2);
        let turns = Some(Budget::new(shared as usize));
        Ok(Self { pool, idle_limit: IdleLimit::new(settings.max_idle), turns, session, charset, vault: None })
    }

    /// The same store, for the few tasks that every tenant depends on: storing events, recording outcomes and
    /// keeping the lease. Its calls wait for no turn, so no number of requests can starve them.
    pub fn vital(&self) -> Self {
        Self { turns: None, ..self.clone() }
    }

    /// Ends this store, because its connections have died without a word. Calls that wait on one would
    /// otherwise each take until their timeout.
    pub fn abandon(&self) {
        self.session.replaced.cancel();
    }

    /// Makes new connections through this host from now on, if it leads to the same server. Two hosts may, as
    /// when each is a proxy.
    pub fn reroute(&self, server: Server) {
        if self.session.recognises(&server.identity) {
            self.pool.set_connect_options(server.options.clone());
            *self.session.route.lock() = server;
        }
    }

    /// Fires when the database is found to be another than the one that was opened, or the store is abandoned.
    pub fn replaced(&self) -> &CancellationToken {
        &self.session.replaced
    }

    pub fn is_read_only(&self) -> bool {
        self.session.identity.is_read_only
    }

    pub(in crate::store) async fn connect(&self) -> Result<Connection> {
        // This future is tens of kilobytes. Unboxed, it would be part of every future that may use the store.
        let connection = Box::pin(async {
            let turn = match &self.turns {
                Some(turns) => {
                    let (tenant, longest) = (acting::current(), self.pool.options().get_acquire_timeout());
                    let turn = timeout(longest, turns.take(&tenant, Class::Prompt, 1)).await;
                    Some(turn.map_err(|_| sqlx::Error::PoolTimedOut)?)
                }
                None => None,
            };
            Connection::acquire(&self.pool, self.idle_limit.clone(), turn).await
        });
        Ok(self.replaced().run_until_cancelled(connection).await.ok_or(Error::Replaced)??)
    }

    /// Put the connection back in `cached` once the call has succeeded.
    pub(in crate::store) async fn connect_cached(&self, cached: &mut CachedConnection) -> Result<Connection> {
        match cached.take() {
            Some(connection) => Ok(connection),
            None => self.connect().await,
        }
    }

    /// Runs one statement in a transaction of its own, and returns how many rows it changed.
    pub(in crate::store) async fn execute(&self, query: Query<'_, Postgres, PgArguments>) -> Result<u64> {
        Ok(query.execute(&mut *self.connect().await?).await?.rows_affected())
    }

    pub fn pool_state(&self) -> PoolState {
        let max = self.pool.options().get_max_connections();
        PoolState { open: self.pool.size(), idle: self.pool.num_idle(), max }
    }

    pub async fn close(&self) {
        self.pool.close().await;
    }
}

//! A connection that is borrowed from the pool, and the rules for giving it back.

use std::{
    ops::{Deref, DerefMut},
    time::{Duration, Instant},
};

use sqlx::{PgConnection, PgPool, Postgres, pool::PoolConnection};

/// A connection that was held for this long may have stopped answering, so it is not reused.
const SUSPECT_AFTER: Duration = Duration::from_millis(1500);

/// After this, a cached connection goes back, so that even a pool of one serves everybody.
const CACHED_FOR: Duration = Duration::from_millis(100);

pub(super) struct Connection {
    inner: Option<PoolConnection<Postgres>>,
    pool: PgPool,
    max_idle: usize,
    since: Instant,
}

impl Connection {
    pub async fn acquire(pool: &PgPool, max_idle: usize) -> sqlx::Result<Self> {
        Ok(Self { inner: Some(pool.acquire().await?), pool: pool.clone(), max_idle, since: Instant::now() })
    }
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
        // Otherwise each connection of the pool would keep room for the largest batch that it has seen.
        sqlx::Connection::shrink_buffers(&mut *connection);
        if self.since.elapsed() > SUSPECT_AFTER {
            // Returning it would wait for an answer, and hold its place in the pool meanwhile.
            drop(connection.detach());
        } else if self.pool.num_idle() >= self.max_idle {
            connection.close_on_drop();
        }
    }
}

/// A connection that a busy caller keeps from one call to the next. That spares the pool's round trip, and
/// keeps one server process warm. A call that fails or is cancelled never puts it back.
#[derive(Default)]
pub struct CachedConnection(Option<Connection>);

impl CachedConnection {
    pub(super) fn take(&mut self) -> Option<Connection> {
        self.0.take()
    }

    pub(super) fn put(&mut self, connection: Connection) {
        self.0 = Some(connection).filter(|connection| connection.since.elapsed() < CACHED_FOR);
    }
}

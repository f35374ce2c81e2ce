//! A connection that is borrowed from the pool, and the rules for giving it back.

use std::{
    ops::{Deref, DerefMut},
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use sqlx::{PgConnection, PgPool, Postgres, pool::PoolConnection};
use tokio::time::timeout;

use crate::tenant::share::Share;

/// A connection that one call has held for this long may have stopped answering, so it is not reused.
const SUSPECT_AFTER: Duration = Duration::from_millis(1500);

/// Postgres may have restarted while a connection lay idle for longer than this, so the pool tries it first.
pub(in crate::store) const FRESH_FOR: Duration = Duration::from_millis(250);

/// After this, a cached connection goes back, so that the pool can end it when its lifetime is over.
const CACHED_FOR: Duration = Duration::from_secs(10);

/// How long the pool may have more idle connections than its limit.
const SURPLUS_FOR: Duration = Duration::from_secs(1);

/// Decides when the pool has too many idle connections. Work comes in bursts, and a new connection costs
/// Postgres a process and a plan for each statement, so only a surplus that lasts is closed.
pub(in crate::store) struct IdleLimit {
    most: usize,
    last_had_room: Mutex<Instant>,
}

impl IdleLimit {
    pub fn new(most: usize) -> Arc<Self> {
        Arc::new(Self { most, last_had_room: Instant::now().into() })
    }

    /// Whether a connection that comes back to `idle` others may stay open.
    fn keeps_another(&self, idle: usize, now: Instant) -> bool {
        let mut last_had_room = self.last_had_room.lock();
        if idle < self.most {
            *last_had_room = now;
        }
        now < *last_had_room + SURPLUS_FOR
    }
}

pub(in crate::store) struct Connection {
    inner: Option<PoolConnection<Postgres>>,
    pool: PgPool,
    idle_limit: Arc<IdleLimit>,
    acquired: Instant,
    /// When a call last began or ended with it.
    used: Instant,
    /// Its place among the connections that are not vital.
    _turn: Option<Share>,
}

impl Connection {
    pub async fn acquire(
        pool: &PgPool,
        idle_limit: Arc<IdleLimit>,
        turn: Option<Share>,
    ) -> sqlx::Result<Self> {
        let (inner, now) = (Some(pool.acquire().await?), Instant::now());
        Ok(Self { inner, pool: pool.clone(), idle_limit, acquired: now, used: now, _turn: turn })
    }

    /// Notes that a call with it has just ended.
    pub fn touch(&mut self) {
        self.used = Instant::now();
    }

    pub fn held_for(&self) -> Duration {
        self.acquired.elapsed()
    }

    fn may_be_waited_for(&self) -> bool {
        self.pool.num_idle() == 0 && self.pool.size() >= self.pool.options().get_max_connections()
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
        if self.used.elapsed() > SUSPECT_AFTER {
            // Returning it would wait for an answer, and hold its place in the pool meanwhile.
            drop(connection.detach());
        } else if !self.idle_limit.keeps_another(self.pool.num_idle(), Instant::now()) {
            connection.close_on_drop();
        }
    }
}

/// A connection that a busy caller keeps from one call to the next. A call that fails or is cancelled never
/// puts it back.
///
/// The pool hands out its connections in turn, and opens new ones in a burst of other work. Each would have to
/// plan the caller's statement, which takes far longer than running it.
#[derive(Default)]
pub struct CachedConnection(Option<Connection>);

impl CachedConnection {
    pub(in crate::store) fn take(&mut self) -> Option<Connection> {
        let mut connection = self.0.take()?;
        connection.touch();
        Some(connection)
    }

    pub(in crate::store) fn put(&mut self, mut connection: Connection) {
        connection.touch();
        self.0 = Some(connection).filter(|it| it.held_for() < CACHED_FOR && !it.may_be_waited_for());
    }
}

/// The cached connections of a caller that makes several calls at once.
#[derive(Default)]
pub struct CachedConnections(Vec<CachedConnection>);

impl CachedConnections {
    /// The one that was used last. Those that have not been needed for a while go back to the pool.
    pub fn take(&mut self) -> CachedConnection {
        self.0.retain(|cached| cached.0.as_ref().is_some_and(|it| it.used.elapsed() < FRESH_FOR));
        self.0.pop().unwrap_or_default()
    }

    pub fn put(&mut self, cached: CachedConnection) {
        self.0.push(cached);
    }

    /// Waits for `other`, and gives the connections back if that takes long.
    pub async fn idle_during<T>(&mut self, other: impl Future<Output = T>) -> T {
        let mut other = pin!(other);
        if let Ok(done) = timeout(FRESH_FOR, &mut other).await {
            return done;
        }
        self.0.clear();
        other.await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_surplus_that_lasts_is_closed() {
        let (limit, start) = (IdleLimit::new(4), Instant::now());
        let keeps = |(ms, idle)| limit.keeps_another(idle, start + Duration::from_millis(ms));
        let bursts = [(5000, 0), (5100, 9), (5900, 3), (6800, 9)];
        assert_eq!(bursts.map(keeps), [true; 4]);
        assert_eq!([(7000, 9), (7001, 4), (7002, 3)].map(keeps), [false, false, true]);
    }
}

//! The connections that wait for a next request, within a bound on their number and on their time.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use crate::memory;

/// A receiver may close a connection sooner. A request that meets that is sent again on a new one.
const IDLE_TIMEOUT: Duration = Duration::from_secs(85);
const CLOSE_EVERY: Duration = Duration::from_secs(5);

/// Requests may share a connection only if they have the same key.
pub type Key = [u8; 32];

pub struct Pool<C> {
    most: usize,
    idle: Mutex<Idle<C>>,
}

struct Idle<C> {
    /// Each connection gets the next number when it becomes idle.
    last_number: u64,
    by_key: BTreeMap<(Key, u64), C>,
    by_age: BTreeMap<u64, Entry>,
    weight: usize,
}

struct Entry {
    key: Key,
    since: Instant,
    weight: usize,
}

impl<C> Idle<C> {
    fn remove(&mut self, number: u64) -> Option<C> {
        let Entry { key, weight, .. } = self.by_age.remove(&number)?;
        self.weight -= weight;
        self.by_key.remove(&(key, number))
    }

    /// Returns the connections, so that the caller can close them once it has let go of the lock.
    fn remove_oldest_while(&mut self, must_go: impl Fn(&Self, &Entry) -> bool) -> Vec<C> {
        let mut removed = Vec::new();
        while let Some((&number, _)) = self.by_age.first_key_value().filter(|(_, old)| must_go(self, old)) {
            removed.extend(self.remove(number));
        }
        removed
    }
}

impl<C: Send + 'static> Pool<C> {
    /// Starts a task that closes old connections, and all when memory is short, for as long as the pool lives.
    pub fn start(most: usize) -> Arc<Self> {
        let idle = Idle { last_number: 0, by_key: BTreeMap::new(), by_age: BTreeMap::new(), weight: 0 };
        let pool = Arc::new(Self { most, idle: Mutex::new(idle) });
        let alive = Arc::downgrade(&pool);
        tokio::spawn(async move {
            let mut is_short = false;
            while let Some(pool) = alive.upgrade() {
                let old = pool
                    .idle
                    .lock()
                    .remove_oldest_while(|_, old| is_short || old.since.elapsed() > IDLE_TIMEOUT);
                drop((old, pool));
                is_short = timeout(CLOSE_EVERY, memory::shortage()).await.is_ok();
            }
        });
        pool
    }

    /// The one that was used last, so that a receiver's spare connections grow old.
    pub fn take(&self, key: Key) -> Option<C> {
        let mut idle = self.idle.lock();
        let (&(_, number), _) = idle.by_key.range((key, 0)..=(key, u64::MAX)).next_back()?;
        idle.remove(number)
    }

    /// The connection takes the room of `weight` ordinary ones. The oldest are closed to make that room.
    pub fn put(&self, key: Key, connection: C, weight: usize) {
        let (mut idle, weight) = (self.idle.lock(), weight.min(self.most));
        let number = idle.last_number + 1;
        (idle.last_number, idle.weight) = (number, idle.weight + weight);
        idle.by_key.insert((key, number), connection);
        idle.by_age.insert(number, Entry { key, since: Instant::now(), weight });
        let oldest = idle.remove_oldest_while(|idle, _| idle.weight > self.most);
        drop(idle);
        drop(oldest);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_newest_of_a_key_is_reused_and_the_oldest_of_all_make_room() {
        let (pool, [a, b]) = (Pool::start(5), [[1; 32], [2; 32]]);
        for (key, name, weight) in [(a, "a1", 1), (b, "b1", 1), (a, "a2", 1), (a, "a3", 1), (b, "b2", 3)] {
            pool.put(key, name, weight);
        }
        assert_eq!(
            [a, a, a, b, b].map(|key| pool.take(key)),
            [Some("a3"), Some("a2"), None, Some("b2"), None]
        );
        assert_eq!(pool.idle.lock().weight, 0);
    }
}

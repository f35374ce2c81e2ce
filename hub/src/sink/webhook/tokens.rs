//! The access tokens that a replica holds, by grant.

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, AtomicU64},
    },
    time::Duration,
};

use http::HeaderValue;
use moka::sync::Cache;
use tokio::{sync::Mutex, time::Instant};

use super::pool::Key;
use crate::memory;

const MAX_GRANTS: u64 = 10_000;

/// No token is kept for longer, whatever its server says. One with no stated life is kept this long, or until it is refused.
pub const LONGEST_LIFE: Duration = Duration::from_secs(24 * 3600);

pub struct Token {
    pub authorization: HeaderValue,
    pub good_until: Instant,
    /// See [`Shared::round`].
    pub round: u64,
}

impl Token {
    pub fn text(&self) -> &str {
        self.authorization.to_str().unwrap_or_default().trim_start_matches("Bearer ")
    }
}

/// What the subscriptions with one grant share.
#[derive(Default)]
pub struct Shared {
    /// The last fetch, and when it ended. Whoever fetches holds the lock.
    pub latest: Arc<Mutex<Option<(Instant, Fetched)>>>,
    /// Goes up to drop the token. One that was asked for in an earlier round is not used again.
    pub round: AtomicU64,
    /// The highest revision of those subscriptions.
    pub revision: AtomicI64,
}

pub type Fetched = Result<Arc<Token>, String>;

/// They outlive a lane, unless memory is short.
pub struct Tokens(Arc<Cache<Key, Arc<Shared>>>);

impl Tokens {
    pub fn new() -> Self {
        let tokens = Arc::new(Cache::builder().max_capacity(MAX_GRANTS).time_to_idle(LONGEST_LIFE).build());
        let alive = Arc::downgrade(&tokens);
        tokio::spawn(async move {
            while let ((), Some(tokens)) = (memory::shortage().await, alive.upgrade()) {
                tokens.invalidate_all();
                tokens.run_pending_tasks();
            }
        });
        Self(tokens)
    }

    pub fn of_grant(&self, key: Key) -> Arc<Shared> {
        self.0.get_with(key, Arc::default)
    }
}

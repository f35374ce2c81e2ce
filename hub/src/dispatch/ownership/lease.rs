//! This replica's lease: one row that it keeps renewing. It owns its lanes only while that row exists.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use crate::store::{Store, bounded};

const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(200);

pub struct Lease {
    pub replica: Uuid,
    length: Duration,
    valid_until: Mutex<Instant>,
    draining: AtomicBool,
}

impl Lease {
    /// Waits until Postgres has registered the replica under a new name.
    pub async fn acquire(store: &Store, length: Duration) -> Self {
        loop {
            let (replica, asked) = (Uuid::new_v4(), Instant::now());
            match bounded(store.register_replica(replica, length)).await {
                Ok(()) => {
                    let valid_until = Mutex::new(asked + length);
                    return Self { replica, length, valid_until, draining: false.into() };
                }
                Err(error) => tracing::warn!(%error, "could not take a lease; trying again"),
            }
            sleep(length / 3).await;
        }
    }

    /// The lease is counted from before its renewal was sent, so it lapses here before it does in Postgres.
    pub fn is_valid(&self, now: Instant) -> bool {
        now < *self.valid_until.lock()
    }

    /// Tells the other replicas to pass no lanes to this one.
    pub fn drain(&self) {
        self.draining.store(true, Relaxed);
    }

    /// Returns only once the others have given this replica up, and may have taken its lanes.
    pub async fn keep(&self, store: &Store) {
        let mut pause = self.length / 4;
        loop {
            sleep(pause).await;
            let asked = Instant::now();
            let renewal = store.renew_replica(self.replica, self.length, self.draining.load(Relaxed));
            pause = match tokio::time::timeout(self.length / 2, renewal).await {
                Ok(Ok(false)) => return,
                Ok(Ok(true)) => {
                    *self.valid_until.lock() = asked + self.length;
                    self.length / 4
                }
                _ => PAUSE_AFTER_ERROR,
            };
        }
    }
}

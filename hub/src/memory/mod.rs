//! Keeps the process within `MEMORY_LIMIT_BYTES`, whatever its clients, receivers and plugins do.
//!
//! Each holder has a budget of its own, but under the worst input the budgets add up to more than the limit. So
//! [`watch`] measures what the process really takes. Past a line below the limit, memory is *short*: nothing new is
//! admitted, and what can be done again later is dropped. Work that takes much memory at once is a [`Step`].
//!
//! There is one of all this for the process, as there is one allocator. Until [`watch`] is called nothing is short.

mod shedding;
mod step;
mod watcher;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::sync::Notify;

pub use self::{
    shedding::unless_shed,
    step::Step,
    watcher::{count_child, shortages, watch},
};

/// What a client or a subscription's owner is told.
pub const SHORT: &str = "this replica is short of memory for the moment";

/// The bytes from the latest measure to the line, or 0 past it.
static ROOM: AtomicUsize = AtomicUsize::new(usize::MAX);
static ALLOWANCE: AtomicUsize = AtomicUsize::new(0);
/// Wakes its waiters after each measure that is past the line, and `RELIEF` after the first that is not.
static SHORTAGE: Notify = Notify::const_new();
static RELIEF: Notify = Notify::const_new();

pub fn is_short() -> bool {
    ROOM.load(Relaxed) == 0
}

/// Returns when memory is next found to be short.
pub async fn shortage() {
    SHORTAGE.notified().await;
}

/// Waits while memory is short.
pub async fn room() {
    while is_short() {
        let relief = RELIEF.notified();
        if is_short() {
            relief.await;
        }
    }
}

/// Raises the line by what the subscriptions take, since they cannot be dropped.
pub fn allow_for_subscriptions(bytes: usize) {
    ALLOWANCE.store(bytes, Relaxed);
}

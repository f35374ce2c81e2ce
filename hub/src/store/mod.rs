//! All SQL. Each file adds the methods of one subject to [`Store`]. The migrations explain the tables.
//!
//! Statements look up `delivery_attempts` once for each outcome, and `OFFSET 0` keeps it so. Its index is on
//! (lane, outcome, sequence): with `outcome = ANY`, a plan made in an empty week walks all of a lane's attempts.

pub mod api_keys;
mod bulk;
pub mod catalog;
mod connection;
pub mod data_keys;
pub mod dead_letters;
pub mod deliveries;
mod duplicates;
pub mod erasures;
mod error;
pub mod health;
mod holds;
pub mod idempotency;
pub mod inbox;
mod jobs;
mod leases;
pub mod listed_tenants;
mod locks;
mod log;
pub mod notices;
mod notify;
pub mod offsets;
pub mod partitions;
pub mod plugins;
pub mod polls;
mod pool;
mod portals;
mod probe;
pub mod producers;
mod progress;
mod pruning;
pub mod pull;
pub mod readers;
pub mod records;
pub mod rejected;
pub mod replays;
pub mod resend;
pub mod retention;
pub mod schema;
pub mod search;
pub mod selections;
pub mod server;
pub mod sign_ins;
pub mod stored;
mod subject_index;
pub mod subscriptions;
pub mod tenants;
mod text;
mod tunnel;
pub mod validators;
pub mod wakeups;

use bulk::{Bulk, CHUNK, column, delete_chunk};
pub use connection::CachedConnection;
pub use error::{Error, Result, bounded, until_ok};
pub use jobs::{Job, JobRow, ReadLimit, RetryPage, goes_alone};
pub use leases::{Busy, Checkpoint, Claim, Idle, Replica};
pub use log::{LogPage, LogRead};
pub use notify::Watermark;
pub use pool::{PoolState, Store};
pub use progress::{
    Attempt, BreakerState, Fence, Outcome, Progress, Retry, RetryChange, Wait, Write, without_plugin_message,
};
pub use wakeups::{HandOver, Mailbox};

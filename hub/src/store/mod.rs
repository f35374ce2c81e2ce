//! All SQL. Each file adds the methods of one subject to [`Store`]. The migrations explain the tables.

pub mod access;
pub mod accounts;
pub mod catalog;
pub mod events;
pub mod history;
pub mod lanes;
pub mod postgres;

use self::postgres::bulk::{Bulk, CHUNK, column, delete_chunk};
pub use self::{
    accounts::audit::{COMMAND, Entry, HUB},
    lanes::{
        attempt::{Attempt, Outcome, readable_part, without_plugin_message},
        jobs::{Job, JobRow, ReadLimit, RetryPage, goes_alone},
        leases::{Busy, Checkpoint, Claim, Idle, Replica},
        log_reads::{LogPage, LogRead},
        notify::Watermark,
        write::{BreakerState, Fence, Probe, Progress, Retry, RetryChange, Timing, Wait, Write},
    },
    postgres::{
        connection::{CachedConnection, CachedConnections},
        error::{Error, Result, bounded, until_ok},
        pool::{PoolState, Store},
        probe::Witness,
    },
};

//! What a window asks its lane to do in Postgres, and what it is told afterwards.

use crate::store::{LogPage, Progress, ReadLimit, RetryPage};

/// A lane's log is its rows of `delivery_jobs`. A read of the retries leaves out the jobs that are `buffered`.
/// `MakeRetriesDue` carries the value of `Policy::retry_generation` that asked for it.
/// `BringRetriesForward` follows the end of an outage.
pub enum StoreCall {
    Record(Progress),
    MakeRetriesDue(i64),
    BringRetriesForward,
    ReadRetries { buffered: Vec<i64>, limit: ReadLimit },
    ReadLog { after: i64, limit: ReadLimit },
}

pub enum StoreResult {
    Recorded,
    RetriesMadeDue(i64),
    RetriesBroughtForward,
    Retries(RetryPage),
    Log(LogPage),
}

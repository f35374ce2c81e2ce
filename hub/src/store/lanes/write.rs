//! What a lane gives the store to record.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{
    store::{Attempt, JobRow, Outcome},
    subscription::LaneId,
};

/// The right to write for a lane, until someone else claims it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, sqlx::FromRow)]
pub struct Fence {
    pub lane: LaneId,
    pub epoch: i64,
}

/// A row of `delivery_retries`.
#[derive(Clone, Debug)]
pub struct Retry {
    pub job: JobRow,
    /// `None` parks it behind an earlier job of its subject.
    pub delay: Option<Duration>,
    pub spent: u32,
    pub tried: bool,
    /// Why it could not even be tried.
    pub hold: Option<String>,
}

/// A job's subject, and its new row or `None` to delete it.
pub type RetryChange = (Option<i64>, Option<Retry>);

/// What is stored of a lane's breaker, for its next owner.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BreakerState {
    /// The lane's `reset_generation` that this state belongs to.
    pub reset_generation: i64,
    /// Send failures in a row.
    pub failures: u32,
    /// The first few distinct jobs among them.
    pub jobs: Vec<i64>,
    pub open: bool,
    pub probes: u32,
}

/// A time in which a lane sends nothing.
#[derive(Clone, Debug)]
pub struct Wait {
    pub length: Duration,
    /// The wait ends early if the lane's `reset_generation` moves on from this.
    pub reset_generation: i64,
    pub reason: Option<String>,
}

/// What a lane has done since its last write.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    pub cursor: i64,
    pub attempts: Vec<(JobRow, Outcome, Attempt)>,
    /// By sequence.
    pub retries: BTreeMap<i64, RetryChange>,
    pub breaker: BreakerState,
    /// One that has begun since the last write.
    pub wait: Option<Wait>,
}

/// A lane's `serial`th write of its epoch. Repeating it changes nothing.
pub struct Write {
    pub fence: Fence,
    pub serial: i64,
    pub progress: Progress,
}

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
    pub timing: Timing,
}

/// What a job's last attempt means for trying it before it is due: as a probe, or because the sink is back.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timing {
    /// It may be tried early once this long has passed. `None` unless its send failed.
    pub not_before: Option<Duration>,
    /// The attempt was early, so the job is due no sooner than its schedule had it.
    pub was_early: bool,
    /// The sink itself refused it, so it makes a poor probe.
    pub was_answered: bool,
}

/// A job's subject, and its new row or `None` to delete it.
pub type RetryChange = (Option<i64>, Option<Retry>);

/// What is stored of a lane's breaker, for its next owner.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BreakerState {
    /// The lane's `reset_generation` that this state belongs to.
    pub reset_generation: i64,
    /// Send failures in a row.
    pub failures: u32,
    /// The first few distinct jobs among them.
    pub jobs: Vec<i64>,
    pub open: bool,
    /// The sink could not be reached, and nothing has succeeded since.
    pub is_down: bool,
    /// The probes that have failed since the last success.
    pub probes: u32,
    /// A success has ended an outage, so the jobs that wait for a retry are to be brought forward.
    pub is_back: bool,
}

/// Asks that one of a lane's owed jobs be due in time to find out whether its sink is back.
#[derive(Clone, Copy, Debug)]
pub struct Probe {
    pub within: Duration,
    /// Only the lane's first owed job may be sent.
    pub is_serial: bool,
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
    pub probe: Option<Probe>,
}

/// A lane's `serial`th write of its epoch. Repeating it changes nothing.
pub struct Write {
    pub fence: Fence,
    pub serial: i64,
    pub progress: Progress,
}

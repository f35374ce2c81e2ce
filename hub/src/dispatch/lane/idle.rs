//! How long a lane with nothing to do keeps its owner.
//!
//! A job for a lane that is kept goes straight from ingest to the sink. One for a released lane first needs
//! a claim and a load. A kept lane makes no query, so it costs only memory.

use std::time::Duration;

use tokio::{sync::OwnedSemaphorePermit, time::Instant};

use super::attempt::Pipeline;
use crate::{dispatch::shared::Shared, store::Claim};

/// How long a lane is kept if it may not send or is not worth keeping, and if it finds no room among the idle lanes.
const BRIEFLY: Duration = Duration::from_secs(5);
const WITHOUT_ROOM: Duration = Duration::from_millis(500);

/// About what an idle lane takes, beside its subscription's document.
const LANE_BYTES: usize = 6 << 10;

/// A parsed document takes up to about this many times the size of its text.
const DOCUMENT_GROWTH: usize = 4;

pub struct Idleness {
    since: Option<Instant>,
    /// It has sent something, and has no lapses. A lane gets a lapse whenever its owner dies, and loses them
    /// only by an attempt or a release. So an idle one with lapses must not stay for the next crash.
    is_worth_keeping: bool,
    memory: Option<OwnedSemaphorePermit>,
}

impl Idleness {
    pub fn new(claim: &Claim) -> Self {
        Self { since: None, is_worth_keeping: claim.is_healthy && claim.lapses == 0, memory: None }
    }

    pub fn note_attempt(&mut self) {
        self.is_worth_keeping = true;
    }

    /// Returns whether the lane has just become idle.
    pub fn note(&mut self, is_idle: bool, shared: &Shared, pipeline: &Pipeline, now: Instant) -> bool {
        let has_become_idle = is_idle && self.since.is_none();
        if !is_idle {
            (self.since, self.memory) = (None, None);
        } else if has_become_idle {
            let bytes = LANE_BYTES + DOCUMENT_GROWTH * pipeline.document_bytes;
            let memory = || shared.idle_bytes.clone().try_acquire_many_owned(bytes as u32).ok();
            (self.since, self.memory) = (Some(now), self.is_worth_keeping.then(memory).flatten());
        }
        has_become_idle
    }

    /// Whether it is idle, and has room among the idle lanes.
    pub fn is_kept(&self) -> bool {
        self.memory.is_some()
    }

    pub fn give_up_room(&mut self) {
        self.memory = None;
    }

    /// `None` while the lane has work. A lane that `is_stopped` may be better off on another replica.
    pub fn release_at(&self, shared: &Shared, is_stopped: bool) -> Option<Instant> {
        let longest = shared.parts.config.dispatch.keep_idle;
        let kept_for = match self.memory {
            Some(_) if !is_stopped => longest,
            None if self.is_worth_keeping => WITHOUT_ROOM,
            _ => BRIEFLY,
        };
        Some(self.since? + kept_for.min(longest))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_lanes_task_takes_at_most_half_of_what_an_idle_lane_counts_for() {
        fn size_of_result<A, B, C, D, E, R>(_: fn(A, B, C, D, E) -> R) -> usize {
            size_of::<R>()
        }
        let bytes = size_of_result(crate::dispatch::lane::run);
        assert!(bytes <= super::LANE_BYTES / 2, "{bytes} bytes");
    }
}

//! Asks Postgres which lanes are busy, to find the work that wake-ups missed.
//!
//! A full sweep reads every lane that has work or an owner, which is costly once they are thousands. So the
//! more it finds, the longer until the next. The sweeps in between find only retries that have
//! fallen due and lanes that have changed hands. New jobs and changed subscriptions rely on their wake-ups.

use std::time::Duration;

use tokio::time::Instant;
use uuid::Uuid;

use crate::{
    store::{self, Busy, Replica, Store},
    subscription::LaneId,
};

/// Each lane that a full sweep finds puts the next one off by this much, up to the longest pause.
const PAUSE_PER_LANE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(20);

/// A change is dated when its transaction starts, so a sweep looks this much further back than the last one.
const OVERLAP: Duration = Duration::from_millis(500);

pub struct Sweep {
    /// The other replicas that take lanes.
    pub others: Vec<Uuid>,
    pub busy: Vec<Busy>,
    /// The lanes that [`Sweeper::look_again`] asked for. Those that are not in `busy` have no owner.
    pub in_doubt: Vec<LaneId>,
    /// `busy` leaves out no lane.
    pub is_full: bool,
}

pub struct Sweeper {
    me: Uuid,
    replicas: Vec<Replica>,
    last: Instant,
    next_full: Instant,
    /// The next sweep reads these too.
    in_doubt: Vec<LaneId>,
}

impl Sweeper {
    pub fn new(me: Uuid) -> Self {
        Self {
            me,
            replicas: Vec::new(),
            last: Instant::now(),
            next_full: Instant::now(),
            in_doubt: Vec::new(),
        }
    }

    /// For a lane whose wake-up may have reached nobody.
    pub fn look_again(&mut self, lane: LaneId) {
        self.in_doubt.push(lane);
    }

    pub fn make_next_full(&mut self) {
        self.next_full = Instant::now();
    }

    pub async fn sweep(&mut self, store: &Store) -> store::Result<Sweep> {
        let (started, in_doubt) = (Instant::now(), std::mem::take(&mut self.in_doubt));
        let replicas = store.live_replicas(self.me).await?;
        // Lanes change hands when a replica comes or goes, and a dead one leaves no mark on its lanes.
        let is_full = self.next_full <= started
            || replicas != self.replicas
            || replicas.iter().any(|replica| replica.draining);
        let busy = match is_full {
            true => store.busy_lanes().await?,
            false => store.newly_busy_lanes(self.last.elapsed() + OVERLAP, &in_doubt).await?,
        };
        if is_full {
            self.next_full = started + LONGEST_PAUSE.min(PAUSE_PER_LANE * busy.len() as u32);
        }
        let others = replicas.iter().filter(|replica| replica.id != self.me && !replica.draining);
        let others = others.map(|replica| replica.id).collect();
        (self.replicas, self.last) = (replicas, started);
        Ok(Sweep { others, busy, in_doubt, is_full })
    }
}

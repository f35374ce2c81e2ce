//! A lane's decisions: what to send, read and record next. No I/O and no clock.
//!
//! The lane does one [`Step`] against Postgres at a time. So whenever a read is made, each job is
//! either in hand or as Postgres shows it, and the read cannot race with the lane's own writes.

mod buffer;
mod reading;
mod recording;
mod sending;

use std::time::Duration;

use tokio::time::Instant;

use self::buffer::{Buffer, Stage};
use super::breaker::Breaker;
use crate::{
    store::{
        jobs::ReadLimit,
        progress::{BreakerState, Progress, Wait},
    },
    subscription::{Delivery, Ordering},
};

/// How long a few subjects may fill the window before their jobs are parked to let others in.
const CLOG: Duration = Duration::from_millis(500);

#[derive(Clone, Default)]
pub struct Policy {
    pub delivery: Delivery,
    pub active: bool,
    pub retry_requests: i64,
    pub resets: i64,
}

#[derive(Debug)]
pub enum Step {
    Record(Progress),
    /// Make every retry due, for this value of the subscription's `retry_requests`.
    MakeRetriesDue(i64),
    ReadRetries {
        buffered: Vec<i64>,
        limit: ReadLimit,
    },
    ReadLog {
        after: i64,
        limit: ReadLimit,
    },
}

/// What comes back with a send's result.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    pub sequence: i64,
    probe: bool,
    retry_requests: i64,
    resets: i64,
}

/// What is known of the lane's rows in `delivery_retries`.
#[derive(Clone, Copy, PartialEq)]
enum Owed {
    Unknown,
    Nothing,
    /// `next` is when the first that is not in hand falls due.
    Some {
        next: Option<Instant>,
    },
}

pub struct Window {
    policy: Policy,
    breaker: Breaker,
    /// Nothing is sent before this moment, for as long as the policy has this value of `resets`.
    wait: Option<(Instant, i64)>,
    buffer: Buffer,
    /// Every job through `read` is in hand or dealt with. No job after `seen` was ever read.
    read: i64,
    seen: i64,
    tail: i64,
    owed: Owed,
    retry_requests_done: i64,
    job_size: usize,
    /// The read under way, if any, was asked for on the strength of jobs that have since been let go.
    rewound: bool,
    probing: bool,
    clogged_since: Option<Instant>,
    /// Reads take turns with writes, and retries with the log, so that none starves.
    just_recorded: bool,
    just_read_owed: bool,
    pending: Progress,
    pending_jobs: Vec<i64>,
    flush_at: Option<Instant>,
    recording: Vec<i64>,
    recording_rows: bool,
    cursor: i64,
    random: fastrand::Rng,
}

impl Window {
    /// It does nothing until it has a policy. `tail` must have been read after the claim.
    pub fn new(
        cursor: i64,
        tail: i64,
        retry_requests_done: i64,
        breaker: BreakerState,
        seed: u64,
        now: Instant,
    ) -> Self {
        Self {
            policy: Policy { retry_requests: retry_requests_done, ..Policy::default() },
            breaker: Breaker::new(breaker, now),
            wait: None,
            buffer: Buffer::default(),
            read: cursor,
            seen: tail,
            tail,
            owed: Owed::Unknown,
            retry_requests_done,
            job_size: 4096,
            rewound: false,
            probing: false,
            clogged_since: None,
            just_recorded: false,
            just_read_owed: false,
            pending: Progress::default(),
            pending_jobs: Vec::new(),
            flush_at: None,
            recording: Vec::new(),
            recording_rows: false,
            cursor,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    /// Goes on with a wait that an earlier owner began.
    pub fn with_wait(self, wait: Option<Wait>, now: Instant) -> Self {
        Self { wait: wait.map(|wait| (now + wait.length, wait.resets)), ..self }
    }

    /// Call it between steps.
    pub fn set_policy(&mut self, policy: Policy) {
        self.rewind();
        self.breaker.follow(policy.resets);
        if policy.delivery.ordering != self.ordering() {
            self.buffer.set_ordering(policy.delivery.ordering);
        }
        self.policy = policy;
    }

    /// Starts no more sends and no more reads.
    pub fn halt(&mut self) {
        self.policy.active = false;
        self.rewind();
    }

    fn waits_until(&self, now: Instant) -> Option<Instant> {
        self.wait
            .filter(|(until, resets)| now < *until && *resets == self.policy.resets)
            .map(|(until, _)| until)
    }

    /// Whether nothing at all may be sent now, not even by an attempt that has started.
    pub fn is_stopped(&self, now: Instant) -> bool {
        !self.policy.active || self.waits_until(now).is_some()
    }

    pub fn ordering(&self) -> Ordering {
        self.policy.delivery.ordering
    }

    pub fn tail(&self) -> i64 {
        self.tail
    }

    pub fn sending(&self) -> usize {
        self.buffer.sending()
    }

    pub fn bytes(&self) -> usize {
        self.buffer.bytes()
    }

    pub fn is_breaker_open(&self) -> bool {
        self.breaker.is_open()
    }

    pub fn raise_tail(&mut self, tail: i64) {
        self.tail = self.tail.max(tail);
    }

    /// Lets go of the jobs that only wait. They are read again when they can be sent.
    fn rewind(&mut self) {
        let waiting = self.buffer.iter().filter(|(_, held)| held.stage == Stage::Waiting);
        for (sequence, has_row) in
            waiting.map(|(sequence, held)| (sequence, held.has_row)).collect::<Vec<_>>()
        {
            self.buffer.remove(sequence);
            if !has_row {
                self.read = self.read.min(sequence - 1);
            }
        }
        (self.owed, self.rewound) = (Owed::Unknown, true);
    }

    /// The next thing to do in Postgres. `room` is how many more bytes the lane may hold; a lane
    /// that holds none may always take one job, if it has any room.
    pub fn next_step(&mut self, room: usize, now: Instant) -> Option<Step> {
        let has_space = self.free_places() * 2 >= self.capacity()
            && (room >= self.job_size || (room > 0 && self.buffer.bytes() == 0));
        let wants_to_read = self.wants_to_read(now);

        let is_clogged = self.ordering() == Ordering::Subject
            && wants_to_read
            && !has_space
            && (self.buffer.sending() as u64) < self.policy.delivery.max_in_flight;
        self.clogged_since = is_clogged.then(|| self.clogged_since.unwrap_or(now));
        if self.clogged_since.is_some_and(|since| since + CLOG <= now) && !self.buffer.has_ready() {
            self.clogged_since = None;
            self.unclog(now);
        }

        let must_wake = self.retry_requests_done != self.policy.retry_requests;
        let can_read = wants_to_read && has_space;
        let is_due = self.flush_at.is_some_and(|at| at <= now || must_wake || !self.policy.active);
        self.just_recorded = is_due && !(can_read && self.just_recorded);
        if self.just_recorded {
            Some(self.record())
        } else if must_wake && self.policy.active {
            Some(Step::MakeRetriesDue(self.policy.retry_requests))
        } else {
            can_read.then(|| self.read(room, now))
        }
    }

    /// When the passing of time alone next gives the lane something to do.
    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        let times = [
            self.flush_at,
            self.next_retry(now),
            self.breaker.next_probe(),
            self.clogged_since.map(|at| at + CLOG),
        ];
        times.into_iter().flatten().filter(|time| *time > now).min()
    }

    /// When the lane's wait ends, or else when its first retry falls due.
    pub fn next_retry(&self, now: Instant) -> Option<Instant> {
        let due = match self.owed {
            Owed::Some { next } => next,
            Owed::Unknown | Owed::Nothing => None,
        };
        self.waits_until(now).or(due).filter(|_| self.policy.active)
    }

    /// Whether, between steps, all is recorded and nothing is left to do before [`Self::next_retry`].
    pub fn is_idle(&self, now: Instant) -> bool {
        let has_no_work = self.is_stopped(now) || (self.is_taking(now) && !self.wants_to_read(now));
        self.buffer.len() == 0 && self.flush_at.is_none() && has_no_work
    }
}

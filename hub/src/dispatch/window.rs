//! A lane's decisions: what to send, read and record next. No I/O and no clock.
//!
//! The lane does one [`Step`] against Postgres at a time. So whenever a read is made, each job is
//! either in hand or as Postgres shows it, and the read cannot race with the lane's own writes.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    breaker::Breaker,
    hand::{Hand, Stage},
    retry::{Next, Verdict, decide},
};
use crate::{
    store::{
        jobs::{Allowance, Job, LogPage, OwedPage},
        progress::{Attempt, BreakerState, Outcome, Progress, Retry},
    },
    subscription::{Delivery, Ordering},
};

/// Outcomes that nothing waits for are gathered for this long, or up to this many, per write.
const LINGER: Duration = Duration::from_millis(50);
const LINGER_JOBS: usize = 1024;

/// Jobs that may wait in memory, beyond twice `max_in_flight`; and all that a lane may hold.
const READ_AHEAD: usize = 512;
const MOST_HELD: usize = 8192;
const READ_BYTES: usize = 4 << 20;

/// How long a few subjects may fill the window before their jobs are parked to let others in.
const CLOG: Duration = Duration::from_millis(500);

#[derive(Clone, Default)]
pub struct Policy {
    pub delivery: Delivery,
    pub active: bool,
    pub wakes: i64,
    pub resets: i64,
}

#[derive(Debug)]
pub enum Step {
    Record(Progress),
    /// Make every retry due, for this value of the subscription's `wakes`.
    Wake(i64),
    ReadOwed {
        in_hand: Vec<i64>,
        allowance: Allowance,
    },
    ReadLog {
        after: i64,
        allowance: Allowance,
    },
}

/// What comes back with a send's result.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    pub sequence: i64,
    probe: bool,
    wakes: i64,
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
    hand: Hand,
    /// Every job through `read` is in hand or dealt with. No job after `seen` was ever read.
    read: i64,
    seen: i64,
    tail: i64,
    owed: Owed,
    woken: i64,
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
    pub fn new(cursor: i64, tail: i64, woken: i64, breaker: BreakerState, seed: u64, now: Instant) -> Self {
        Self {
            policy: Policy { wakes: woken, ..Policy::default() },
            breaker: Breaker::new(breaker, now),
            hand: Hand::default(),
            read: cursor,
            seen: tail,
            tail,
            owed: Owed::Unknown,
            woken,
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

    /// Call it between steps.
    pub fn set_policy(&mut self, policy: Policy) {
        self.rewind();
        self.breaker.follow(policy.resets);
        if policy.delivery.ordering != self.ordering() {
            self.hand.set_ordering(policy.delivery.ordering);
        }
        self.policy = policy;
    }

    /// Starts no more sends and no more reads.
    pub fn halt(&mut self) {
        self.policy.active = false;
        self.rewind();
    }

    pub fn ordering(&self) -> Ordering {
        self.policy.delivery.ordering
    }

    pub fn tail(&self) -> i64 {
        self.tail
    }

    pub fn sending(&self) -> usize {
        self.hand.sending()
    }

    pub fn bytes(&self) -> usize {
        self.hand.bytes()
    }

    pub fn is_breaker_open(&self) -> bool {
        self.breaker.is_open()
    }

    pub fn raise_tail(&mut self, tail: i64) {
        self.tail = self.tail.max(tail);
    }

    /// Lets go of the jobs that only wait. They are read again when they can be sent.
    fn rewind(&mut self) {
        let waiting = self.hand.iter().filter(|(_, held)| held.stage == Stage::Waiting);
        for (sequence, has_row) in
            waiting.map(|(sequence, held)| (sequence, held.has_row)).collect::<Vec<_>>()
        {
            self.hand.remove(sequence);
            if !has_row {
                self.read = self.read.min(sequence - 1);
            }
        }
        (self.owed, self.rewound) = (Owed::Unknown, true);
    }

    // Sending.

    pub fn can_send(&self, now: Instant) -> bool {
        self.policy.active
            && self.hand.has_ready()
            && (self.hand.sending() as u64) < self.policy.delivery.max_in_flight
            && self.breaker.next_probe().is_none_or(|probe| probe <= now && !self.probing)
    }

    pub fn next_send(&mut self, now: Instant) -> Option<(Ticket, Job)> {
        let job = self.can_send(now).then(|| self.hand.start())??.clone();
        let probe = self.breaker.is_open();
        self.probing |= probe;
        Some((Ticket { sequence: job.at.sequence, probe, wakes: self.policy.wakes }, job))
    }

    pub fn finish(
        &mut self,
        ticket: Ticket,
        mut verdict: Verdict,
        attempt: Attempt,
        now: Instant,
    ) -> Option<Outcome> {
        let Ticket { sequence, probe, wakes } = ticket;
        self.probing &= !probe;
        // A failure under settings that have since changed says nothing about the new ones.
        let outdated = wakes != self.policy.wakes;
        let was_open = self.breaker.is_open();
        match verdict {
            Verdict::Delivered => self.breaker.succeeded(),
            Verdict::Refused { .. } | Verdict::Gone | Verdict::Unfit if outdated => {
                verdict = Verdict::Refused { retry_after: None }
            }
            Verdict::Refused { .. } => self.breaker.failed(sequence, probe, now),
            Verdict::Gone => self.halt(),
            _ => {}
        }
        if self.breaker.is_open() && !was_open {
            self.rewind();
        }

        let job = &mut self.hand.get_mut(sequence)?.job;
        job.tried = true;
        let at = job.at;
        let schedule = &self.policy.delivery.retry_schedule;
        let is_free = outdated || (probe && verdict != Verdict::Faulted);
        let outcome = match decide(verdict, schedule, job.spent, is_free, self.random.f64()) {
            Next::Settle(outcome) => {
                self.conclude(sequence, None, now);
                outcome
            }
            Next::Retry { delay, spent } => {
                job.spent = spent;
                self.conclude(sequence, Some(Some(delay)), now);
                Outcome::Retry
            }
        };
        self.pending.attempts.push((at, outcome, attempt));
        Some(outcome)
    }

    /// Puts a job in the next write: settled, or owed after a delay, or owed and parked.
    fn conclude(&mut self, sequence: i64, owed: Option<Option<Duration>>, now: Instant) {
        self.change_row(sequence, owed);
        self.hand.advance(sequence, Stage::Recording { stays_owed: owed.is_some() });
        self.pending_jobs.push(sequence);
        let awaited = self.ordering() != Ordering::None || self.policy.delivery.max_in_flight == 1;
        let flush_at = if awaited || self.pending_jobs.len() >= LINGER_JOBS { now } else { now + LINGER };
        self.flush_at = Some(self.flush_at.map_or(flush_at, |earlier| earlier.min(flush_at)));
    }

    fn change_row(&mut self, sequence: i64, owed: Option<Option<Duration>>) {
        let Some(held) = self.hand.get_mut(sequence).filter(|held| held.has_row || owed.is_some()) else {
            return;
        };
        let job = &held.job;
        let retry = owed.map(|delay| Retry { job: job.at, delay, spent: job.spent, tried: job.tried });
        self.pending.retries.insert(sequence, (job.subject(), retry));
        held.has_row = true;
    }

    fn park_followers(&mut self, sequence: i64, now: Instant) {
        for follower in self.hand.followers(sequence) {
            self.conclude(follower, Some(None), now);
        }
    }

    /// Moves every job that waits behind another to Postgres. The one in front needs a row too, or
    /// a new owner would take the first parked job for the first of its subject.
    fn unclog(&mut self, now: Instant) {
        for head in self.hand.heads() {
            if self.hand.followers(head).is_empty() {
                continue;
            }
            if self.hand.get_mut(head).is_some_and(|held| held.stage == Stage::Sending && !held.has_row) {
                self.change_row(head, Some(Some(Duration::ZERO)));
            }
            self.park_followers(head, now);
        }
    }

    // Reading.

    fn capacity(&self) -> usize {
        match self.breaker.is_open() {
            true => 1,
            false => READ_AHEAD.max(2 * self.policy.delivery.max_in_flight as usize),
        }
    }

    fn free_places(&self) -> usize {
        self.capacity().saturating_sub(self.hand.waiting()).min(MOST_HELD.saturating_sub(self.hand.len()))
    }

    /// Whether the lane may take more jobs at all. An open breaker takes one, when a probe is due.
    fn is_taking(&self, now: Instant) -> bool {
        self.policy.active
            && self.woken == self.policy.wakes
            && self.breaker.next_probe().is_none_or(|probe| probe <= now && !self.probing)
    }

    fn wants_owed(&self, now: Instant) -> bool {
        let is_due = match self.owed {
            Owed::Unknown => true,
            Owed::Nothing => false,
            Owed::Some { next } => next.is_some_and(|next| next <= now),
        };
        is_due && (self.ordering() != Ordering::All || self.hand.len() == 0)
    }

    fn wants_log(&self) -> bool {
        self.read < self.tail && (self.ordering() != Ordering::All || self.owed == Owed::Nothing)
    }

    pub fn wants_to_read(&self, now: Instant) -> bool {
        self.is_taking(now) && (self.wants_owed(now) || self.wants_log())
    }

    /// Takes jobs straight from ingest, for as long as that is sure to equal reading them. Not during a read.
    pub fn offer(&mut self, jobs: Vec<Job>, mut room: usize, now: Instant) {
        let may_be_blocked = self.ordering() != Ordering::None && self.owed != Owed::Nothing;
        if !self.is_taking(now) || self.breaker.is_open() || may_be_blocked {
            return;
        }
        for job in jobs {
            let (sequence, size) = (job.at.sequence, job.at.size as usize);
            if sequence == self.read + 1 && sequence > self.seen && size <= room && self.free_places() > 0 {
                (self.read, self.seen, self.job_size) = (sequence, sequence, size);
                self.raise_tail(sequence);
                room -= size;
                self.hand.add(job, false);
            }
        }
    }

    /// The next thing to do in Postgres. `room` is how many more bytes the lane may hold; a lane
    /// that holds none may always take one job, if it has any room.
    pub fn next_step(&mut self, room: usize, now: Instant) -> Option<Step> {
        let has_space = self.free_places() * 2 >= self.capacity()
            && (room >= self.job_size || (room > 0 && self.hand.bytes() == 0));
        let wants_to_read = self.wants_to_read(now);

        let is_clogged = self.ordering() == Ordering::Subject
            && wants_to_read
            && !has_space
            && (self.hand.sending() as u64) < self.policy.delivery.max_in_flight;
        self.clogged_since = is_clogged.then(|| self.clogged_since.unwrap_or(now));
        if self.clogged_since.is_some_and(|since| since + CLOG <= now) && !self.hand.has_ready() {
            self.clogged_since = None;
            self.unclog(now);
        }

        let must_wake = self.woken != self.policy.wakes;
        let can_read = wants_to_read && has_space;
        let is_due = self.flush_at.is_some_and(|at| at <= now || must_wake || !self.policy.active);
        self.just_recorded = is_due && !(can_read && self.just_recorded);
        if self.just_recorded {
            Some(self.record())
        } else if must_wake && self.policy.active {
            Some(Step::Wake(self.policy.wakes))
        } else {
            can_read.then(|| self.read(room, now))
        }
    }

    fn read(&mut self, room: usize, now: Instant) -> Step {
        self.rewound = false;
        let allow = |jobs: usize| Allowance {
            jobs,
            bytes: (jobs * self.job_size).min(room).min(READ_BYTES).max(self.job_size),
        };
        let log_first = self.wants_log() && (self.just_read_owed || self.breaker.state().probes % 2 == 1);
        self.just_read_owed = self.wants_owed(now) && !log_first;
        if self.just_read_owed {
            let in_hand =
                self.hand.iter().filter(|(_, held)| held.has_row).map(|(sequence, _)| sequence).collect();
            // Half, so that retries leave room for new events.
            Step::ReadOwed { in_hand, allowance: allow(self.free_places().div_ceil(2)) }
        } else {
            let jobs = self.free_places().min((self.tail - self.read) as usize);
            Step::ReadLog { after: self.read, allowance: allow(jobs) }
        }
    }

    pub fn log_was_read(&mut self, page: LogPage, now: Instant) {
        self.raise_tail(page.tail);
        self.note_size(page.largest);
        if self.rewound {
            return;
        }
        (self.read, self.seen) = (page.upto, self.seen.max(page.upto));
        for job in page.jobs {
            let (sequence, blocked) = (job.at.sequence, job.blocked);
            if self.hand.add(job, false) && blocked {
                self.conclude(sequence, Some(None), now);
            }
        }
        // Jobs that others dealt with are passed without an outcome, but the cursor must follow.
        if self.safe_cursor() > self.cursor {
            self.flush_at.get_or_insert(now + LINGER);
        }
    }

    pub fn owed_was_read(&mut self, page: OwedPage, now: Instant) {
        self.note_size(page.largest);
        if self.rewound {
            return;
        }
        for job in page.jobs {
            self.hand.add(job, true);
        }
        self.owed = match page.next.is_some() || self.hand.iter().any(|(_, held)| held.has_row) {
            true => Owed::Some { next: page.next.map(|wait| now + wait) },
            false => Owed::Nothing,
        };
    }

    fn note_size(&mut self, largest: usize) {
        if largest > 0 {
            self.job_size = largest;
        }
    }

    pub fn was_woken(&mut self, wakes: i64) {
        (self.woken, self.owed) = (wakes, Owed::Unknown);
    }

    // Recording.

    fn safe_cursor(&self) -> i64 {
        let mut held = self.hand.iter();
        let open = held.find(|(_, held)| !held.has_row && !matches!(held.stage, Stage::Recording { .. }));
        open.map_or(self.read, |(sequence, _)| self.read.min(sequence - 1))
    }

    fn record(&mut self) -> Step {
        self.cursor = self.safe_cursor();
        self.flush_at = None;
        self.recording = std::mem::take(&mut self.pending_jobs);
        self.recording_rows = !self.pending.retries.is_empty();
        let (cursor, breaker) = (self.cursor, self.breaker.state().clone());
        Step::Record(Progress { cursor, breaker, ..std::mem::take(&mut self.pending) })
    }

    pub fn was_recorded(&mut self, now: Instant) {
        if self.recording_rows {
            self.owed = Owed::Unknown;
        }
        for sequence in std::mem::take(&mut self.recording) {
            if self
                .hand
                .get_mut(sequence)
                .is_some_and(|held| held.stage == Stage::Recording { stays_owed: true })
            {
                match self.ordering() {
                    Ordering::None => {}
                    Ordering::Subject => self.park_followers(sequence, now),
                    Ordering::All => self.rewind(),
                }
            }
            self.hand.remove(sequence);
        }
    }

    // Waiting.

    /// When the passing of time alone next gives the lane something to do.
    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        let times = [
            self.flush_at,
            self.next_retry(),
            self.breaker.next_probe(),
            self.clogged_since.map(|at| at + CLOG),
        ];
        times.into_iter().flatten().filter(|time| *time > now).min()
    }

    pub fn next_retry(&self) -> Option<Instant> {
        match self.owed {
            Owed::Some { next } if self.policy.active => next,
            _ => None,
        }
    }

    /// Whether, between steps, all is recorded and nothing is left to do before [`Self::next_retry`].
    pub fn is_idle(&self, now: Instant) -> bool {
        let has_no_work = !self.policy.active || (self.is_taking(now) && !self.wants_to_read(now));
        self.hand.len() == 0 && self.flush_at.is_none() && has_no_work
    }
}

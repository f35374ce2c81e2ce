//! A lane's decisions: what to send, read and record next. It has no I/O and no clock.
//!
//! [`Reads`] brings a job into the [`Buffer`], the [`SendGate`] lets its attempt start, and [`Writes`] records
//! how that ended. The job leaves the buffer when that write has committed.
//!
//! The lane makes one [`StoreCall`] at a time. So during a read each job is either in the buffer or as
//! Postgres shows it, and the read cannot race with the lane's own writes.

mod breaker;
mod buffer;
mod call;
mod gate;
mod reads;
mod writes;

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

pub use self::{
    breaker::FAILURES,
    call::{StoreCall, StoreResult},
    gate::{Policy, Ticket},
};
use self::{
    buffer::{Buffer, Disposition},
    gate::SendGate,
    reads::Reads,
    writes::Writes,
};
use super::retry::{Next, Verdict, decide};
use crate::{
    store::{Attempt, Checkpoint, Job, LogPage, Outcome, Probe, Progress},
    subscription::Ordering,
};

/// How long a few subjects may fill the buffer before their jobs are parked to let others in.
const CLOGGED_FOR: Duration = Duration::from_millis(500);

/// The jobs that one commit lets go end at about the same time. Their outcomes wait this long for each other, or
/// the subjects would take turns at the lane's one write, each at a part of the rate.
const GATHER: Duration = Duration::from_millis(2);

pub struct Window {
    gate: SendGate,
    buffer: Buffer,
    reads: Reads,
    writes: Writes,
    /// Since when the buffer has been too full for a read, and the reads' position then.
    clogged_since: Option<(Instant, i64)>,
    /// Reads take turns with writes, so that neither starves.
    just_recorded: bool,
    /// When the last write committed, and how many attempts were in flight then.
    last_commit: Option<(Instant, usize)>,
    /// A write has said that the sink is back, and the retries are yet to be brought forward.
    must_bring_forward: bool,
    jitter: fastrand::Rng,
}

impl Window {
    /// It does nothing until it has a policy. `tail` must have been read after the claim. Windows with one
    /// `origin` write at the same moments.
    pub fn new(saved: &Checkpoint, tail: i64, seed: u64, origin: Instant, now: Instant) -> Self {
        let mut gate = SendGate::new(saved, now);
        let mut writes = Writes::new(saved.cursor, origin);
        // The job that was to be the next probe may have expired since.
        if gate.breaker().wants_probe_at().is_some() {
            writes.ask();
        }
        Self {
            must_bring_forward: gate.take_return(),
            last_commit: None,
            gate,
            buffer: Buffer::default(),
            reads: Reads::new(saved, tail),
            writes,
            clogged_since: None,
            just_recorded: false,
            jitter: fastrand::Rng::with_seed(seed),
        }
    }

    /// Call it between store calls.
    pub fn set_policy(&mut self, policy: Policy) {
        self.reads.rewind(&mut self.buffer);
        self.buffer.set_ordering(policy.delivery.ordering);
        self.gate.set_policy(policy);
        if self.gate.breaker().state().is_back {
            self.writes.ask();
        }
    }

    /// See [`Reads::start_clear`].
    pub fn start_clear(&mut self) {
        self.reads.start_clear();
    }

    /// Starts no more attempts and no more reads.
    pub fn halt(&mut self) {
        self.gate.halt();
        self.reads.rewind(&mut self.buffer);
    }

    /// The memory of the buffered events, and of the outcomes that are not committed yet.
    pub fn bytes(&self) -> usize {
        self.buffer.bytes() + self.writes.bytes()
    }

    pub fn shrink(&mut self) {
        self.buffer.shrink();
    }

    pub fn gate(&self) -> &SendGate {
        &self.gate
    }

    pub fn buffer(&self) -> &Buffer {
        &self.buffer
    }

    pub fn tail(&self) -> i64 {
        self.reads.tail()
    }

    /// How many times over the jobs that the lane knows of would fill all that it may have in flight.
    pub fn rounds_of_work(&self) -> f32 {
        let Policy { delivery, batch, .. } = self.gate.policy();
        let requests = if delivery.ordering == Ordering::All { 1 } else { delivery.max_in_flight };
        let jobs = self.buffer.jobs() as i64 + self.reads.tail() - self.reads.position();
        jobs as f32 / (requests * batch.map_or(1, |batch| batch.max_events)) as f32
    }

    pub fn raise_tail(&mut self, tail: i64) {
        self.reads.raise_tail(tail);
    }

    /// Takes what it can of the jobs that ingest has committed, and leaves those that only lack room. Do not call it
    /// during a read.
    pub fn offer(&mut self, jobs: &mut VecDeque<Job>, room: usize, now: Instant) {
        self.reads.offer(&self.gate, &mut self.buffer, jobs, room, now);
    }

    pub fn wants_to_read(&self, now: Instant) -> bool {
        self.reads.is_wanted(&self.gate, &self.buffer, now)
    }

    fn is_below_max_in_flight(&self) -> bool {
        (self.buffer.in_flight() as u64) < self.gate.policy().delivery.max_in_flight
    }

    pub fn can_start(&self, now: Instant) -> bool {
        self.gate.allows_attempt(now) && self.buffer.has_ready() && self.is_below_max_in_flight()
    }

    pub fn start_attempt(&mut self, now: Instant) -> Option<(Ticket, Job)> {
        let (job, queue) = self.can_start(now).then(|| self.buffer.start())??;
        Some((self.gate.start_attempt(&job, queue), job))
    }

    /// Starts the attempts that go in one batch with the one just started. A probe goes alone. A batch's
    /// attempts must be ended in order, with no store call in between.
    pub fn fill_batch(&mut self, first: i64) -> Vec<(Ticket, Job)> {
        let limits = self.gate.policy().batch.filter(|_| !self.gate.breaker().is_open());
        let jobs = limits.map_or_else(Vec::new, |limits| self.buffer.fill_batch(first, limits));
        jobs.into_iter().map(|(job, queue)| (self.gate.start_attempt(&job, queue), job)).collect()
    }

    /// Puts the attempt in the next write. Returns `None` if it does not count as an attempt.
    pub fn end_attempt(
        &mut self,
        ticket: Ticket,
        verdict: Verdict,
        attempt: Attempt,
        now: Instant,
    ) -> Option<Outcome> {
        let effect = self.gate.end_attempt(ticket, verdict, &attempt, now);
        if let Some(wait) = effect.new_wait {
            self.writes.add_wait(wait);
        }
        if effect.stops_lane {
            self.reads.rewind(&mut self.buffer);
        }
        // No wait outlasts `expires_after`, or the job would hold up those behind it for nothing.
        let made_at = self.buffer.job_mut(ticket.sequence).map(|job| job.row.made_at());
        let time_left =
            made_at.and_then(|made_at| self.gate.policy().delivery.time_left(made_at, attempt.at));
        let retry_in =
            |delay: Duration| Disposition::RetryIn(time_left.map_or(delay, |left| left.min(delay)));
        if let Some(delay) = verdict.uncounted() {
            self.conclude(ticket.sequence, retry_in(delay), now);
            self.writes.add_hold(ticket.sequence, attempt.error);
            return None;
        }

        let (job, schedule) =
            (self.buffer.job_mut(ticket.sequence)?, &self.gate.policy().delivery.retry_schedule);
        job.tried = true;
        let (outcome, disposition) =
            match decide(effect.verdict, schedule, job.spent, effect.is_free, self.jitter.f64()) {
                Next::Settle(outcome) => (outcome, Disposition::Settled),
                Next::Retry { delay, spent } => {
                    job.spent = spent;
                    (Outcome::Retry, retry_in(delay))
                }
            };
        self.writes.add_attempt(job.row, outcome, attempt);
        self.conclude(ticket.sequence, disposition, now);
        self.writes.add_timing(ticket.sequence, effect.timing);
        Some(outcome)
    }

    /// Puts a job that the lane is done with in the next write. `change_row` needs the event, which `conclude` drops.
    fn conclude(&mut self, sequence: i64, mut disposition: Disposition, now: Instant) {
        let delivery = &self.gate.policy().delivery;
        // Only the first owed job of a subject may have a due time, or a later one could be retried before it.
        let is_owed_in_order = disposition != Disposition::Settled && delivery.ordering == Ordering::Subject;
        if is_owed_in_order && self.buffer.is_batched_behind_owed(sequence) {
            disposition = Disposition::Parked;
        }
        let is_urgent = self.buffer.is_queued(sequence) || delivery.max_in_flight == 1;
        self.writes.change_row(&mut self.buffer, sequence, disposition);
        self.buffer.conclude(sequence, disposition);
        self.writes.add_job(sequence, is_urgent, now);
    }

    /// Leaves the jobs that wait behind this one to Postgres.
    fn park_followers(&mut self, sequence: i64, now: Instant) {
        self.buffer.drop_owed_followers(sequence);
        for follower in self.buffer.followers(sequence) {
            self.conclude(follower, Disposition::Parked, now);
        }
    }

    /// Parks every job that waits behind another. Those in flight need retry rows too, or a new owner
    /// would take the first parked job for the first of its subject.
    fn unclog(&mut self, now: Instant) {
        for head in self.buffer.heads_with_followers() {
            for sequence in self.buffer.in_flight_without_row(head) {
                let row =
                    if sequence == head { Disposition::RetryIn(Duration::ZERO) } else { Disposition::Parked };
                self.writes.change_row(&mut self.buffer, sequence, row);
            }
            self.park_followers(head, now);
        }
        self.reads.retry_rows_changed();
    }

    /// The next thing to do in Postgres. `room` is how many more bytes the lane may hold; a lane
    /// that holds none may always take one job, if it has any room.
    pub fn next_call(&mut self, room: usize, now: Instant) -> Option<StoreCall> {
        if self.must_bring_forward {
            return Some(StoreCall::BringRetriesForward);
        }
        let (wants_to_read, has_space) =
            (self.wants_to_read(now), self.reads.has_space(&self.gate, &self.buffer, room));
        let is_clogged = self.buffer.ordering() == Ordering::Subject
            && wants_to_read
            && !has_space
            && self.is_below_max_in_flight();
        // Jobs from ingest can keep the buffer full however fast it drains, so what it has taken counts too.
        let since =
            self.clogged_since.filter(|(_, position)| !self.reads.has_refilled_since(*position, &self.gate));
        self.clogged_since = is_clogged.then(|| since.unwrap_or((now, self.reads.position())));
        if self.clogged_since.is_some_and(|(since, _)| since + CLOGGED_FOR <= now) && !self.buffer.has_ready()
        {
            self.clogged_since = None;
            self.unclog(now);
        }

        let Policy { active, retry_generation, .. } = *self.gate.policy();
        let (can_read, must_make_due) =
            (wants_to_read && has_space, self.reads.must_make_retries_due(&self.gate));
        let should_record = self.write_due().is_some_and(|due| due <= now || must_make_due || !active);
        self.just_recorded = should_record && !(can_read && self.just_recorded);
        if self.just_recorded {
            Some(StoreCall::Record(self.start_write(now)))
        } else if must_make_due && active {
            Some(StoreCall::MakeRetriesDue(retry_generation))
        } else {
            can_read.then(|| self.reads.start(&self.gate, &self.buffer, room, now))
        }
    }

    fn write_due(&self) -> Option<Instant> {
        let gathering = self.last_commit.filter(|(_, in_flight)| self.buffer.in_flight() > *in_flight);
        self.writes.due().map(|due| gathering.map_or(due, |(committed, _)| due.max(committed + GATHER)))
    }

    fn start_write(&mut self, now: Instant) -> Progress {
        let breaker = self.gate.breaker().state().clone();
        let is_serial = self.buffer.ordering() == Ordering::All;
        let probe = self.gate.breaker().wants_probe_at().map(|at| Probe { within: at - now, is_serial });
        // That call comes right after this write, so it finds the row of every job that failed before the return.
        self.must_bring_forward = self.gate.take_return();
        self.writes.start(&self.buffer, self.reads.position(), breaker, probe)
    }

    pub fn call_ended(&mut self, result: StoreResult, now: Instant) {
        match result {
            StoreResult::Recorded => self.was_recorded(now),
            StoreResult::RetriesMadeDue(retry_generation) => {
                self.reads.retries_were_made_due(retry_generation)
            }
            StoreResult::RetriesBroughtForward => {
                self.must_bring_forward = false;
                self.reads.retry_rows_changed();
            }
            StoreResult::Retries(page) => self.reads.retries_were_read(&mut self.buffer, page, now),
            StoreResult::Log(page) => self.log_was_read(page, now),
        }
    }

    fn log_was_read(&mut self, page: LogPage, now: Instant) {
        let Some(jobs) = self.reads.log_was_read(page) else { return };
        for job in jobs {
            let (sequence, blocked) = (job.row.sequence, job.blocked);
            if self.buffer.add(job, false) && blocked {
                self.conclude(sequence, Disposition::Parked, now);
            }
        }
        self.writes.schedule_cursor(&self.buffer, self.reads.position(), now);
    }

    /// Drops the recorded jobs. If one is still owed, the jobs that must follow it go back to Postgres first.
    fn was_recorded(&mut self, now: Instant) {
        self.last_commit = Some((now, self.buffer.in_flight()));
        let (jobs, changed_rows) = self.writes.committed();
        if changed_rows {
            self.reads.retry_rows_changed();
        }
        for sequence in jobs {
            match (self.buffer.stays_owed(sequence), self.buffer.ordering()) {
                (false, _) | (true, Ordering::None) => {}
                (true, Ordering::Subject) => self.park_followers(sequence, now),
                (true, Ordering::All) => self.reads.rewind(&mut self.buffer),
            }
            self.buffer.remove(sequence);
        }
    }

    /// When the passing of time alone next gives the lane something to do.
    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        let unclog_at = self.clogged_since.map(|(since, _)| since + CLOGGED_FOR);
        let times = [self.write_due(), self.next_retry(now), self.gate.breaker().next_probe(), unclog_at];
        times.into_iter().flatten().filter(|time| *time > now).min()
    }

    /// When the lane's wait ends, or else when its first retry falls due.
    pub fn next_retry(&self, now: Instant) -> Option<Instant> {
        self.gate.waits_until(now).or(self.reads.next_retry()).filter(|_| self.gate.policy().active)
    }

    /// Whether, between store calls, all is recorded and nothing is left to do before [`Self::next_retry`].
    pub fn is_idle(&self, now: Instant) -> bool {
        let has_read_all = self.reads.is_allowed(&self.gate, now) && !self.wants_to_read(now);
        let is_recorded = self.buffer.is_empty() && self.writes.due().is_none() && !self.must_bring_forward;
        is_recorded && (self.gate.is_stopped(now) || has_read_all)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::{event::testing::event, store::JobRow};

    /// Has a lane with four subjects send 5,000 jobs from ingest, of which each round takes `round`. Returns how many
    /// reads it made and how many jobs it parked, until the first of either.
    fn reads_and_parked(round: Duration) -> (usize, usize) {
        let (mut now, event) = (Instant::now(), Arc::new(event(&[])));
        let saved = Checkpoint {
            cursor: 0,
            done_retry_generation: 0,
            breaker: None,
            wait_seconds: None,
            wait_generation: None,
        };
        let mut window = Window::new(&saved, 5000, 1, now, now);
        let mut policy = Policy { active: true, ..Policy::default() };
        (policy.delivery.ordering, policy.delivery.max_in_flight) = (Ordering::Subject, 32);
        window.set_policy(policy);
        window.start_clear();
        let row = |sequence| JobRow { sequence, size: 1000, ..JobRow::default() };
        let mut jobs =
            VecDeque::from_iter((1..=5000).map(|at| Job::new(row(at), Some(event.clone()), Some(at % 4))));

        while !window.is_idle(now) {
            window.offer(&mut jobs, 1 << 30, now);
            let sent = Vec::from_iter(std::iter::from_fn(|| window.start_attempt(now)));
            match window.next_call(1 << 30, now) {
                Some(StoreCall::Record(write)) if !write.retries.is_empty() => {
                    return (0, write.retries.len());
                }
                Some(StoreCall::Record(_)) => window.call_ended(StoreResult::Recorded, now),
                Some(_) => return (1, 0),
                None => {}
            }
            now += round;
            for (ticket, _) in sent {
                window.end_attempt(ticket, Verdict::DELIVERED, Attempt::default(), now);
            }
        }
        assert!(jobs.is_empty());
        (0, 0)
    }

    #[test]
    fn a_burst_from_ingest_is_never_read_and_is_parked_only_if_it_drains_slowly() {
        assert_eq!(reads_and_parked(Duration::from_millis(2)), (0, 0));
        assert!(reads_and_parked(Duration::from_millis(100)).1 > 400);
    }
}

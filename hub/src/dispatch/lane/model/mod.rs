//! A seeded model of one lane: the real [`Window`] against a model of its tables, a receiver that
//! fails or asks for a wait, ingest, retention, owners that crash and a tenant who changes things.

mod against_postgres;
mod tables;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use chrono::Days;
use tokio::time::Instant;

use self::tables::Tables;
use super::{
    retry::Verdict,
    window::{Policy, StoreCall, StoreResult, Ticket, Window},
};
use crate::{
    event::testing::event,
    sink::SendStatus::{Refused, Throttled},
    store::{Attempt, Job, JobRow, Outcome},
    subscription::{BatchLimits, Delivery, Ordering},
    time::duration::Span,
};

/// A store call is asked for, then takes effect, and only then is answered. A crash can come in between.
enum CallState {
    Asked(StoreCall),
    Done(StoreResult),
}

struct Started {
    ticket: Ticket,
    has_event: bool,
    reset_generation: i64,
}

struct Owner {
    window: Window,
    /// The jobs from ingest that the window has not taken yet.
    mail: VecDeque<Job>,
    call: Option<CallState>,
    /// Each is one job, or a batch.
    sends: Vec<Vec<Started>>,
    must_reload: bool,
    /// The waits that this owner must keep, as in [`Tables::wait`].
    waits: Vec<(Instant, i64)>,
}

#[derive(Default)]
struct Seen {
    takeovers: usize,
    breakers: usize,
    parked: usize,
    failed: usize,
    waits: usize,
    withdrawn: usize,
    expired: usize,
    batched: usize,
    early: usize,
    returns: usize,
}

struct World<'a> {
    random: fastrand::Rng,
    now: Instant,
    tables: Tables,
    policy: Policy,
    owner: Option<Owner>,
    /// From this job on, the ordering has not changed, so it is promised.
    ordered_from: i64,
    was_ordered_by_subject: bool,
    is_down: bool,
    /// The receiver refuses every job whose sequence is a multiple of this.
    poison: i64,
    received: BTreeSet<i64>,
    first_sent: BTreeMap<i64, Instant>,
    room: usize,
    seen: &'a mut Seen,
}

impl World<'_> {
    fn ingest(&mut self) {
        if self.random.u8(..10) == 0 {
            self.tables.week = self.tables.week + Days::new(7);
        }
        let first = self.tables.jobs.len();
        for _ in 0..self.random.usize(1..12) {
            let subject = ["", "hot", "hot", "hot", "a", "b", "c"][self.random.usize(..7)];
            let (sequence, week) = (self.tables.jobs.len() as i64 + 1, self.tables.week);
            let row = JobRow { sequence, week, size: self.random.i32(500..5000), ..JobRow::default() };
            let event = Arc::new(event(&[("subject", subject)]));
            self.tables.jobs.push(Job::new(row, Some(event.clone()), event.subject_hash()));
        }
        self.tables.ready |= self.policy.active;
        let Some(owner) = &mut self.owner else { return };
        owner.window.raise_tail(self.tables.jobs.len() as i64);
        if self.random.u8(..4) > 0 {
            owner.mail.extend(self.tables.jobs[first..].iter().cloned());
        }
    }

    fn change(&mut self, change: impl FnOnce(&mut Policy)) {
        change(&mut self.policy);
        self.policy.retry_generation += 1;
        self.tables.ready = true;
        self.owner.iter_mut().for_each(|owner| owner.must_reload = true);
    }

    fn disturb(&mut self) {
        match self.random.u8(..10) {
            0 | 1 => self.seen.takeovers += usize::from(self.owner.take().is_some()),
            2..=4 => self.is_down ^= true,
            5 => self.change(|policy| policy.active ^= true),
            6 => self.change(|policy| {
                (policy.active, policy.reset_generation) = (true, policy.reset_generation + 1)
            }),
            7 => self.change(|_renamed| {}),
            8 => {
                let is_unlucky = |_: &&i64| self.random.u8(..4) == 0;
                self.tables.dropped.extend(self.tables.retries.keys().filter(is_unlucky));
            }
            _ if self.random.u8(..4) == 0 => {
                let ordering = [Ordering::None, Ordering::Subject, Ordering::All][self.random.usize(..3)];
                self.change(|policy| policy.delivery.ordering = ordering);
                self.was_ordered_by_subject |= ordering == Ordering::Subject;
                self.ordered_from = self.tables.jobs.len() as i64 + 1;
            }
            _ => {}
        }
    }

    /// `batch` has the jobs that go before this one in the same request.
    fn check_order(&self, job: &Job, batch: &[Started]) {
        let sequence = job.row.sequence;
        assert!(!self.tables.settled.contains_key(&sequence), "job {sequence} was sent after it had settled");
        let must_precede = |earlier: &Job| match self.policy.delivery.ordering {
            Ordering::None => false,
            Ordering::Subject => job.subject.is_some() && earlier.subject == job.subject,
            Ordering::All => true,
        };
        let is_owed = |at: &i64| !self.tables.settled.contains_key(at) && !self.tables.dropped.contains(at);
        for earlier in (self.ordered_from..sequence).filter(is_owed) {
            let is_in_batch = batch.iter().any(|started| started.ticket.sequence == earlier);
            assert!(
                is_in_batch || !must_precede(self.tables.job(earlier)),
                "job {sequence} overtook job {earlier}"
            );
        }
    }

    /// One pass of `lane.rs`, and then one thing that it waits for. Returns whether anything happened.
    fn work(&mut self) -> bool {
        let (now, tables) = (self.now, &mut self.tables);
        let mut owner = match self.owner.take() {
            Some(owner) => owner,
            None if tables.ready || tables.wake_at.is_some_and(|at| at <= now) => {
                tables.wake_at = Some(now);
                let (tail, waits) = (tables.jobs.len() as i64, Vec::from_iter(tables.wait));
                let window = Window::new(&tables.checkpoint(now), tail, self.random.u64(..), now, now);
                Owner {
                    window,
                    mail: VecDeque::new(),
                    call: None,
                    sends: Vec::new(),
                    must_reload: true,
                    waits,
                }
            }
            None => return false,
        };
        if owner.must_reload && owner.call.is_none() {
            owner.window.set_policy(self.policy.clone());
            owner.must_reload = false;
        }
        if owner.call.is_none() {
            let room = self.room.saturating_sub(owner.window.buffer().bytes());
            owner.window.offer(&mut owner.mail, room, now);
        }
        while let Some((ticket, job)) =
            (!owner.must_reload).then(|| owner.window.start_attempt(now)).flatten()
        {
            assert!(self.policy.active, "a paused lane sent a job");
            let reset_generation = self.policy.reset_generation;
            assert!(
                owner.waits.iter().all(|wait| wait.0 <= now || wait.1 != reset_generation),
                "a waiting lane sent a job"
            );
            let mut batch = Vec::new();
            for (ticket, job) in [(ticket, job)].into_iter().chain(owner.window.fill_batch(ticket.sequence)) {
                self.check_order(&job, &batch);
                assert!(job.spent < 2 || batch.is_empty(), "a third attempt did not go alone");
                self.seen.early += usize::from(job.is_early);
                self.first_sent.entry(ticket.sequence).or_insert(now);
                batch.push(Started { ticket, has_event: job.event.is_some(), reset_generation });
            }
            assert!(batch.len() as u64 <= self.policy.batch.map_or(1, |limits| limits.max_events));
            self.seen.batched += batch.len() - 1;
            owner.sends.push(batch);
            assert!(owner.sends.len() as u64 <= self.policy.delivery.max_in_flight);
        }
        if owner.call.is_none() {
            let room = self.room.saturating_sub(owner.window.buffer().bytes());
            owner.call = owner.window.next_call(room, now).map(CallState::Asked);
        }
        if owner.call.is_none() && owner.window.is_idle(now) && self.random.u8(..4) == 0 {
            (self.tables.ready, self.tables.wake_at) = (false, owner.window.next_retry(now));
            return true;
        }

        let is_busy = owner.call.is_some() || !owner.sends.is_empty();
        if !owner.sends.is_empty() && (owner.call.is_none() || self.random.bool()) {
            // Either the whole batch is refused, or its jobs go one by one, as after halving.
            let (is_refused, mut stuck) = (self.is_down && self.random.bool(), BTreeSet::new());
            for mut send in owner.sends.swap_remove(self.random.usize(..owner.sends.len())) {
                let queue = send.ticket.queue;
                let verdict = match queue.is_some_and(|queue| stuck.contains(&queue)) {
                    _ if is_refused && send.has_event => Some(Verdict::Sink(Refused { retry_after: None })),
                    is_stuck => is_stuck.then_some(Verdict::Withdrawn),
                };
                send.ticket.shares_request = is_refused && !stuck.is_empty();
                if !self.finish(send, verdict, &mut owner) {
                    stuck.extend(queue);
                }
            }
        } else if let Some(call) = owner.call.take() {
            owner.call = self.progress(call, &mut owner.window);
        }
        self.owner = Some(owner);
        is_busy
    }

    /// Draws the verdict unless it is `given`. Returns whether later jobs of the same queue may be sent.
    fn finish(&mut self, send: Started, given: Option<Verdict>, owner: &mut Owner) -> bool {
        let Started { ticket, has_event, reset_generation } = send;
        let (now, sequence, wait) = (self.now, ticket.sequence, Duration::from_secs(self.random.u64(1..4)));
        let is_refused = self.is_down || sequence % self.poison == 0;
        let verdict = given.unwrap_or(match self.random.u8(..40) {
            _ if !has_event => Verdict::Expired,
            ..20 if owner.must_reload || owner.window.gate().is_stopped(now) => Verdict::Withdrawn,
            0 if self.is_down => Verdict::Postponed,
            1 | 2 if is_refused => Verdict::Sink(Throttled(wait)),
            _ if is_refused => Verdict::Sink(Refused { retry_after: self.random.bool().then_some(wait) }),
            _ => Verdict::DELIVERED,
        });
        match verdict {
            Verdict::DELIVERED => _ = self.received.insert(sequence),
            Verdict::Withdrawn => self.seen.withdrawn += 1,
            Verdict::Sink(Throttled(_)) => {
                owner.waits.push((now + wait, reset_generation));
                self.seen.waits += 1;
            }
            _ => {}
        }
        let was_open = owner.window.gate().breaker().is_open();
        let attempt = Attempt { status_code: self.random.bool().then_some(500), ..Attempt::default() };
        if owner.window.end_attempt(ticket, verdict, attempt, now) == Some(Outcome::Failed) {
            let schedule: Duration = self.policy.delivery.retry_schedule.iter().map(|delay| delay.0).sum();
            // A job that is parked after a failed batch waits for the job before it, and not for a delay of its own.
            let may_be_parked = self.policy.batch.is_some() && self.was_ordered_by_subject;
            assert!(
                may_be_parked || now - self.first_sent[&sequence] >= schedule,
                "job {sequence} lost a retry"
            );
        }
        self.seen.breakers += usize::from(!was_open && owner.window.gate().breaker().is_open());
        matches!(verdict, Verdict::DELIVERED | Verdict::Expired)
    }

    fn progress(&mut self, call: CallState, window: &mut Window) -> Option<CallState> {
        let (now, tables, ordering) = (self.now, &mut self.tables, window.buffer().ordering());
        let result = match call {
            CallState::Asked(StoreCall::Record(progress)) => {
                tables.record(progress, now);
                self.seen.parked += usize::from(tables.retries.values().any(|row| row.due.is_none()));
                StoreResult::Recorded
            }
            CallState::Asked(StoreCall::MakeRetriesDue(retry_generation)) => {
                tables.make_retries_due(ordering, retry_generation, now);
                StoreResult::RetriesMadeDue(retry_generation)
            }
            CallState::Asked(StoreCall::BringRetriesForward) => {
                tables.bring_retries_forward(now);
                self.seen.returns += 1;
                StoreResult::RetriesBroughtForward
            }
            CallState::Asked(StoreCall::ReadLog { after, limit }) => {
                StoreResult::Log(tables.read_log(ordering, after, limit))
            }
            CallState::Asked(StoreCall::ReadRetries { buffered, limit }) => {
                StoreResult::Retries(tables.read_retries(ordering, self.policy.batch, &buffered, limit, now))
            }
            CallState::Done(result) => {
                window.call_ended(result, now);
                return None;
            }
        };
        Some(CallState::Done(result))
    }

    /// With no more faults, time moves only to the deadlines that the lane itself names.
    fn settle(&mut self) {
        self.is_down = false;
        if !self.policy.active {
            self.change(|policy| policy.active = true);
        }
        let mut stuck_since = self.now;
        for _ in 0..200_000 {
            if self.work() {
                continue;
            }
            let is_idle = self.owner.as_ref().is_some_and(|owner| owner.window.is_idle(self.now));
            match self.owner.as_ref().map_or(self.tables.wake_at, |owner| owner.window.deadline(self.now)) {
                Some(deadline) => self.now = deadline,
                None if is_idle => {}
                None => return assert!(self.owner.is_none(), "the lane has work and waits for nothing"),
            }
            // Jobs that are always refused can keep the breaker open, if no other job may pass them.
            if self.tables.breaker.open && self.now - stuck_since > Duration::from_secs(6 * 3600) {
                let is_held_up = |at: i64| at % self.poison != 0 && !self.tables.settled.contains_key(&at);
                let holds_up_good_jobs = (1..=self.tables.jobs.len() as i64).any(is_held_up);
                assert!(!holds_up_good_jobs || self.policy.delivery.ordering != Ordering::None);
                self.change(|policy| policy.reset_generation += 1);
                stuck_since = self.now;
            }
        }
        panic!("the lane never came to rest");
    }
}

fn run(seed: u64, seen: &mut Seen) {
    let mut random = fastrand::Rng::with_seed(seed);
    let delivery = Delivery {
        ordering: [Ordering::None, Ordering::Subject, Ordering::Subject, Ordering::All][random.usize(..4)],
        max_in_flight: [1, 3, 32][random.usize(..3)],
        retry_schedule: vec![Span::seconds([1, 1, 30][random.usize(..3)]); random.usize(..6)],
        ..Delivery::default()
    };
    let batch = random.bool().then(|| BatchLimits { max_events: random.u64(2..30), max_bytes: 2000 });
    let mut world = World {
        was_ordered_by_subject: delivery.ordering == Ordering::Subject,
        now: Instant::now(),
        tables: Tables::default(),
        policy: Policy { delivery, batch, active: true, ..Policy::default() },
        owner: None,
        ordered_from: 1,
        is_down: false,
        poison: [2, 13, i64::MAX][random.usize(..3)],
        received: BTreeSet::new(),
        first_sent: BTreeMap::new(),
        room: [1, 20_000, 1 << 20][random.usize(..3)],
        random,
        seen,
    };
    for _ in 0..1500 {
        match world.random.u8(..100) {
            0 | 1 => world.ingest(),
            2 => world.disturb(),
            3..=12 => world.now += Duration::from_millis(world.random.u64(..700)),
            _ => _ = world.work(),
        }
    }
    world.settle();

    let tables = &world.tables;
    assert_eq!((tables.cursor, tables.retries.len()), (tables.jobs.len() as i64, 0), "jobs are left behind");
    for sequence in 1..=tables.cursor {
        match tables.settled[&sequence] {
            Outcome::Delivered => assert!(world.received.contains(&sequence), "job {sequence} never arrived"),
            Outcome::Failed => world.seen.failed += 1,
            Outcome::Expired if tables.dropped.contains(&sequence) => world.seen.expired += 1,
            outcome => panic!("job {sequence} ended as {outcome:?}"),
        }
    }
}

#[test]
fn no_job_is_lost_or_reordered() {
    let mut seen = Seen::default();
    for seed in 0..std::env::var("MODEL_SEEDS").map_or(300, |seeds| seeds.parse().unwrap()) {
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| run(seed, &mut seen)));
        assert!(outcome.is_ok(), "seed {seed}");
    }
    let Seen { takeovers, breakers, parked, failed, waits, withdrawn, expired, batched, early, returns } =
        seen;
    let counts = [takeovers, breakers, parked, failed, waits, withdrawn, expired, batched, early, returns];
    assert!(counts.iter().all(|count| *count > 20), "the runs were too tame: {counts:?}");
}

//! Runs one claimed lane: does what its [`Window`] decides, within its fair shares.
//!
//! The [`window`] decides which jobs to read and to send. [`in_flight`] takes each job's [`attempt`] through its
//! plugins and the rate limit, and hands slices of messages to the sink. The window turns each result into an
//! outcome, which [`lane_store`] has committed together with the cursor.

mod attempt;
mod batch;
mod idle;
mod in_flight;
mod lane_store;
pub(super) mod logging;
#[cfg(test)]
mod model;
mod pace;
mod quota;
mod rate;
pub(super) mod retry;
mod start;
mod window;

use std::{sync::Arc, time::Duration};

use futures_util::{
    FutureExt,
    future::{BoxFuture, OptionFuture},
};
use tokio::time::{Instant, sleep_until};

pub use self::start::Exit;
use self::{
    attempt::{Ended, Pipeline},
    idle::Idleness,
    in_flight::InFlight,
    lane_store::{LaneStore, Reply},
    logging::{LaneLog, cause},
    pace::Pace,
    quota::Quota,
    rate::RateLimiter,
    retry::Verdict,
    start::{Start, start},
    window::{Policy, StoreCall, StoreResult, Window},
};
use super::{
    documents::{Room, fits},
    first_load::FirstLoad,
    metrics::Level,
    ownership::lease::Lease,
    queries::Unreadable,
    shared::Shared,
};
use crate::{
    memory,
    store::{Claim, Idle, Watermark, lanes::subscriptions::Asked},
    subscription::{Status, Subscription},
    wakeups::{HandOver, Mailbox},
};

/// How often a lane that is held back looks again. One that holds nothing waits in a queue instead. One that holds
/// something is woken as its own attempts end, so this matters only while they hang.
const RECHECK: Duration = Duration::from_millis(250);

/// A lane with a rate limit starts only an eighth of a second's jobs at a time, so it looks more often.
const RATE_RECHECK: Duration = Duration::from_millis(50);

/// The lanes of a tenant that Tenant Manager does not list look again this often, because no wake-up comes if
/// Tenant Manager is turned off.
const SUSPENDED_RECHECK: Duration = Duration::from_secs(300);

/// A poisoned lane sends this many jobs one at a time, and is then claimed afresh.
const PROBATION: u32 = 100;

struct Lane {
    shared: Arc<Shared>,
    lease: Arc<Lease>,
    mailbox: Arc<Mailbox>,
    window: Window,
    pipeline: Arc<Pipeline>,
    /// Only for a large document.
    room: Option<Room>,
    /// The generation at which the pipeline was loaded, and the highest known. While they differ, nothing is sent.
    generation: i64,
    latest_generation: i64,
    /// The lane is poisoned: its last owners all died without recording anything, perhaps of one job. So this
    /// many more jobs go one at a time.
    probation: Option<u32>,
    /// The receiver answered 410 to this revision of the subscription, which is yet to be disabled.
    gone: Option<Arc<Pipeline>>,
    unreadable: Option<Unreadable>,
    store: LaneStore,
    store_call: Option<BoxFuture<'static, Reply>>,
    /// Bytes set aside for the read under way.
    reserved: usize,
    in_flight: InFlight,
    rate_limiter: Arc<RateLimiter>,
    /// The lane's shares of the replica's attempts in flight, and of its buffered bytes.
    slots: Quota,
    bytes: Quota,
    pace: Pace,
    idleness: Idleness,
    log: LaneLog,
}

pub async fn run(
    shared: Arc<Shared>,
    lease: Arc<Lease>,
    claim: Claim,
    mailbox: Arc<Mailbox>,
    first_load: Arc<FirstLoad>,
) -> Exit {
    let store = LaneStore::new(shared.clone(), &claim);
    let Start { pipeline, watermark: Watermark { tail, generation, .. }, asked, is_clear, room } =
        match Box::pin(start(&shared, &store, &claim, &mailbox, first_load)).await {
            Ok(start) => start,
            Err(exit) => return exit,
        };
    let Subscription { id, tenant, .. } = &pipeline.subscription;
    let is_poisoned = claim.lapses as u32 >= shared.parts.config.dispatch.poison_threshold;
    if is_poisoned {
        tracing::warn!(subscription = %id, %tenant, "its leases keep lapsing; sending one job at a time");
    }
    let is_breaker_open = claim.saved.breaker.as_ref().is_some_and(|breaker| breaker.open);
    let mut lane = Lane {
        log: LaneLog { is_failing: claim.is_failing, is_breaker_open },
        window: Window::new(&claim.saved, tail, fastrand::u64(..), shared.started, Instant::now()),
        slots: Quota::new(shared.slots.share(tenant)),
        bytes: Quota::new(shared.bytes.share(tenant)),
        pipeline,
        room,
        generation,
        latest_generation: generation,
        probation: is_poisoned.then_some(PROBATION),
        gone: None,
        unreadable: None,
        store,
        store_call: None,
        reserved: 0,
        in_flight: InFlight::default(),
        rate_limiter: RateLimiter::new(),
        pace: Pace::new(claim.is_healthy),
        idleness: Idleness::new(&claim),
        shared,
        lease,
        mailbox,
    };
    lane.apply_policy(asked);
    if is_clear {
        lane.window.start_clear();
    }
    lane.run().await;
    if lane.unreadable.is_some() { Exit::Unreadable } else { Exit::Normal }
}

impl Lane {
    async fn run(&mut self) {
        let timer = sleep_until(Instant::now());
        tokio::pin!(timer);
        let mut is_halted = false;
        let mut in_flight = Level::new(&self.shared.metrics.in_flight);
        let mut open_breakers = Level::new(&self.shared.metrics.open_breakers);
        loop {
            let now = Instant::now();
            let is_attempting = self.window.buffer().in_flight() > 0;
            let must_give_way = self
                .room
                .as_mut()
                .is_some_and(|room| room.is_wanted(&self.shared.documents, is_attempting, now));
            if must_give_way {
                self.mailbox.mail.lock().hand_over.get_or_insert(HandOver { successor: None });
            }
            let hand_over = self.read_mail(now);
            // An idle lane with no named successor is released instead, so that nobody need claim it.
            let has_work = |lane: &Self| lane.store_call.is_some() || !lane.window.is_idle(now);
            if hand_over.is_some_and(|asked| asked.successor.is_some() || has_work(self)) {
                self.window.halt();
                is_halted = true;
            }
            let is_held_back = self.start_attempts(now) | self.start_store_call(now);
            in_flight.set(self.window.buffer().in_flight());
            open_breakers.set(self.window.gate().breaker().is_open().into());

            let is_active = self.pipeline.subscription.status == Status::Active;
            if self.idleness.note(!has_work(self), &self.shared, &self.pipeline, now) {
                self.window.shrink();
                self.in_flight.shrink();
            }
            let release_at = self.idleness.release_at(&self.shared, self.window.gate().is_stopped(now));
            match (release_at, hand_over, &self.unreadable) {
                (Some(_), Some(_), Some(unreadable)) => return self.store.leave_unreadable(unreadable).await,
                (Some(_), Some(HandOver { successor }), None) if is_halted => {
                    return self.store.hand_over(successor).await;
                }
                (Some(at), ..) if at <= now || !is_active || hand_over.is_some() => {
                    let recheck =
                        (self.pipeline.standing.is_unlisted && is_active).then_some(SUSPENDED_RECHECK);
                    let next_retry = self.window.next_retry(now).map(|due| due - now).or(recheck);
                    let idle = Idle { tail: self.window.tail(), generation: self.generation, next_retry };
                    return self.store.release(idle).await;
                }
                _ => {}
            }

            let waits =
                [self.window.deadline(now), release_at, self.room.as_ref().map(|room| room.turn_ends)];
            let has_rate_limit = self.pipeline.subscription.document.delivery.rate_limit.is_some();
            let recheck = if has_rate_limit { RATE_RECHECK } else { RECHECK };
            let deadline = waits.into_iter().flatten().chain(is_held_back.then(|| now + recheck)).min();
            // An early wake-up is harmless, and cheaper than moving the timer on every pass.
            if let Some(deadline) = deadline.filter(|at| *at < timer.deadline() || timer.deadline() <= now) {
                timer.as_mut().reset(deadline);
            }
            tokio::select! {
                biased;
                Some(reply) = OptionFuture::from(self.store_call.as_mut()) => {
                    if !self.store_replied(reply) {
                        return;
                    }
                }
                Some(ended) = self.in_flight.next() => {
                    ended.into_iter().for_each(|ended| self.attempt_ended(ended));
                    while let Some(ended) = self.in_flight.next().now_or_never().flatten() {
                        ended.into_iter().for_each(|ended| self.attempt_ended(ended));
                    }
                }
                Some(()) = self.slots.turn_came() => {}
                Some(()) = self.bytes.turn_came() => {}
                () = self.mailbox.arrived.notified() => {}
                () = memory::shortage(), if self.idleness.is_kept() => self.idleness.give_up_room(),
                () = &mut timer, if deadline.is_some() => {}
            }
        }
    }

    fn is_current(&self) -> bool {
        self.generation == self.latest_generation
    }

    fn read_mail(&mut self, now: Instant) -> Option<HandOver> {
        let mut mail = self.mailbox.mail.lock();
        self.latest_generation = self.latest_generation.max(mail.generation);
        self.window.raise_tail(mail.tail);
        let class = self.pace.class(self.window.rounds_of_work());
        self.slots.set_class(class);
        self.bytes.set_class(class);
        // The jobs stay in the mailbox until a read under way has ended, and a changed subscription is loaded.
        if self.reserved == 0 && self.is_current() {
            self.bytes.fill(|room| {
                let most = self.window.bytes() + room;
                mail.offer_jobs(|jobs| self.window.offer(jobs, most - self.window.bytes(), now));
                self.window.bytes()
            });
        }
        mail.hand_over
    }

    /// Returns whether a job is held back by the lane's share, its rate limit or its lease, with nothing to wake it.
    fn start_attempts(&mut self, now: Instant) -> bool {
        let (is_current, is_leased) = (self.is_current(), self.lease.is_valid(now));
        if !is_current || self.window.gate().is_stopped(now) {
            self.in_flight.withdraw();
        }
        if is_current && is_leased {
            let rate = self.pipeline.subscription.document.delivery.rate_limit;
            for _ in 0..self.slots.room().min(rate.map_or(usize::MAX, |rate| self.rate_limiter.room(rate))) {
                let Some((ticket, job)) = self.window.start_attempt(now) else { break };
                let permit = rate.map(|rate| self.rate_limiter.permit(rate));
                let mut batch = self.window.fill_batch(ticket.sequence);
                if batch.is_empty() {
                    self.in_flight.start(&self.pipeline, ticket, job, permit);
                } else {
                    batch.insert(0, (ticket, job));
                    self.in_flight.start_batch(&self.pipeline, &self.lease, batch, permit);
                }
            }
            self.in_flight.send_prepared(&self.pipeline);
        }
        let wants_slots = is_current && self.window.can_start(now);
        self.slots.hold(self.window.buffer().in_flight(), wants_slots && is_leased);
        (wants_slots && !self.slots.is_queued()) || (!is_leased && self.in_flight.has_prepared())
    }

    /// Returns whether a read is held back for lack of room, with nothing to wake the lane.
    fn start_store_call(&mut self, now: Instant) -> bool {
        if self.store_call.is_none() {
            self.store_call = if let Some(pipeline) = self.gone.take() {
                Some(self.store.disable(pipeline.subscription.clone()))
            } else if !self.is_current() && self.unreadable.is_none() {
                Some(self.store.load(None))
            } else {
                self.window.next_call(self.bytes.room(), now).map(|call| {
                    if let StoreCall::ReadLog { limit, .. } | StoreCall::ReadRetries { limit, .. } = &call {
                        self.reserved = limit.bytes;
                    }
                    self.store.call(call, self.pipeline.clone())
                })
            };
        }
        let wants_bytes = self.store_call.is_none() && self.window.wants_to_read(now);
        self.bytes.hold(self.window.bytes() + self.reserved, wants_bytes);
        wants_bytes && !self.bytes.is_queued()
    }

    fn attempt_ended(&mut self, Ended { pipeline, ticket, verdict, attempt }: Ended) {
        let was_open = self.window.gate().breaker().is_open();
        let duration_ms = attempt.duration_ms;
        let cause = cause(verdict, &attempt).map(str::to_owned);
        let Some(outcome) = self.window.end_attempt(ticket, verdict, attempt, Instant::now()) else { return };
        let is_open = self.window.gate().breaker().is_open();
        if is_open && !was_open {
            self.in_flight.withdraw();
        }
        self.idleness.note_attempt();
        self.room.iter_mut().for_each(|room| room.has_been_used = true);
        self.pace.note(outcome, duration_ms);
        self.shared.metrics.count_outcome(outcome);
        let limit = &self.shared.log_limit;
        self.log.note_attempt(limit, &pipeline.subscription, ticket.sequence, outcome, cause.as_deref());
        self.log.note_breaker(limit, &pipeline.subscription, is_open, cause.as_deref());
        self.probation = self.probation.map(|jobs| jobs.saturating_sub(1));
        if self.probation == Some(0) {
            self.mailbox.ask_to_hand_over(Some(self.lease.replica));
        }
        if verdict == Verdict::GONE {
            self.gone = Some(pipeline);
        }
    }

    /// Returns false if the lane is no longer this replica's to run.
    fn store_replied(&mut self, reply: Reply) -> bool {
        let now = Instant::now();
        (self.store_call, self.reserved) = (None, 0);
        match reply {
            Reply::Lost => return false,
            Reply::NoMemory => self.mailbox.ask_to_hand_over(None),
            // The attempts in flight finish and are recorded first.
            Reply::Unreadable(unreadable) => {
                self.unreadable = Some(unreadable);
                self.mailbox.ask_to_hand_over(None);
            }
            Reply::Loaded(loaded) => {
                let watermark = loaded.watermark;
                let asked = loaded.asked;
                let pipeline = Pipeline::new(self.shared.clone(), *loaded, self.pipeline.short_ids_through);
                let Some(pipeline) = pipeline else { return false };
                self.in_flight.withdraw();
                if !fits(&self.room, pipeline.document_bytes) {
                    // It gets its room when it is claimed afresh.
                    self.mailbox.ask_to_hand_over(Some(self.lease.replica));
                }
                self.pipeline = pipeline;
                self.generation = watermark.generation;
                self.latest_generation = self.latest_generation.max(watermark.generation);
                self.window.raise_tail(watermark.tail);
                self.apply_policy(asked);
                let subscription = self.pipeline.subscription.id;
                tracing::debug!(%subscription, "a lane has loaded its changed subscription");
            }
            // These jobs may have come after a change, so they must not go out under the old settings.
            Reply::Done(StoreResult::Log(page)) if page.generation > self.generation => {
                self.latest_generation = self.latest_generation.max(page.generation)
            }
            Reply::Done(result) => self.window.call_ended(result, now),
        }
        true
    }

    fn apply_policy(&mut self, Asked { retry_generation, reset_generation }: Asked) {
        let Subscription { document, status, .. } = &self.pipeline.subscription;
        let mut delivery = document.delivery.clone();
        let mut batch = document.sink.batch();
        if self.probation.is_some() {
            delivery.max_in_flight = 1;
            batch = None;
        }

        let active = *status == Status::Active && self.gone.is_none() && self.pipeline.is_allowed();
        self.window.set_policy(Policy { delivery, batch, active, retry_generation, reset_generation });
    }
}

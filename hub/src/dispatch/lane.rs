//! Runs one claimed lane: does what its [`Window`] decides, within its fair shares.

use std::{sync::Arc, time::Duration};

use futures_util::{
    FutureExt, StreamExt,
    future::{BoxFuture, OptionFuture},
    stream::FuturesUnordered,
};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::{
    Shared, Unreadable,
    allotment::Allotment,
    courier::Courier,
    lease::Lease,
    logging::{Finished, LaneLog, cause},
    metrics::Level,
    pace::Pace,
    retry::Verdict,
    steps::{Done, Steps},
    window::{Policy, Step, Ticket, Window},
};
use crate::{
    store::{
        leases::{Claim, Idle},
        progress::Attempt,
        wakeups::Mailbox,
    },
    subscription::{Status, Subscription},
};

/// A lane with nothing to do is kept for this long, in case more comes.
const KEEP_IDLE: Duration = Duration::from_secs(5);

/// How often a lane that is held back by its shares or its lease looks again.
const RECHECK: Duration = Duration::from_millis(50);

/// A suspended tenant's lanes are signalled when it resumes, but not if the hub stops following Tenant Manager.
const SUSPENDED_RECHECK: Duration = Duration::from_secs(300);

/// A poisoned lane sends this many jobs one at a time, and is then claimed afresh.
const PROBATION: u32 = 100;

/// How a lane's run ended.
#[derive(PartialEq)]
pub enum Exit {
    Normal,
    /// This replica cannot read the lane's data, so it should not claim it again at once.
    Unreadable,
}

type Sent = (Ticket, Arc<Courier>, Verdict, Attempt);

struct Lane {
    shared: Arc<Shared>,
    lease: Arc<Lease>,
    mailbox: Arc<Mailbox>,
    steps: Steps,
    window: Window,
    courier: Arc<Courier>,
    /// The generation that the courier's subscription reflects, and the highest heard of.
    generation: i64,
    heard: i64,
    /// The last owners all died without recording anything, so this many more jobs go one at a time.
    probation: Option<u32>,
    pace: Arc<Pace>,
    is_suspended: bool,
    /// The receiver answered 410 to this revision of the subscription.
    gone: Option<Arc<Courier>>,
    unreadable: Option<Unreadable>,
    log: LaneLog,
    sends: FuturesUnordered<BoxFuture<'static, Sent>>,
    /// Calls off the attempts that still wait for a plugin, the rate limit or the lease.
    withdrawal: Option<CancellationToken>,
    step: Option<BoxFuture<'static, Done>>,
    /// Bytes set aside for the read under way.
    reserved: usize,
    slots: Allotment,
    bytes: Allotment,
}

pub async fn run(shared: Arc<Shared>, lease: Arc<Lease>, claim: Claim, mailbox: Arc<Mailbox>) -> Exit {
    let steps = Steps::new(shared.clone(), claim.fence);
    let (subscription, watermark, is_suspended) = match steps.load().await {
        Done::Loaded { subscription, watermark, is_suspended } => (*subscription, watermark, is_suspended),
        Done::Unreadable(unreadable) => {
            steps.give_up(&unreadable).await;
            return Exit::Unreadable;
        }
        _ => return Exit::Normal,
    };
    let Some(courier) = Courier::new(shared.clone(), lease.clone(), subscription, claim.short_ids_through)
    else {
        steps
            .release(Idle { tail: watermark.tail, generation: watermark.generation, next_retry: None })
            .await;
        return Exit::Normal;
    };
    let (wait, now) = (claim.wait(), Instant::now());
    let breaker = claim.breaker.map(|json| json.0).unwrap_or_default();
    let log = LaneLog { is_failing: claim.is_failing, is_breaker_open: breaker.open };
    let window =
        Window::new(claim.cursor, watermark.tail, claim.retry_requests_done, breaker, fastrand::u64(..), now);
    let mut lane = Lane {
        window: window.with_wait(wait, now),
        slots: Allotment::new(shared.slots.share(&courier.subscription.tenant)),
        bytes: Allotment::new(shared.bytes.share(&courier.subscription.tenant)),
        probation: (claim.lapses as u32 >= shared.settings.poison_threshold).then_some(PROBATION),
        pace: Pace::new(),
        is_suspended,
        courier,
        generation: watermark.generation,
        heard: watermark.generation,
        gone: None,
        unreadable: None,
        log,
        withdrawal: None,
        sends: FuturesUnordered::new(),
        step: None,
        reserved: 0,
        shared,
        lease,
        mailbox,
        steps,
    };
    if lane.probation.is_some() {
        let Subscription { id, tenant, .. } = &lane.courier.subscription;
        tracing::warn!(subscription = %id, %tenant, "its leases keep lapsing; sending one job at a time");
    }
    lane.apply_policy();
    lane.run().await;
    if lane.unreadable.is_some() { Exit::Unreadable } else { Exit::Normal }
}

impl Lane {
    async fn run(&mut self) {
        let timer = sleep_until(Instant::now());
        tokio::pin!(timer);
        let mut idle_since = None;
        let metrics = &self.shared.metrics;
        let (mut in_flight, mut breaker) =
            (Level::new(&metrics.in_flight), Level::new(&metrics.open_breakers));
        loop {
            let now = Instant::now();
            let leave = self.read_mail(now);
            let held_back = self.advance(now, leave.is_some());
            in_flight.set(self.window.sending());
            breaker.set(self.window.is_breaker_open().into());

            let is_idle = self.step.is_none() && self.window.is_idle(now);
            idle_since = is_idle.then(|| idle_since.unwrap_or(now));
            let is_active = self.courier.subscription.status == Status::Active;
            match (idle_since, leave) {
                (Some(_), Some(successor)) => {
                    return match &self.unreadable {
                        Some(unreadable) => self.steps.give_up(unreadable).await,
                        None => self.steps.hand_over(successor).await,
                    };
                }
                (Some(since), None) if since + KEEP_IDLE <= now || !is_active => {
                    let next_retry = self.window.next_retry(now).map(|due| due - now);
                    let next_retry =
                        next_retry.or((self.is_suspended && is_active).then_some(SUSPENDED_RECHECK));
                    let idle = Idle { tail: self.window.tail(), generation: self.generation, next_retry };
                    return self.steps.release(idle).await;
                }
                _ => {}
            }

            let waits = [self.window.deadline(now), idle_since.map(|since| since + KEEP_IDLE)];
            let deadline = waits.into_iter().flatten().chain(held_back.then(|| now + RECHECK)).min();
            // An early wake-up is harmless, and cheaper than moving the timer on every pass.
            if let Some(deadline) = deadline.filter(|at| *at < timer.deadline() || timer.deadline() <= now) {
                timer.as_mut().reset(deadline);
            }
            tokio::select! {
                biased;
                Some(done) = OptionFuture::from(self.step.as_mut()) => {
                    if !self.step_done(done) {
                        return;
                    }
                }
                Some(sent) = self.sends.next() => {
                    self.send_done(sent);
                    while let Some(Some(sent)) = self.sends.next().now_or_never() {
                        self.send_done(sent);
                    }
                }
                Some(turn) = OptionFuture::from(self.slots.in_line.as_mut()) => {
                    (self.slots.in_line, self.slots.turn) = (None, Some(turn));
                }
                Some(turn) = OptionFuture::from(self.bytes.in_line.as_mut()) => {
                    (self.bytes.in_line, self.bytes.turn) = (None, Some(turn));
                }
                () = self.mailbox.arrived.notified() => {}
                () = &mut timer, if deadline.is_some() => {}
            }
        }
    }

    /// Returns the request to leave, if there is one.
    fn read_mail(&mut self, now: Instant) -> Option<Option<uuid::Uuid>> {
        let mut mail = self.mailbox.mail.lock();
        self.heard = self.heard.max(mail.generation);
        self.window.raise_tail(mail.tail);
        // Jobs wait in the mailbox for a read to catch up with them, and for the settings they came under.
        if self.reserved == 0 && self.heard == self.generation {
            self.window.offer(mail.take_jobs(), self.bytes.share.room(), now);
            self.bytes.share.set(self.window.bytes());
        }
        mail.leave
    }

    /// Starts the sends and the step that can start. Returns whether anything is being held back.
    fn advance(&mut self, now: Instant, leaving: bool) -> bool {
        if leaving {
            self.window.halt();
        }
        let is_current = self.heard == self.generation;
        if !is_current || self.window.is_stopped(now) {
            self.withdraw();
        }
        let is_leased = self.lease.is_valid(now);
        let rate = self.courier.subscription.document.delivery.rate_limit;
        let room = self.slots.room().min(rate.map_or(usize::MAX, |rate| self.pace.room(rate)));
        for _ in 0..if is_current && is_leased { room } else { 0 } {
            let Some((ticket, job)) = self.window.next_send(now) else { break };
            let (courier, place) = (self.courier.clone(), rate.map(|rate| self.pace.place(rate)));
            let withdrawn = self.withdrawal.get_or_insert_default().clone();
            self.sends.push(Box::pin(async move {
                let (verdict, attempt) = courier.attempt(job, place, withdrawn).await;
                (ticket, courier, verdict, attempt)
            }));
        }
        let wants_slots = is_current && self.window.can_send(now);
        self.slots.hold(self.window.sending(), wants_slots && is_leased);

        if self.step.is_none() {
            self.step = if let Some(courier) = self.gone.take() {
                Some(self.steps.disable(courier.subscription.clone()))
            } else if !is_current && self.unreadable.is_none() {
                Some(self.steps.load())
            } else {
                self.window.next_step(self.bytes.room(), now).map(|step| {
                    if let Step::ReadLog { limit, .. } | Step::ReadRetries { limit, .. } = &step {
                        self.reserved = limit.bytes;
                    }
                    self.steps.take(step, &self.courier.subscription)
                })
            };
        }
        let wants_bytes = self.step.is_none() && self.window.wants_to_read(now);
        self.bytes.hold(self.window.bytes() + self.reserved, wants_bytes);
        wants_slots || wants_bytes
    }

    fn withdraw(&mut self) {
        if let Some(withdrawal) = self.withdrawal.take() {
            withdrawal.cancel();
        }
    }

    fn send_done(&mut self, (ticket, courier, verdict, attempt): Sent) {
        let Subscription { id, tenant, .. } = &courier.subscription;
        let (sequence, was_open) = (ticket.sequence, self.window.is_breaker_open());
        let error = cause(verdict, &attempt).map(str::to_owned);
        let Some(outcome) = self.window.finish(ticket, verdict, attempt, Instant::now()) else { return };
        self.shared.metrics.concluded(outcome);
        if let Some(error) = &error {
            tracing::debug!(subscription = %id, %tenant, sequence, error, "a send failed");
        }
        let is_breaker_open = self.window.is_breaker_open();
        if is_breaker_open && !was_open {
            self.withdraw();
        }
        let finished = Finished { sequence, outcome, cause: error.as_deref(), is_breaker_open };
        self.log.note(&self.shared.log_limit, &courier.subscription, finished);
        self.probation = self.probation.map(|jobs| jobs.saturating_sub(1));
        if self.probation == Some(0) {
            self.mailbox.ask_to_leave(Some(self.lease.replica));
        }
        if verdict == Verdict::Gone {
            self.gone = Some(courier);
        }
    }

    /// Returns false if the lane is no longer this replica's to run.
    fn step_done(&mut self, done: Done) -> bool {
        let now = Instant::now();
        (self.step, self.reserved) = (None, 0);
        match done {
            Done::Lost => return false,
            // The sends in flight finish and are recorded first.
            Done::Unreadable(unreadable) => {
                self.unreadable = Some(unreadable);
                self.mailbox.ask_to_leave(None);
            }
            Done::Loaded { subscription, watermark, is_suspended } => {
                let Some(courier) = self.courier.revised(*subscription) else { return false };
                (self.courier, self.is_suspended) = (courier, is_suspended);
                (self.generation, self.heard) = (watermark.generation, self.heard.max(watermark.generation));
                self.window.raise_tail(watermark.tail);
                self.apply_policy();
            }
            // These jobs may have come after a change, so they must not go out under the old settings.
            Done::Log(page) if page.generation > self.generation => {
                self.heard = self.heard.max(page.generation)
            }
            Done::Log(page) => self.window.log_was_read(page, now),
            Done::Retries(page) => self.window.retries_were_read(page, now),
            Done::RetriesMadeDue(retry_requests) => self.window.retries_were_made_due(retry_requests),
            Done::Recorded => self.window.was_recorded(now),
        }
        true
    }

    fn apply_policy(&mut self) {
        let Subscription { document, status, retry_requests, resets, .. } = &self.courier.subscription;
        let mut delivery = document.delivery.clone();
        if self.probation.is_some() {
            delivery.max_in_flight = 1;
        }
        let active = *status == Status::Active && self.gone.is_none() && !self.is_suspended;
        self.window.set_policy(Policy { delivery, active, retry_requests: *retry_requests, resets: *resets });
    }
}

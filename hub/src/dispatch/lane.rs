//! Runs one claimed lane: does what its [`Window`] decides, within its fair shares.

use std::{sync::Arc, time::Duration};

use futures_util::{
    FutureExt, StreamExt,
    future::{BoxFuture, OptionFuture},
    stream::FuturesUnordered,
};
use tokio::time::{Instant, sleep_until};

use super::{
    Shared,
    courier::Courier,
    lease::Lease,
    metrics::Level,
    pace::Pace,
    retry::Verdict,
    steps::{Done, Steps},
    window::{Policy, Step, Ticket, Window},
};
use crate::{
    share::{Share, Turn},
    store::{
        leases::{Claim, Idle},
        progress::Attempt,
    },
    subscription::{Status, Subscription},
    wake::Mailbox,
};

/// A lane with nothing to do is kept for this long, in case more comes.
const KEEP_IDLE: Duration = Duration::from_secs(5);

/// How often a lane that is held back by its shares or its lease looks again.
const RECHECK: Duration = Duration::from_millis(50);

/// A suspended tenant's lanes are signalled when it resumes, but not if the hub stops following Tenant Manager.
const SUSPENDED_RECHECK: Duration = Duration::from_secs(300);

/// A poisoned lane sends this many jobs one at a time, and is then claimed afresh.
const PROBATION: u32 = 100;

/// A lane's part of one budget, and its place in the line for more.
struct Allotment {
    share: Share,
    in_line: Option<BoxFuture<'static, Turn>>,
    turn: Option<Turn>,
}

impl Allotment {
    fn new(share: Share) -> Self {
        Self { share, in_line: None, turn: None }
    }

    fn room(&self) -> usize {
        self.share.room().max(usize::from(self.turn.is_some()))
    }

    fn hold(&mut self, used: usize, wants_more: bool) {
        self.share.set(used);
        self.turn = None;
        if !wants_more || !self.share.is_empty() {
            self.in_line = None;
        } else if self.in_line.is_none() {
            self.in_line = Some(self.share.turn().boxed());
        }
    }
}

type Sent = (Ticket, Arc<Courier>, Verdict, Attempt);

struct Lane {
    shared: Arc<Shared>,
    lease: Arc<Lease>,
    mailbox: Arc<Mailbox>,
    steps: Steps,
    window: Window,
    courier: Arc<Courier>,
    /// The signal that the courier's subscription reflects, and the highest heard of.
    signal: i64,
    heard: i64,
    /// The last owners all died without recording anything, so this many more jobs go one at a time.
    probation: Option<u32>,
    pace: Arc<Pace>,
    is_suspended: bool,
    /// The receiver answered 410 to this revision of the subscription.
    gone: Option<Arc<Courier>>,
    sends: FuturesUnordered<BoxFuture<'static, Sent>>,
    step: Option<BoxFuture<'static, Done>>,
    /// Bytes set aside for the read under way.
    reserved: usize,
    slots: Allotment,
    bytes: Allotment,
}

pub async fn run(shared: Arc<Shared>, lease: Arc<Lease>, claim: Claim, mailbox: Arc<Mailbox>) {
    let steps = Steps::new(shared.clone(), claim.fence);
    let Done::Loaded { subscription, news, is_suspended } = steps.load().await else { return };
    let Some(courier) = Courier::new(shared.clone(), lease.clone(), *subscription) else {
        return steps.release(Idle { tail: news.tail, signal: news.signal, next_retry: None }).await;
    };
    let breaker = claim.breaker.map(|json| json.0).unwrap_or_default();
    let mut lane = Lane {
        window: Window::new(claim.cursor, news.tail, claim.woken, breaker, fastrand::u64(..), Instant::now()),
        slots: Allotment::new(shared.slots.share(&courier.subscription.tenant)),
        bytes: Allotment::new(shared.bytes.share(&courier.subscription.tenant)),
        probation: (claim.lapses as u32 >= shared.settings.poison_threshold).then_some(PROBATION),
        pace: Pace::new(),
        is_suspended,
        courier,
        signal: news.signal,
        heard: news.signal,
        gone: None,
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
                (Some(_), Some(heir)) => return self.steps.hand_over(heir).await,
                (Some(since), None) if since + KEEP_IDLE <= now || !is_active => {
                    let next_retry = self.window.next_retry().map(|due| due - now);
                    let next_retry =
                        next_retry.or((self.is_suspended && is_active).then_some(SUSPENDED_RECHECK));
                    let idle = Idle { tail: self.window.tail(), signal: self.signal, next_retry };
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
        self.heard = self.heard.max(mail.signal);
        self.window.raise_tail(mail.tail);
        // Jobs wait in the mailbox for a read to catch up with them, and for the settings they came under.
        if self.reserved == 0 && self.heard == self.signal {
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
        let is_current = self.heard == self.signal;
        let is_leased = self.lease.is_valid(now);
        let rate = self.courier.subscription.document.delivery.rate_limit;
        let room = self.slots.room().min(rate.map_or(usize::MAX, |rate| self.pace.room(rate)));
        for _ in 0..if is_current && is_leased { room } else { 0 } {
            let Some((ticket, job)) = self.window.next_send(now) else { break };
            let (courier, place) = (self.courier.clone(), rate.map(|rate| self.pace.place(rate)));
            self.sends.push(Box::pin(async move {
                let (verdict, attempt) = courier.attempt(job, place).await;
                (ticket, courier, verdict, attempt)
            }));
        }
        let wants_slots = is_current && self.window.can_send(now);
        self.slots.hold(self.window.sending(), wants_slots && is_leased);

        if self.step.is_none() {
            self.step = if let Some(courier) = self.gone.take() {
                Some(self.steps.disable(courier.subscription.clone()))
            } else if !is_current {
                Some(self.steps.load())
            } else {
                self.window.next_step(self.bytes.room(), now).map(|step| {
                    if let Step::ReadLog { allowance, .. } | Step::ReadOwed { allowance, .. } = &step {
                        self.reserved = allowance.bytes;
                    }
                    self.steps.take(step, &self.courier.subscription)
                })
            };
        }
        let wants_bytes = self.step.is_none() && self.window.wants_to_read(now);
        self.bytes.hold(self.window.bytes() + self.reserved, wants_bytes);
        wants_slots || wants_bytes
    }

    fn send_done(&mut self, (ticket, courier, verdict, attempt): Sent) {
        let Subscription { id, tenant, .. } = &courier.subscription;
        let was_open = self.window.is_breaker_open();
        if let (Verdict::Refused { .. }, Some(error)) = (verdict, &attempt.error) {
            tracing::debug!(subscription = %id, %tenant, sequence = ticket.sequence, error, "a send failed");
        }
        if let Some(outcome) = self.window.finish(ticket, verdict, attempt, Instant::now()) {
            self.shared.metrics.concluded(outcome);
        }
        match (was_open, self.window.is_breaker_open()) {
            (false, true) => tracing::warn!(subscription = %id, %tenant, "the breaker opened"),
            (true, false) => tracing::info!(subscription = %id, %tenant, "the breaker closed"),
            _ => {}
        }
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
            Done::Loaded { subscription, news, is_suspended } => {
                let Some(courier) = Courier::new(self.shared.clone(), self.lease.clone(), *subscription)
                else {
                    return false;
                };
                (self.courier, self.is_suspended) = (courier, is_suspended);
                (self.signal, self.heard) = (news.signal, self.heard.max(news.signal));
                self.window.raise_tail(news.tail);
                self.apply_policy();
            }
            // These jobs may have come after a change, so they must not go out under the old settings.
            Done::Log(page) if page.signal > self.signal => self.heard = self.heard.max(page.signal),
            Done::Log(page) => self.window.log_was_read(page, now),
            Done::Owed(page) => self.window.owed_was_read(page, now),
            Done::Woken(wakes) => self.window.was_woken(wakes),
            Done::Recorded => self.window.was_recorded(now),
        }
        true
    }

    fn apply_policy(&mut self) {
        let Subscription { document, status, wakes, resets, .. } = &self.courier.subscription;
        let mut delivery = document.delivery.clone();
        if self.probation.is_some() {
            delivery.max_in_flight = 1;
        }
        let active = *status == Status::Active && self.gone.is_none() && !self.is_suspended;
        self.window.set_policy(Policy { delivery, active, wakes: *wakes, resets: *resets });
    }
}

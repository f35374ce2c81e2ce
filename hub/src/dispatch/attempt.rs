//! One attempt at one job: its plugins make a message, and the sink answers for it.

use std::sync::{Arc, atomic::AtomicUsize};

use chrono::Utc;
use opentelemetry::{KeyValue, trace::SpanKind};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{
    logging::{Line, cause},
    rate::Permit,
    retry::Verdict,
    shared::Shared,
    window::Ticket,
};
use crate::{
    event::Event,
    plugin::{Chain, Decision, LoadError, Payer, Processed},
    sink::{self, Message, SendResult, Sink, message_id},
    store::{jobs::JobRow, progress::Attempt},
    subscription::Subscription,
    telemetry::EventSpan,
    tenant::share::Share,
    time::Backoff,
};

/// One revision of a subscription, with its plugins and its sink. An attempt keeps the one that it began with.
pub struct Route {
    shared: Arc<Shared>,
    pub subscription: Subscription,
    pub chain: Option<Arc<Chain>>,
    pub sink: Box<dyn Sink>,
    /// The calls of this sink that are under way. Those that hang on an earlier sink must not hold it up.
    pub sink_calls: AtomicUsize,
    /// See `Claim::short_ids_through`.
    pub short_ids_through: i64,
}

impl Route {
    /// `None` for a pull subscription.
    pub fn new(shared: Arc<Shared>, subscription: Subscription, short_ids_through: i64) -> Option<Arc<Self>> {
        let (sink, chain) =
            (sink::open(&shared.parts.outbound, &subscription)?, Chain::of(&subscription.document));
        Some(Arc::new(Self { chain, sink, sink_calls: 0.into(), shared, subscription, short_ids_through }))
    }

    async fn run_plugins(&self, event: &Arc<Event>) -> Result<Processed, LoadError> {
        let Some(chain) = &self.chain else {
            return Ok(Processed {
                decision: Decision::Send(event.clone()),
                log: String::new(),
                _growth: None,
            });
        };
        let payer = Payer { tenant: self.subscription.tenant.clone(), lane: Some(self.subscription.lane) };
        let mut backoff = Backoff::default();
        loop {
            match self.shared.parts.plugins.process(chain, &payer, event.clone()).await {
                // An outage of the hub's own database is waited out, and costs the job no retry.
                Err(LoadError::Store(_)) => backoff.pause().await,
                outcome => return outcome,
            }
        }
    }
}

pub struct Running {
    route: Arc<Route>,
    ticket: Ticket,
    job: JobRow,
    attempt: Attempt,
    started: Instant,
    span: EventSpan,
    /// What the transforms added to the event counts against a budget until the attempt ends.
    _growth: Option<Share>,
}

/// An attempt that needs only its sink.
pub type Prepared = (Running, Message);

pub struct Ended {
    pub route: Arc<Route>,
    pub ticket: Ticket,
    pub verdict: Verdict,
    pub attempt: Attempt,
}

impl Ended {
    pub fn expired(route: Arc<Route>, ticket: Ticket) -> Self {
        let error = Some("the event is past the retention horizon".into());
        Self {
            route,
            ticket,
            verdict: Verdict::Expired,
            attempt: Attempt { at: Utc::now(), error, ..Attempt::default() },
        }
    }
}

impl Running {
    pub fn new(route: Arc<Route>, ticket: Ticket, job: JobRow, event: &Event) -> Self {
        let (started, attempt) = (Instant::now(), Attempt { at: Utc::now(), ..Attempt::default() });
        let span = route.shared.parts.tracer.span("deliver", SpanKind::Client, event, || {
            [
                KeyValue::new("subscription", route.subscription.id.to_string()),
                KeyValue::new("sequence", job.sequence),
            ]
        });
        Self { route, ticket, job, attempt, started, span, _growth: None }
    }

    /// Runs the plugins and, if they leave something to send, waits for the rate limit.
    pub async fn prepare(
        mut self,
        event: Arc<Event>,
        permit: Option<Permit>,
        withdrawn: CancellationToken,
    ) -> Result<Prepared, Ended> {
        let processed = withdrawn.run_until_cancelled(self.route.run_plugins(&event)).await;
        let Processed { decision, log, _growth } = match processed.filter(|_| !withdrawn.is_cancelled()) {
            Some(Ok(processed)) => processed,
            Some(Err(error)) => return Err(self.postpone(&error)),
            None => return Err(self.end(Verdict::Withdrawn)),
        };
        (self.attempt.log, self._growth) = (Some(log.into_bytes()).filter(|log| !log.is_empty()), _growth);
        let outgoing = match decision {
            Decision::Send(outgoing) => outgoing,
            Decision::Skip => return Err(self.end(Verdict::Skipped)),
            Decision::Fail(error) => {
                self.attempt.error = Some(error);
                return Err(self.end(Verdict::Faulted));
            }
        };
        if let Some(permit) = permit {
            withdrawn.run_until_cancelled(permit.wait()).await;
            (self.started, self.attempt.at) = (Instant::now(), Utc::now());
        }
        if withdrawn.is_cancelled() {
            Err(self.end(Verdict::Withdrawn))
        } else {
            Ok(self.with_message(&event, outgoing))
        }
    }

    /// `outgoing` is what the transforms made of `event`.
    pub fn with_message(self, event: &Event, outgoing: Arc<Event>) -> Prepared {
        let key = (self.job.sequence > self.route.short_ids_through).then_some(self.job.event_key);
        let (id, trace) =
            (message_id(self.route.subscription.id, self.job.sequence, key), self.span.headers(event));
        (self, Message { id, event: outgoing, trace })
    }

    fn postpone(mut self, error: &LoadError) -> Ended {
        let Route { shared, subscription: Subscription { id, tenant, lane, .. }, .. } = &*self.route;
        shared.metrics.plugin_load_failures.add(1, &[]);
        if shared.log_limit.allows(tenant, *lane, Line::PluginNotLoaded, Instant::now()) {
            tracing::warn!(subscription = %id, %tenant, %error, "a plugin cannot be loaded, so its jobs wait");
        }
        self.attempt.error = Some(format!("the hub cannot load the {error}"));
        self.end(Verdict::Postponed)
    }

    pub fn answered(mut self, result: SendResult) -> Ended {
        let status = result.note_in(&mut self.attempt);
        self.end(status.into())
    }

    pub fn end(self, verdict: Verdict) -> Ended {
        let Self { route, ticket, job, mut attempt, started, span, .. } = self;
        if !matches!(verdict, Verdict::Withdrawn | Verdict::Postponed) {
            attempt.duration_ms = started.elapsed().as_millis() as i32;
            route.shared.metrics.attempted(verdict, started.elapsed(), job.event_at);
        }
        span.end(cause(verdict, &attempt));
        Ended { route, ticket, verdict, attempt }
    }
}

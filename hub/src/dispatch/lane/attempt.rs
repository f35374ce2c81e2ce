//! One attempt at one job: its plugins make a message, and the sink answers for it.

use std::{
    ops::Range,
    sync::{Arc, atomic::AtomicUsize},
    time::Duration,
};

use chrono::Utc;
use opentelemetry::{KeyValue, trace::SpanKind};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{
    logging::{Line, cause},
    rate::Permit,
    retry::Verdict,
    window::Ticket,
};
use crate::{
    dispatch::shared::Shared,
    event::Event,
    memory,
    plugin::{Chain, Decision, Exchange, LoadError, Occasion, Payer, Processed, Visible},
    sink::{self, Message, SendResult, SendStatus, Sink, Slice, message_id},
    store::{Attempt, Job, JobRow, Watermark, lanes::subscriptions::Asked},
    subscription::{Standing, Subscription},
    telemetry::EventSpan,
    tenant::share::Share,
    time::Backoff,
};

/// When the operator's transform or a converter fails, the job waits for a tenth of its age, within these bounds.
/// A change of the rules or of a converter ends the wait.
const SHORTEST_HOLD: Duration = Duration::from_secs(5);
const LONGEST_HOLD: Duration = Duration::from_secs(600);

/// What a lane reads when it starts, and again whenever its generation has risen.
pub struct Loaded {
    pub subscription: Subscription,
    pub standing: Arc<Standing>,
    pub watermark: Watermark,
    pub asked: Asked,
    /// See [`crate::store::lanes::subscriptions::LaneRow::is_clear`].
    pub is_clear: bool,
}

/// One revision of a subscription, with its plugins and its sink. An attempt keeps the one that it began with.
pub struct Pipeline {
    shared: Arc<Shared>,
    pub subscription: Subscription,
    pub standing: Arc<Standing>,
    pub chain: Arc<Chain>,
    pub sink: Box<dyn Sink>,
    /// The calls under way. They are counted for each revision, so that those stuck on an old sink block no new one.
    pub sink_calls: AtomicUsize,
    /// See `Claim::short_ids_through`.
    pub short_ids_through: i64,
    /// The size of the subscription's document and its tenant's, as JSON.
    pub document_bytes: usize,
}

impl Pipeline {
    /// `None` for a pull subscription.
    pub fn new(shared: Arc<Shared>, loaded: Loaded, short_ids_through: i64) -> Option<Arc<Self>> {
        let Loaded { subscription, standing, .. } = loaded;
        let sink = sink::open(&shared.parts.outbound, &subscription, &standing)?;
        let chain = Chain::new(standing.clone(), Some(&subscription.document));
        let document_bytes =
            serde_json::to_vec(&(&subscription.document, &standing.rules)).map_or(0, |json| json.len());
        let sink_calls = 0.into();
        Some(Arc::new(Self {
            chain,
            sink,
            sink_calls,
            shared,
            subscription,
            standing,
            short_ids_through,
            document_bytes,
        }))
    }

    /// Answers for each message. While memory is short they are put off, even if they are on their way.
    pub async fn send(&self, messages: &[Message]) -> Slice<SendResult> {
        let results =
            if memory::is_short() { None } else { memory::unless_shed(self.sink.send(messages)).await };
        let put_off = || SendResult { is_postponed: true, ..SendResult::failed(memory::SHORT) };
        let results = results.unwrap_or_else(|| Slice::from_elem(put_off(), messages.len()));
        assert_eq!(results.len(), messages.len(), "a sink answers for each message");
        results
    }

    /// Whether the operator lets it send. If not, its jobs wait.
    pub fn is_allowed(&self) -> bool {
        self.standing.hold_on(&self.subscription.document.sink).is_none()
    }
}

/// An attempt that has started and not ended.
pub struct Running {
    pipeline: Arc<Pipeline>,
    pub ticket: Ticket,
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
    pub pipeline: Arc<Pipeline>,
    pub ticket: Ticket,
    pub verdict: Verdict,
    pub attempt: Attempt,
}

impl Running {
    /// Returns the job's event too. A job that has expired ends at once.
    pub fn start(
        pipeline: &Arc<Pipeline>,
        ticket: Ticket,
        job: Job,
    ) -> Result<(Self, Arc<Event>), Box<Ended>> {
        let error = match (job.event, pipeline.subscription.document.delivery.expiry(job.row.made_at())) {
            (Some(event), None) => return Ok((Self::new(pipeline.clone(), ticket, job.row, &event), event)),
            (Some(_), expiry) => expiry,
            (None, _) => Some("the event is past the retention horizon, or was erased".into()),
        };
        let attempt = Attempt { at: Utc::now(), error, ..Attempt::default() };
        Err(Ended { pipeline: pipeline.clone(), ticket, verdict: Verdict::Expired, attempt }.into())
    }

    fn new(pipeline: Arc<Pipeline>, ticket: Ticket, job: JobRow, event: &Event) -> Self {
        let (started, at) = (Instant::now(), Utc::now());
        let attempt = Attempt {
            at,
            edition: Some(pipeline.subscription.edition),
            rules_revision: Some(pipeline.standing.revision),
            clock: (pipeline.chain.has_plugins() || job.major.is_some()).then_some(at),
            ..Attempt::default()
        };
        let span = pipeline.shared.parts.tracer.span("deliver", SpanKind::Client, event, || {
            let id = pipeline.subscription.id.to_string();
            [KeyValue::new("subscription", id), KeyValue::new("sequence", job.sequence)]
        });
        Self { pipeline, ticket, job, attempt, started, span, _growth: None }
    }

    /// What to send, if no plugin has to run or be loaded.
    pub fn untouched(&self, event: &Arc<Event>) -> Option<Visible> {
        let chain = &self.pipeline.chain;
        chain.untouched(event, Occasion::of_job(&self.job, self.attempt.at)).filter(|_| !chain.has_exchange())
    }

    /// Whether the job has expired while it waited for its turn. If so, the attempt says why.
    pub fn has_expired(&mut self) -> bool {
        self.attempt.error = self.pipeline.subscription.document.delivery.expiry(self.job.made_at());
        self.attempt.error.is_some()
    }

    /// Runs the plugins and, if they leave something to send, waits for the rate limit.
    pub async fn prepare(
        mut self,
        event: Arc<Event>,
        permit: Option<Permit>,
        withdrawn: CancellationToken,
    ) -> Result<Prepared, Ended> {
        let outgoing = withdrawn.run_until_cancelled(async {
            let outgoing = self.run_plugins(&event).await?;
            if let Some(permit) = permit {
                permit.wait().await;
                self.restart_clock();
            }
            Ok(outgoing)
        });
        match outgoing.await.filter(|_| !withdrawn.is_cancelled()).unwrap_or(Err(Verdict::Withdrawn)) {
            Ok((outgoing, exchange)) => Ok(self.with_message(&event, outgoing, exchange)),
            Err(verdict) => Err(self.end(verdict)),
        }
    }

    /// Returns what to send, or why there is nothing to send.
    async fn run_plugins(&mut self, event: &Arc<Event>) -> Result<(Visible, Option<Box<Exchange>>), Verdict> {
        let Pipeline { shared, chain, subscription: Subscription { id, tenant, lane, .. }, .. } =
            &*self.pipeline;
        let (payer, mut backoff) = (Payer { tenant: tenant.clone(), lane: Some(*lane) }, Backoff::default());
        let (plugins, occasion) = (&shared.parts.plugins, Occasion::of_job(&self.job, self.attempt.at));
        let run = async || {
            let exchange = plugins.exchange(chain, &payer, occasion.now).await?;
            Ok((plugins.process(chain, &payer, event.clone(), occasion).await?, exchange))
        };
        let (Processed { decision, log, converters_revision, _growth, .. }, exchange) = loop {
            match run().await {
                Ok(done) => break done,
                // An outage of the hub's own database is waited out, and costs the job no retry.
                Err(LoadError::Store(_)) => backoff.pause().await,
                Err(error) => {
                    shared.metrics.plugin_load_failures.add(1, &[]);
                    if shared.log_limit.allows(tenant, *lane, Line::PluginNotLoaded, Instant::now()) {
                        tracing::warn!(subscription = %id, %tenant, %error, "a plugin cannot be loaded, so its jobs wait");
                    }
                    self.attempt.error = Some(format!("the hub cannot load the {error}"));
                    return Err(Verdict::Postponed);
                }
            }
        };
        (self.attempt.log, self._growth) = (Some(log.into_bytes()).filter(|log| !log.is_empty()), _growth);
        self.attempt.converters_revision = converters_revision;
        match (decision, exchange) {
            (Decision::Send(outgoing), Ok(exchange)) => Ok((outgoing, exchange)),
            (Decision::Skip, _) => Err(Verdict::Skipped),
            (Decision::Hold(why), _) => {
                self.attempt.error = Some(format!("{}: {why}", event.label()));
                let age = (Utc::now() - self.job.event_at).to_std().unwrap_or_default();
                Err(Verdict::Held((age / 10).clamp(SHORTEST_HOLD, LONGEST_HOLD)))
            }
            (Decision::Fail(error), _) | (Decision::Send(_), Err(error)) => {
                self.attempt.error = Some(error);
                Err(Verdict::PluginFailed)
            }
        }
    }

    /// `outgoing` is what the transforms made of `event`.
    pub fn with_message(self, event: &Event, outgoing: Visible, exchange: Option<Box<Exchange>>) -> Prepared {
        let key = (self.job.sequence > self.pipeline.short_ids_through).then_some(self.job.event_key);
        let id = message_id(self.pipeline.subscription.id, self.job.sequence, key);
        let mut trace = self.span.headers(event);
        // A withheld attribute must not leave in a header. `traceparent` is first, and `tracestate` means nothing
        // without it.
        let withheld = self.pipeline.standing.rules.withheld();
        let is_withheld =
            |(name, _): &(&str, String)| withheld.iter().any(|withheld| withheld.as_ref() == *name);
        trace.truncate(trace.iter().position(is_withheld).unwrap_or(trace.len()));
        (self, Message { id, event: outgoing, trace, exchange })
    }

    /// Leaves the time so far, which was spent waiting, out of the attempt's duration.
    pub fn restart_clock(&mut self) {
        (self.started, self.attempt.at) = (Instant::now(), Utc::now());
    }

    /// Notes that its response is also that of other jobs among these.
    pub fn share_response(&mut self, sequences: Range<i64>) {
        self.attempt.batch = Some(sequences);
    }

    pub fn answered(mut self, message: &Message, result: SendResult) -> Ended {
        let is_postponed = result.is_postponed;
        message.note_in(&mut self.attempt);
        let verdict = match result.note_in(&mut self.attempt) {
            _ if is_postponed => Verdict::Postponed,
            SendStatus::Unshaped => Verdict::PluginFailed,
            status => Verdict::Sink(status),
        };
        self.end(verdict)
    }

    pub fn end(self, verdict: Verdict) -> Ended {
        let Self { pipeline, ticket, job, mut attempt, started, span, .. } = self;
        if verdict.uncounted().is_none() {
            attempt.duration_ms = started.elapsed().as_millis() as i32;
            pipeline.shared.metrics.time_attempt(verdict, started.elapsed(), job.event_at);
        }
        span.end(cause(verdict, &attempt));
        Ended { pipeline, ticket, verdict, attempt }
    }
}

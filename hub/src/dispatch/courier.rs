//! One attempt at one job: its plugins, and then its sink.

use std::{sync::Arc, time::Duration};

use chrono::Utc;
use opentelemetry::{KeyValue, trace::SpanKind};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::{
    Shared,
    lease::Lease,
    logging::{Line, cause},
    pace::Place,
    retry::Verdict,
};
use crate::{
    event::Event,
    plugin::{Chain, Decision, LoadError, Payer, Processed},
    sink::{self, Message, SendStatus, Sink, message_id},
    store::{jobs::Job, progress::Attempt},
    subscription::Subscription,
    time::Backoff,
};

/// Sends for one revision of a subscription.
pub struct Courier {
    shared: Arc<Shared>,
    lease: Arc<Lease>,
    pub subscription: Subscription,
    chain: Option<Arc<Chain>>,
    sink: Box<dyn Sink>,
    short_ids_through: i64,
}

impl Courier {
    /// `None` for a pull subscription.
    pub fn new(
        shared: Arc<Shared>,
        lease: Arc<Lease>,
        subscription: Subscription,
        short_ids_through: i64,
    ) -> Option<Arc<Self>> {
        let (sink, chain) = (sink::open(&shared.outbound, &subscription)?, Chain::of(&subscription.document));
        Some(Arc::new(Self { chain, sink, shared, lease, subscription, short_ids_through }))
    }

    /// The courier of the same lane for a later revision.
    pub fn revised(&self, subscription: Subscription) -> Option<Arc<Self>> {
        Self::new(self.shared.clone(), self.lease.clone(), subscription, self.short_ids_through)
    }

    /// Until the job is handed to the sink, `withdrawn` calls the attempt off.
    pub async fn attempt(
        &self,
        job: Job,
        place: Option<Place>,
        withdrawn: CancellationToken,
    ) -> (Verdict, Attempt) {
        let (mut started, sequence, is_paced) = (Instant::now(), job.row.sequence, place.is_some());
        let mut attempt = Attempt { at: Utc::now(), ..Attempt::default() };
        let Some(event) = job.event else {
            attempt.error = Some("the event is past the retention horizon".into());
            return (Verdict::Expired, attempt);
        };
        let Subscription { id, tenant, lane, .. } = &self.subscription;
        let span = self.shared.tracer.span("deliver", SpanKind::Client, &event, || {
            [KeyValue::new("subscription", id.to_string()), KeyValue::new("sequence", sequence)]
        });

        let prepared = withdrawn.run_until_cancelled(self.prepare(&event, place)).await;
        let Processed { decision, log, _growth } = match prepared.filter(|_| !withdrawn.is_cancelled()) {
            Some(Ok(processed)) => processed,
            Some(Err(error)) => {
                self.shared.metrics.plugin_load_failures.add(1, &[]);
                if self.shared.log_limit.allows(tenant, *lane, Line::PluginNotLoaded, Instant::now()) {
                    tracing::warn!(subscription = %id, %tenant, %error, "a plugin cannot be loaded, so its jobs wait");
                }
                attempt.error = Some(format!("the hub cannot load the {error}"));
                span.end(attempt.error.as_deref());
                return (Verdict::Postponed, attempt);
            }
            None => {
                span.end(None);
                return (Verdict::Withdrawn, attempt);
            }
        };
        attempt.log = Some(log.into_bytes()).filter(|log| !log.is_empty());
        let verdict = match decision {
            Decision::Skip => Verdict::Skipped,
            Decision::Fail(error) => {
                attempt.error = Some(error);
                Verdict::Faulted
            }
            Decision::Send(outgoing) => {
                if is_paced {
                    (started, attempt.at) = (Instant::now(), Utc::now());
                }
                let id = message_id(
                    *id,
                    sequence,
                    (sequence > self.short_ids_through).then_some(job.row.event_key),
                );
                self.send(Message { id, event: &outgoing, trace: span.headers(&event) }, &mut attempt).await
            }
        };

        attempt.duration_ms = started.elapsed().as_millis() as i32;
        self.shared.metrics.attempted(verdict, started.elapsed(), job.row.event_at);
        span.end(cause(verdict, &attempt));
        (verdict, attempt)
    }

    /// Runs the plugins and, if they leave something to send, waits until it may go.
    async fn prepare(&self, event: &Arc<Event>, place: Option<Place>) -> Result<Processed, LoadError> {
        let processed = match &self.chain {
            Some(chain) => Box::pin(self.process(chain, event)).await?,
            None => Processed { decision: Decision::Send(event.clone()), log: String::new(), _growth: None },
        };
        if matches!(processed.decision, Decision::Send(_)) {
            if let Some(place) = place {
                Box::pin(place.wait()).await;
            }
            // The lease may have lapsed while the job waited for its plugins or its moment.
            while !self.lease.is_valid(Instant::now()) {
                Box::pin(sleep(Duration::from_millis(50))).await;
            }
        }
        Ok(processed)
    }

    async fn process(&self, chain: &Arc<Chain>, event: &Arc<Event>) -> Result<Processed, LoadError> {
        let payer = Payer { tenant: self.subscription.tenant.clone(), lane: Some(self.subscription.lane) };
        let mut backoff = Backoff::default();
        loop {
            match self.shared.plugins.process(chain, &payer, event.clone()).await {
                // An outage of the hub's own database is waited out, as in every other step.
                Err(LoadError::Store(_)) => backoff.pause().await,
                outcome => return outcome,
            }
        }
    }

    async fn send(&self, message: Message<'_>, attempt: &mut Attempt) -> Verdict {
        match self.sink.send(message).await.note_in(attempt) {
            SendStatus::Accepted => Verdict::Delivered,
            SendStatus::Refused { retry_after } => Verdict::Refused { retry_after },
            SendStatus::Throttled(wait) => Verdict::Throttled(wait),
            SendStatus::Gone => Verdict::Gone,
            SendStatus::Unfit => Verdict::Unfit,
        }
    }
}

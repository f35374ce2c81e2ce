//! One attempt at one job: its plugins, and then its sink.

use std::{sync::Arc, time::Duration};

use chrono::Utc;
use opentelemetry::{KeyValue, trace::SpanKind};
use tokio::time::{Instant, sleep};

use super::{Shared, lease::Lease, pace::Place, retry::Verdict};
use crate::{
    event::Event,
    ops::Backoff,
    plugin::{Chain, Decision, Payer, Processed},
    sink::{self, Answer, Message, Sink},
    store::{jobs::Job, progress::Attempt},
    subscription::Subscription,
};

/// Sends for one revision of a subscription.
pub struct Courier {
    shared: Arc<Shared>,
    lease: Arc<Lease>,
    pub subscription: Subscription,
    chain: Option<Arc<Chain>>,
    sink: Box<dyn Sink>,
}

impl Courier {
    /// `None` for a pull subscription.
    pub fn new(shared: Arc<Shared>, lease: Arc<Lease>, subscription: Subscription) -> Option<Arc<Self>> {
        let sink = sink::open(&shared.outbound, &subscription)?;
        Some(Arc::new(Self { chain: Chain::of(&subscription.document), sink, shared, lease, subscription }))
    }

    pub async fn attempt(&self, job: Job, place: Option<Place>) -> (Verdict, Attempt) {
        let (mut started, sequence) = (Instant::now(), job.at.sequence);
        let mut attempt = Attempt { at: Utc::now(), ..Attempt::default() };
        let Some(event) = job.event else {
            attempt.error = Some("the event is past the retention horizon".into());
            return (Verdict::Expired, attempt);
        };
        let span = self.shared.tracer.span("deliver", SpanKind::Client, &event, || {
            [
                KeyValue::new("subscription", self.subscription.id.to_string()),
                KeyValue::new("sequence", sequence),
            ]
        });

        let Processed { decision, log, _growth } = match &self.chain {
            Some(chain) => Box::pin(self.process(chain, &event)).await,
            None => Processed { decision: Decision::Send(event.clone()), log: String::new(), _growth: None },
        };
        attempt.log = Some(log.into_bytes()).filter(|log| !log.is_empty());
        let verdict = match decision {
            Decision::Skip => Verdict::Skipped,
            Decision::Fail(error) => {
                attempt.error = Some(error);
                Verdict::Faulted
            }
            Decision::Send(outgoing) => {
                if let Some(place) = place {
                    Box::pin(place.wait()).await;
                    (started, attempt.at) = (Instant::now(), Utc::now());
                }
                // The lease may have lapsed while the job waited for its plugins or its moment.
                while !self.lease.is_valid(Instant::now()) {
                    Box::pin(sleep(Duration::from_millis(50))).await;
                }
                let id = format!("msg_{}_{sequence}", self.subscription.id.simple());
                self.send(Message { id, event: &outgoing, trace: span.headers(&event) }, &mut attempt).await
            }
        };

        attempt.duration_ms = started.elapsed().as_millis() as i32;
        self.shared.metrics.attempted(verdict, started.elapsed(), job.at.event_at);
        // A plugin's message may quote the event's data, which does not belong in a trace.
        span.end(match verdict {
            Verdict::Faulted => Some("a plugin failed"),
            Verdict::Delivered => None,
            _ => attempt.error.as_deref(),
        });
        (verdict, attempt)
    }

    async fn process(&self, chain: &Arc<Chain>, event: &Arc<Event>) -> Processed {
        let payer = Payer { tenant: self.subscription.tenant.clone(), lane: Some(self.subscription.lane) };
        let mut backoff = Backoff::default();
        loop {
            match self.shared.plugins.process(chain, &payer, event.clone()).await {
                Ok(processed) => return processed,
                // An outage of the hub's own database must not spend the job's retries.
                Err(_) => backoff.pause().await,
            }
        }
    }

    async fn send(&self, message: Message<'_>, attempt: &mut Attempt) -> Verdict {
        match self.sink.send(message).await.note_in(attempt) {
            Answer::Accepted => Verdict::Delivered,
            Answer::Refused { retry_after } => Verdict::Refused { retry_after },
            Answer::Gone => Verdict::Gone,
            Answer::Unfit => Verdict::Unfit,
        }
    }
}

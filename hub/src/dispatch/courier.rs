//! One attempt at one job.

use std::sync::Arc;

use chrono::Utc;
use opentelemetry::{KeyValue, trace::SpanKind};
use tokio::time::Instant;

use super::{Shared, retry::Verdict};
use crate::{
    sink::{Answer, Message, Webhook},
    store::{jobs::Job, progress::Attempt},
    subscription::Subscription,
};

/// Sends for one revision of a subscription.
pub struct Courier {
    shared: Arc<Shared>,
    pub subscription: Subscription,
    webhook: Webhook,
}

impl Courier {
    pub fn new(shared: Arc<Shared>, subscription: Subscription) -> Self {
        Self { webhook: Webhook::new(shared.outbound.clone(), &subscription), shared, subscription }
    }

    pub async fn attempt(&self, job: Job) -> (Verdict, Attempt) {
        let (started, sequence) = (Instant::now(), job.at.sequence);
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

        let id = format!("msg_{}_{sequence}", self.subscription.id.simple());
        let sent = self.webhook.send(Message { id, event: &event, trace: span.headers(&event) }).await;
        let verdict = match sent.answer {
            Answer::Accepted => Verdict::Delivered,
            Answer::Refused { retry_after } => Verdict::Refused { retry_after },
            Answer::Gone => Verdict::Gone,
        };
        attempt.status_code = sent.status_code.map(|code| code as i16);
        attempt.response = Some(sent.response).filter(|response| !response.is_empty());
        attempt.error = sent.error;

        attempt.duration_ms = started.elapsed().as_millis() as i32;
        self.shared.metrics.attempted(verdict, started.elapsed(), job.at.event_at);
        span.end(attempt.error.as_deref().filter(|_| verdict != Verdict::Delivered));
        (verdict, attempt)
    }
}

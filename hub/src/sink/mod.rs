//! Outbound traffic: the address guard, the HTTP clients, signing, and one file per kind of sink.

mod aws;
mod client;
mod connector;
mod guard;
mod headers;
mod rabbitmq;
pub mod signing;
mod tap;
mod webhook;

use std::{error::Error, sync::Arc, time::Duration};

pub use aws::{AwsTrust, Trust};
pub use client::Outbound;
use futures_util::future::BoxFuture;
use uuid::Uuid;
use webhook::Webhook;

use crate::{
    event::Event,
    store::progress::Attempt,
    subscription::{self, InputError, Subscription},
};

/// How much of an answer is read from any sink.
const READ_BYTES: usize = 64 * 1024;

pub trait Sink: Send + Sync {
    /// Ends within the subscription's timeout.
    fn send<'a>(&'a self, message: Message<'a>) -> BoxFuture<'a, SendResult>;
}

/// For when a subscription is saved. An address that has not changed is not judged again.
pub async fn check(
    outbound: &Outbound,
    sink: &subscription::Sink,
    old: Option<&subscription::Sink>,
) -> Result<(), InputError> {
    match address(sink) {
        url if url.is_some() && url == old.and_then(address) => Ok(()),
        Some(url) => {
            outbound.check(url).await.map_err(|refusal| InputError::invalid("sink.url", refusal.to_string()))
        }
        None => outbound.aws.trust.check(sink),
    }
}

/// What the tenant asks the hub to connect to.
fn address(sink: &subscription::Sink) -> Option<&url::Url> {
    match sink {
        subscription::Sink::Webhook(webhook) => Some(&webhook.url),
        subscription::Sink::RabbitMq(broker) => Some(&broker.url),
        _ => None,
    }
}

/// `None` for a pull subscription, to which nothing is sent.
pub fn open(outbound: &Arc<Outbound>, subscription: &Subscription) -> Option<Box<dyn Sink>> {
    use subscription::Sink as Kind;
    let outbound = outbound.clone();
    Some(match &subscription.document.sink {
        Kind::Webhook(sink) => Box::new(Webhook::new(outbound, sink, subscription)),
        Kind::Sqs(sink) => {
            Box::new(aws::Batcher::new(aws::Queue(sink.clone()), sink.access(), outbound, subscription))
        }
        Kind::EventBridge(sink) => {
            Box::new(aws::Batcher::new(aws::Bus(sink.clone()), sink.access(), outbound, subscription))
        }
        Kind::RabbitMq(sink) => Box::new(rabbitmq::Exchange::new(outbound, sink, subscription)),
        Kind::Pull(_) => return None,
    })
}

/// Names a job to its receiver. Sequences are given out again after a restore, so the name has the event's
/// key too. Only a job that an earlier release may have sent without the key goes on without it.
pub fn message_id(subscription: Uuid, sequence: i64, event_key: Option<Uuid>) -> String {
    match event_key {
        Some(key) => format!("msg_{}_{sequence}_{}", subscription.simple(), key.simple()),
        None => format!("msg_{}_{sequence}", subscription.simple()),
    }
}

pub struct Message<'a> {
    /// The same on every retry: see [`message_id`].
    pub id: String,
    pub event: &'a Event,
    /// W3C trace context to pass on.
    pub trace: Vec<(&'static str, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SendStatus {
    Accepted,
    Refused {
        retry_after: Option<Duration>,
    },
    /// Refused, with the request to send nothing at all for this long.
    Throttled(Duration),
    Gone,
    /// This sink can never take this event.
    Unfit,
}

pub struct SendResult {
    pub answer: SendStatus,
    pub status_code: Option<u16>,
    /// For the subscription's owner. An accepted message can have one too.
    pub error: Option<String>,
    pub response: Vec<u8>,
}

impl SendResult {
    /// Fills in what the attempt's history shows.
    pub fn note_in(self, attempt: &mut Attempt) -> SendStatus {
        attempt.status_code = self.status_code.map(|code| code as i16);
        attempt.response = Some(self.response).filter(|response| !response.is_empty());
        attempt.error = self.error;
        self.answer
    }

    fn accepted() -> Self {
        Self { answer: SendStatus::Accepted, status_code: None, error: None, response: Vec::new() }
    }

    fn unfit(why: impl std::fmt::Display) -> Self {
        Self { answer: SendStatus::Unfit, ..Self::failed(format!("the event is not retried: {why}")) }
    }

    fn failed(error: impl Into<String>) -> Self {
        let answer = SendStatus::Refused { retry_after: None };
        Self { answer, status_code: None, error: Some(error.into()), response: Vec::new() }
    }
}

/// The outer errors only repeat the URL, whose query may hold a token.
fn root_cause(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    causes.last().map_or_else(|| "no cause was given".into(), |cause| one_line(&cause.to_string()))
}

/// For text that the other side can shape, such as a certificate's names.
fn one_line(text: &str) -> String {
    text.chars().filter(|c| !c.is_control()).take(300).collect()
}

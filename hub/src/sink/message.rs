//! What a sink takes, and what it answers.

use std::time::Duration;

use futures_util::future::BoxFuture;
use ring::digest::{SHA256, digest};
use smallvec::SmallVec;
use uuid::Uuid;

use super::headers::Header;
use crate::{
    plugin::{Exchange, ExchangeTrace, Visible},
    store::Attempt,
};

/// How much of a response is read from any sink.
pub const READ_BYTES: usize = 64 * 1024;

/// One value for each message of a slice. A slice of one needs no allocation.
pub type Slice<T> = SmallVec<[T; 1]>;

pub trait Sink: Send + Sync {
    /// The most messages that one call of [`Sink::send`] may have, if each is taken or refused by itself. A sink
    /// that takes all or none gets up to its subscription's `batch` instead.
    fn largest_slice(&self) -> usize {
        1
    }

    /// Answers for every message, in their order, within the subscription's timeout. Kafka's may take longer, to
    /// wait for a client and for the record to expire.
    fn send<'a>(&'a self, messages: &'a [Message]) -> BoxFuture<'a, Slice<SendResult>>;

    /// The next send gets a new token, if the sink uses one.
    fn forget_token(&self) {}
}

/// Names a job to its receiver. Sequences are given out again after a restore, so the name has the event's
/// key too. A stored job that was first named without the key keeps that name.
pub fn message_id(subscription: Uuid, sequence: i64, event_key: Option<Uuid>) -> String {
    match event_key {
        Some(key) => format!("msg_{}_{sequence}_{}", subscription.simple(), key.simple()),
        None => format!("msg_{}_{sequence}", subscription.simple()),
    }
}

pub struct Message {
    /// The same on every retry: see [`message_id`].
    pub id: String,
    pub event: Visible,
    /// W3C trace context to pass on.
    pub trace: Vec<Header>,
    /// A webhook's `request` and `response` plugins, if it has any.
    pub exchange: Option<Box<Exchange>>,
}

impl Message {
    /// Adds what its `request` and `response` plugins did to the attempt's history.
    pub fn note_in(&self, attempt: &mut Attempt) {
        if let Some(ExchangeTrace { log, request }) = self.exchange.as_deref().map(Exchange::take_trace) {
            attempt.request = request;
            if !log.is_empty() {
                attempt.log.get_or_insert_default().extend(log.bytes());
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SendStatus {
    Accepted,
    Refused {
        retry_after: Option<Duration>,
    },
    /// Refused, with the request to send nothing at all for this long.
    Throttled(Duration),
    /// The receiver wants no more events.
    Gone,
    /// This sink can never take this event. That says nothing about the others.
    Unfit,
    /// The `request` plugin failed, and nothing was sent. That says nothing about the sink.
    Unshaped,
}

#[derive(Clone)]
pub struct SendResult {
    pub status: SendStatus,
    pub status_code: Option<u16>,
    /// For the subscription's owner. An accepted message can have one too.
    pub error: Option<String>,
    pub response: Vec<u8>,
    /// Nothing was sent, because the sink might have taken the message and dropped it. That is no attempt.
    pub is_postponed: bool,
    /// Of this message's bytes, if the sink was given them.
    pub body_sha256: Option<BodyHash>,
}

impl SendResult {
    /// Fills in what the attempt's history shows.
    pub fn note_in(self, attempt: &mut Attempt) -> SendStatus {
        attempt.status_code = self.status_code.map(|code| code as i16);
        attempt.response = Some(self.response).filter(|response| !response.is_empty());
        attempt.error = self.error;
        attempt.body_sha256 = self.body_sha256;
        self.status
    }

    pub(super) fn accepted() -> Self {
        Self {
            status: SendStatus::Accepted,
            status_code: None,
            error: None,
            response: Vec::new(),
            is_postponed: false,
            body_sha256: None,
        }
    }

    pub(super) fn unfit(why: impl std::fmt::Display) -> Self {
        Self { status: SendStatus::Unfit, ..Self::failed(format!("the event is not retried: {why}")) }
    }

    pub fn failed(error: impl Into<String>) -> Self {
        let status = SendStatus::Refused { retry_after: None };
        Self { status, error: Some(error.into()), ..Self::accepted() }
    }
}

pub type BodyHash = [u8; 32];

pub(super) fn hash_body(body: &[u8]) -> BodyHash {
    digest(&SHA256, body).as_ref().try_into().expect("SHA-256 gives 32 bytes")
}

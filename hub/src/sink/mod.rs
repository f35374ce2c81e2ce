//! Outbound traffic: the address guard, the HTTP clients, signing, and one file per kind of sink.

mod client;
mod guard;
pub mod signing;
mod webhook;

use std::{sync::Arc, time::Duration};

pub use client::Outbound;
use futures_util::future::BoxFuture;
use webhook::Webhook;

use crate::{
    event::Event,
    store::progress::Attempt,
    subscription::{self, InputError, Subscription},
};

pub trait Sink: Send + Sync {
    /// Ends within the subscription's timeout.
    fn send<'a>(&'a self, message: Message<'a>) -> BoxFuture<'a, Sent>;
}

/// For when a subscription is saved. An address that has not changed is not judged again.
pub async fn check(
    outbound: &Outbound,
    sink: &subscription::Sink,
    old: Option<&subscription::Sink>,
) -> Result<(), InputError> {
    use subscription::Sink::{Pull, Webhook};
    match (sink, old) {
        (Webhook(new), Some(Webhook(old))) if new.url == old.url => Ok(()),
        (Webhook(new), _) => outbound
            .check(&new.url)
            .await
            .map_err(|refusal| InputError::invalid("sink.url", refusal.to_string())),
        (Pull(_), _) => Ok(()),
    }
}

/// `None` for a pull subscription, to which nothing is sent.
pub fn open(outbound: &Arc<Outbound>, subscription: &Subscription) -> Option<Box<dyn Sink>> {
    match &subscription.document.sink {
        subscription::Sink::Webhook(sink) => {
            Some(Box::new(Webhook::new(outbound.clone(), sink, subscription)))
        }
        subscription::Sink::Pull(_) => None,
    }
}

pub struct Message<'a> {
    /// Names the job: the same on every retry.
    pub id: String,
    pub event: &'a Event,
    /// W3C trace context to pass on.
    pub trace: Vec<(&'static str, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Answer {
    Accepted,
    Refused { retry_after: Option<Duration> },
    Gone,
}

pub struct Sent {
    pub answer: Answer,
    pub status_code: Option<u16>,
    /// For the subscription's owner. An accepted message can have one too.
    pub error: Option<String>,
    pub response: Vec<u8>,
}

impl Sent {
    /// Fills in what the attempt's history shows.
    pub fn note_in(self, attempt: &mut Attempt) -> Answer {
        attempt.status_code = self.status_code.map(|code| code as i16);
        attempt.response = Some(self.response).filter(|response| !response.is_empty());
        attempt.error = self.error;
        self.answer
    }

    fn failed(error: impl Into<String>) -> Self {
        let answer = Answer::Refused { retry_after: None };
        Self { answer, status_code: None, error: Some(error.into()), response: Vec::new() }
    }
}

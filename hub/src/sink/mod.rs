//! Outbound traffic: the address guard, the HTTP clients, signing, and one file per kind of sink.

mod client;
mod guard;
pub mod signing;
mod webhook;

use std::time::Duration;

pub use client::Outbound;
pub use webhook::Webhook;

use crate::event::Event;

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
    fn failed(error: impl Into<String>) -> Self {
        let answer = Answer::Refused { retry_after: None };
        Self { answer, status_code: None, error: Some(error.into()), response: Vec::new() }
    }
}

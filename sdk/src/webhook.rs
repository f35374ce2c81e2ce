//! What the `request` and `response` hooks take and return.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use crate::{Context, Result, json};

/// All but the characters that RFC 3986 calls unreserved.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Makes any text one segment of a path, or one value of a query.
pub fn escape(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

/// What is about to be sent.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Delivery {
    /// The `webhook-id`, which is the same on every retry.
    pub id: String,
    /// In seconds since 1970, as the hub signs it.
    pub timestamp: u64,
    /// The request's body, byte for byte.
    pub body: Vec<u8>,
}

/// The methods that a webhook may use.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Method {
    #[default]
    Post,
    Put,
    Patch,
    Delete,
}

/// How to send a delivery. The default is a POST to the subscription's URL.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Request {
    /// The request's method.
    pub method: Method,
    /// Appended to the URL's path, which it can never leave. It may have a query.
    pub path: String,
    /// They cannot replace the subscription's own, or the hub's.
    pub headers: Vec<(String, String)>,
}

impl Request {
    /// Pass whatever `path` takes from an event through [`escape`].
    pub fn new(method: Method, path: impl Into<String>) -> Self {
        Self { method, path: path.into(), headers: Vec::new() }
    }

    /// Adds a header.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }
}

/// A receiver's answer.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Response {
    /// Its HTTP status.
    pub status: u16,
    /// By lower-case name. The values of a repeated header are joined with commas.
    pub headers: Vec<(String, String)>,
    /// The first 64 KiB, as text.
    pub body: String,
}

impl Response {
    /// One with no headers, for tests.
    pub fn new(status: u16, body: impl Into<String>) -> Self {
        Self { status, headers: Vec::new(), body: body.into() }
    }

    /// A header's value, by its name in any case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, value)| &**value)
    }

    /// Deserialises the body.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        json::parse(&self.body).context("the response")
    }
}

/// What an answer means for its delivery.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// The receiver has the event.
    Delivered,
    /// Send it again, on the subscription's schedule.
    Retry,
    /// Give up at once.
    Failed,
}

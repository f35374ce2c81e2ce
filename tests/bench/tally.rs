//! The receiver's record: checks each request, counts each event once for each endpoint, and notes when it came.

use std::{ops::Range, sync::Arc, time::Instant};

use anyhow::{Context, Result, ensure};
use hub_tests::Value;
use reqwest::header::{HeaderMap, HeaderName};
use standardwebhooks::Webhook;

use crate::{
    event::{self, Audience},
    wire::Message,
};

/// One request in this many has its signature verified and its data compared.
const VERIFY_EVERY: usize = 500;

/// What is expected at `/N`.
pub struct Endpoint {
    /// The floor's requests are not signed.
    pub secret: Option<String>,
    pub data: Arc<Value>,
}

#[derive(Default)]
pub struct Tally {
    pub endpoints: Vec<Endpoint>,
    /// The events of the run under way, and who should get them.
    events: Range<usize>,
    pub audience: Audience,
    /// By event, and then by its place in the audience.
    pub arrivals: Vec<Option<Instant>>,
    pub unique: usize,
    pub duplicates: usize,
    pub requests: usize,
    /// Requests that are not part of any run: those that hang now, and those that were answered.
    pub hanging: usize,
    pub aside: usize,
    pub fault: Option<anyhow::Error>,
}

impl Tally {
    pub fn expect(&mut self, events: Range<usize>, audience: &Audience) {
        self.arrivals = vec![None; events.len() * audience.width()];
        (self.events, self.audience) = (events, audience.clone());
        (self.unique, self.duplicates, self.requests) = (0, 0, 0);
    }

    /// `host` is the only endpoint that the request's listener serves, if it has only one.
    pub fn count(&mut self, request: &Message<'_>, host: Option<usize>, at: Instant) -> Result<()> {
        let index: usize =
            request.word[1..].parse().with_context(|| format!("{} was called", request.word))?;
        ensure!(host.is_none_or(|host| host == index), "a request for {index} came to another host");
        let endpoint = self.endpoints.get(index).context("an unknown endpoint was called")?;
        ensure!(endpoint.secret.is_none() || request.header("webhook-signature").is_some(), "not signed");
        if self.requests.is_multiple_of(VERIFY_EVERY) {
            endpoint.verify(request)?;
        }
        self.requests += 1;

        // Only a batch is searched to its end.
        let most = if request.body.starts_with(b"[") { usize::MAX } else { 1 };
        let mut numbers = event::numbers(request.body).take(most).peekable();
        ensure!(numbers.peek().is_some(), "a request holds no event");
        for number in numbers {
            let place = self.audience.place(number, index).filter(|_| number < self.events.end);
            let place = place.with_context(|| format!("event {number} is not for endpoint {index}"))?;
            let row = number.checked_sub(self.events.start);
            match row.map(|row| &mut self.arrivals[row * self.audience.width() + place]) {
                Some(arrival @ None) => (*arrival, self.unique) = (Some(at), self.unique + 1),
                _ => self.duplicates += 1,
            }
        }
        Ok(())
    }
}

impl Endpoint {
    fn verify(&self, request: &Message<'_>) -> Result<()> {
        if let Some(secret) = &self.secret {
            let mut headers = HeaderMap::new();
            for header in request.headers {
                headers.insert(HeaderName::try_from(header.name)?, header.value.try_into()?);
            }
            Webhook::new(secret)?.verify(request.body, &headers)?;
        }
        let body: Value = serde_json::from_slice(request.body)?;
        let events = body.as_array().map_or(std::slice::from_ref(&body), Vec::as_slice);
        ensure!(events.iter().all(|event| event["data"] == *self.data), "the data is wrong");
        Ok(())
    }
}

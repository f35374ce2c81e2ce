//! A signed HTTP POST.

mod capture;
mod client;
mod connection;
mod connector;
mod pool;
mod sessions;
mod signing;

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{
    HeaderMap, HeaderName, HeaderValue, Request, StatusCode,
    header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER, USER_AGENT},
};
use http_body_util::BodyExt;
use hyper::body::Body;
use ring::digest::{Context, SHA256};
use tokio::time::{Instant, timeout_at};

use self::client::{Answer, NoResponse, Reuse, Target};
pub use self::{client::Client, signing::Signer};
use super::{Message, READ_BYTES, SendResult, SendStatus, Sink, Slice, root_cause};
use crate::{
    event::json::{BATCH, STRUCTURED},
    subscription::{self, Format, Subscription},
    time::duration::Span,
};

const AGENT: &str = concat!("streaming-hub/", env!("CARGO_PKG_VERSION"));
const KEPT_BYTES: usize = 1024;
/// Servers commonly allow 100 headers and 8 KiB, and the proxies on the way add some of their own.
const MANY_HEADERS: usize = 64;
const MANY_HEADER_BYTES: usize = 4096;
const SHORTEST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(24 * 3600);

pub struct Endpoint {
    client: Arc<Client>,
    target: Target,
    headers: HeaderMap,
    format: Format,
    signer: Signer,
    timeout: Span,
}

impl Sink for Endpoint {
    fn send<'a>(&'a self, messages: &'a [Message]) -> BoxFuture<'a, Slice<SendResult>> {
        Box::pin(async { Slice::from_elem(self.post(messages).await, messages.len()) })
    }
}

impl Endpoint {
    pub fn new(client: Arc<Client>, sink: &subscription::Webhook, subscription: &Subscription) -> Self {
        // These were checked when the subscription was saved.
        let mut headers: HeaderMap =
            sink.headers.iter().filter_map(|(k, v)| Some((k.parse().ok()?, v.parse().ok()?))).collect();
        headers.entry(USER_AGENT).or_insert(HeaderValue::from_static(AGENT));
        headers.entry(ACCEPT).or_insert(HeaderValue::from_static("*/*"));
        Self {
            target: client.target(&sink.url),
            client,
            headers,
            format: sink.format,
            signer: Signer::new(sink.signature, &subscription.secrets),
            timeout: subscription.document.delivery.timeout,
        }
    }

    /// Only the format `batch` is given more than one message.
    async fn post(&self, messages: &[Message]) -> SendResult {
        let deadline = Instant::now() + self.timeout.0;
        let format = match self.format {
            Format::Binary if !messages[0].event.fits_binary_mode() => Format::Structured,
            format => format,
        };
        match timeout_at(deadline, self.exchange(messages, format)).await {
            Ok(Ok(answer)) => self.read_response(answer, deadline).await,
            Ok(Err(result)) => result,
            Err(_) => SendResult::failed(format!("timed out: no response within {}", self.timeout)),
        }
    }

    /// A server that refuses an event's `ce-` headers for their size would do so on every retry, so it gets
    /// the event again at once, with the attributes in the body. So does one that closed an idle connection
    /// just as it was reused, on a new connection.
    async fn exchange(&self, messages: &[Message], mut format: Format) -> Result<Answer, SendResult> {
        let mut reuse = Reuse::IdleConnection;
        loop {
            let request = self.request(messages, format);
            let request =
                request.map_err(|error| SendResult::unfit(format!("HTTP cannot carry it: {error}")))?;
            let may_not_fit = format == Format::Binary && has_large_attributes(request.headers());
            return match self.client.send(&self.target, request, reuse).await {
                Err(NoResponse::Stale(_)) if reuse == Reuse::IdleConnection => {
                    reuse = Reuse::Nothing;
                    continue;
                }
                outcome if may_not_fit && may_refuse_headers(&outcome) => {
                    format = Format::Structured;
                    continue;
                }
                Ok(answer) => Ok(answer),
                Err(NoResponse::Malformed { status, retry_after: value, flaw }) => {
                    let wait = value.and_then(|value| retry_after(&value, SystemTime::now()));
                    Err(result_of(status, wait, Some(flaw)))
                }
                Err(NoResponse::Stale(error) | NoResponse::Failed(error)) => Err(SendResult::failed(error)),
            };
        }
    }

    fn request(&self, messages: &[Message], format: Format) -> Result<Request<Bytes>, http::Error> {
        let (id, Message { event, trace, .. }) = (request_id(messages), &messages[0]);
        let mut headers = HeaderMap::with_capacity(self.headers.len() + 8);
        headers.extend(self.headers.iter().map(|(name, value)| (name.clone(), value.clone())));
        let body = match format {
            Format::Structured => {
                headers.insert(CONTENT_TYPE, HeaderValue::from_static(STRUCTURED));
                Bytes::from(event.to_structured())
            }
            Format::Binary => {
                event.write_binary_headers(&mut headers)?;
                event.data().cloned().unwrap_or_default()
            }
            Format::Batch => {
                headers.insert(CONTENT_TYPE, HeaderValue::from_static(BATCH));
                json_array(messages).into()
            }
        };
        // Some servers refuse an empty POST that does not say so.
        headers.try_insert(CONTENT_LENGTH, body.len().into())?;

        // The events of a batch have types and traces of their own.
        let (kind, trace) = if format == Format::Batch { ("", &[][..]) } else { (event.kind(), &trace[..]) };
        let signed = self.signer.headers(&id, kind, &body, chrono::Utc::now());
        let trace = super::headers::trace(trace);
        for (name, value) in [("webhook-id", id)].into_iter().chain(signed).chain(trace) {
            headers.try_insert(HeaderName::from_static(name), value.try_into()?)?;
        }
        self.target.request(headers, body)
    }

    /// The body is read to show its owner, and to free the connection.
    async fn read_response(&self, (response, mut connection): Answer, deadline: Instant) -> SendResult {
        let status = response.status();
        let retry_after =
            response.headers().get(RETRY_AFTER).and_then(|value| retry_after(value, SystemTime::now()));
        let (mut body, mut kept, mut read) = (response.into_body(), Vec::new(), 0);
        let unfinished = loop {
            if body.is_end_stream() {
                break None;
            }
            match timeout_at(deadline, connection.drive(body.frame())).await {
                Ok(None) => break None,
                Ok(Some(Ok(frame))) => {
                    let chunk = frame.into_data().unwrap_or_default();
                    kept.extend_from_slice(&chunk[..chunk.len().min(KEPT_BYTES - kept.len())]);
                    read += chunk.len();
                    if read > READ_BYTES {
                        break Some(format!("the response body was cut off after {READ_BYTES} bytes"));
                    }
                }
                Ok(Some(Err(error))) => {
                    break Some(format!("the response body broke off: {}", root_cause(&error)));
                }
                Err(_) => break Some(format!("the response body did not end within {}", self.timeout)),
            }
        };
        drop(body);
        let _ = timeout_at(deadline, self.client.release(&self.target, connection)).await;
        SendResult { response: kept, ..result_of(status, retry_after, unfinished) }
    }
}

/// Names the set of jobs in a request. A job that goes alone has its own id.
fn request_id(messages: &[Message]) -> String {
    if let [alone] = messages {
        return alone.id.clone();
    }
    let mut hash = Context::new(&SHA256);
    messages.iter().for_each(|message| hash.update(message.id.as_bytes()));
    format!("batch_{}", hex::encode(hash.finish()))
}

fn json_array(messages: &[Message]) -> Vec<u8> {
    let mut body = Vec::with_capacity(messages.iter().map(|message| message.event.size()).sum());
    for message in messages {
        body.push(if body.is_empty() { b'[' } else { b',' });
        message.event.write_structured(&mut body);
    }
    body.push(b']');
    body
}

/// The status decides. `flaw` is what was wrong with the rest of the response.
fn result_of(status: StatusCode, retry_after: Option<Duration>, flaw: Option<String>) -> SendResult {
    let (meaning, refusal) = match (status, retry_after) {
        _ if status.is_success() => (SendStatus::Accepted, None),
        (StatusCode::GONE, _) => (SendStatus::Gone, Some(", which disables the subscription")),
        // With these two the header is about the receiver as a whole, and not about this event.
        (StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE, Some(wait)) => {
            (SendStatus::Throttled(wait.max(SHORTEST_WAIT)), Some(" with Retry-After"))
        }
        _ if status.is_redirection() => {
            (SendStatus::Refused { retry_after }, Some(": redirects are not followed"))
        }
        _ => (SendStatus::Refused { retry_after }, Some("")),
    };
    let refusal = refusal.map(|note| format!("the receiver answered {status}{note}"));
    let error = [refusal, flaw].into_iter().flatten().reduce(|first, second| format!("{first}; {second}"));
    SendResult { status: meaning, status_code: Some(status.as_u16()), error, response: Vec::new() }
}

/// Servers refuse large headers with any of these statuses, or by hanging up.
fn may_refuse_headers(outcome: &Result<Answer, NoResponse>) -> bool {
    let status = match outcome {
        Ok((response, _)) => response.status(),
        Err(NoResponse::Malformed { status, .. }) => *status,
        Err(NoResponse::Stale(_) | NoResponse::Failed(_)) => return true,
    };
    matches!(status.as_u16(), 400 | 413 | 431 | 494)
}

fn has_large_attributes(headers: &HeaderMap) -> bool {
    let attributes = headers.iter().filter(|(name, _)| name.as_str().starts_with("ce-"));
    let (count, bytes) = attributes
        .fold((0, 0), |(count, bytes), (name, value)| (count + 1, bytes + name.as_str().len() + value.len()));
    count > MANY_HEADERS || bytes > MANY_HEADER_BYTES
}

fn retry_after(value: &HeaderValue, now: SystemTime) -> Option<Duration> {
    let text = value.to_str().ok()?.trim();
    let wait = match text.parse::<f64>() {
        Ok(seconds) if seconds >= 0.0 => Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX),
        _ => httpdate::parse_http_date(text).ok()?.duration_since(now).unwrap_or_default(),
    };
    Some(wait.min(LONGEST_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_a_day_at_most() {
        let now = httpdate::parse_http_date("Tue, 01 Dec 2026 09:00:00 GMT").unwrap();
        for (text, seconds) in [
            ("120", Some(120)),
            ("Tue, 01 Dec 2026 09:01:00 GMT", Some(60)),
            ("Tue, 01 Dec 2026 08:00:00 GMT", Some(0)),
            ("99999999999999999999999", Some(86_400)),
            ("-1", None),
            ("soon", None),
        ] {
            assert_eq!(
                retry_after(&HeaderValue::from_static(text), now),
                seconds.map(Duration::from_secs),
                "{text}"
            );
        }
    }
}

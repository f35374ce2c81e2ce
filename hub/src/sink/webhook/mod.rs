//! A signed HTTP POST.

mod capture;
mod client;
mod connection;
mod connector;
mod identity;
mod names;
mod oauth2;
mod pool;
mod response;
mod signing;
mod spelling;
mod tokens;

use std::{borrow::Cow, sync::Arc};

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{
    Extensions, HeaderMap, HeaderName, HeaderValue, Request,
    header::{ACCEPT, AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, USER_AGENT},
};
use ring::digest::{Context, SHA256};
use tokio::time::{Instant, timeout_at};
use url::Position;

pub use self::{client::Client, signing::Signer};
use self::{
    client::{AGENT, Answer, NoResponse, Reuse, Target},
    oauth2::Grant,
    tokens::Token,
};
use super::{
    Message, SendResult, Sink, Slice,
    message::{BodyHash, hash_body},
};
use crate::{
    event::json::{BATCH, STRUCTURED},
    subscription::{self, Format, Rules, Subscription},
    time::duration::Span,
};

/// Servers commonly allow 100 headers and 8 KiB, and the proxies on the way add some of their own.
const MANY_HEADERS: usize = 64;
const MANY_HEADER_BYTES: usize = 4096;

/// A word of a secret URL or of a header's value is taken out of responses if it is this long.
const SECRET_WORD_BYTES: usize = 8;

/// The hash of each message's bytes in the last request that was put on a connection.
type Sent = Slice<BodyHash>;

pub struct Endpoint {
    client: Arc<Client>,
    target: Target,
    headers: HeaderMap,
    /// How the headers' names are spelled.
    spellings: Arc<Extensions>,
    format: Format,
    content_type: Option<HeaderValue>,
    signer: Signer,
    grant: Option<Arc<Grant>>,
    /// Finds the parts of a secret URL, or of any other's query, which a receiver may quote in its response.
    secret_parts: Option<AhoCorasick>,
    /// Finds the long words in the values of the subscription's own headers.
    header_words: Option<AhoCorasick>,
    timeout: Span,
}

impl Sink for Endpoint {
    fn send<'a>(&'a self, messages: &'a [Message]) -> BoxFuture<'a, Slice<SendResult>> {
        Box::pin(async {
            let deadline = Instant::now() + self.timeout.0;
            let mut sent = Sent::new();
            let result = match &self.grant {
                None => self.post(messages, None, deadline, &mut sent).await,
                Some(grant) => Box::pin(self.post_with_token(messages, grant, deadline, &mut sent)).await,
            };
            if result.status_code.is_none_or(|status| status >= 500) {
                Box::pin(self.client.doubt_address(&self.target)).await;
            }

            let mut results = Slice::from_elem(result, messages.len());
            results.iter_mut().zip(sent).for_each(|(result, hash)| result.body_sha256 = Some(hash));
            results
        })
    }

    fn forget_token(&self) {
        self.grant.iter().for_each(|grant| grant.forget_token());
    }
}

impl Endpoint {
    pub fn new(
        client: Arc<Client>,
        sink: &subscription::Webhook,
        subscription: &Subscription,
        rules: &Rules,
    ) -> Self {
        // These were checked when the subscription was saved.
        let mut headers: HeaderMap =
            sink.headers.iter().filter_map(|(k, v)| Some((k.parse().ok()?, v.parse().ok()?))).collect();
        headers.entry(USER_AGENT).or_insert(HeaderValue::from_static(AGENT));
        headers.entry(ACCEPT).or_insert(HeaderValue::from_static("*/*"));
        let target =
            |url| client.target(url, rules.tls_for(url, sink.tls.as_deref(), client.own_tls.as_ref()));
        let has_certificate = sink.has_client_certificate();
        let grant = |settings| {
            Grant::new(&client, subscription, settings, has_certificate, target(&settings.token_url))
        };
        let signed = sink.signing.iter().flat_map(|signing| signing.headers.keys());
        let twins = Vec::from_iter(signed.clone().map(|name| signing::twin_of(name)));
        let names = Vec::from_iter(sink.headers.keys().chain(signed).chain(&twins).map(String::as_str));
        Self {
            target: target(&sink.url),
            grant: sink.oauth2.as_deref().map(grant).map(Arc::new),
            headers,
            spellings: spelling::extensions_for(&names),
            format: sink.format,
            content_type: sink.content_type.as_ref().and_then(|kind| kind.parse().ok()),
            signer: Signer::new(sink.signature, sink.signing.as_deref(), &subscription.secrets),
            secret_parts: secret_parts(sink),
            header_words: header_words(sink),
            timeout: subscription.document.delivery.timeout,
            client,
        }
    }

    /// After a 401 the request goes once more, with another token. A 403 may also mean that the token is dead, or
    /// may be about this request alone, so only the next attempt gets a new one.
    async fn post_with_token(
        &self,
        messages: &[Message],
        grant: &Arc<Grant>,
        deadline: Instant,
        sent: &mut Sent,
    ) -> SendResult {
        let mut is_second_try = false;
        loop {
            let token = timeout_at(deadline, grant.token(&self.client, self.timeout)).await;
            let token = match token.unwrap_or_else(|_| Err(oauth2::timed_out(self.timeout))) {
                Ok(token) => token,
                Err(why) => return SendResult::failed(format!("no OAuth2 token: {why}")),
            };
            let result = self.post(messages, Some(&token), deadline, sent).await;
            if matches!(result.status_code, Some(401 | 403)) {
                grant.refuse(&token);
            }
            if result.status_code != Some(401) || is_second_try {
                return result;
            }
            is_second_try = true;
        }
    }

    /// Only the format `batch` is given more than one message.
    async fn post(
        &self,
        messages: &[Message],
        token: Option<&Token>,
        deadline: Instant,
        sent: &mut Sent,
    ) -> SendResult {
        let format = match self.format {
            Format::Binary if !messages[0].event.fits_binary_mode() => Format::Structured,
            format => format,
        };
        let answer = match timeout_at(deadline, self.exchange(messages, format, token, sent)).await {
            Ok(Ok(answer)) => answer,
            Ok(Err(result)) => return result,
            Err(_) => return SendResult::failed(format!("timed out: no response within {}", self.timeout)),
        };
        let secrets = response::Secrets {
            url_parts: self.secret_parts.as_ref(),
            header_words: self.header_words.as_ref(),
            token: token.map(Token::text),
        };
        let (result, connection) = response::read(answer, deadline, self.timeout, secrets).await;
        let _ = timeout_at(deadline, self.client.release(&self.target, connection)).await;
        result
    }

    /// A server that refuses an event's `ce-` headers for their size would do so on every retry, so it gets
    /// the event again at once, with the attributes in the body. So does one that closed an idle connection
    /// just as it was reused, on a new connection.
    async fn exchange(
        &self,
        messages: &[Message],
        mut format: Format,
        token: Option<&Token>,
        sent: &mut Sent,
    ) -> Result<Answer, SendResult> {
        let mut reuse = Reuse::IdleConnection;
        loop {
            let request = self.request(messages, format, token);
            let (request, hashes) =
                request.map_err(|error| SendResult::unfit(format!("HTTP cannot carry it: {error}")))?;
            let may_not_fit = format == Format::Binary && has_large_attributes(request.headers());
            let connection =
                self.client.connection_to(&self.target, reuse).await.map_err(SendResult::failed)?;
            *sent = hashes;
            return match self.client.send_on(connection, &self.target, request).await {
                Err(NoResponse::Stale(_)) if reuse == Reuse::IdleConnection => {
                    reuse = Reuse::Nothing;
                    continue;
                }
                outcome if may_not_fit && may_refuse_headers(&outcome) => {
                    format = Format::Structured;
                    continue;
                }
                Ok(answer) => Ok(answer),
                Err(NoResponse::Malformed { status, retry_after, flaw }) => {
                    Err(response::result_of(status, retry_after, Some(flaw)))
                }
                Err(NoResponse::Stale(error) | NoResponse::Failed(error)) => Err(SendResult::failed(error)),
            };
        }
    }

    fn request(
        &self,
        messages: &[Message],
        format: Format,
        token: Option<&Token>,
    ) -> Result<(Request<Bytes>, Sent), http::Error> {
        let (id, Message { event, trace, .. }) = (request_id(messages), &messages[0]);
        let mut headers = HeaderMap::with_capacity(self.headers.len() + 8);
        headers.extend(self.headers.iter().map(|(name, value)| (name.clone(), value.clone())));
        headers.extend(token.map(|token| (AUTHORIZATION, token.authorization.clone())));
        let mut hashes = Sent::new();
        let body = match format {
            Format::Structured => {
                headers.insert(CONTENT_TYPE, self.content_type_or(STRUCTURED));
                Bytes::from(event.to_structured())
            }
            Format::Binary => {
                event.write_binary_headers(&mut headers)?;
                event.data().cloned().unwrap_or_default()
            }
            Format::Data => {
                event.write_content_type(&mut headers)?;
                event.data().cloned().unwrap_or_default()
            }
            Format::Batch => {
                headers.insert(CONTENT_TYPE, self.content_type_or(BATCH));
                json_array(messages, &mut hashes).into()
            }
        };
        hashes.extend((format != Format::Batch).then(|| hash_body(&body)));

        // Some servers refuse an empty POST that does not say so.
        headers.try_insert(CONTENT_LENGTH, body.len().into())?;

        // The events of a batch have types and traces of their own.
        let (kind, trace) = if format == Format::Batch { ("", &[][..]) } else { (event.kind(), &trace[..]) };
        let signed = self.signer.headers(&id, kind, &body, chrono::Utc::now());
        let trace = super::headers::trace(trace);
        for (name, value) in [("webhook-id", id)].into_iter().chain(trace) {
            headers.try_insert(HeaderName::from_static(name), value.try_into()?)?;
        }
        for (name, value) in signed {
            let name = match name {
                Cow::Borrowed(name) => HeaderName::from_static(name),
                Cow::Owned(name) => name.try_into()?,
            };
            headers.try_insert(name, value.try_into()?)?;
        }
        Ok((self.target.request(headers, &self.spellings, body)?, hashes))
    }

    fn content_type_or(&self, usual: &'static str) -> HeaderValue {
        self.content_type.clone().unwrap_or(HeaderValue::from_static(usual))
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

fn json_array(messages: &[Message], hashes: &mut Sent) -> Vec<u8> {
    let mut body = Vec::with_capacity(messages.iter().map(|message| message.event.size()).sum());
    for message in messages {
        body.push(if body.is_empty() { b'[' } else { b',' });
        let start = body.len();
        message.event.write_structured(&mut body);
        hashes.push(hash_body(&body[start..]));
    }
    body.push(b']');
    body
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

/// The whole of what is secret comes first, and then its long words, which a quote has however it is escaped.
fn secret_parts(sink: &subscription::Webhook) -> Option<AhoCorasick> {
    let url = &sink.url;
    let whole = match sink.secret_url {
        true => vec![&url[Position::BeforePath..], url.path()],
        false => Vec::from_iter(url.query().filter(|query| query.len() > 2)),
    };
    let words = whole.first()?.split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c));
    let words = Vec::from_iter(words.filter(|word| word.len() >= SECRET_WORD_BYTES));
    // A receiver may quote one value of the query, as it was sent or as it read it.
    let sent = url
        .query()
        .into_iter()
        .flat_map(|query| query.split('&'))
        .map(|part| part.split_once('=').map_or(part, |(_, value)| value));
    let read = Vec::from_iter(url.query_pairs().map(|(_, value)| value));
    let values =
        sent.chain(read.iter().map(|value| &**value)).filter(|value| value.len() >= SECRET_WORD_BYTES);
    matcher_of(whole.into_iter().filter(|text| text.len() > 1).chain(words).chain(values).collect())
}

fn header_words(sink: &subscription::Webhook) -> Option<AhoCorasick> {
    let words = sink.headers.values().flat_map(|value| value.split(' '));
    matcher_of(words.filter(|word| word.len() >= SECRET_WORD_BYTES).collect())
}

/// The kind of matcher is the smallest, since there may be one for each of thousands of subscriptions.
fn matcher_of(words: Vec<&str>) -> Option<AhoCorasick> {
    let mut matcher = AhoCorasick::builder();
    matcher
        .kind(Some(AhoCorasickKind::ContiguousNFA))
        .prefilter(false)
        .match_kind(MatchKind::LeftmostLongest);
    (!words.is_empty()).then(|| matcher.build(words).expect("a sink is too small to exceed its limits"))
}

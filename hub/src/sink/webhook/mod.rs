//! A signed HTTP POST.

mod capture;
mod client;
mod connection;
mod connector;
mod hidden;
mod identity;
mod names;
mod oauth2;
mod pool;
mod response;
mod signing;
mod spelling;
mod tokens;

use std::{borrow::Cow, sync::Arc};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{
    Extensions, HeaderMap, HeaderName, HeaderValue, Request,
    header::{ACCEPT, AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, USER_AGENT},
};
use ring::digest::{Context, SHA256};
use tokio::time::{Instant, timeout_at};

pub use self::{client::Client, signing::Signer};
use self::{
    client::{AGENT, Answer, NoResponse, Reuse, Target},
    hidden::{Secrets, SinkSecrets},
    oauth2::Grant,
    tokens::Token,
};
use super::{
    Message, SendResult, SendStatus, Sink, Slice,
    message::{BodyHash, hash_body},
};
use crate::{
    event::json::{BATCH, STRUCTURED},
    plugin::{Outgoing, ReceiverAnswer},
    subscription::{self, Format, Rules, Shape, Subscription},
    time::duration::Span,
};

/// Servers commonly allow 100 headers and 8 KiB, and the proxies on the way add some of their own.
const MANY_HEADERS: usize = 64;
const MANY_HEADER_BYTES: usize = 4096;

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
    secrets: SinkSecrets,
    /// Only if it has a `request` plugin, whose changes are checked against it.
    settings: Option<Arc<subscription::Webhook>>,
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
        Self {
            target: target(&sink.url),
            grant: sink.oauth2.as_deref().map(grant).map(Arc::new),
            headers,
            spellings: spelling::extensions_for(&own_names(sink)),
            format: sink.format,
            content_type: sink.content_type.as_ref().and_then(|kind| kind.parse().ok()),
            signer: Signer::new(sink.signature, sink.signing.as_deref(), &subscription.secrets),
            secrets: SinkSecrets::of(sink, &subscription.document.transform),
            settings: subscription.document.request.is_some().then(|| sink.clone().into()),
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
            // A `response` plugin may have settled it.
            if matches!(result.status, SendStatus::Accepted | SendStatus::Unfit) {
                return result;
            }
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
        let Message { event, exchange, .. } = &messages[0];
        let judge = exchange.as_deref().and_then(|exchange| Some((exchange, exchange.judge()?)));
        let secrets = Secrets {
            sink: &self.secrets,
            token: token.map(Token::text),
            plugins: exchange.as_deref().filter(|exchange| !exchange.masks.is_empty()),
        };
        let format = self.format.for_event(event);
        let (result, answer) = match timeout_at(deadline, self.exchange(messages, format, token, sent)).await
        {
            Ok(Ok(answer)) => {
                let (result, answer, connection) =
                    response::read(answer, deadline, self.timeout, &secrets, judge.is_some()).await;
                let _ = timeout_at(deadline, self.client.release(&self.target, connection)).await;
                (result, answer)
            }
            // Of an answer that is not valid HTTP, only the status is known.
            Ok(Err(result)) => {
                let answer = result.status_code.map(|status| ReceiverAnswer::new(status, [], String::new()));
                (result, answer)
            }
            Err(_) => return SendResult::failed(format!("timed out: no response within {}", self.timeout)),
        };
        let Some(((exchange, plugin), answer)) = judge.zip(answer) else { return result };
        // The plugin may repeat what the receiver quoted.
        let hide = |text: String| String::from_utf8_lossy(&secrets.hide_in(text.into())).into_owned();
        let ruling = Box::pin(exchange.response(answer, event)).await;
        exchange.edit_log(hide);
        match ruling.map_err(hide).transpose() {
            Some(ruling) => response::overruled(result, &plugin, ruling),
            None => result,
        }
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
            let now = chrono::Utc::now();
            let unfit = |error| SendResult::unfit(format!("HTTP cannot carry it: {error}"));
            let (mut request, hashes) = self.request(messages, format, token, now).map_err(unfit)?;
            if let (Some(settings), Message { id, event, exchange: Some(exchange), .. }) =
                (&self.settings, &messages[0])
            {
                let outgoing =
                    Outgoing { id: id.clone(), timestamp: now.timestamp(), body: request.body().clone() };
                let shape = Box::pin(exchange.request(settings, event, outgoing)).await;
                let unshaped =
                    |error| SendResult { status: SendStatus::Unshaped, ..SendResult::failed(error) };
                if let Some(shape) = shape.map_err(unshaped)? {
                    self.reshape(&mut request, shape, settings).map_err(unfit)?;
                }
            }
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
        now: chrono::DateTime<chrono::Utc>,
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
        let signed = self.signer.headers(&id, kind, &body, now);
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

    fn reshape(
        &self,
        request: &mut Request<Bytes>,
        Shape { method, url, headers, .. }: Shape,
        settings: &subscription::Webhook,
    ) -> Result<(), http::Error> {
        *request.method_mut() = method;
        *request.uri_mut() = self.target.uri_of(&url).parse()?;
        for (name, value) in &headers {
            let name = HeaderName::try_from(name)?;
            // The header of a second signature is there only during a rotation, so its name was not refused.
            if [USER_AGENT, ACCEPT].contains(&name) || !request.headers().contains_key(&name) {
                request.headers_mut().try_insert(name, value.try_into()?)?;
            }
        }
        if !headers.is_empty() {
            let names = Vec::from_iter(headers.into_keys().chain(own_names(settings)));
            *request.extensions_mut() = Extensions::clone(&spelling::extensions_for(&names));
        }
        Ok(())
    }

    fn content_type_or(&self, usual: &'static str) -> HeaderValue {
        self.content_type.clone().unwrap_or(HeaderValue::from_static(usual))
    }
}

/// The names of the headers that the subscription itself adds.
fn own_names(sink: &subscription::Webhook) -> Vec<String> {
    let signed = sink.signing.iter().flat_map(|signing| signing.headers.keys());
    let twins = signed.clone().map(|name| signing::twin_of(name));
    sink.headers.keys().chain(signed).cloned().chain(twins).collect()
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

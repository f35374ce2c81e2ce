//! An HTTP client that keeps its connections, and opens them only where the guard allows.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{
    Extensions, HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Uri,
    header::{HOST, PROXY_AUTHORIZATION},
};
use hyper::body::Incoming;
use moka::future::Cache;
use rustls::ClientConfig;
use tower::BoxError;
use url::{Position, Url};

use super::{
    connection::Connection,
    connector::{Connector, Proxy},
    identity::Identities,
    pool::{Key, Pool},
    tokens::Tokens,
};
use crate::{
    config::Config,
    net,
    sink::{Guard, is_tls, root_cause},
    subscription::Tls,
    tenant::vault::hash_parts,
};

pub const AGENT: &str = concat!("streaming-hub/", env!("CARGO_PKG_VERSION"));

const TLS_SETTINGS: net::Settings = net::Settings { ca: "`tls.ca_cert`", client_cert: "`tls.client_cert`" };

const RENEGOTIATION: &str = "if the server asks for the client's certificate by renegotiating, which the hub refuses, \
    it must ask in the first handshake: for IIS, set `clientcertnegotiation=enable` with `netsh http`";

/// Behind a proxy, how long a host that passed the guard is not looked up again.
const PASSED_FOR: Duration = Duration::from_secs(10);

pub struct Client {
    guard: Arc<Guard>,
    connector: Connector,
    identities: Identities,
    /// The operator's client certificate.
    pub(super) own_tls: Option<Tls>,
    pub(super) tokens: Tokens,
    idle: Arc<Pool<Connection>>,
    /// A proxy does the connecting, so the guard looks a host up beforehand. This has those that passed.
    passed: Cache<url::Origin, ()>,
}

/// Where requests go, in the forms that each of them needs.
pub(super) struct Target {
    url: Url,
    tls: Arc<ClientConfig>,
    /// From the origin and the identity.
    pub key: Key,
    uri: Uri,
    host: Option<HeaderValue>,
    proxy_login: Option<HeaderValue>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reuse {
    IdleConnection,
    Nothing,
}

/// A response's head, and the connection from which to read the rest.
pub(super) type Answer = (Response<Incoming>, Connection);

/// Why a request has no response. The texts are for the subscription's owner.
pub(super) enum NoResponse {
    /// The receiver closed an idle connection just as it was reused.
    Stale(String),
    /// The answer is not valid HTTP, but it has a status.
    Malformed {
        status: StatusCode,
        retry_after: Option<HeaderValue>,
        flaw: String,
    },
    Failed(String),
}

impl Target {
    /// What the request line has for a URL of this origin.
    pub fn uri_of<'a>(&self, url: &'a Url) -> &'a str {
        if self.uri.scheme().is_some() { url.as_str() } else { &url[Position::BeforePath..] }
    }

    /// A POST to it.
    pub fn request(
        &self,
        mut headers: HeaderMap,
        spellings: &Extensions,
        body: Bytes,
    ) -> Result<Request<Bytes>, http::Error> {
        for (name, value) in [(HOST, &self.host), (PROXY_AUTHORIZATION, &self.proxy_login)] {
            value.clone().map(|value| headers.try_insert(name, value)).transpose()?;
        }
        let mut request = Request::new(body);
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.uri.clone();
        *request.headers_mut() = headers;
        *request.extensions_mut() = spellings.clone();
        Ok(request)
    }
}

impl Client {
    pub fn new(guard: Arc<Guard>, tls: ClientConfig, config: &Config) -> Result<Self, BoxError> {
        let (settings, identities) = (&config.sinks, Identities::new(tls));
        let proxy = settings
            .proxy
            .as_ref()
            .map(|url| Proxy::new(url, identities.usual.config.clone()))
            .transpose()?;
        Ok(Self {
            connector: Connector::new(guard.clone(), proxy),
            guard,
            identities,
            own_tls: config.sink_tls.clone(),
            tokens: Tokens::new(),
            idle: Pool::start(settings.idle_connections),
            passed: Cache::builder().max_capacity(10_000).time_to_live(PASSED_FOR).build(),
        })
    }

    /// The URL was checked when its subscription was saved.
    pub(super) fn target(&self, url: &Url, tls: Option<&Tls>) -> Target {
        // A proxy that is handed a request needs the whole URL in the request line.
        let proxy = self.connector.proxy.as_ref().filter(|_| !is_tls(url));
        let uri = if proxy.is_some() { url.as_str() } else { &url[Position::BeforePath..] };
        let identity = self.identities.get(tls);
        Target {
            key: hash_parts([url[..Position::BeforePath].as_bytes(), &identity.key]),
            tls: identity.config,
            uri: uri.parse().unwrap_or_default(),
            host: url[Position::BeforeHost..Position::BeforePath].parse().ok(),
            proxy_login: proxy.and_then(|proxy| proxy.authorization.clone()),
            url: url.clone(),
        }
    }

    pub(super) async fn send(
        &self,
        target: &Target,
        request: Request<Bytes>,
        reuse: Reuse,
    ) -> Result<Answer, NoResponse> {
        let connection = self.connection_to(target, reuse).await.map_err(NoResponse::Failed)?;
        self.send_on(connection, target, request).await
    }

    pub(super) async fn connection_to(&self, target: &Target, reuse: Reuse) -> Result<Connection, String> {
        if self.connector.proxy.is_some() {
            let checked =
                Box::pin(self.passed.try_get_with(target.url.origin(), self.guard.check_url(&target.url)));
            checked.await.map_err(|refusal| refusal.to_string())?;
        }

        let idle = if reuse == Reuse::IdleConnection { self.take_idle(target).await } else { None };
        match idle {
            Some(connection) => Ok(connection),
            None => Box::pin(self.connect(target)).await,
        }
    }

    pub(super) async fn send_on(
        &self,
        mut connection: Connection,
        target: &Target,
        request: Request<Bytes>,
    ) -> Result<Answer, NoResponse> {
        match connection.send(request).await {
            // Some servers say 408 as they close an idle connection.
            Ok(response) if response.status() == StatusCode::REQUEST_TIMEOUT && connection.is_reused => {
                Err(NoResponse::Stale(format!("the receiver answered {}", response.status())))
            }
            Ok(response) => Ok((response, connection)),
            Err(error) => Err(explain(&error, &connection, target)),
        }
    }

    async fn take_idle(&self, target: &Target) -> Option<Connection> {
        loop {
            let mut connection = self.idle.take(target.key)?;
            if self.connector.is_current(&target.url, connection.peer, connection.opened).await
                && connection.is_open()
            {
                return Some(connection);
            }
        }
    }

    async fn connect(&self, Target { url, tls, .. }: &Target) -> Result<Connection, String> {
        self.guard.check_literal(url).map_err(|refusal| refusal.to_string())?;
        let connected = self.connector.connect(url, tls).await;
        connected.map_err(|error| {
            format!("could not connect: {}", net::with_advice(&root_cause(&*error), &TLS_SETTINGS))
        })
    }

    /// After a failure that a move of the receiver would explain, the next request looks its name up again.
    pub(super) async fn doubt_address(&self, target: &Target) {
        if let Some(name) = target.url.domain() {
            self.connector.names.forget(name).await;
            // Through a proxy, only a new connection can lead elsewhere.
            while self.connector.proxy.is_some() && self.idle.take(target.key).is_some() {}
        }
    }

    /// Keeps a connection for the next request, once the response's body has been read or dropped.
    pub(super) async fn release(&self, target: &Target, mut connection: Connection) {
        if connection.finish().await {
            let weight = connection.weight();
            self.idle.put(target.key, connection, weight);
        }
    }
}

fn explain(error: &hyper::Error, connection: &Connection, target: &Target) -> NoResponse {
    let Connection { capture, is_reused, .. } = connection;
    let cause = root_cause(error);
    // After any other error the request may not have been written, and what the receiver said is no answer to it.
    let was_reading = error.is_parse() || error.is_incomplete_message();
    let has_hung_up = !capture.has_answer() && target.tls.client_auth_cert_resolver.has_certs();
    let failure = if connection.is_http1() && capture.is_http2() {
        "the receiver speaks only HTTP/2, which the hub uses only where TLS negotiates it: enable HTTP/1.1, or ALPN".into()
    } else if cause.contains("HandshakeFailure") || (has_hung_up && !cause.contains("alert")) {
        format!("the connection failed: {cause}; {RENEGOTIATION}")
    } else {
        format!("the connection failed: {}", net::with_advice(&cause, &TLS_SETTINGS))
    };
    match capture.status().filter(|_| was_reading) {
        Some(status) => NoResponse::Malformed {
            status,
            retry_after: capture.retry_after(),
            flaw: format!("the response is not valid HTTP: {cause}"),
        },
        None if *is_reused && (error.is_canceled() || !capture.has_answer()) => NoResponse::Stale(failure),
        None => NoResponse::Failed(failure),
    }
}

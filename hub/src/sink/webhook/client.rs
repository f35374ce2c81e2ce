//! Pooled HTTP clients that connect only where the guard allows.

use std::{error::Error, future::poll_fn, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::FutureExt;
use http::{HeaderValue, Request, Response, StatusCode, header::PROXY_AUTHORIZATION};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_util::{
    client::legacy::{self, connect::capture_connection},
    rt::{TokioExecutor, TokioTimer},
};
use moka::future::Cache;
use rustls::{ClientConfig, client::Resumption};
use tokio::time::Instant;
use tower::BoxError;
use url::Url;

use super::{
    capture::Capture,
    connector::{self, Connector, Proxy},
    idle::IdleConnections,
    sessions::Sessions,
};
use crate::{
    config::Sinks,
    sink::{Guard, is_tls, root_cause},
};

/// A receiver may close a connection sooner. A request that meets that is sent again on a new one.
const IDLE_TIMEOUT: Duration = Duration::from_secs(90);

/// A response with a longer head counts by its status alone. It bounds a connection's read buffer too.
const MAX_HEAD_BYTES: usize = 64 << 10;

/// Behind a proxy, how long a host that passed the guard is not looked up again.
const PASSED_FOR: Duration = Duration::from_secs(10);

pub struct Client {
    guard: Arc<Guard>,
    /// There are two because the guard must know whether a connection will use TLS.
    plain: Pools,
    tls: Pools,
    /// The proxy does the connecting, so the guard looks a host up beforehand. The cache has those that passed.
    proxy: Option<(Proxy, Cache<url::Origin, ()>)>,
}

/// Without reqwest, whose layers add a quarter to the cost of a delivery.
struct Pools {
    pooled: legacy::Client<Connector, Full<Bytes>>,
    unpooled: legacy::Client<Connector, Full<Bytes>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reuse {
    IdleConnection,
    Nothing,
}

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

impl Pools {
    fn new(connector: Connector) -> Self {
        let mut builder = legacy::Client::builder(TokioExecutor::new());
        // A receiver that has answered has acted, however careless its headers are.
        builder
            .http1_allow_spaces_after_header_name_in_responses(true)
            .http1_allow_obsolete_multiline_headers_in_responses(true)
            .http1_ignore_invalid_headers_in_responses(true)
            .http1_max_buf_size(MAX_HEAD_BYTES)
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT);
        let pooled = builder.build(connector.clone());
        Self { pooled, unpooled: builder.pool_max_idle_per_host(0).build(connector) }
    }
}

impl Client {
    pub fn new(guard: Arc<Guard>, mut config: ClientConfig, settings: &Sinks) -> Result<Self, BoxError> {
        config.alpn_protocols = vec![b"http/1.1".into()];
        config.resumption = Resumption::store(Arc::new(Sessions::new()));
        let (config, proxy) = (Arc::new(config), settings.proxy.as_ref().map(Proxy::new).transpose()?);
        let idle = IdleConnections::new(settings.idle_connections);
        let [plain, tls] = [false, true].map(|tls| match &proxy {
            Some(proxy) => Pools::new(proxy.connector(config.clone(), tls, idle.clone())),
            None => Pools::new(connector::direct(guard.clone(), config.clone(), tls, idle.clone())),
        });
        let passed = Cache::builder().max_capacity(10_000).time_to_live(PASSED_FOR);
        Ok(Self { guard, plain, tls, proxy: proxy.map(|proxy| (proxy, passed.build())) })
    }

    /// `url` is the request's.
    pub(super) async fn send(
        &self,
        url: &Url,
        mut request: Request<Bytes>,
        reuse: Reuse,
        deadline: Instant,
    ) -> Result<Response<Incoming>, NoResponse> {
        match &self.proxy {
            Some((proxy, passed)) => {
                let checked = Box::pin(passed.try_get_with(url.origin(), self.guard.check_url(url))).await;
                checked.map_err(|refusal| NoResponse::Failed(refusal.to_string()))?;
                if let Some(authorization) = proxy.authorization.clone().filter(|_| !is_tls(url)) {
                    request.headers_mut().insert(PROXY_AUTHORIZATION, authorization);
                }
            }
            None => {
                self.guard.check_literal(url).map_err(|refusal| NoResponse::Failed(refusal.to_string()))?
            }
        }
        let pools = if is_tls(url) { &self.tls } else { &self.plain };
        let client = if reuse == Reuse::IdleConnection { &pools.pooled } else { &pools.unpooled };
        let connection = capture_connection(&mut request);
        let mut response = client.request(request.map(Full::new));
        // The client picks the connection in one of these polls, and may then pick another.
        let response = poll_fn(|cx| {
            let polled = response.poll_unpin(cx);
            if let Some(connection) =
                connection.connection_metadata().as_ref().filter(|_| polled.is_pending())
            {
                Capture::of(connection).set_deadline(deadline);
            }
            polled
        });
        let response = response.await.map_err(|error| explain(&error))?;
        // Some servers say 408 as they close an idle connection.
        match response.status() == StatusCode::REQUEST_TIMEOUT
            && reuse == Reuse::IdleConnection
            && response.extensions().get().is_some_and(Capture::is_reused)
        {
            true => Err(NoResponse::Stale(format!("the receiver answered {}", response.status()))),
            false => Ok(response),
        }
    }
}

fn explain(error: &legacy::Error) -> NoResponse {
    let cause = root_cause(error);
    if error.is_connect() {
        return NoResponse::Failed(format!("could not connect: {cause}"));
    }
    let capture = error.connect_info().map(Capture::of).unwrap_or_default();
    // After any other error this request may not have been written, and the capture would hold the answer to the last.
    let was_reading = error
        .source()
        .and_then(|source| source.downcast_ref::<hyper::Error>())
        .is_some_and(|source| source.is_parse() || source.is_incomplete_message());
    let failure = format!("the connection failed: {cause}");
    match capture.status().filter(|_| was_reading) {
        Some(status) => NoResponse::Malformed {
            status,
            retry_after: capture.retry_after(),
            flaw: format!("the response is not valid HTTP: {cause}"),
        },
        None if capture.is_reused() && !capture.has_answer() => NoResponse::Stale(failure),
        None => NoResponse::Failed(failure),
    }
}

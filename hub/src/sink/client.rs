//! Pooled HTTP clients that connect only where the guard allows.

use std::{error::Error, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Extensions, HeaderValue, Request, Response, StatusCode, header::PROXY_AUTHORIZATION};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_util::{
    client::legacy::{self, Client},
    rt::{TokioExecutor, TokioTimer},
};
use moka::future::Cache;
use reqwest::{Certificate, ClientBuilder, redirect};
use rustls::{
    ClientConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, pem::PemObject},
};
use rustls_platform_verifier::Verifier;
use tower::BoxError;
use url::Url;

use super::{
    aws::{Sessions, Trust},
    connector::{self, Connector, Proxy},
    guard::{Guard, Refusal, is_tls},
    rabbitmq::Brokers,
    root_cause,
    tap::Tap,
};
use crate::{
    config::{Pem, Sinks},
    platform::aws::Aws,
};

/// Shorter than most servers' keep-alive, so that a pooled connection is seldom closed under a request.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

/// Behind a proxy, how long a host that passed the guard is not looked up again.
const PASSED_FOR: Duration = Duration::from_secs(10);

pub struct Outbound {
    pub aws: Sessions,
    pub(super) brokers: Brokers,
    guard: Arc<Guard>,
    /// There are two because the guard must know whether a connection will use TLS.
    plain: Box<Clients>,
    tls: Box<Clients>,
    /// The proxy does the connecting, so the guard looks a host up beforehand. The cache has those that passed.
    proxy: Option<(Proxy, Cache<url::Origin, ()>)>,
}

/// Without reqwest, whose layers add a quarter to the cost of a delivery.
struct Clients {
    pooled: Client<Connector, Full<Bytes>>,
    unpooled: Client<Connector, Full<Bytes>>,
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

/// Trusts the system's roots and the operator's CA.
fn tls_config(settings: &Sinks) -> Result<ClientConfig, BoxError> {
    let extra = settings.ca.iter().flat_map(|Pem(pem)| CertificateDer::pem_slice_iter(pem.as_bytes()));
    let provider = CryptoProvider::get_default().ok_or("no TLS provider is installed")?;
    let verifier = Verifier::new_with_extra_roots(extra.collect::<Result<Vec<_>, _>>()?, provider.clone())?;
    let builder =
        ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth())
}

impl Clients {
    fn new(connector: Connector) -> Box<Self> {
        let mut builder = Client::builder(TokioExecutor::new());
        // A receiver that has answered has acted, however careless its headers are.
        builder
            .http1_allow_spaces_after_header_name_in_responses(true)
            .http1_allow_obsolete_multiline_headers_in_responses(true)
            .http1_ignore_invalid_headers_in_responses(true)
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT);
        let pooled = builder.build(connector.clone());
        Box::new(Self { pooled, unpooled: builder.pool_max_idle_per_host(0).build(connector) })
    }
}

/// With the operator's proxy and CA, and without the guard.
pub(super) fn builder(settings: &Sinks) -> reqwest::Result<ClientBuilder> {
    let mut builder = reqwest::Client::builder()
        .redirect(redirect::Policy::none())
        .retry(reqwest::retry::never())
        .pool_idle_timeout(IDLE_TIMEOUT)
        .no_proxy();
    if let Some(Pem(pem)) = &settings.ca {
        builder = builder.tls_certs_merge(Certificate::from_pem_bundle(pem.as_bytes())?);
    }
    Ok(match &settings.proxy {
        Some(proxy) => builder.proxy(reqwest::Proxy::all(proxy.clone())?),
        None => builder,
    })
}

impl Outbound {
    pub fn new(settings: &Sinks, production: bool, trust: Trust, aws: Arc<Aws>) -> Result<Self, BoxError> {
        let guard = Arc::new(Guard {
            allowed: settings.allow.clone(),
            allow_everything: settings.allow_private,
            require_tls: production,
        });
        let config = tls_config(settings)?;
        let mut http1 = config.clone();
        http1.alpn_protocols = vec![b"http/1.1".into()];
        let (http1, proxy) = (Arc::new(http1), settings.proxy.as_ref().map(Proxy::new).transpose()?);
        let [plain, tls] = [false, true].map(|tls| match &proxy {
            Some(proxy) => Clients::new(proxy.connector(http1.clone(), tls)),
            None => Clients::new(connector::direct(guard.clone(), http1.clone(), tls)),
        });
        let passed = Cache::builder().max_capacity(10_000).time_to_live(PASSED_FOR);
        Ok(Self {
            aws: Sessions::new(trust, aws, settings),
            brokers: Brokers::new(guard.clone(), Arc::new(config).into()),
            plain,
            tls,
            proxy: proxy.map(|proxy| (proxy, passed.build())),
            guard,
        })
    }

    /// For when a subscription is saved.
    pub async fn check(&self, url: &Url) -> Result<(), Refusal> {
        self.guard.check_url(url).await
    }

    /// `url` is the request's.
    pub(super) async fn send(
        &self,
        url: &Url,
        mut request: Request<Bytes>,
        reuse: Reuse,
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
        let clients = if is_tls(url) { &self.tls } else { &self.plain };
        let client = if reuse == Reuse::IdleConnection { &clients.pooled } else { &clients.unpooled };
        let response = client.request(request.map(Full::new)).await.map_err(|error| explain(&error))?;
        // Some servers say 408 as they close an idle connection.
        match response.status() == StatusCode::REQUEST_TIMEOUT
            && reuse == Reuse::IdleConnection
            && response.extensions().get().is_some_and(Tap::is_reused)
        {
            true => Err(NoResponse::Stale(format!("the receiver answered {}", response.status()))),
            false => Ok(response),
        }
    }
}

fn explain(error: &legacy::Error) -> NoResponse {
    let (cause, mut extras) = (root_cause(error), Extensions::new());
    if error.is_connect() {
        return NoResponse::Failed(format!("could not connect: {cause}"));
    }
    if let Some(connection) = error.connect_info() {
        connection.get_extras(&mut extras);
    }
    let tap = extras.remove::<Tap>().unwrap_or_default();
    // After any other error this request may not have been written, and the tap would hold the answer to the last.
    let was_reading = error
        .source()
        .and_then(|source| source.downcast_ref::<hyper::Error>())
        .is_some_and(|source| source.is_parse() || source.is_incomplete_message());
    let failure = format!("the connection failed: {cause}");
    match tap.status().filter(|_| was_reading) {
        Some(status) => NoResponse::Malformed {
            status,
            retry_after: tap.retry_after(),
            flaw: format!("the response is not valid HTTP: {cause}"),
        },
        None if tap.is_reused() && !tap.has_answer() => NoResponse::Stale(failure),
        None => NoResponse::Failed(failure),
    }
}

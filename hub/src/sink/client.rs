//! Pooled HTTP clients that connect only where the guard allows.

use std::{error::Error, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use hyper_rustls::HttpsConnector;
use hyper_util::{
    client::legacy::{
        self,
        connect::{HttpConnector, dns::Name},
    },
    rt::{TokioExecutor, TokioTimer},
};
use reqwest::{Body, Certificate, ClientBuilder, Proxy, redirect};
use rustls::{
    ClientConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, pem::PemObject},
};
use rustls_platform_verifier::Verifier;
use tower::{BoxError, service_fn, util::BoxCloneSyncService};
use url::Url;

use super::{
    aws::{Sessions, Trust},
    guard::{Guard, Refusal, is_tls},
    rabbitmq::Brokers,
    root_cause,
};
use crate::{
    aws::Aws,
    config::{Pem, Sinks},
};

/// Shorter than most servers' keep-alive, so that a pooled connection is seldom closed under a request.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

/// Behind a proxy, how long a host that passed the guard is not looked up again.
const PASSED_FOR: Duration = Duration::from_secs(10);

pub struct Outbound {
    pub aws: Sessions,
    pub(super) brokers: Brokers,
    guard: Arc<Guard>,
    route: Route,
}

type Resolver = BoxCloneSyncService<Name, std::vec::IntoIter<std::net::SocketAddr>, BoxError>;
type Direct = legacy::Client<HttpsConnector<HttpConnector<Resolver>>, Full<Bytes>>;

enum Route {
    /// Without reqwest, whose layers add a quarter to the cost of a delivery. There are two clients
    /// because the resolver must know whether the connection will use TLS.
    Direct { plain: Box<Direct>, tls: Box<Direct> },
    /// The proxy does the connecting, so the guard looks a host up beforehand.
    Proxied { client: reqwest::Client, passed: moka::future::Cache<url::Origin, ()> },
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

fn direct(guard: Arc<Guard>, mut config: ClientConfig, tls: bool) -> Box<Direct> {
    let resolve = move |name: Name| {
        let guard = guard.clone();
        async move {
            let resolved = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            Ok(guard.admit(resolved, tls)?.into_iter())
        }
    };
    let mut connector = HttpConnector::new_with_resolver(Resolver::new(service_fn(resolve)));
    connector.enforce_http(false);
    connector.set_nodelay(true);
    config.alpn_protocols = vec![b"http/1.1".into()];
    let mut builder = legacy::Client::builder(TokioExecutor::new());
    builder.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_TIMEOUT);
    Box::new(builder.build((connector, config).into()))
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
        Some(proxy) => builder.proxy(Proxy::all(proxy.clone())?),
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
        let route = match settings.proxy {
            Some(_) => Route::Proxied {
                client: builder(settings)?.build()?,
                passed: moka::future::Cache::builder().max_capacity(10_000).time_to_live(PASSED_FOR).build(),
            },
            None => {
                let [plain, tls] = [false, true].map(|tls| direct(guard.clone(), config.clone(), tls));
                Route::Direct { plain, tls }
            }
        };
        Ok(Self {
            aws: Sessions::new(trust, aws, settings),
            brokers: Brokers::new(guard.clone(), Arc::new(config).into()),
            route,
            guard,
        })
    }

    /// For when a subscription is saved.
    pub async fn check(&self, url: &Url) -> Result<(), Refusal> {
        self.guard.check_url(url).await
    }

    /// `url` is the request's. An error is for the subscription's owner.
    pub(super) async fn send(&self, url: &Url, request: Request<Bytes>) -> Result<Response<Body>, String> {
        match &self.route {
            Route::Direct { plain, tls } => {
                self.guard.check_literal(url).map_err(|refusal| refusal.to_string())?;
                let response = if is_tls(url) { tls } else { plain }.request(request.map(Full::new)).await;
                Ok(response.map_err(|error| explain(&error, error.is_connect()))?.map(Body::wrap))
            }
            Route::Proxied { client, passed } => {
                Box::pin(async {
                    let checked = passed.try_get_with(url.origin(), self.guard.check_url(url)).await;
                    checked.map_err(|refusal| refusal.to_string())?;
                    let response = async { client.execute(request.try_into()?).await }.await;
                    Ok(response.map_err(|error| explain(&error, error.is_connect()))?.into())
                })
                .await
            }
        }
    }
}

fn explain(error: &(dyn Error + 'static), is_connect: bool) -> String {
    let stage = if is_connect { "could not connect" } else { "the connection failed" };
    format!("{stage}: {}", root_cause(error))
}

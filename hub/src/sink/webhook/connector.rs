//! Opens the connections for webhooks: directly, where the guard allows, or through the operator's proxy.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::{FutureExt, TryFutureExt, future::BoxFuture};
use http::{HeaderValue, Uri};
use hyper_rustls::HttpsConnector;
use hyper_util::{
    client::legacy::connect::{HttpConnector, dns::Name, proxy::Tunnel},
    rt::TokioIo,
};
use moka::future::Cache;
use percent_encoding::percent_decode_str;
use rustls::ClientConfig;
use tokio::net::lookup_host;
use tower::{BoxError, Service, ServiceExt, service_fn, util::BoxCloneSyncService};
use url::Url;

use super::capture::Stream;
use crate::sink::{Guard, is_tls};

type Resolver = BoxCloneSyncService<Name, std::vec::IntoIter<SocketAddr>, BoxError>;

/// Everyone who needs a name's addresses in this time shares one lookup. The guard judges them each time.
const RESOLVED_FOR: Duration = Duration::from_secs(5);

/// The kernel gives up on bytes that a receiver has not taken for this long.
#[cfg(target_os = "linux")]
const UNREAD_FOR: Duration = crate::subscription::MAX_TIMEOUT.0.saturating_add(Duration::from_secs(5));

pub struct Connector {
    guard: Arc<Guard>,
    names: Cache<Name, Vec<SocketAddr>>,
    pub proxy: Option<Proxy>,
}

pub struct Proxy {
    uri: Uri,
    tls: Arc<ClientConfig>,
    /// A request without TLS must carry this itself, as `Proxy-Authorization`.
    pub authorization: Option<HeaderValue>,
}

impl Proxy {
    pub fn new(url: &Url, tls: Arc<ClientConfig>) -> Result<Self, BoxError> {
        let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let encoded = BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(&login)));
        let authorization = HeaderValue::try_from(format!("Basic {encoded}"))?;
        Ok(Self {
            uri: url.origin().ascii_serialization().parse()?,
            tls,
            authorization: (login != ":").then_some(authorization),
        })
    }

    /// TLS goes through a `CONNECT` tunnel. Any other request is handed to the proxy.
    async fn connect(&self, to: Uri, tls: Option<Arc<ClientConfig>>) -> Result<Box<dyn Stream>, BoxError> {
        let to_proxy = with_tls(HttpConnector::new(), self.tls.clone());
        let Some(tls) = tls else { return open(to_proxy, self.uri.clone()).await };
        let mut tunnel = Tunnel::new(self.uri.clone(), to_proxy);
        if let Some(authorization) = &self.authorization {
            tunnel = tunnel.with_auth(authorization.clone());
        }
        open(HttpsConnector::from((tunnel, tls)), to).await
    }
}

impl Connector {
    pub fn new(guard: Arc<Guard>, proxy: Option<Proxy>) -> Self {
        Self { guard, names: Cache::builder().max_capacity(10_000).time_to_live(RESOLVED_FOR).build(), proxy }
    }

    /// The guard sees only the addresses that a name resolves to here. The caller checks any others.
    pub async fn connect(&self, url: &Url, config: Arc<ClientConfig>) -> Result<Box<dyn Stream>, BoxError> {
        let (to, tls): (Uri, _) = (url.origin().ascii_serialization().parse()?, is_tls(url));
        if let Some(proxy) = &self.proxy {
            return proxy.connect(to, tls.then_some(config)).await;
        }
        let (guard, names) = (self.guard.clone(), self.names.clone());
        let resolve = move |name: Name| {
            let (guard, names) = (guard.clone(), names.clone());
            async move {
                // A lookup cannot be cancelled, so it goes on in a task of its own when its request times out.
                let resolved = tokio::spawn(async move {
                    let lookup = async { lookup_host((name.as_str(), 0)).await.map(Iterator::collect) };
                    names.try_get_with_by_ref(&name, lookup).await
                });
                Ok::<_, BoxError>(guard.admit(resolved.await??, tls)?.into_iter())
            }
        };
        open(with_tls(HttpConnector::new_with_resolver(Resolver::new(service_fn(resolve))), config), to).await
    }
}

fn open<C>(connector: C, to: Uri) -> BoxFuture<'static, Result<Box<dyn Stream>, BoxError>>
where
    C: Service<Uri, Error = BoxError, Future: Send> + Send + 'static,
    C::Response: hyper::rt::Read + hyper::rt::Write + Send + Unpin + 'static,
{
    connector.oneshot(to).map_ok(|io| Box::new(TokioIo::new(io)) as Box<dyn Stream>).boxed()
}

fn with_tls<R>(mut tcp: HttpConnector<R>, config: Arc<ClientConfig>) -> HttpsConnector<HttpConnector<R>> {
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    #[cfg(target_os = "linux")]
    tcp.set_tcp_user_timeout(Some(UNREAD_FOR));
    (tcp, config).into()
}

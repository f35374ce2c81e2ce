//! Opens the connections for webhooks: directly, where the guard allows, or through the operator's proxy.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderValue, Uri};
use hyper_rustls::HttpsConnector;
use hyper_util::{
    client::legacy::connect::{HttpConnector, dns::Name, proxy::Tunnel},
    rt::TokioIo,
};
use moka::future::Cache;
use percent_encoding::percent_decode_str;
use rustls::ClientConfig;
use tokio::{net::lookup_host, time::timeout};
use tower::{BoxError, Service, ServiceExt, service_fn, util::BoxCloneSyncService};
use url::Url;

use super::{capture::Capturing, idle::IdleConnections};
use crate::sink::Guard;

pub type Connector = BoxCloneSyncService<Uri, TokioIo<Capturing>, BoxError>;
type Resolver = BoxCloneSyncService<Name, std::vec::IntoIter<SocketAddr>, BoxError>;

/// Everyone who needs a name's addresses in this time shares one lookup. The guard judges them each time.
const RESOLVED_FOR: Duration = Duration::from_secs(5);

/// Longer than any subscription's timeout.
const LONGEST_WAIT: Duration = Duration::from_secs(55);

/// The guard must know whether the connection will use TLS.
pub fn direct(
    guard: Arc<Guard>,
    config: Arc<ClientConfig>,
    tls: bool,
    idle: Arc<IdleConnections>,
) -> Connector {
    let names: Cache<Name, Vec<SocketAddr>> =
        Cache::builder().max_capacity(10_000).time_to_live(RESOLVED_FOR).build();
    let resolve = move |name: Name| {
        let (guard, names) = (guard.clone(), names.clone());
        async move {
            // A lookup cannot be cancelled, so it goes on in a task of its own when its request times out.
            let resolved = tokio::spawn(async move {
                let lookup = async { lookup_host((name.as_str(), 0)).await.map(Iterator::collect) };
                names.try_get_with_by_ref(&name, lookup).await
            });
            Ok(guard.admit(resolved.await??, tls)?.into_iter())
        }
    };
    let tcp = HttpConnector::new_with_resolver(Resolver::new(service_fn(resolve)));
    capturing(with_tls(tcp, config), false, idle)
}

pub struct Proxy {
    uri: Uri,
    /// A request without TLS must carry this itself, as `Proxy-Authorization`.
    pub authorization: Option<HeaderValue>,
}

impl Proxy {
    pub fn new(url: &Url) -> Result<Self, BoxError> {
        let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let encoded = BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(&login)));
        let authorization = HeaderValue::try_from(format!("Basic {encoded}"))?;
        Ok(Self {
            uri: url.origin().ascii_serialization().parse()?,
            authorization: (login != ":").then_some(authorization),
        })
    }

    /// TLS goes through a `CONNECT` tunnel. Any other request is handed to the proxy.
    pub fn connector(&self, config: Arc<ClientConfig>, tls: bool, idle: Arc<IdleConnections>) -> Connector {
        let (to_proxy, uri) = (with_tls(HttpConnector::new(), config.clone()), self.uri.clone());
        if !tls {
            return capturing(to_proxy.map_request(move |_: Uri| uri.clone()), true, idle);
        }
        let mut tunnel = Tunnel::new(uri, to_proxy);
        if let Some(authorization) = &self.authorization {
            tunnel = tunnel.with_auth(authorization.clone());
        }
        capturing(HttpsConnector::from((tunnel, config)), false, idle)
    }
}

fn with_tls<R>(mut tcp: HttpConnector<R>, config: Arc<ClientConfig>) -> HttpsConnector<HttpConnector<R>> {
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    // Otherwise the kernel keeps what a receiver never read for as long as that host answers its probes.
    #[cfg(target_os = "linux")]
    tcp.set_tcp_user_timeout(Some(LONGEST_WAIT));
    (tcp, config).into()
}

fn capturing<C>(connector: C, is_proxied: bool, idle: Arc<IdleConnections>) -> Connector
where
    C: Service<Uri, Error = BoxError> + Clone + Send + Sync + 'static,
    C::Response: hyper::rt::Read + hyper::rt::Write + Send + Unpin + 'static,
    C::Future: Send + 'static,
{
    // A connect outlives its request if an idle connection turns up first, so it needs a bound of its own.
    Connector::new(connector.map_future(move |connect| {
        let idle = idle.clone();
        async move {
            let io = TokioIo::new(timeout(LONGEST_WAIT, connect).await??);
            Ok::<_, BoxError>(TokioIo::new(Capturing::new(io, is_proxied, idle)))
        }
    }))
}

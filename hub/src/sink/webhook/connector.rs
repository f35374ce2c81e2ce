//! Opens the connections for webhooks: directly, where the guard allows, or through the operator's proxy.

use std::{net::SocketAddr, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderValue, Uri};
use hyper_rustls::HttpsConnector;
use hyper_util::{
    client::legacy::connect::{HttpConnector, dns::Name, proxy::Tunnel},
    rt::TokioIo,
};
use percent_encoding::percent_decode_str;
use rustls::ClientConfig;
use tower::{BoxError, Service, ServiceExt, service_fn, util::BoxCloneSyncService};
use url::Url;

use super::capture::Capturing;
use crate::sink::Guard;

pub type Connector = BoxCloneSyncService<Uri, TokioIo<Capturing>, BoxError>;
type Resolver = BoxCloneSyncService<Name, std::vec::IntoIter<SocketAddr>, BoxError>;

/// The guard must know whether the connection will use TLS.
pub fn direct(guard: Arc<Guard>, config: Arc<ClientConfig>, tls: bool) -> Connector {
    let resolve = move |name: Name| {
        let guard = guard.clone();
        async move {
            let resolved = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            Ok(guard.admit(resolved, tls)?.into_iter())
        }
    };
    capturing(with_tls(HttpConnector::new_with_resolver(Resolver::new(service_fn(resolve))), config), false)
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
    pub fn connector(&self, config: Arc<ClientConfig>, tls: bool) -> Connector {
        let (to_proxy, uri) = (with_tls(HttpConnector::new(), config.clone()), self.uri.clone());
        if !tls {
            return capturing(to_proxy.map_request(move |_: Uri| uri.clone()), true);
        }
        let mut tunnel = Tunnel::new(uri, to_proxy);
        if let Some(authorization) = &self.authorization {
            tunnel = tunnel.with_auth(authorization.clone());
        }
        capturing(HttpsConnector::from((tunnel, config)), false)
    }
}

fn with_tls<R>(mut tcp: HttpConnector<R>, config: Arc<ClientConfig>) -> HttpsConnector<HttpConnector<R>> {
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    (tcp, config).into()
}

fn capturing<C>(connector: C, is_proxied: bool) -> Connector
where
    C: Service<Uri, Error = BoxError> + Clone + Send + Sync + 'static,
    C::Response: hyper::rt::Read + hyper::rt::Write + Send + Unpin + 'static,
    C::Future: Send + 'static,
{
    Connector::new(
        connector.map_response(move |io| TokioIo::new(Capturing::new(TokioIo::new(io), is_proxied))),
    )
}

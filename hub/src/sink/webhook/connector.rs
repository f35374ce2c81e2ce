//! Opens the connections for webhooks: directly, where the guard allows, or through the operator's proxy.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::{FutureExt, TryFutureExt, future::BoxFuture};
use http::{HeaderValue, Uri};
use hyper_rustls::HttpsConnector;
use hyper_util::{
    client::legacy::connect::{HttpConnector, proxy::Tunnel},
    rt::TokioIo,
};
use percent_encoding::percent_decode_str;
use rustls::{AlertDescription, ClientConfig, pki_types::ServerName};
use tokio::time::Instant;
use tokio_rustls::TlsConnector;
use tower::{BoxError, Service, ServiceExt};
use url::{Host, Url};

use super::{
    capture::Stream,
    connection::{Connection, Protocol},
    names::Names,
};
use crate::{
    net,
    sink::{Guard, is_tls},
};

/// The kernel gives up on bytes that a receiver has not taken for this long.
#[cfg(target_os = "linux")]
const UNREAD_FOR: Duration = crate::subscription::MAX_TIMEOUT.0.saturating_add(Duration::from_secs(5));

/// A proxy does not say which address it chose, so a connection through it is replaced at this age.
const PROXIED_FOR: Duration = Duration::from_secs(50);

pub struct Connector {
    guard: Arc<Guard>,
    pub names: Names,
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
    async fn connect(&self, url: &Url) -> Result<Box<dyn Stream>, BoxError> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        #[cfg(target_os = "linux")]
        tcp.set_tcp_user_timeout(Some(UNREAD_FOR));
        let to_proxy = HttpsConnector::from((tcp, self.tls.clone()));
        if !is_tls(url) {
            return open(to_proxy, self.uri.clone()).await;
        }
        let mut tunnel = Tunnel::new(self.uri.clone(), to_proxy);
        if let Some(authorization) = &self.authorization {
            tunnel = tunnel.with_auth(authorization.clone());
        }
        open(tunnel, url.origin().ascii_serialization().parse()?).await
    }
}

impl Connector {
    pub fn new(guard: Arc<Guard>, proxy: Option<Proxy>) -> Self {
        Self { guard, names: Names::new(), proxy }
    }

    /// It offers only HTTP/1.1 at first, since a server that has both would choose HTTP/2, which cannot spell a
    /// header's name as its receiver may expect.
    pub async fn connect(&self, url: &Url, tls: &Arc<ClientConfig>) -> Result<Connection, BoxError> {
        match self.connect_with(url, tls, Protocol::Http1).await {
            Err(error) if refuses_protocol(&error) => self.connect_with(url, tls, Protocol::Http2).await,
            outcome => outcome,
        }
    }

    /// Whether an open connection still leads to where the URL's host is.
    pub async fn is_current(&self, url: &Url, peer: Option<IpAddr>, opened: Instant) -> bool {
        match (url.domain(), peer) {
            (None, _) => true,
            (Some(name), Some(address)) => self.names.leads_to(name, address).await,
            (Some(_), None) => opened.elapsed() < PROXIED_FOR,
        }
    }

    async fn connect_with(
        &self,
        url: &Url,
        tls: &Arc<ClientConfig>,
        protocol: Protocol,
    ) -> Result<Connection, BoxError> {
        let (mut stream, peer) = match &self.proxy {
            Some(proxy) => (proxy.connect(url).await?, None),
            None => self.dial(url).await.map(|(stream, peer)| (stream, Some(peer)))?,
        };
        if is_tls(url) {
            let name =
                ServerName::try_from(url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned())?;
            let connector = TlsConnector::from(tls.clone());
            stream = Box::new(connector.with_alpn(vec![protocol.name().into()]).connect(name, stream).await?);
        }
        Ok(Connection::over(stream, protocol, peer).await?)
    }

    async fn dial(&self, url: &Url) -> Result<(Box<dyn Stream>, IpAddr), BoxError> {
        let addresses = match url.host().ok_or("the URL has no host")? {
            Host::Domain(name) => self.names.resolve(name).await?,
            Host::Ipv4(address) => vec![address.into()],
            Host::Ipv6(address) => vec![address.into()],
        };
        let port = url.port_or_known_default().unwrap_or_default();
        let addresses = addresses.into_iter().map(|address| SocketAddr::new(address, port)).collect();
        let socket = net::dial(&self.guard.admit(addresses, is_tls(url))?).await?;
        #[cfg(target_os = "linux")]
        socket2::SockRef::from(&socket).set_tcp_user_timeout(Some(UNREAD_FOR))?;
        let peer = socket.peer_addr()?.ip();
        Ok((Box::new(socket), peer))
    }
}

fn refuses_protocol(error: &BoxError) -> bool {
    let cause = error.downcast_ref::<std::io::Error>().and_then(|error| error.get_ref()?.downcast_ref());
    cause == Some(&rustls::Error::AlertReceived(AlertDescription::NoApplicationProtocol))
}

fn open<C>(connector: C, to: Uri) -> BoxFuture<'static, Result<Box<dyn Stream>, BoxError>>
where
    C: Service<Uri, Error: Into<BoxError>, Future: Send> + Send + 'static,
    C::Response: hyper::rt::Read + hyper::rt::Write + Send + Unpin + 'static,
{
    connector
        .oneshot(to)
        .map_ok(|io| Box::new(TokioIo::new(io)) as Box<dyn Stream>)
        .map_err(Into::into)
        .boxed()
}

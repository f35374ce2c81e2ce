//! TLS to Postgres that trusts the operator's CA and no other, or under `require` any certificate.
//!
//! sqlx adds a given CA to the system's, refuses the certificates that Postgres' own manual makes, and takes no TLS
//! configuration or socket from its caller. So it connects to a Unix socket of this process, and the tunnel makes
//! the TLS connection.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use rustls::{
    ClientConfig,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    sign::SingleCertAndKey,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy},
    net::{TcpStream, UnixListener, UnixStream, lookup_host},
};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    config::{DatabaseHost, OwnTls},
    net::{Verifier, dial, key_with_chain, provider},
};

/// The protocol's SSLRequest: its length, and its code.
const TLS_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];

/// Takes no new connection once it is dropped.
pub struct Tunnel {
    /// The socket's folder, as libpq and sqlx name a Unix socket.
    pub folder: PathBuf,
    _accepting: AbortOnDropHandle<()>,
}

struct Upstream {
    address: (String, u16),
    name: ServerName<'static>,
    tls: OwnTls,
    timeout: Duration,
}

impl Tunnel {
    pub async fn open(host: &DatabaseHost, tls: &OwnTls, timeout: Duration) -> Result<Self> {
        let (name, port) = (host.options.get_host().trim_matches(['[', ']']), host.options.get_port());
        let upstream = Arc::new(Upstream {
            address: (host.address.map_or_else(|| name.to_owned(), |ip| ip.to_string()), port),
            name: ServerName::try_from(name.to_owned())?,
            tls: tls.clone(),
            timeout,
        });

        // On Linux the socket needs no file, so the root file system may be read-only.
        let unique = format!("streaming-hub-{:x}", fastrand::u64(..));
        let folder = match cfg!(target_os = "linux") {
            true => PathBuf::from(format!("\0{unique}")),
            false => {
                let folder = std::env::temp_dir().join(unique);
                std::fs::create_dir(&folder).map(|()| folder)?
            }
        };
        let listener = UnixListener::bind(folder.join(format!(".s.PGSQL.{port}")))?;
        let accept = async move {
            loop {
                match listener.accept().await {
                    Ok((client, _)) => drop(tokio::spawn(upstream.clone().serve(client))),
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                }
            }
        };
        Ok(Self { folder, _accepting: AbortOnDropHandle::new(tokio::spawn(accept)) })
    }
}

impl Upstream {
    async fn serve(self: Arc<Self>, mut client: UnixStream) -> Result<()> {
        // Another process must not get to use this one's client certificate.
        ensure!(client.peer_cred()?.pid() == Some(std::process::id() as i32));
        let server = match tokio::time::timeout(self.timeout, self.connect()).await? {
            Ok(server) => server,
            Err(error) => {
                // The client shows an ErrorResponse as the reason why it could not connect.
                let fields = format!("SFATAL\0VFATAL\0C08001\0M{error:#}\0\0");
                let length = (fields.len() as u32 + 4).to_be_bytes();
                client.write_all(&[b"E", &length[..], fields.as_bytes()].concat()).await?;
                // Closing with its greeting unread would reset the connection.
                return Ok(copy(&mut client, &mut tokio::io::sink()).await.map(drop)?);
            }
        };
        let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
            (client.split(), tokio::io::split(server));
        tokio::select! {
            ended = copy(&mut from_client, &mut to_server) => ended?,
            ended = copy(&mut from_server, &mut to_client) => ended?,
        };
        Ok(())
    }

    /// The certificates are read for each connection, since they may be renewed on disk.
    async fn connect(&self) -> Result<TlsStream<TcpStream>> {
        let tls = TlsConnector::from(Arc::new(client_config(&self.tls).await?));
        let mut stream = dial(&Vec::from_iter(lookup_host(&self.address).await?)).await?;
        stream.write_all(&TLS_REQUEST).await?;
        match stream.read_u8().await? {
            b'S' => Ok(tls.connect(self.name.clone(), stream).await?),
            _ => bail!("the server does not support TLS"),
        }
    }
}

async fn client_config(OwnTls { trust, roots, client }: &OwnTls) -> Result<ClientConfig> {
    let roots = match roots {
        Some(roots) => certificates(roots, "sslrootcert").await?,
        None => Vec::new(),
    };
    let verifier = Verifier::new(*trust, roots).context("sslrootcert")?;
    let builder =
        ClientConfig::builder_with_provider(provider().clone()).with_safe_default_protocol_versions()?;
    let builder = builder.dangerous().with_custom_certificate_verifier(verifier);
    let Some((certificate, key)) = client else { return Ok(builder.with_no_client_auth()) };

    let key = PrivateKeyDer::from_pem_slice(&read(key, "sslkey").await?);
    let key = key.ok().context("sslkey holds no unencrypted key in PEM")?;
    let certified = key_with_chain(&key, certificates(certificate, "sslcert").await?).context("sslkey")?;
    Ok(builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(certified))))
}

async fn certificates(source: &str, parameter: &str) -> Result<Vec<CertificateDer<'static>>> {
    let found: Option<Vec<_>> =
        CertificateDer::pem_slice_iter(&read(source, parameter).await?).map(Result::ok).collect();
    found
        .filter(|found| !found.is_empty())
        .with_context(|| format!("{parameter} holds no certificate in PEM"))
}

/// `source` is PEM itself, or the path of a file.
async fn read(source: &str, parameter: &str) -> Result<Vec<u8>> {
    match source.contains("-----BEGIN") {
        true => Ok(source.into()),
        false => tokio::fs::read(source).await.with_context(|| format!("cannot read {parameter}")),
    }
}

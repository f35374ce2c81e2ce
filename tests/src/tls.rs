use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::pem::PemObject,
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

pub fn install_provider() {
    #[allow(deprecated, reason = "the hub uses this provider")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// A private CA, and a certificate from it for this host. All in PEM.
pub struct Authority {
    pub ca: String,
    pub certificate: String,
    pub key: String,
}

impl Authority {
    pub fn generate() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "test CA");
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let (key, names) = (KeyPair::generate().unwrap(), ["localhost".to_owned(), "127.0.0.1".to_owned()]);
        let certificate = CertificateParams::new(names).unwrap().signed_by(&key, &issuer).unwrap();
        Self { ca: issuer.pem(), certificate: certificate.pem(), key: key.serialize_pem() }
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        self.acceptor_with(WebPkiClientVerifier::no_client_auth())
    }

    fn acceptor_with(&self, clients: Arc<dyn ClientCertVerifier>) -> TlsAcceptor {
        install_provider();
        let chain = vec![PemObject::from_pem_slice(self.certificate.as_bytes()).unwrap()];
        let key = PemObject::from_pem_slice(self.key.as_bytes()).unwrap();
        let provider = rustls::crypto::CryptoProvider::get_default().unwrap().clone();
        let builder =
            ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
        let mut config = builder.with_client_cert_verifier(clients).with_single_cert(chain, key).unwrap();
        // In this order, only a gRPC client gets HTTP/2.
        config.alpn_protocols = vec![b"http/1.1".to_vec(), b"h2".to_vec()];
        Arc::new(config).into()
    }

    /// Puts TLS in front of a local server, and returns the port.
    pub async fn front(&self, upstream: &str) -> u16 {
        Self::front_with(self.acceptor(), upstream).await
    }

    /// The same, for clients that present a certificate from the CA of `clients` and no others.
    pub async fn front_demanding(&self, clients: &Self, upstream: &str) -> u16 {
        install_provider();
        let mut roots = RootCertStore::empty();
        roots.add(PemObject::from_pem_slice(clients.ca.as_bytes()).unwrap()).unwrap();
        let provider = rustls::crypto::CryptoProvider::get_default().unwrap().clone();
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build().unwrap();
        Self::front_with(self.acceptor_with(verifier), upstream).await
    }

    async fn front_with(acceptor: TlsAcceptor, upstream: &str) -> u16 {
        let upstream = upstream.trim_start_matches("http://").to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let (handshake, server) = (acceptor.accept(client), TcpStream::connect(upstream.clone()));
                tokio::spawn(async move {
                    tokio::io::copy_bidirectional(&mut handshake.await?, &mut server.await?).await
                });
            }
        });
        port
    }
}

//! Checks a server's certificate against a sink's own `ca_cert`.

use std::{ops::RangeInclusive, sync::Arc, time::Duration};

use rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};

use crate::subscription::Tls;

/// The usual verifier refuses a server whose certificate is marked as a CA, and `openssl req -x509` marks
/// every self-signed one so. This one also accepts a certificate that is itself in `ca_cert`.
#[derive(Debug)]
pub struct PrivateCa {
    roots: RootCertStore,
    trusted: Vec<(CertificateDer<'static>, RangeInclusive<Duration>)>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl PrivateCa {
    /// `None` if the sink trusts the public roots.
    pub fn of(tls: &Tls, provider: &CryptoProvider) -> Option<Arc<Self>> {
        // The CA was read when it was saved. Should that fail now, nobody is trusted.
        let roots = tls.roots()?.unwrap_or(RootCertStore::empty());
        Some(Arc::new(Self {
            roots,
            trusted: tls.trusted(),
            algorithms: provider.signature_verification_algorithms,
        }))
    }
}

impl ServerCertVerifier for PrivateCa {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let (parsed, moment) = (ParsedCertificate::try_from(own)?, Duration::from_secs(now.as_secs()));
        match self.trusted.iter().find(|(trusted, _)| trusted == own) {
            Some((_, validity)) if moment < *validity.start() => Err(CertificateError::NotValidYet)?,
            Some((_, validity)) if moment > *validity.end() => Err(CertificateError::Expired)?,
            Some(_) => {}
            None => verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.roots,
                intermediates,
                now,
                self.algorithms.all,
            )?,
        }
        verify_server_name(&parsed, name).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, own, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, own, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

//! Checks a server's certificate against certificates that a tenant or the operator gave.
//!
//! The usual verifier is made for the public web. It refuses what `openssl` makes by the usual recipes: a
//! certificate of version 1, one that is marked as a CA, and one with only a common name.

use std::{sync::Arc, time::Duration};

use rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key},
    pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime},
    server::ParsedCertificate,
};
use webpki::RawPublicKeyEntity;
use x509_cert::der::{
    Decode, Encode,
    asn1::ObjectIdentifier,
    oid::db::{
        rfc4519::COMMON_NAME,
        rfc5280::{ID_CE_NAME_CONSTRAINTS, ID_CE_SUBJECT_ALT_NAME},
    },
};

use super::Certificate;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trust {
    /// The server's certificate is one of those given, or comes from one, and is for the host's name.
    IssuerAndName,
    /// The same for any name, as libpq's `verify-ca`.
    Issuer,
    /// Any certificate, as libpq's `require`.
    Anyone,
}

#[derive(Debug)]
pub struct Verifier {
    trust: Trust,
    given: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    /// Fails if one of the certificates cannot be a CA.
    pub fn new(trust: Trust, given: Vec<CertificateDer<'static>>) -> Result<Arc<Self>, Error> {
        let mut roots = RootCertStore::empty();
        given.iter().try_for_each(|certificate| roots.add(certificate.clone()))?;
        let algorithms = provider().signature_verification_algorithms;
        Ok(Arc::new(Self { trust, given, roots, algorithms }))
    }
}

pub fn provider() -> &'static Arc<CryptoProvider> {
    CryptoProvider::get_default().expect("`main` installs one")
}

fn parse(certificate: &CertificateDer) -> Result<Certificate, Error> {
    Ok(Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding)?)
}

fn public_key(certificate: &CertificateDer) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    let encoded = parse(certificate)?.tbs_certificate.subject_public_key_info.to_der();
    Ok(encoded.map_err(|_| CertificateError::BadEncoding)?.into())
}

fn check_dates(certificate: &Certificate, now: UnixTime) -> Result<(), CertificateError> {
    let (validity, now) = (certificate.tbs_certificate.validity, Duration::from_secs(now.as_secs()));
    if now < validity.not_before.to_unix_duration() {
        Err(CertificateError::NotValidYet)
    } else if now > validity.not_after.to_unix_duration() {
        Err(CertificateError::Expired)
    } else {
        Ok(())
    }
}

fn has_extension(certificate: &Certificate, id: ObjectIdentifier) -> bool {
    certificate.tbs_certificate.extensions.iter().flatten().any(|extension| extension.extn_id == id)
}

/// A CA's limits on names are checked against alternative names alone, so a common name would get past them.
fn may_limit_names(issuer: &CertificateDer) -> bool {
    parse(issuer).map_or(true, |issuer| has_extension(&issuer, ID_CE_NAME_CONSTRAINTS))
}

fn has_common_name(certificate: &Certificate, name: &ServerName) -> bool {
    let mut parts = certificate.tbs_certificate.subject.0.iter().flat_map(|part| part.0.iter());
    parts.any(|part| {
        part.oid == COMMON_NAME && part.value.value().eq_ignore_ascii_case(name.to_str().as_bytes())
    })
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.trust == Trust::Anyone {
            return Ok(ServerCertVerified::assertion());
        }
        let certificate = parse(own)?;
        let is_pinned = self.given.iter().any(|given| given == own);
        if is_pinned {
            check_dates(&certificate, now)?;
        } else {
            let (own, algorithms) = (ParsedCertificate::try_from(own)?, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(&own, &self.roots, intermediates, now, algorithms)?;
        }

        // With no alternative name, the very certificate that was given counts for any host, and another for its
        // common name, as in curl.
        let counts_by_common_name = || {
            has_common_name(&certificate, name)
                && !self.given.iter().chain(intermediates).any(may_limit_names)
        };
        let is_named =
            !has_extension(&certificate, ID_CE_SUBJECT_ALT_NAME) && (is_pinned || counts_by_common_name());
        if self.trust == Trust::IssuerAndName && !is_named {
            verify_server_name(&ParsedCertificate::try_from(own)?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    // The two signatures are checked with the bare key, since rustls cannot read one from a certificate of version 1.

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(own)?;
        let key = RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
        let for_scheme = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let mut algorithms = for_scheme.flat_map(|(_, algorithms)| *algorithms);
        match algorithms
            .any(|algorithm| key.verify_signature(*algorithm, message, signed.signature()).is_ok())
        {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature_with_raw_key(message, &public_key(own)?, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

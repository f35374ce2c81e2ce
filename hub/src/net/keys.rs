//! Pairs a private key with its certificate.

use pkcs8::PrivateKeyInfo;
use rustls::{
    crypto::ring::sign::any_supported_type,
    pki_types::{CertificateDer, PrivateKeyDer},
    sign::CertifiedKey,
};
use sec1::EcPrivateKey;
use x509_cert::der::{Decode, Encode};

use super::Certificate;

#[derive(Debug, thiserror::Error)]
pub enum KeyFault {
    #[error("must be RSA of 2,048 to 4,096 bits, ECDSA P-256 or P-384, or Ed25519")]
    Unsupported,
    #[error("is not the key of the certificate")]
    OfAnother,
}

/// What to present: the key, and the chain with the key's own certificate first.
pub fn key_with_chain(
    key: &PrivateKeyDer,
    mut chain: Vec<CertificateDer<'static>>,
) -> Result<CertifiedKey, KeyFault> {
    let mut fault = KeyFault::Unsupported;
    for at in 0..chain.len() {
        let Ok(certificate) = Certificate::from_der(&chain[at]) else { continue };
        let public = certificate.tbs_certificate.subject_public_key_info;
        let completed = with_public_half(key, public.subject_public_key.raw_bytes());
        match any_supported_type(completed.as_ref().unwrap_or(key)) {
            Ok(signer) if signer.public_key().as_deref() == public.to_der().ok().as_deref() => {
                chain[..=at].rotate_right(1);
                return Ok(CertifiedKey::new(chain, signer));
            }
            Ok(_) => fault = KeyFault::OfAnother,
            // ring has found that the two halves do not belong together.
            Err(_) if completed.is_some() && is_supported_point(public.subject_public_key.raw_bytes()) => {
                fault = KeyFault::OfAnother;
            }
            Err(_) => {}
        }
    }
    Err(fault)
}

/// The length of an uncompressed point of P-256 or P-384.
fn is_supported_point(point: &[u8]) -> bool {
    [65, 97].contains(&point.len())
}

/// Java writes an elliptic-curve key without its public half, which ring requires. `None` for any other key.
fn with_public_half(key: &PrivateKeyDer, public: &[u8]) -> Option<PrivateKeyDer<'static>> {
    let inner = match key {
        PrivateKeyDer::Pkcs8(key) => PrivateKeyInfo::from_der(key.secret_pkcs8_der()).ok()?.private_key,
        key => key.secret_der(),
    };
    let bare = EcPrivateKey::from_der(inner).ok().filter(|key| key.public_key.is_none())?;
    let whole = EcPrivateKey { public_key: Some(public), ..bare };
    Some(PrivateKeyDer::Sec1(whole.to_der().ok()?.into()))
}

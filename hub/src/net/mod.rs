//! Making connections: which address, whom to trust, what to present, and what to say when that fails.

mod advice;
mod dial;
mod keys;
mod verifier;

pub use self::{
    advice::{Settings, with_advice},
    dial::dial,
    keys::{KeyFault, key_with_chain},
    verifier::{Trust, Verifier, provider},
};

/// It takes version 1, and serial numbers that are longer than the standard allows, as servers do.
pub type Certificate = x509_cert::certificate::CertificateInner<x509_cert::certificate::Raw>;

//! Reaching other machines: dialling, certificates, and clients for HTTP and AWS.

mod advice;
pub mod aws;
mod dial;
pub mod http;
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

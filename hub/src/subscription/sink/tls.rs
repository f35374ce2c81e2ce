//! A sink's own client certificate and CA.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use chrono::{DateTime, TimeDelta, Utc};
use rustls::{
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;
use x509_cert::der::Decode;

use crate::{
    net::{Certificate, KeyFault, Trust, Verifier, key_with_chain},
    subscription::{Credentials, InputError},
};

const MAX_PEM_BYTES: usize = 64 * 1024;
const WARN_BEFORE: TimeDelta = TimeDelta::days(14);

/// Its name among a sink's credentials. No header can have it.
const KEY: &str = ":client_key";

/// Each is PEM, and optional.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields, expecting = "an object")]
pub struct Tls {
    /// The certificate to present, with any intermediate ones.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_cert: Option<String>,
    /// Its key, with no passphrase. Secret: stored sealed, and never returned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_key: Option<String>,
    /// Trusted in place of the public roots.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_cert: Option<String>,
    /// Of `client_cert`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(read_only)]
    pub subject: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(read_only)]
    pub expires_at: Option<DateTime<Utc>>,
}

/// In one spelling, with nothing around it.
pub fn to_pem(label: &str, der: &[u8]) -> String {
    let lines = Vec::from_iter(der.chunks(48).map(|line| BASE64_STANDARD.encode(line)));
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", lines.join("\n"))
}

fn chain_to_pem(chain: &[CertificateDer]) -> String {
    chain.iter().map(|certificate| to_pem("CERTIFICATE", certificate)).collect()
}

/// PEM that was pasted from YAML is often indented.
fn unindented(pem: &str) -> Result<Vec<u8>, String> {
    let lines = Vec::from_iter(pem.trim_start_matches('\u{feff}').lines().map(str::trim));
    (pem.len() <= MAX_PEM_BYTES)
        .then(|| lines.join("\n").into())
        .ok_or(format!("may be {MAX_PEM_BYTES} bytes at most"))
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let chain: Option<Vec<_>> = CertificateDer::pem_slice_iter(&unindented(pem)?).map(Result::ok).collect();
    let is_whole = |chain: &Vec<CertificateDer>| {
        !chain.is_empty() && chain.iter().all(|der| Certificate::from_der(der).is_ok())
    };
    chain.filter(is_whole).ok_or(
        "must be certificates in PEM, each from `-----BEGIN CERTIFICATE-----`, with their line breaks".into(),
    )
}

fn private_key(pem: &str) -> Result<PrivateKeyDer<'static>, String> {
    if pem.contains("BEGIN ENCRYPTED PRIVATE KEY") || pem.contains("4,ENCRYPTED") {
        return Err("is encrypted: remove its passphrase with `openssl pkey -in KEY -out PLAIN`".into());
    }
    PrivateKeyDer::from_pem_slice(&unindented(pem)?)
        .map_err(|_| "must be a private key in PEM: PKCS#8, PKCS#1 or SEC1".into())
}

impl Tls {
    /// Checks what was pasted, and keeps only the certificates and the key of it. So a key that was pasted into
    /// `client_cert` too is neither stored in the clear nor shown.
    pub fn clean(&mut self) -> Result<(), InputError> {
        let at =
            |field: &'static str| move |why: String| InputError::invalid(format!("sink.tls.{field}"), why);
        for text in [&mut self.client_cert, &mut self.client_key, &mut self.ca_cert] {
            text.take_if(|text| text.trim().is_empty());
        }
        if let Some(pem) = &mut self.ca_cert {
            *pem = chain_to_pem(&certificates(pem).map_err(at("ca_cert"))?);
            self.verifier().transpose().map_err(at("ca_cert"))?;
        }
        (self.subject, self.expires_at) = (None, None);
        let Some(pem) = &mut self.client_cert else {
            return self
                .client_key
                .as_ref()
                .map_or(Ok(()), |_| Err(at("client_cert")("is required with `client_key`".into())));
        };
        let mut chain = certificates(pem).map_err(at("client_cert"))?;
        if let Some(pem) = &mut self.client_key {
            let key = private_key(pem).map_err(at("client_key"))?;
            let explain = |fault| match fault {
                KeyFault::OfAnother => "is not the key of `client_cert`".into(),
                fault => fault.to_string(),
            };
            chain = key_with_chain(&key, chain).map_err(explain).map_err(at("client_key"))?.cert;
            let label = match key {
                PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
                PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
                _ => "PRIVATE KEY",
            };
            *pem = to_pem(label, key.secret_der());
        }
        *pem = chain_to_pem(&chain);
        let own = Certificate::from_der(&chain[0])
            .map_err(|why| at("client_cert")(why.to_string()))?
            .tbs_certificate;
        self.subject = Some(own.subject.to_string());
        self.expires_at = Some(DateTime::UNIX_EPOCH + own.validity.not_after.to_unix_duration());
        Ok(())
    }

    /// A certificate that the sink had already may stay, although it has expired or its key was dropped since.
    pub(super) fn check_change(&self, old: Option<&Self>, now: DateTime<Utc>) -> Result<(), InputError> {
        if self.client_cert.is_none() || old.is_some_and(|old| old.client_cert == self.client_cert) {
            Ok(())
        } else if self.client_key.is_none() {
            Err(InputError::invalid("sink.tls.client_key", "is required with `client_cert`"))
        } else if let Some(at) = self.expires_at.filter(|at| *at <= now) {
            Err(InputError::invalid("sink.tls.client_cert", format!("expired at {at}")))
        } else {
            Ok(())
        }
    }

    pub fn warning(&self, now: DateTime<Utc>) -> Option<String> {
        match self.expires_at? {
            _ if self.client_key.is_none() => {
                Some("no client certificate is presented, since it has no `client_key`".into())
            }
            at if at <= now => Some(format!("the client certificate expired at {at}")),
            at => (at - now <= WARN_BEFORE).then(|| format!("the client certificate expires at {at}")),
        }
    }

    /// `None` if the public roots are trusted.
    pub fn verifier(&self) -> Option<Result<Arc<Verifier>, String>> {
        let read = |pem| {
            Verifier::new(Trust::IssuerAndName, certificates(pem)?)
                .map_err(|why| format!("is no usable CA: {why}"))
        };
        self.ca_cert.as_deref().map(read)
    }

    /// What to present, if anything.
    pub fn certified_key(&self) -> Option<CertifiedKey> {
        let key = private_key(self.client_key.as_ref()?).ok()?;
        key_with_chain(&key, certificates(self.client_cert.as_ref()?).ok()?).ok()
    }

    pub(super) fn take_credentials(&mut self, into: &mut Credentials) {
        into.extend(self.client_key.take().map(|key| (KEY.into(), key)));
    }

    pub(super) fn restore_credentials(&mut self, from: &mut Credentials) {
        self.client_key = from.remove(KEY);
    }

    /// Readies a sink's JSON for a patch. A key goes when the sink `has_moved`, and with its certificate.
    pub(super) fn prepare_patch(old: &mut Map<String, Value>, change: &Map<String, Value>, has_moved: bool) {
        let loses_certificate =
            change.get("tls").and_then(|tls| tls.get("client_cert")).is_some_and(Value::is_null);
        if let Some(Value::Object(tls)) = old.get_mut("tls").filter(|_| has_moved || loses_certificate) {
            tls.remove("client_key");
        }
    }
}

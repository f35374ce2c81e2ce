//! Whom a connection trusts and which certificate it presents. Two identities never share a connection, since a
//! server remembers the certificate with it.

use std::sync::Arc;

use moka::sync::Cache;
use rustls::{ClientConfig, client::Resumption, sign::SingleCertAndKey};

use super::pool::Key;
use crate::{
    net::{Trust, Verifier},
    subscription::Tls,
    tenant::vault::hash_parts,
};

/// Of the PEM that the cached identities were made from. A running lane keeps its own beside these.
const CACHED_BYTES: u64 = 4 << 20;

#[derive(Clone)]
pub struct Identity {
    pub key: Key,
    pub config: Arc<ClientConfig>,
}

pub struct Identities {
    /// It trusts the public roots and the operator's CA, and presents nothing.
    pub usual: Identity,
    others: Cache<Key, (Identity, u32)>,
}

impl Identities {
    pub fn new(mut config: ClientConfig) -> Self {
        config.alpn_protocols = vec![b"http/1.1".into()];
        let others =
            Cache::builder().max_capacity(CACHED_BYTES).weigher(|_, (_, bytes): &(Identity, u32)| *bytes);
        Self { usual: Identity { key: Key::default(), config: config.into() }, others: others.build() }
    }

    pub fn get(&self, tls: Option<&Tls>) -> Identity {
        let Some(tls) = tls else { return self.usual.clone() };
        let parts = [&tls.client_cert, &tls.client_key, &tls.ca_cert]
            .map(|pem| pem.as_deref().unwrap_or_default().as_bytes());
        let (key, bytes) = (hash_parts(parts), 1024 + parts.concat().len() as u32);
        self.others.get_with(key, || (Identity { key, config: self.configure(tls).into() }, bytes)).0
    }

    fn configure(&self, tls: &Tls) -> ClientConfig {
        let mut config = ClientConfig::clone(&self.usual.config);
        // The CA was read when it was saved. Should that fail now, nobody is trusted.
        let nobody = |_| Verifier::new(Trust::IssuerAndName, Vec::new()).expect("it has no CA to refuse");
        if let Some(verifier) = tls.verifier() {
            config.dangerous().set_certificate_verifier(verifier.unwrap_or_else(nobody));
        }
        if let Some(certified) = tls.certified_key() {
            config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(certified));
        }
        // A host chooses how large its sessions are, so a store for each identity would have no bound.
        config.resumption = Resumption::disabled();
        config
    }
}

//! Whom a connection trusts and which certificate it presents. Two identities never share a connection, since a
//! server remembers the certificate with it.

use std::{sync::Arc, time::Duration};

use moka::sync::Cache;
use rustls::{ClientConfig, client::Resumption, sign::SingleCertAndKey};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::pool::Key;
use crate::{
    net::{Trust, Verifier},
    subscription::Tls,
    tenant::vault::hash_parts,
};

/// Of the PEM that the cached identities were made from. A running lane keeps its own beside these.
const CACHED_BYTES: u64 = 4 << 20;

const CACHED_FOR: Duration = Duration::from_secs(600);

/// A host chooses how large its sessions are, so only this many identities keep any. rustls counts eight
/// sessions for each host.
const RESUMING: usize = 32;
const SESSIONS: usize = 32;

#[derive(Clone)]
pub struct Identity {
    pub key: Key,
    pub config: Arc<ClientConfig>,
    _resumes: Option<Arc<OwnedSemaphorePermit>>,
}

pub struct Identities {
    /// It trusts the public roots and the operator's CA, and presents nothing.
    pub usual: Identity,
    others: Cache<Key, (Identity, u32)>,
    resuming: Arc<Semaphore>,
}

impl Identities {
    pub fn new(mut config: ClientConfig) -> Self {
        config.alpn_protocols = vec![b"http/1.1".into()];
        let others =
            Cache::builder().max_capacity(CACHED_BYTES).weigher(|_, (_, bytes): &(Identity, u32)| *bytes);
        Self {
            usual: Identity { key: Key::default(), config: config.into(), _resumes: None },
            others: others.time_to_idle(CACHED_FOR).build(),
            resuming: Arc::new(Semaphore::new(RESUMING)),
        }
    }

    pub fn get(&self, tls: Option<&Tls>) -> Identity {
        let Some(tls) = tls else { return self.usual.clone() };
        let parts = [&tls.client_cert, &tls.client_key, &tls.ca_cert]
            .map(|pem| pem.as_deref().unwrap_or_default().as_bytes());
        let (key, bytes) = (hash_parts(parts), 1024 + parts.concat().len() as u32);
        self.others.get_with(key, || (self.make(key, tls), bytes)).0
    }

    fn make(&self, key: Key, tls: &Tls) -> Identity {
        let mut config = ClientConfig::clone(&self.usual.config);
        // The CA was read when it was saved. Should that fail now, nobody is trusted.
        let nobody = |_| Verifier::new(Trust::IssuerAndName, Vec::new()).expect("it has no CA to refuse");
        if let Some(verifier) = tls.verifier() {
            config.dangerous().set_certificate_verifier(verifier.unwrap_or_else(nobody));
        }
        if let Some(certified) = tls.certified_key() {
            config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(certified));
        }

        let resumes = self.resuming.clone().try_acquire_owned().ok();
        config.resumption = match resumes {
            Some(_) => Resumption::in_memory_sessions(SESSIONS),
            None => Resumption::disabled(),
        };
        Identity { key, config: config.into(), _resumes: resumes.map(Arc::new) }
    }
}

//! Idempotency keys: a request that has one is carried out once, and its first success is repeated.

use std::convert::Infallible;

use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};

use super::prelude::*;
use crate::{
    store::access::idempotency::{Hold, KeyState},
    tenant::vault::hash_parts,
};

/// A request renews its hold while it runs, so this is how long a repeat waits after a crash.
const HOLD: Duration = Duration::from_secs(9);

/// How long a repeat waits for the first request, and how long that may run.
pub const LONGEST_REQUEST: Duration = Duration::from_secs(75);

pub enum KeyUse<T> {
    /// The request is to be carried out, and gives this id to what it creates.
    First(Hold, Uuid),
    /// The response that the first request got.
    Repeat(T),
}

pub struct Idempotency {
    store: Store,
    vault: Arc<Vault>,
    limits: Arc<RequestLimits>,
    lifetime: Duration,
}

impl Idempotency {
    pub fn new(Parts { config, store, vault, .. }: Parts, limits: Arc<RequestLimits>) -> Self {
        Self { store, vault, limits, lifetime: config.requests.idempotency_ttl }
    }

    /// Takes the key, or waits for the request that has it. All of a tenant's credentials share its keys,
    /// and a stored response may hold a secret, so `caller` must have been admitted under `route`'s scope.
    /// `about` is the tenant that an operator's request concerns. The response is deleted with it.
    pub async fn begin<T: DeserializeOwned>(
        &self,
        caller: &Caller,
        route: &str,
        key: &[u8],
        mut fingerprint: Vec<u8>,
        about: Option<TenantId>,
    ) -> Result<KeyUse<T>> {
        // The key is not stored, so with it an erased subject cannot be guessed from the hash.
        if route.ends_with("/erasures") {
            fingerprint = hash_parts([key, &fingerprint]).to_vec();
        }
        let owner = caller.tenant().map_or(["", &caller.principal().actor], |tenant| [tenant.as_str(), ""]);
        let key = hash_parts([owner[0].as_bytes(), owner[1].as_bytes(), route.as_bytes(), key]).to_vec();
        let shows_events = route.ends_with("/retry");
        let hold = Hold {
            key,
            fingerprint,
            holder: Uuid::now_v7(),
            tenant: caller.tenant().cloned().or(about),
            shows_events,
        };
        let (deadline, mut pause) = (Instant::now() + LONGEST_REQUEST, Duration::from_millis(10));
        loop {
            match self.hold(&hold).await? {
                KeyState::Held(id) => return Ok(KeyUse::First(hold, id)),
                KeyState::Answered { fingerprint, answer } if fingerprint == hold.fingerprint => {
                    let plain = self.vault.open(&[&hex::encode(&hold.key)], &answer);
                    let stored = plain.and_then(|plain| serde_json::from_slice(&plain).ok());
                    let corrupt = || store::Error::Corrupt("an idempotent answer".into()).into();
                    return stored.map(KeyUse::Repeat).ok_or_else(corrupt);
                }
                KeyState::Answered { .. } => {
                    let detail = "was already used for a request with another body";
                    return Err(Error::invalid("Idempotency-Key", detail));
                }
                KeyState::Busy if Instant::now() > deadline || self.limits.closing.is_cancelled() => {
                    return Err(Error::unavailable("a request with this idempotency key is still under way"));
                }
                KeyState::Busy => sleep(pause).await,
            }
            pause = Duration::from_millis(500).min(pause * 2);
        }
    }

    /// Renews the hold for as long as it is polled.
    pub async fn renew(&self, hold: &Hold) -> Infallible {
        loop {
            sleep(HOLD / 3).await;
            let _ = self.hold(hold).await;
        }
    }

    /// Stores the response to repeat. With none, the key is free for another try.
    pub async fn finish(&self, hold: &Hold, response: Option<impl Serialize>) {
        let plain = response.map(|response| serde_json::to_vec(&response).expect("plain data"));
        let sealed = plain.map(|plain| self.vault.seal(&[&hex::encode(&hold.key)], &plain));
        // The work is done, so the caller gets its answer whatever happens to the copy.
        if let Err(error) = bounded(self.store.release_key(hold, sealed.as_deref())).await {
            tracing::warn!(%error, "an idempotent answer was not stored");
        }
    }

    /// Leaves no trace of a request that was refused.
    pub async fn abandon(&self, hold: &Hold) {
        // If this fails, the hold lapses by itself.
        let _ = bounded(self.store.forget_key(hold)).await;
    }

    async fn hold(&self, hold: &Hold) -> Result<KeyState> {
        Ok(bounded(self.store.hold_key(hold, HOLD, self.lifetime)).await?)
    }
}

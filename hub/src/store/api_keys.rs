//! API keys, stored as hashes.

use std::time::Duration;

use chrono::{DateTime, Utc};
use ring::digest::{SHA256, digest};

use super::{Result, Store};
use crate::tenant::{TenantId, vault::random};

/// A key is `shk_<id>_<secret>`. The id is public: it names the key in lists and in the audit log.
pub const KEY_PREFIX: &str = "shk_";

pub type KeyHash = [u8; 32];

pub fn hash(key: &str) -> KeyHash {
    digest(&SHA256, key.as_bytes()).as_ref().try_into().expect("SHA-256 gives 32 bytes")
}

pub struct NewKey<'a> {
    /// `None` is every tenant.
    pub tenant: Option<&'a TenantId>,
    pub scopes: Vec<String>,
    pub source: Option<&'a str>,
    pub lifetime: Option<Duration>,
}

#[derive(sqlx::FromRow)]
pub struct ApiKey {
    pub id: String,
    pub tenant: Option<String>,
    pub scopes: Vec<String>,
    pub source: Option<String>,
    pub created_at: DateTime<Utc>,
    pub expires_at: Option<DateTime<Utc>>,
    pub revoked_at: Option<DateTime<Utc>>,
}

impl Store {
    /// Returns the key. It cannot be had again.
    pub async fn create_key(&self, new: NewKey<'_>) -> Result<String> {
        let id = hex::encode(random::<6>());
        let key = format!("{KEY_PREFIX}{id}_{}", hex::encode(random::<24>()));
        let query = sqlx::query(
            "INSERT INTO api_keys (id, hash, tenant, scopes, source, expires_at)
             VALUES ($1, $2, $3, $4, $5, now() + make_interval(secs => $6))",
        );
        let query = query.bind(id).bind(hash(&key)).bind(new.tenant.map(TenantId::as_str)).bind(new.scopes);
        self.execute(query.bind(new.source).bind(new.lifetime.map(|time| time.as_secs_f64()))).await?;
        Ok(key)
    }

    /// The key with this hash, unless it is revoked or has expired.
    pub async fn live_key(&self, hash: KeyHash) -> Result<Option<ApiKey>> {
        let query = sqlx::query_as(
            "SELECT id, tenant, scopes, source, created_at, expires_at, revoked_at FROM api_keys
             WHERE hash = $1 AND revoked_at IS NULL AND coalesce(expires_at > now(), true)",
        );
        Ok(query.bind(hash).fetch_optional(&mut *self.connect().await?).await?)
    }

    pub async fn keys(&self) -> Result<Vec<ApiKey>> {
        let query = sqlx::query_as(
            "SELECT id, tenant, scopes, source, created_at, expires_at, revoked_at FROM api_keys
             ORDER BY created_at",
        );
        Ok(query.fetch_all(&mut *self.connect().await?).await?)
    }

    /// Returns whether there is such a key.
    pub async fn revoke_key(&self, id: &str) -> Result<bool> {
        let query = sqlx::query("UPDATE api_keys SET revoked_at = coalesce(revoked_at, now()) WHERE id = $1");
        Ok(self.execute(query.bind(id)).await? > 0)
    }
}

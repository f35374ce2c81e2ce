//! Sign-ins to the console, stored as hashes.

use std::time::Duration;

use super::api_keys::KeyHash;
use crate::store::{Result, Store};

/// One key's earlier sign-ins end beyond this many.
const PER_KEY: i64 = 100;

impl Store {
    pub async fn sign_in(&self, token: KeyHash, key: KeyHash, lifetime: Duration) -> Result<()> {
        let query = sqlx::query(
            "WITH ended AS (
                 DELETE FROM sign_ins WHERE expires_at < now() OR token = ANY (array(
                     SELECT token FROM sign_ins WHERE key = $2 ORDER BY expires_at DESC OFFSET $4 - 1)))
             INSERT INTO sign_ins (token, key, expires_at) VALUES ($1, $2, now() + make_interval(secs => $3))",
        );
        self.execute(query.bind(token).bind(key).bind(lifetime.as_secs_f64()).bind(PER_KEY)).await.map(drop)
    }

    pub async fn signed_in_key(&self, token: KeyHash) -> Result<Option<KeyHash>> {
        let query = sqlx::query_scalar("SELECT key FROM sign_ins WHERE token = $1 AND expires_at > now()");
        Ok(query.bind(token).fetch_optional(&mut *self.connect().await?).await?)
    }

    pub async fn sign_out(&self, token: KeyHash) -> Result<()> {
        self.execute(sqlx::query("DELETE FROM sign_ins WHERE token = $1").bind(token)).await.map(drop)
    }
}

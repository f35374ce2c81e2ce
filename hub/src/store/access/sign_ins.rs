//! Sign-ins to the console, stored as hashes.

use std::time::Duration;

use super::api_keys::KeyHash;
use crate::store::{Result, Store};

/// One key's or person's earlier sign-ins end beyond this many.
const PER_KEY: i64 = 100;

#[derive(sqlx::FromRow)]
pub struct SignIn {
    /// The API key's hash, or for a person one that stands for them.
    pub key: KeyHash,
    /// With `groups`, only after a sign-in with OIDC.
    pub person: Option<String>,
    pub groups: Option<Vec<String>>,
}

impl Store {
    pub async fn sign_in(&self, token: KeyHash, holder: &SignIn, lifetime: Duration) -> Result<()> {
        let query = sqlx::query(
            "WITH ended AS (
                 DELETE FROM sign_ins WHERE expires_at < now() OR token = ANY (array(
                     SELECT token FROM sign_ins WHERE key = $2 ORDER BY expires_at DESC OFFSET $4 - 1)))
             INSERT INTO sign_ins (token, key, expires_at, person, groups)
             VALUES ($1, $2, now() + make_interval(secs => $3), $5, $6)",
        );
        let query = query.bind(token).bind(holder.key).bind(lifetime.as_secs_f64()).bind(PER_KEY);
        self.execute(
            query.bind(holder.person.as_deref().map(|name| self.charset.fit(name))).bind(&holder.groups),
        )
        .await
        .map(drop)
    }

    pub async fn signed_in(&self, token: KeyHash) -> Result<Option<SignIn>> {
        let query = sqlx::query_as(
            "SELECT key, person, groups FROM sign_ins WHERE token = $1 AND expires_at > now()",
        );
        Ok(query.bind(token).fetch_optional(&mut *self.connect().await?).await?)
    }

    pub async fn sign_out(&self, token: KeyHash) -> Result<()> {
        self.execute(sqlx::query("DELETE FROM sign_ins WHERE token = $1").bind(token)).await.map(drop)
    }
}

//! Each producer's own validator.

use chrono::{DateTime, Utc};

use super::{Result, Store, column};
use crate::subscription::{Digest, Hook};

#[derive(sqlx::FromRow, serde::Serialize, utoipa::ToSchema)]
pub struct Validator {
    pub source: String,
    #[schema(value_type = String)]
    pub digest: Digest,
    pub hooks: Vec<String>,
    pub uploaded_at: DateTime<Utc>,
}

impl Store {
    pub async fn put_validator(&self, source: &str, wasm: &[u8], hooks: &[Hook]) -> Result<Validator> {
        let query = sqlx::query_as(
            "INSERT INTO producer_validators (source, digest, hooks, uploaded_at, wasm) VALUES ($1, $2, $3, now(), $4)
             ON CONFLICT (source) DO UPDATE
             SET digest = excluded.digest, hooks = excluded.hooks, uploaded_at = excluded.uploaded_at, wasm = excluded.wasm
             RETURNING source, digest, hooks, uploaded_at",
        );
        let query = query.bind(source).bind(Digest::of(wasm)).bind(column(hooks, Hook::to_string)).bind(wasm);
        Ok(query.fetch_one(&mut *self.connect().await?).await?)
    }

    pub async fn validator(&self, source: &str) -> Result<Option<Validator>> {
        let query = sqlx::query_as(
            "SELECT source, digest, hooks, uploaded_at FROM producer_validators WHERE source = $1",
        );
        Ok(query.bind(source).fetch_optional(&mut *self.connect().await?).await?)
    }

    pub async fn validator_wasm(&self, source: &str, digest: &Digest) -> Result<Option<Vec<u8>>> {
        let query =
            sqlx::query_scalar("SELECT wasm FROM producer_validators WHERE source = $1 AND digest = $2");
        Ok(query.bind(source).bind(digest).fetch_optional(&mut *self.connect().await?).await?)
    }

    /// False if there was none.
    pub async fn delete_validator(&self, source: &str) -> Result<bool> {
        let query = sqlx::query("DELETE FROM producer_validators WHERE source = $1").bind(source);
        Ok(self.execute(query).await? > 0)
    }
}

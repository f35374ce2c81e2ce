//! Each producer's own validators.

use chrono::{DateTime, Utc};
use serde_json::value::RawValue;
use sqlx::{Connection, types::Json};

use crate::{
    store::{Entry, Result, Store, column},
    subscription::{Digest, Hook, PluginName},
};

pub const MAX_VALIDATORS: i64 = 8;

/// The name of the validator that was given none.
pub const DEFAULT_NAME: &str = "default";

#[derive(sqlx::FromRow, serde::Serialize, utoipa::ToSchema)]
pub struct Validator {
    pub source: String,
    pub name: PluginName,
    #[schema(value_type = String)]
    pub digest: Digest,
    pub hooks: Vec<String>,
    #[schema(value_type = Value)]
    pub config: Json<Box<RawValue>>,
    pub uploaded_at: DateTime<Utc>,
}

impl Validator {
    /// A config may hold a secret, so the audit trail has its hash.
    fn audited(&self) -> serde_json::Value {
        serde_json::json!({"digest": self.digest, "config": Digest::of(self.config.get().as_bytes())})
    }
}

#[derive(Clone, Copy)]
pub struct NewValidator<'a> {
    pub source: &'a str,
    pub name: &'a PluginName,
    pub file: &'a [u8],
    /// JSON text.
    pub config: &'a str,
}

const UPSERT: &str = "
    INSERT INTO producer_validators (source, name, digest, hooks, wasm, config, uploaded_at)
    VALUES ($1, $2, $3, $4, $5, $6, now()) ON CONFLICT (source, name) DO UPDATE
    SET digest = excluded.digest, hooks = excluded.hooks, wasm = excluded.wasm, config = excluded.config,
        uploaded_at = excluded.uploaded_at
    RETURNING source, name, digest, hooks, config::json, uploaded_at";

impl Store {
    /// `None` if the source would have too many.
    pub async fn put_validator(
        &self,
        actor: &str,
        new: &NewValidator<'_>,
        hooks: &[Hook],
    ) -> Result<Option<Validator>> {
        let (NewValidator { source, name, file, config }, mut db) = (*new, self.connect().await?);
        let mut tx = db.begin().await?;
        let lock =
            sqlx::query("SELECT pg_advisory_xact_lock(hashtext('streaming-hub validators'), hashtext($1))");
        lock.bind(source).execute(&mut *tx).await?;
        let find = sqlx::query_as(
            "SELECT source, name, digest, hooks, config::json, uploaded_at FROM producer_validators WHERE source = $1 AND name = $2",
        );
        let old: Option<Validator> = find.bind(source).bind(name).fetch_optional(&mut *tx).await?;
        let query = sqlx::query_as(UPSERT)
            .bind(source)
            .bind(name)
            .bind(Digest::of(file))
            .bind(column(hooks, Hook::to_string));
        let validator: Validator = query.bind(file).bind(config).fetch_one(&mut *tx).await?;
        let count =
            sqlx::query_scalar::<_, i64>("SELECT count(*) FROM producer_validators WHERE source = $1");
        if count.bind(source).fetch_one(&mut *tx).await? > MAX_VALIDATORS {
            return Ok(None);
        }
        let entry = Entry::new(actor, "validator.uploaded", format!("{source}/{name}"));
        entry.between(&old.as_ref().map(Validator::audited), &validator.audited()).write(&mut tx).await?;
        tx.commit().await?;
        Ok(Some(validator))
    }

    pub async fn validators(&self, source: &str) -> Result<Vec<Validator>> {
        let query = sqlx::query_as(
            "SELECT source, name, digest, hooks, config::json, uploaded_at FROM producer_validators
             WHERE source = $1 ORDER BY name",
        );
        Ok(query.bind(source).fetch_all(&mut *self.connect().await?).await?)
    }

    pub async fn validator_file(&self, source: &str, digest: &Digest) -> Result<Option<Vec<u8>>> {
        let query = sqlx::query_scalar(
            "SELECT wasm FROM producer_validators WHERE source = $1 AND digest = $2 LIMIT 1",
        );
        Ok(query.bind(source).bind(digest).fetch_optional(&mut *self.connect().await?).await?)
    }

    /// False if there was none.
    pub async fn delete_validator(&self, actor: &str, source: &str, name: &PluginName) -> Result<bool> {
        let query = sqlx::query("DELETE FROM producer_validators WHERE source = $1 AND name = $2");
        let entry = Entry::new(actor, "validator.deleted", format!("{source}/{name}"));
        self.execute_audited(query.bind(source).bind(name), entry).await
    }
}

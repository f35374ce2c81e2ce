//! Uploaded plugins, and which of them subscriptions have pinned.

use chrono::{DateTime, Utc};
use serde_json::json;
use sqlx::Connection;

use crate::{
    store::{Entry, Error, Result, Store, column},
    subscription::{Digest, Hook, PluginName, is_script},
    tenant::TenantId,
};

/// Uploads of one name that are kept although no subscription uses them, for rolling back.
const SPARE_UPLOADS: i64 = 5;

/// An owner may keep this many times its limit of plugins in uploads.
pub const UPLOADS_PER_PLUGIN: u64 = 10;

#[derive(sqlx::FromRow)]
pub struct Upload {
    /// Empty for the operator.
    pub owner: String,
    pub name: PluginName,
    pub digest: Digest,
    pub hooks: Vec<String>,
    pub is_script: bool,
    /// JSON.
    pub about: Option<String>,
    pub uploaded_at: DateTime<Utc>,
}

pub enum Removal {
    Done,
    Missing,
    InUse,
}

/// `None` is the operator.
fn key(owner: Option<&TenantId>) -> &str {
    owner.map_or("", TenantId::as_str)
}

impl Store {
    /// Makes this upload what the name stands for. `None` if the owner would have over `limit` plugins.
    pub async fn put_plugin(
        &self,
        actor: &str,
        owner: Option<&TenantId>,
        name: &PluginName,
        wasm: &[u8],
        (hooks, about): (&[Hook], Option<String>),
        limit: u64,
    ) -> Result<Option<Upload>> {
        let mut db = self.connect().await?;
        let mut tx = db.begin().await?;
        let lock =
            sqlx::query("SELECT pg_advisory_xact_lock(hashtext('streaming-hub plugins'), hashtext($1))");
        lock.bind(key(owner)).execute(&mut *tx).await?;
        crate::store::access::tenants::deleted::require_not_deleted(&mut tx, key(owner)).await?;
        let latest = sqlx::query_scalar(
            "SELECT digest FROM plugins WHERE owner = $1 AND name = $2 ORDER BY uploaded_at DESC LIMIT 1",
        );
        let old: Option<Digest> = latest.bind(key(owner)).bind(name).fetch_optional(&mut *tx).await?;
        let upload = sqlx::query_as(
            "INSERT INTO plugins (owner, name, digest, hooks, wasm, is_script, about, uploaded_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7, clock_timestamp())
             ON CONFLICT (owner, name, digest) DO UPDATE SET uploaded_at = excluded.uploaded_at, hooks = excluded.hooks, about = excluded.about
             RETURNING owner, name, digest, hooks, is_script, about, uploaded_at",
        );
        let upload =
            upload.bind(key(owner)).bind(name).bind(Digest::of(wasm)).bind(column(hooks, Hook::to_string));
        let upload: Upload = upload.bind(wasm).bind(is_script(wasm)).bind(about).fetch_one(&mut *tx).await?;
        let prune = sqlx::query(
            "DELETE FROM plugins WHERE owner = $1 AND name = $2 AND digest IN (
                 SELECT digest FROM plugins p WHERE owner = $1 AND name = $2 AND NOT EXISTS (
                     SELECT FROM plugin_pins WHERE owner = $1 AND name = $2 AND digest = p.digest
                     UNION ALL SELECT FROM tenant_pins WHERE owner = $1 AND name = $2 AND digest = p.digest)
                 ORDER BY uploaded_at DESC OFFSET $3 FOR UPDATE SKIP LOCKED)",
        );
        prune.bind(key(owner)).bind(name).bind(SPARE_UPLOADS).execute(&mut *tx).await?;
        let counts = sqlx::query_as("SELECT count(DISTINCT name), count(*) FROM plugins WHERE owner = $1");
        let (names, uploads): (i64, i64) = counts.bind(key(owner)).fetch_one(&mut *tx).await?;
        if names as u64 > limit || uploads as u64 > limit.saturating_mul(UPLOADS_PER_PLUGIN) {
            return Ok(None);
        }
        let entry = owner.into_iter().fold(Entry::new(actor, "plugin.uploaded", name), Entry::shown_to);
        entry.between(&json!({"digest": old}), &json!({"digest": upload.digest})).write(&mut tx).await?;
        tx.commit().await?;
        Ok(Some(upload))
    }

    /// Looks among the tenant's own uploads, and then the operator's. With no digest it takes the latest.
    pub async fn find_plugin(
        &self,
        tenant: Option<&TenantId>,
        name: &PluginName,
        digest: Option<&Digest>,
    ) -> Result<Option<Upload>> {
        let query = sqlx::query_as(
            "SELECT owner, name, digest, hooks, is_script, about, uploaded_at FROM plugins
             WHERE owner IN ($1, '') AND name = $2 AND digest = coalesce($3, digest)
             ORDER BY owner DESC, uploaded_at DESC LIMIT 1",
        );
        let query = query.bind(key(tenant)).bind(name).bind(digest);
        Ok(query.fetch_optional(&mut *self.connect().await?).await?)
    }

    /// What each name after `after` stands for, to this tenant.
    pub async fn plugins(
        &self,
        tenant: Option<&TenantId>,
        after: Option<&PluginName>,
        limit: i64,
    ) -> Result<Vec<Upload>> {
        let query = sqlx::query_as(
            "SELECT DISTINCT ON (name) owner, name, digest, hooks, is_script, about, uploaded_at FROM plugins
             WHERE owner IN ($1, '') AND name > coalesce($2, '') ORDER BY name, owner DESC, uploaded_at DESC LIMIT $3",
        );
        Ok(query.bind(key(tenant)).bind(after).bind(limit).fetch_all(&mut *self.connect().await?).await?)
    }

    /// For a digest that [`Self::find_plugin`] once returned to its user, or that a converter has.
    pub async fn plugin_file(&self, digest: &Digest) -> Result<Option<Vec<u8>>> {
        let query = sqlx::query_scalar(
            "SELECT wasm FROM plugins WHERE digest = $1 UNION ALL SELECT wasm FROM past_plugins WHERE digest = $1
             UNION ALL SELECT wasm FROM converter_files WHERE digest = $1 LIMIT 1",
        );
        Ok(query.bind(digest).fetch_optional(&mut *self.connect().await?).await?)
    }

    /// By a subscription, a tenant's rules or a producer. A producer's file that is no WebAssembly is a script.
    pub async fn are_scripts_in_use(&self) -> Result<bool> {
        let query = sqlx::query_scalar(
            r"SELECT EXISTS (SELECT FROM plugins p WHERE is_script AND EXISTS (
                  SELECT FROM plugin_pins WHERE (owner, name, digest) = (p.owner, p.name, p.digest)
                  UNION ALL SELECT FROM tenant_pins WHERE (owner, name, digest) = (p.owner, p.name, p.digest)))
              OR EXISTS (SELECT FROM producer_validators WHERE substr(wasm, 1, 4) <> '\x0061736d')
               OR EXISTS (SELECT FROM converters JOIN converter_files USING (digest)
                          WHERE ended_at IS NULL AND substr(wasm, 1, 4) <> '\x0061736d')",
        );
        Ok(query.fetch_one(&mut *self.connect().await?).await?)
    }

    /// Whether any tenant's rules use this plugin of the operator's.
    pub async fn is_in_rules(&self, name: &PluginName) -> Result<bool> {
        let query =
            sqlx::query_scalar("SELECT EXISTS (SELECT FROM tenant_pins WHERE owner = '' AND name = $1)");
        Ok(query.bind(name).fetch_one(&mut *self.connect().await?).await?)
    }

    pub async fn delete_plugin(
        &self,
        actor: &str,
        owner: Option<&TenantId>,
        name: &PluginName,
    ) -> Result<Removal> {
        let query =
            sqlx::query("DELETE FROM plugins WHERE owner = $1 AND name = $2").bind(key(owner)).bind(name);
        let entry = owner.into_iter().fold(Entry::new(actor, "plugin.deleted", name), Entry::shown_to);
        match self.execute_audited(query, entry).await {
            Ok(true) => Ok(Removal::Done),
            Ok(false) => Ok(Removal::Missing),
            Err(Error::Postgres(sqlx::Error::Database(error))) if error.is_foreign_key_violation() => {
                Ok(Removal::InUse)
            }
            Err(error) => Err(error),
        }
    }
}

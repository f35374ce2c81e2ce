//! Producers' converters. Each write adds a row, and the one that has not ended is the converter of today.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde_json::json;
use sqlx::{Connection, Executor, PgConnection};

use crate::{
    store::{
        Entry, Result, Store,
        lanes::{
            attempt::{readable_part, to_be_sealed, whole_error},
            notify::{Reload, reload_lanes},
        },
    },
    subscription::{Converters, Digest, LaneId},
    tenant::TenantId,
};

/// Of one source.
pub const MAX_CONVERTERS: i64 = 200;
/// Whoever writes a manifest or a converter holds this until the commit.
pub(super) const LOCK_CATALOG: &str = "SELECT pg_advisory_xact_lock(hashtext('streaming-hub catalog'))";

#[derive(sqlx::FromRow)]
pub struct Converter {
    pub revision: i64,
    pub source: String,
    pub event_key: String,
    /// It makes the major below of this one.
    pub major: i64,
    pub digest: Digest,
    /// With `data_schema`, what the hub sets on its output.
    pub schema_version: String,
    pub data_schema: Option<String>,
    pub uploaded_at: DateTime<Utc>,
}

/// Every source's converters, as they were at one revision.
pub struct ConverterSet {
    pub revision: i64,
    pub by_type: Converters<Arc<Converter>>,
}

#[derive(sqlx::FromRow)]
pub struct ConverterStatus {
    #[sqlx(flatten)]
    pub converter: Converter,
    pub last_error: Option<String>,
    sealed_error: Option<Vec<u8>>,
    /// Whose event it failed on.
    pub error_tenant: Option<String>,
    pub last_error_at: Option<DateTime<Utc>>,
}

#[derive(Clone, Copy)]
pub struct ConverterName<'a> {
    pub source: &'a str,
    pub event_key: &'a str,
    pub major: u32,
}

const AT_REVISION: &str = "
    SELECT * FROM (
        SELECT DISTINCT ON (source, event_key, major)
               revision, source, event_key, major, digest, schema_version, data_schema, uploaded_at
        FROM converters WHERE revision <= $1 ORDER BY source, event_key, major, revision DESC) latest
    WHERE digest IS NOT NULL";

const OF_SOURCE: &str = "
    SELECT revision, source, event_key, major, digest, schema_version, data_schema, uploaded_at,
           last_error, sealed_error, error_tenant, last_error_at
    FROM converters WHERE source = $1 AND ended_at IS NULL AND digest IS NOT NULL ORDER BY event_key, major";

/// How many converters the source has, and the digest of the one named.
const CURRENT: &str = "
    SELECT count(*), max(digest) FILTER (WHERE event_key = $2 AND major = $3)
    FROM converters WHERE source = $1 AND ended_at IS NULL AND digest IS NOT NULL";

const RESTAMP: &str = "
    SELECT write_converter(source, event_key, major, digest, uploaded_at) FROM (
        SELECT c.* FROM converters c
        JOIN catalog_entries e ON (e.source, e.event_key, e.major) = (c.source, c.event_key, c.major - 1)
        WHERE c.source = $1 AND ended_at IS NULL AND digest IS NOT NULL
          AND (c.schema_version, c.data_schema, c.output_schema) IS DISTINCT FROM (e.schema_version, e.data_schema, e.schema)
        ORDER BY revision) outdated";

/// After a new manifest, gives the source's converters the version and the schema that it states for their output.
pub(super) async fn restamp(tx: &mut PgConnection, source: &str) -> Result<()> {
    sqlx::query(RESTAMP).bind(source).execute(tx).await?;
    Ok(())
}

/// A converter's message may quote an event of this tenant's that has just been erased.
pub(in crate::store) async fn forget_errors_of(tx: &mut PgConnection, tenant: &TenantId) -> Result<()> {
    let query = sqlx::query("UPDATE converters SET sealed_error = NULL WHERE error_tenant = $1");
    query.bind(tenant.as_str()).execute(tx).await?;
    Ok(())
}

impl Store {
    /// That of the latest write to any converter.
    pub async fn converters_revision(&self) -> Result<i64> {
        let query = sqlx::query_scalar("SELECT coalesce(max(revision), 0) FROM converters");
        Ok(query.fetch_one(&mut *self.connect().await?).await?)
    }

    /// The converters that had this revision or a lower one.
    pub async fn converter_set(&self, at_most: i64) -> Result<ConverterSet> {
        let (revision, mut by_type) = (self.converters_revision().await?.min(at_most), Converters::default());
        let query = sqlx::query_as::<_, Converter>(AT_REVISION).bind(revision);
        for one in query.fetch_all(&mut *self.connect().await?).await?.into_iter().map(Arc::new) {
            by_type.set(&one.source, &one.event_key, one.major as u32, Some(one.clone()));
        }
        Ok(ConverterSet { revision, by_type })
    }

    pub async fn converters_of(&self, source: &str) -> Result<Vec<ConverterStatus>> {
        let mut all: Vec<ConverterStatus> =
            sqlx::query_as(OF_SOURCE).bind(source).fetch_all(&mut *self.connect().await?).await?;
        for one in &mut all {
            let owner = ["converter error", &one.converter.revision.to_string()];
            one.last_error =
                whole_error(self.vault(), &owner, one.last_error.take(), one.sealed_error.as_deref());
        }
        Ok(all)
    }

    /// The schema that the lower major had when the manifest last declared it, if it had a converter then.
    pub async fn output_schema(&self, name: ConverterName<'_>) -> Result<Option<String>> {
        let query = sqlx::query_scalar(
            "SELECT max(output_schema) FROM converters WHERE source = $1 AND event_key = $2 AND major = $3 AND ended_at IS NULL",
        );
        let query = query.bind(name.source).bind(name.event_key).bind(i64::from(name.major));
        Ok(query.fetch_one(&mut *self.connect().await?).await?)
    }

    /// With no file, deletes it. Returns false if there is none to delete, or if the source would have too many.
    pub async fn write_converter(
        &self,
        actor: &str,
        name: ConverterName<'_>,
        file: Option<&[u8]>,
    ) -> Result<bool> {
        let (ConverterName { source, event_key, major }, mut db) = (name, self.connect().await?);
        let mut tx = db.begin().await?;
        tx.execute(LOCK_CATALOG).await?;
        let current = sqlx::query_as(CURRENT).bind(source).bind(event_key).bind(i64::from(major));
        let ((count, old), new): ((i64, Option<Digest>), _) =
            (current.fetch_one(&mut *tx).await?, file.map(Digest::of));
        if old.is_none() && (new.is_none() || count >= MAX_CONVERTERS) {
            return Ok(false);
        } else if old == new {
            return Ok(true);
        }
        let keep = sqlx::query(
            "INSERT INTO converter_files SELECT $1, $2 WHERE $1 IS NOT NULL ON CONFLICT DO NOTHING",
        );
        keep.bind(&new).bind(file).execute(&mut *tx).await?;
        let action = if new.is_some() { "converter.uploaded" } else { "converter.deleted" };
        let entry = Entry::new(actor, action, format!("{source}/{event_key}/{major}"));
        entry.between(&json!({"digest": old}), &json!({"digest": new})).write(&mut tx).await?;
        let write = sqlx::query("SELECT write_converter($1, $2, $3, $4, now())").bind(source).bind(event_key);
        write.bind(i64::from(major)).bind(&new).execute(&mut *tx).await?;
        tx.commit().await?;

        // Should this be lost, the jobs that waited for the converter go when their hold ends.
        let held = sqlx::query_scalar(
            "SELECT lane FROM lanes l WHERE held_since IS NOT NULL AND $1
             AND EXISTS (SELECT FROM delivery_retries WHERE lane = l.lane AND hold IS NOT NULL AND major IS NOT NULL)")
            .bind(new.is_some());
        let held: Vec<LaneId> = held.fetch_all(&mut *db).await?;
        reload_lanes(&mut db, &held, Reload::AndRetryAll).await?;
        Ok(true)
    }

    pub async fn note_converter_error(&self, revision: i64, tenant: &TenantId, error: &str) -> Result<()> {
        let query = sqlx::query(
            "UPDATE converters SET last_error = $2, sealed_error = $3, error_tenant = $4, last_error_at = now()
             WHERE revision = $1 AND ended_at IS NULL",
        );
        let seal = |whole| self.vault().seal_content(&["converter error", &revision.to_string()], whole);
        let query = query
            .bind(revision)
            .bind(self.charset.fit(readable_part(error)))
            .bind(to_be_sealed(error).map(seal));
        self.execute(query.bind(tenant.as_str())).await.map(drop)
    }

    pub(in crate::store) async fn prune_converter_files(&self) -> Result<()> {
        let mut db = self.connect().await?;
        let mut tx = db.begin().await?;
        tx.execute(LOCK_CATALOG).await?;
        tx.execute(
            "DELETE FROM converter_files f WHERE NOT EXISTS (SELECT FROM converters WHERE digest = f.digest)",
        )
        .await?;
        Ok(tx.commit().await?)
    }
}

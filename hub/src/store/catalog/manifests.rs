//! Accepted manifests, and the live entries that come from them.

use std::collections::BTreeMap;

use ring::digest;
use serde_json::value::RawValue;
use sqlx::{Connection, Executor, types::Json};

use super::converters::{LOCK_CATALOG, restamp};
use crate::{
    manifest::{Entry, Manifest},
    store::{Bulk, Error, Result, Store},
};

/// A source's last accepted manifest.
pub struct StoredManifest {
    digest: Vec<u8>,
    pub document: String,
    pub fetched: BTreeMap<String, String>,
    /// The poll that owns it, unless it was pushed.
    pub poll: Option<String>,
}

pub struct Accepted<'a> {
    pub actor: &'a str,
    pub manifest: &'a Manifest,
    pub fetched: &'a BTreeMap<String, String>,
    pub weight: i64,
    pub poll: Option<&'a str>,
    /// The manifest that the validators compared it with.
    pub replaces: Option<&'a StoredManifest>,
    pub dry_run: bool,
}

pub enum Saving {
    Done,
    /// Another manifest was accepted since the validators ran.
    Outdated,
    /// The catalog would be over its limit.
    Full,
}

#[derive(Clone, Default, sqlx::FromRow)]
pub struct LiveEntry {
    pub source: String,
    pub event_key: String,
    pub major: i64,
    pub schema_version: String,
    pub is_system: bool,
    pub deprecated: bool,
    pub description: Option<String>,
    pub content_type: Option<String>,
    pub topic: Option<String>,
    pub schema: Option<String>,
    pub data_schema: Option<String>,
    /// Each is data, as JSON.
    pub examples: Json<Vec<Box<RawValue>>>,
}

impl LiveEntry {
    pub fn new(source: &str, entry: &Entry) -> Self {
        let entry = entry.clone();
        Self {
            source: source.into(),
            event_key: entry.event_key,
            major: entry.major.into(),
            schema_version: entry.schema_version,
            is_system: entry.is_system,
            deprecated: entry.deprecated,
            description: entry.description,
            content_type: entry.content_type,
            topic: entry.topic,
            schema: entry.schema,
            data_schema: entry.schema_uri,
            examples: Json(entry.examples),
        }
    }
}

macro_rules! entries {
    ($rest:literal) => {
        concat!(
            "SELECT source, event_key, major, schema_version, is_system, deprecated, description, content_type,
                    topic, schema, data_schema, examples::json FROM catalog_entries ",
            $rest
        )
    };
}

const CATALOG_BYTES: &str = "SELECT coalesce(sum(weight), 0)::bigint FROM manifests";

impl Store {
    pub async fn catalog_bytes(&self) -> Result<usize> {
        let bytes: i64 = sqlx::query_scalar(CATALOG_BYTES).fetch_one(&mut *self.connect().await?).await?;
        Ok(bytes as usize)
    }

    pub async fn manifest(&self, source: &str) -> Result<Option<StoredManifest>> {
        let query = sqlx::query_as("SELECT digest, document, fetched, poll FROM manifests WHERE source = $1");
        let row: Option<(_, _, String, _)> =
            query.bind(source).fetch_optional(&mut *self.connect().await?).await?;
        let Some((digest, document, fetched, poll)) = row else { return Ok(None) };
        let corrupt = |_| Error::Corrupt("a manifest's schemas".into());
        let fetched = serde_json::from_str(&fetched).map_err(corrupt)?;
        Ok(Some(StoredManifest { digest, document, fetched, poll }))
    }

    /// Each changes when its source's manifest or converters do.
    pub async fn manifest_digests(&self) -> Result<Vec<(String, Vec<u8>)>> {
        let query = sqlx::query_as("SELECT source, digest || int8send((SELECT coalesce(max(revision), 0) FROM converters WHERE source = m.source AND ended_at IS NULL))
             FROM manifests m ORDER BY source");
        Ok(query.fetch_all(&mut *self.connect().await?).await?)
    }

    pub async fn live_entries(&self, source: &str) -> Result<Vec<LiveEntry>> {
        let query = sqlx::query_as(entries!("WHERE source = $1"));
        Ok(query.bind(source).fetch_all(&mut *self.connect().await?).await?)
    }

    /// What tenants can subscribe to, in order, after this source, key and major.
    pub async fn offered_entries(
        &self,
        source: Option<&str>,
        after: &(String, String, i64),
        limit: i64,
    ) -> Result<Vec<LiveEntry>> {
        let query = sqlx::query_as(entries!(
            "WHERE (source, event_key, major) > ($1, $2, $3) AND NOT is_system AND source = coalesce($4, source)
             ORDER BY source, event_key, major LIMIT $5"
        ));
        let query = query.bind(&after.0).bind(&after.1).bind(after.2).bind(source).bind(limit);
        Ok(query.fetch_all(&mut *self.connect().await?).await?)
    }

    /// Replaces the source's manifest and all its entries at once. One that has not changed writes nothing.
    pub async fn save_manifest(&self, accepted: &Accepted<'_>, catalog_bytes: i64) -> Result<Saving> {
        let Accepted { manifest: Manifest { source, entries, json }, weight, poll, replaces, .. } = accepted;
        let fetched = serde_json::to_string(accepted.fetched).expect("strings always serialize");
        let mut digest = digest::Context::new(&digest::SHA256);
        // An entry that was stored with fewer columns must not pass for unchanged, so their names count too.
        [json, &fetched, "data_schema examples"].into_iter().for_each(|part| digest.update(part.as_bytes()));
        let digest = digest.finish().as_ref().to_vec();

        let mut db = self.connect().await?;
        let mut tx = db.begin().await?;
        tx.execute(LOCK_CATALOG).await?;
        let last =
            sqlx::query_as("SELECT digest, poll, weight FROM manifests WHERE source = $1").bind(source);
        let last: Option<(Vec<u8>, Option<String>, i64)> = last.fetch_optional(&mut *tx).await?;
        let version = last.as_ref().map(|(digest, poll, _)| (digest, poll.as_deref()));
        if version != replaces.map(|stored| (&stored.digest, stored.poll.as_deref())) {
            return Ok(Saving::Outdated);
        } else if version == Some((&digest, *poll)) {
            return Ok(Saving::Done);
        }
        let total = sqlx::query_scalar(CATALOG_BYTES);
        let (total, growth): (i64, _) =
            (total.fetch_one(&mut *tx).await?, weight - last.as_ref().map_or(0, |last| last.2));
        if growth > 0 && total + growth > catalog_bytes {
            return Ok(Saving::Full);
        } else if accepted.dry_run {
            return Ok(Saving::Done);
        }

        let [old, new] = [last.as_ref().map(|last| &last.0), Some(&digest)]
            .map(|digest| serde_json::json!({"digest": digest.map(hex::encode)}));
        crate::store::Entry::new(accepted.actor, "manifest.accepted", source)
            .between(&old, &new)
            .write(&mut tx)
            .await?;

        let clear = "WITH pushes AS (DELETE FROM manifest_attempts WHERE poll = '' AND pushed = $1)
                     DELETE FROM manifests WHERE source = $1";
        sqlx::query(clear).bind(source).execute(&mut *tx).await?;
        let insert = sqlx::query(
            "INSERT INTO manifests (source, digest, document, fetched, weight, poll, accepted_at)
             VALUES ($1, $2, $3, $4, $5, $6, now())",
        );
        let insert = insert.bind(source).bind(digest).bind(json).bind(fetched).bind(weight).bind(poll);
        insert.execute(&mut *tx).await?;
        let events = Vec::from_iter(entries.iter().filter(|entry| !entry.is_command));
        let mut insert = Bulk::with("given", &events)
            .column("source", |_| source.as_str())
            .column("event_key", |entry| entry.event_key.as_str())
            .column("major", |entry| i64::from(entry.major))
            .column("schema_version", |entry| entry.schema_version.as_str())
            .column("is_system", |entry| entry.is_system)
            .column("deprecated", |entry| entry.deprecated)
            .column("description", |entry| entry.description.as_deref())
            .column("content_type", |entry| entry.content_type.as_deref())
            .column("topic", |entry| entry.topic.as_deref())
            .column("schema", |entry| entry.schema.as_deref())
            .column("data_schema", |entry| entry.schema_uri.as_deref())
            .column("examples", |entry| {
                serde_json::to_string(&entry.examples).expect("JSON always serializes")
            })
            .insert_into("catalog_entries");
        insert.build().execute(&mut *tx).await?;
        restamp(&mut tx, source).await?;
        tx.commit().await?;
        Ok(Saving::Done)
    }
}

//! Producers: each one's manifest and validators, and the operator's list of them.

use bytes::Bytes;

use super::prelude::*;
pub use crate::store::catalog::validators::{DEFAULT_NAME, NewValidator, Validator};
use crate::{
    catalog::Submitted,
    manifest::{Outcome, Reported, Verdict},
    store::catalog::{producers::ProducerRow, validators::MAX_VALIDATORS},
    subscription::PluginName,
};

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ProducerMode {
    Pushed,
    Polled,
    /// It was polled, and its URL has left `MANIFEST_SOURCES`.
    Unlisted,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Producer)]
pub struct ProducerView {
    /// Null for a URL that has yet to serve an acceptable manifest.
    pub source: Option<String>,
    pub mode: ProducerMode,
    /// Without its credentials or query.
    pub url: Option<String>,
    /// Its live entries.
    pub events: i64,
    /// When its live manifest took the place of another.
    pub accepted_at: Option<DateTime<Utc>>,
    /// The digest of its validator named `default`.
    pub validator: Option<String>,
    /// The names of all its validators.
    pub validators: Vec<String>,
    /// When it was last polled or pushed. `status` and `findings` say how that went.
    pub last_refresh_at: Option<DateTime<Utc>>,
    pub status: Outcome,
    pub findings: Vec<Reported>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Manifest)]
pub struct ManifestView {
    #[serde(flatten)]
    pub producer: ProducerView,
    /// The last that was accepted, as it came.
    #[schema(value_type = Object)]
    pub manifest: Box<RawValue>,
}

pub struct Producers {
    store: Store,
    catalog: Arc<Catalog>,
}

impl Producers {
    pub fn new(Parts { store, catalog, .. }: Parts) -> Self {
        Self { store, catalog }
    }

    pub async fn push_manifest(
        &self,
        caller: &Caller,
        source: &str,
        manifest: Bytes,
        dry_run: bool,
    ) -> Result<Verdict> {
        caller.require_source(source)?;
        let Submitted::Judged(verdict) = self.catalog.push(caller.actor(), source, manifest, dry_run).await?
        else {
            let detail = "this source is polled (STREAMING_HUB_MANIFEST_SOURCES): serve the manifest there, or add ?dry_run=true to try it";
            return Err(Error::conflict(detail));
        };
        Ok(verdict)
    }

    pub async fn manifest(&self, caller: &Caller, source: &str) -> Result<ManifestView> {
        caller.require_source(source)?;
        let stored = self.store.manifest(source).await?;
        let rows = self.page(Some(source), "", 2).await?.items;
        let producer = rows.into_iter().find(|row| row.accepted_at.is_some());
        let (stored, producer) = stored.zip(producer).ok_or_else(|| Error::not_found("manifest"))?;
        let manifest =
            RawValue::from_string(stored.document).map_err(|_| store::Error::Corrupt("a manifest".into()))?;
        Ok(ManifestView { producer, manifest })
    }

    pub async fn put_validator(&self, caller: &Caller, new: NewValidator<'_>) -> Result<Validator> {
        caller.require_source(new.source)?;
        serde_json::from_str::<&RawValue>(new.config)
            .map_err(|error| Error::invalid("config", format!("is not JSON: {error}")))?;
        let full = format!("a producer may have {MAX_VALIDATORS} validators at most: delete one");
        self.catalog.put_validator(caller.actor(), new).await?.ok_or_else(|| Error::invalid("", full))
    }

    pub async fn validators(&self, caller: &Caller, source: &str) -> Result<Page<Validator>> {
        caller.require_source(source)?;
        Ok(Page { items: self.store.validators(source).await?, next_cursor: None })
    }

    pub async fn validator(&self, caller: &Caller, source: &str, name: &PluginName) -> Result<Validator> {
        let all = self.validators(caller, source).await?.items;
        all.into_iter().find(|validator| validator.name == *name).ok_or_else(|| Error::not_found("validator"))
    }

    pub async fn delete_validator(&self, caller: &Caller, source: &str, name: &PluginName) -> Result<()> {
        caller.require_source(source)?;
        let was_there = self.store.delete_validator(caller.actor(), source, name).await?;
        was_there.then_some(()).ok_or_else(|| Error::not_found("validator"))
    }

    /// Takes a source out of the catalog. One that is still polled comes back, with no history.
    pub async fn retire(&self, caller: &Caller, source: &str) -> Result<()> {
        caller.require(Scope::Admin)?;
        if !self.store.retire_source(caller.actor(), source).await? {
            return Err(Error::not_found("producer"));
        }
        Ok(self.catalog.sync().await?)
    }

    pub async fn list(&self, caller: &Caller, page: Paging<String>) -> Result<Page<ProducerView>> {
        caller.require(Scope::Admin)?;
        let after =
            hex::decode(page.cursor.unwrap_or_default()).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        let after = after.ok_or_else(|| Error::invalid("cursor", "must be a page's `next_cursor`"))?;
        self.page(None, &after, page.limit).await
    }

    async fn page(&self, source: Option<&str>, after: &str, limit: i64) -> Result<Page<ProducerView>> {
        let listed = Vec::from_iter(self.catalog.polls.iter().map(|poll| poll.key.as_str()));
        let rows = self.store.producers(&listed, source, after, limit + 1).await?;
        let view = |row: ProducerRow| ProducerView {
            source: row.source,
            mode: match row.poll {
                None => ProducerMode::Pushed,
                Some(poll) if listed.contains(&&*poll) => ProducerMode::Polled,
                Some(_) => ProducerMode::Unlisted,
            },
            url: row.url,
            events: row.events,
            accepted_at: row.accepted_at,
            validator: row.validator,
            validators: row.validators,
            // A manifest is stored a moment before the verdict on it is.
            last_refresh_at: row.attempted_at.or(row.accepted_at),
            status: row.outcome.unwrap_or(Outcome::Accepted),
            findings: row.findings.map(|findings| findings.0).unwrap_or_default(),
        };
        Ok(Page::of(rows, limit, |row| hex::encode(&row.position), view))
    }
}

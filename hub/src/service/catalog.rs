//! Reading the catalog: what can be subscribed to, and where that differs from the broker.

use std::{fmt, str::FromStr};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};

use super::prelude::*;
pub use crate::catalog::drift::Drift;
use crate::store::catalog::LiveEntry;

#[derive(Serialize, ToSchema)]
pub struct CatalogEntry {
    pub source: String,
    pub event_key: String,
    pub major: i64,
    pub schema_version: String,
    pub description: Option<String>,
    /// Its producer means to remove it.
    pub deprecated: bool,
    pub data_content_type: Option<String>,
    /// The JSON Schema of its data.
    #[schema(value_type = Option<Value>)]
    pub schema: Option<Box<RawValue>>,
}

impl From<LiveEntry> for CatalogEntry {
    fn from(entry: LiveEntry) -> Self {
        Self {
            source: entry.source,
            event_key: entry.event_key,
            major: entry.major,
            schema_version: entry.schema_version,
            description: entry.description,
            deprecated: entry.deprecated,
            data_content_type: entry.content_type,
            schema: entry.schema.and_then(|text| RawValue::from_string(text).ok()),
        }
    }
}

/// An entry's source, key and major, in a form that needs no escaping in a URL.
#[derive(Default)]
pub struct CatalogCursor((String, String, i64));

impl fmt::Display for CatalogCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&BASE64_URL_SAFE_NO_PAD.encode(serde_json::to_vec(&self.0).map_err(|_| fmt::Error)?))
    }
}

impl FromStr for CatalogCursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let json = BASE64_URL_SAFE_NO_PAD.decode(text).ok();
        json.and_then(|json| serde_json::from_slice(&json).ok()).map(Self).ok_or("is not a cursor")
    }
}

pub struct CatalogReads {
    store: Store,
    catalog: Arc<Catalog>,
}

impl CatalogReads {
    pub fn new(Parts { store, catalog, .. }: Parts) -> Self {
        Self { store, catalog }
    }

    pub async fn list(
        &self,
        caller: &Caller,
        source: Option<&str>,
        page: Paging<CatalogCursor>,
    ) -> Result<Page<CatalogEntry>> {
        caller.require_tenant()?;
        let CatalogCursor(after) = page.cursor.unwrap_or_default();
        let rows = self.store.offered_entries(source, &after, page.limit + 1).await?;
        let cursor = |row: &LiveEntry| CatalogCursor((row.source.clone(), row.event_key.clone(), row.major));
        Ok(Page::of(rows, page.limit, cursor, CatalogEntry::from))
    }

    /// The subscription's types that the catalog does not offer, each with the nearest that it does.
    pub async fn warnings(&self, caller: &Caller, of: &Subscription) -> Result<Vec<String>> {
        caller.require_owner(of)?;
        Ok(self.catalog.warnings(of.document.selection()).await)
    }

    pub async fn drift(&self, caller: &Caller) -> Result<Arc<Drift>> {
        caller.require(Scope::Admin)?;
        Ok(self.catalog.drift().await?)
    }
}

//! Reading the catalog: what can be subscribed to, and where that differs from the broker.

use super::{Opaque, prelude::*};
pub use crate::catalog::drift::Drift;
use crate::{catalog::is_offered, store::catalog::manifests::LiveEntry};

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
    /// The JSON Schema of its data. Null if the operator transforms this tenant's events.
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

/// An entry's source, key and major.
pub type CatalogCursor = Opaque<(String, String, i64)>;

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
        caller.require_reader()?;
        let cursor = |row: &LiveEntry| Opaque((row.source.clone(), row.event_key.clone(), row.major));
        let (mut after, mut rows) = (page.cursor.unwrap_or_default(), Vec::new());
        // The page is filled, so that its cursor never names an entry that is withheld.
        while rows.len() as i64 <= page.limit {
            let read = self.store.offered_entries(source, &after.0, page.limit + 1).await?;
            let Some(last) = read.last() else { break };
            after = cursor(last);
            rows.extend(read.into_iter().filter(|entry| is_offered(entry, &caller.standing().rules)));
        }
        // A schema describes the data as it came, with the fields that the operator's transform withholds.
        if !caller.standing().rules.transforms().is_empty() {
            rows.iter_mut().for_each(|entry| entry.schema = None);
        }
        Ok(Page::of(rows, page.limit, cursor, CatalogEntry::from))
    }

    /// The subscription's types that are deprecated, or that the catalog does not offer this tenant.
    pub async fn warnings(&self, caller: &Caller, of: &Subscription) -> Result<Vec<String>> {
        caller.require_viewer(of)?;
        Ok(self.catalog.warnings(of.document.selection(), caller.standing().clone()).await)
    }

    pub async fn drift(&self, caller: &Caller) -> Result<Arc<Drift>> {
        caller.require(Scope::Admin)?;
        Ok(self.catalog.drift().await?)
    }
}

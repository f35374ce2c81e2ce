//! Reading the catalog: what can be subscribed to, and where that differs from the broker.

use super::{Opaque, prelude::*};
pub use crate::catalog::{DataField, drift::Drift};
use crate::{
    catalog::{examples_of, fields_of, is_offered},
    plugin::{Provenance, Visible},
    store::catalog::manifests::LiveEntry,
};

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
    /// Its data, as this tenant would get it.
    #[schema(value_type = Vec<Value>)]
    pub examples: Vec<Box<RawValue>>,
    /// The same, as whole events.
    #[serde(skip)]
    pub example_events: Vec<Visible>,
}

impl CatalogEntry {
    /// As a subscription's `types` names it.
    pub fn selector(&self) -> String {
        format!("{}@{}", self.event_key, self.major)
    }

    /// Those of its schema, or else of its examples.
    pub fn fields(&self) -> Vec<DataField> {
        let parse = |json: &RawValue| serde_json::from_str(json.get()).ok();
        fields_of(
            self.schema.as_deref().and_then(parse).as_ref(),
            &Vec::from_iter(self.examples.iter().filter_map(|data| parse(data))),
        )
    }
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
            examples: Vec::new(),
            example_events: Vec::new(),
        }
    }
}

/// An entry's source, key and major.
pub type CatalogCursor = Opaque<(String, String, i64)>;

#[derive(Clone, Copy, Default)]
pub struct CatalogFilter<'a> {
    pub source: Option<&'a str>,
    /// Part of a key, a source or a description, in any case.
    pub text: Option<&'a str>,
}

pub struct CatalogReads {
    store: Store,
    catalog: Arc<Catalog>,
    plugins: Arc<Host>,
    limits: Arc<RequestLimits>,
}

impl CatalogReads {
    pub fn new(Parts { store, catalog, plugins, .. }: Parts, limits: Arc<RequestLimits>) -> Self {
        Self { store, catalog, plugins, limits }
    }

    pub async fn list(
        &self,
        caller: &Caller,
        CatalogFilter { source, text }: CatalogFilter<'_>,
        page: Paging<CatalogCursor>,
    ) -> Result<Page<CatalogEntry>> {
        let (tenant, standing) = (caller.require_reader()?, caller.standing());
        let cursor = |row: &LiveEntry| Opaque((row.source.clone(), row.event_key.clone(), row.major));
        let (mut after, mut rows) = (page.cursor.unwrap_or_default(), Vec::new());
        let wanted = text.unwrap_or_default().to_lowercase();
        let has_text = |entry: &LiveEntry| {
            let texts = [&entry.event_key, &entry.source].into_iter().chain(&entry.description);
            texts.into_iter().any(|text| text.to_lowercase().contains(&wanted))
        };
        // The page is filled, so that its cursor never names an entry that is withheld.
        while rows.len() as i64 <= page.limit {
            let read = self.store.offered_entries(source, &after.0, page.limit + 1).await?;
            let Some(last) = read.last() else { break };
            after = cursor(last);
            rows.extend(
                read.into_iter().filter(|entry| is_offered(entry, &standing.rules) && has_text(entry)),
            );
        }
        // A schema describes the data as it came, with the fields that the operator's transform withholds.
        if !caller.standing().rules.transforms().is_empty() {
            rows.iter_mut().for_each(|entry| entry.schema = None);
        }
        let Page { items: rows, next_cursor } = Page::of(rows, page.limit, cursor, |row| row);
        let (rules, payer) =
            (Chain::new(standing.clone(), None), Payer { tenant: tenant.clone(), lane: None });
        let (occasion, mut items) =
            (Occasion { provenance: Provenance::Example, ..Occasion::at(Utc::now()) }, Vec::new());
        for row in rows {
            let examples =
                Vec::from_iter(examples_of(&row, tenant, |event| standing.rules.allows(event)).flatten());
            let mut entry = CatalogEntry::from(row);
            for example in examples {
                // One on which the operator's transform fails is not shown.
                if let Decision::Send(event) =
                    self.plugins.process(&rules, &payer, example.into(), occasion).await?.decision
                {
                    entry.examples.extend(event.data_as_json());
                    entry.example_events.push(event);
                }
            }
            items.push(entry);
        }
        Ok(Page { items, next_cursor })
    }

    pub async fn get(&self, caller: &Caller, source: &str, key: &str, major: u32) -> Result<CatalogEntry> {
        let before =
            Paging { cursor: Some(Opaque((source.into(), key.into(), i64::from(major) - 1))), limit: 1 };
        let next =
            self.list(caller, CatalogFilter { source: Some(source), text: None }, before).await?.items.pop();
        next.filter(|entry| entry.event_key == key && entry.major == i64::from(major))
            .ok_or_else(|| Error::not_found("type of event"))
    }

    /// All of it, which `MAX_CATALOG_BYTES` bounds. The share is the memory for it and for one copy.
    pub async fn all(&self, caller: &Caller) -> Result<(Vec<CatalogEntry>, Share)> {
        let tenant = caller.require_reader()?;
        let share = self.limits.reserve_page(tenant, 2 * self.store.catalog_bytes().await?).await?;
        Ok((
            self.list(caller, CatalogFilter::default(), Paging::first(i64::from(i32::MAX))).await?.items,
            share,
        ))
    }

    pub async fn drift(&self, caller: &Caller) -> Result<Arc<Drift>> {
        caller.require(Scope::Admin)?;
        Ok(self.catalog.drift().await?)
    }
}

//! `/v1/catalog` and `/admin/drift`.

use std::{fmt, str::FromStr, sync::Arc};

use axum::{Json, extract::State};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::Serialize;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::{
    Api, Result,
    query::{Page, Paging, Params},
};
use crate::{catalog::drift::Drift, store::catalog::LiveEntry};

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

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let json = BASE64_URL_SAFE_NO_PAD.decode(text).ok();
        json.and_then(|json| serde_json::from_slice(&json).ok()).map(Self).ok_or("is not a cursor")
    }
}

impl Api {
    pub async fn catalog(
        &self,
        source: Option<&str>,
        after: Option<CatalogCursor>,
        limit: i64,
    ) -> Result<Page<CatalogEntry>> {
        let rows = self.parts.store.offered_entries(source, &after.unwrap_or_default().0, limit + 1).await?;
        let cursor = |row: &LiveEntry| CatalogCursor((row.source.clone(), row.event_key.clone(), row.major));
        Ok(Page::of(rows, limit, cursor, CatalogEntry::from))
    }
}

/// List the events that can be subscribed to
#[utoipa::path(
    get, path = "/v1/catalog", operation_id = "listCatalog", params(Paging, ("source" = Option<String>, Query)),
    responses((status = 200, body = Page<CatalogEntry>)),
)]
pub async fn list(State(api): State<Arc<Api>>, mut params: Params) -> Result<Json<Page<CatalogEntry>>> {
    let ((after, limit), source) = (params.page()?, params.take::<String>("source")?);
    params.finish()?;
    api.catalog(source.as_deref(), after, limit).await.map(Json)
}

/// Compare the broker, the catalog and the subscriptions now
#[utoipa::path(
    get, path = "/admin/drift", operation_id = "getDrift",
    responses((status = 200, body = Drift)),
)]
pub async fn drift(State(api): State<Arc<Api>>, params: Params) -> Result<Json<Arc<Drift>>> {
    params.finish()?;
    Ok(Json(api.parts.catalog.drift().await?))
}

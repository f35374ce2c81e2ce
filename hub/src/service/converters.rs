//! A producer's converters.

use super::prelude::*;
pub use crate::store::catalog::converters::ConverterName;
use crate::{
    store::catalog::converters::{ConverterStatus, MAX_CONVERTERS},
    subscription::Digest,
};

#[derive(Serialize, ToSchema)]
#[schema(as = Converter)]
pub struct ConverterView {
    pub source: String,
    pub event_key: String,
    /// It makes the major below of this one.
    pub major: i64,
    pub digest: Digest,
    /// The `schemaversion` that the hub sets on its output.
    pub schema_version: String,
    pub uploaded_at: DateTime<Utc>,
    /// Its last failure since it was uploaded. Jobs wait meanwhile.
    pub last_error: Option<String>,
    pub last_error_at: Option<DateTime<Utc>>,
    /// Only when it is uploaded.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    pub warnings: Vec<String>,
}

pub struct ConverterUploads {
    store: Store,
    catalog: Arc<Catalog>,
    ingest: Ingest,
}

impl ConverterUploads {
    pub fn new(Parts { store, catalog, .. }: Parts, ingest: Ingest) -> Self {
        Self { store, catalog, ingest }
    }

    pub async fn list(&self, caller: &Caller, source: &str) -> Result<Page<ConverterView>> {
        caller.require_source(source)?;
        let view = |ConverterStatus { converter, last_error, error_tenant, last_error_at, .. }| {
            // A key for one tenant must not read about another's event.
            let may_read = caller.tenant().is_none_or(|own| error_tenant.as_deref() == Some(own.as_str()));
            let vague = "it failed on another tenant's event: a key made with `--tenant '*'` reads why";
            ConverterView {
                source: converter.source,
                event_key: converter.event_key,
                major: converter.major,
                digest: converter.digest,
                schema_version: converter.schema_version,
                uploaded_at: converter.uploaded_at,
                last_error: last_error.map(|error| if may_read { error } else { vague.into() }),
                last_error_at,
                warnings: Vec::new(),
            }
        };
        Ok(Page {
            items: self.store.converters_of(source).await?.into_iter().map(view).collect(),
            next_cursor: None,
        })
    }

    pub async fn get(&self, caller: &Caller, name: ConverterName<'_>) -> Result<ConverterView> {
        let all = self.list(caller, name.source).await?.items;
        let is_named =
            |one: &ConverterView| one.event_key == name.event_key && one.major == i64::from(name.major);
        all.into_iter().find(is_named).ok_or_else(|| Error::not_found("converter"))
    }

    pub async fn put(&self, caller: &Caller, name: ConverterName<'_>, file: &[u8]) -> Result<ConverterView> {
        caller.require_source(name.source)?;
        let full = || {
            Error::invalid("", format!("a producer may have {MAX_CONVERTERS} converters at most: delete one"))
        };
        let warnings = self.catalog.put_converter(caller.actor(), name, file).await?.ok_or_else(full)?;
        self.ingest.reload_index().await;
        Ok(ConverterView { warnings, ..self.get(caller, name).await? })
    }

    pub async fn delete(&self, caller: &Caller, name: ConverterName<'_>) -> Result<()> {
        caller.require_source(name.source)?;
        if !self.store.write_converter(caller.actor(), name, None).await? {
            return Err(Error::not_found("converter"));
        }
        Ok(self.catalog.sync().await?)
    }
}

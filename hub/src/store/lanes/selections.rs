//! What subscriptions select, for ingest's index and for the drift report. Nothing here opens a secret.

use serde::Deserialize;
use uuid::Uuid;

use crate::{
    store::{Result, Store},
    subscription::{ExtensionName, LaneId, Selection, Selector, TenantLimits, TenantStatus},
    tenant::TenantId,
};

/// A subscription as ingest needs it.
pub struct Indexed {
    pub lane: LaneId,
    pub tenant: TenantId,
    pub revision: i64,
    pub selects: Selects,
}

pub enum Selects {
    These(Selection),
    /// It has been deleted.
    Nothing,
    /// This replica cannot read the selectors or filters of the subscription with this id. A later
    /// release may have written them.
    Unknown(Uuid),
    /// The write was to a tenant's own document or to the defaults, and to no subscription.
    Tenant {
        rules: IngestRules,
        is_deleted: bool,
        /// The tenant's lanes up to this one went with an earlier deletion.
        last_deleted_lane: LaneId,
    },
    /// The write was to a converter.
    Converter {
        source: String,
        event_key: String,
        major: u32,
        exists: bool,
    },
}

/// The rules that ingest applies, as one document states them.
#[derive(Default, Deserialize)]
pub struct IngestRules {
    pub types: Option<Vec<Selector>>,
    pub withheld_attributes: Option<Vec<ExtensionName>>,
    pub limits: Option<TenantLimits>,
}

/// A subscription as the drift report needs it.
pub struct SubscribedTypes {
    pub lane: i64,
    pub id: Uuid,
    pub tenant: String,
    /// `None` if a later release wrote what this one cannot read.
    pub selects: Option<TypesAndSource>,
}

/// The SQL type `indexed_write`. A tenant's row has no id.
pub(in crate::store) type IndexedRow = (LaneId, Option<Uuid>, String, i64, String, String);

/// How many writes are read at once.
pub const WRITES_AT_ONCE: usize = 100;

impl From<IndexedRow> for Indexed {
    fn from((lane, id, tenant, revision, document, status): IndexedRow) -> Self {
        let selects = match id {
            Some(_) if document.is_empty() => Selects::Nothing,
            Some(id) => serde_json::from_str(&document).map_or(Selects::Unknown(id), Selects::These),
            None if status == "converter" => match serde_json::from_str(&document) {
                Ok((source, event_key, major, exists)) => {
                    Selects::Converter { source, event_key, major, exists }
                }
                Err(_) => Selects::Nothing,
            },
            // If the rules cannot be read, every event gets its jobs, and delivery applies the rules.
            None => Selects::Tenant {
                rules: serde_json::from_str(&document).unwrap_or_default(),
                last_deleted_lane: lane,
                is_deleted: status.parse().is_ok_and(TenantStatus::is_deleted),
            },
        };
        Self { lane, tenant: TenantId::stored(&tenant), revision, selects }
    }
}

/// The part of a subscription's document that the catalog bears on.
#[derive(Deserialize)]
pub struct TypesAndSource {
    pub name: Option<String>,
    pub types: Vec<Selector>,
    pub source: Option<String>,
}

impl Store {
    /// The next writes to subscriptions, tenants and converters after `revision`, in order.
    pub async fn written_since(&self, revision: i64) -> Result<Vec<Indexed>> {
        let query =
            sqlx::query_as("SELECT * FROM written_since($1, $2)").bind(revision).bind(WRITES_AT_ONCE as i64);
        let rows: Vec<IndexedRow> = query.fetch_all(&mut *self.connect().await?).await?;
        Ok(rows.into_iter().map(Indexed::from).collect())
    }

    /// Of every tenant, in the order of their lanes.
    pub async fn selections(&self, after: i64, limit: i64) -> Result<Vec<SubscribedTypes>> {
        let query = sqlx::query_as(
            "SELECT lane, id, tenant, document FROM subscriptions WHERE lane > $1 AND status <> 'deleted' ORDER BY lane LIMIT $2",
        );
        let rows: Vec<(i64, Uuid, String, String)> =
            query.bind(after).bind(limit).fetch_all(&mut *self.connect().await?).await?;
        let subscribed = rows.into_iter().map(|(lane, id, tenant, document)| {
            let selects = serde_json::from_str(&document).ok();
            SubscribedTypes { lane, id, tenant, selects }
        });
        Ok(subscribed.collect())
    }
}

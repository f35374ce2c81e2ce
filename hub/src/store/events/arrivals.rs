//! Walking a tenant's stored events in the order of their arrival, without their data.

use std::ops::ControlFlow;

use chrono::{DateTime, TimeDelta, Utc};
use futures_util::TryStreamExt;
use sqlx::{
    Connection, Executor, FromRow, PgConnection, Postgres,
    postgres::{PgArguments, PgRow},
    query::QueryAs,
};
use uuid::Uuid;

use super::sealed::{EventRow, Head};
use crate::{
    event::Event,
    store::{
        Result, Store,
        lanes::jobs::{Job, JobRow, with_events},
    },
    tenant::{TenantId, vault::Vault},
};

/// A place in the order of arrival.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize, sqlx::FromRow)]
pub struct Place {
    pub received_at: DateTime<Utc>,
    pub ordinal: i32,
    pub key: Uuid,
}

impl Place {
    /// After all that was received by that moment, or ever.
    pub fn after(moment: Option<DateTime<Utc>>) -> Self {
        let never = DateTime::UNIX_EPOCH + TimeDelta::days(1000 * 365);
        Self { received_at: moment.unwrap_or(never), ordinal: i32::MAX, key: Uuid::max() }
    }
}

/// A stored event that has not been loaded.
#[derive(Clone, Copy)]
pub struct Stored {
    pub place: Place,
    pub size: usize,
}

#[derive(sqlx::FromRow)]
pub(in crate::store) struct Row {
    #[sqlx(flatten)]
    place: Place,
    #[sqlx(flatten)]
    event: EventRow,
}

impl Row {
    /// The event has no data.
    pub fn open(self, vault: &Vault, tenant: &TenantId) -> Result<(Stored, Event)> {
        let Head { event, data_bytes, .. } = self.event.open_head(vault, tenant, self.place.key)?;
        Ok((Stored { place: self.place, size: event.size() + data_bytes }, event))
    }
}

/// However small the logs were when the plan was made, it must follow the index and stop early.
pub(in crate::store) const IN_INDEX_ORDER: &str =
    "SET LOCAL enable_sort = off; SET LOCAL enable_bitmapscan = off";
pub(in crate::store) const AS_USUAL: &str = "SET LOCAL enable_sort = on; SET LOCAL enable_bitmapscan = on";

const FORWARD: &str = "
    SELECT received_at, ordinal, key, attributes, sealed, octet_length(data) AS data_bytes FROM event_inbox
    WHERE tenant = $1 AND received_at >= $3 AND received_at <= $6 AND week BETWEEN week_of($3) AND week_of($6)
      AND (received_at > $3 OR (ordinal, key) > ($4, $5))
    ORDER BY received_at, ordinal, key LIMIT $2";

const BACKWARD: &str = "
    SELECT received_at, ordinal, key, attributes, sealed, octet_length(data) AS data_bytes FROM event_inbox
    WHERE tenant = $1 ORDER BY received_at DESC, ordinal DESC LIMIT $2";

/// Shows `visit` up to `limit` events, one at a time: those after a place and through a moment, or
/// else the latest, newest first. Call it in a transaction.
pub(in crate::store) async fn walk(
    tx: &mut PgConnection,
    vault: &Vault,
    tenant: &TenantId,
    range: Option<(Place, DateTime<Utc>)>,
    limit: usize,
    mut visit: impl FnMut(Stored, &Event) -> ControlFlow<()>,
) -> Result<()> {
    tx.execute(IN_INDEX_ORDER).await?;
    let sql = if range.is_some() { FORWARD } else { BACKWARD };
    let mut query = sqlx::query_as(sql).bind(tenant.as_str()).bind(limit as i64);
    if let Some((after, through)) = range {
        query = query.bind(after.received_at).bind(after.ordinal).bind(after.key).bind(through);
    }
    let mut rows = query.fetch(&mut *tx);
    while let Some(row) = rows.try_next().await? {
        let (stored, event) = Row::open(row, vault, tenant)?;
        if visit(stored, &event).is_break() {
            break;
        }
        // Filters take time too, and the rows may all be in the buffer already.
        tokio::task::consume_budget().await;
    }
    drop(rows);
    tx.execute(AS_USUAL).await?;
    Ok(())
}

impl Store {
    /// For a query that must follow an index and stop at its limit.
    pub(in crate::store) async fn fetch_in_index_order<T: for<'r> FromRow<'r, PgRow> + Send + Unpin>(
        &self,
        query: QueryAs<'_, Postgres, T, PgArguments>,
    ) -> Result<Vec<T>> {
        let mut db = self.connect().await?;
        let mut tx = db.begin().await?;
        tx.execute(IN_INDEX_ORDER).await?;
        let rows = query.fetch_all(&mut *tx).await?;
        tx.commit().await?;
        Ok(rows)
    }

    pub async fn walk_latest(
        &self,
        tenant: &TenantId,
        limit: usize,
        visit: impl FnMut(Stored, &Event) -> ControlFlow<()>,
    ) -> Result<()> {
        let mut db = self.connect().await?;
        let mut tx = db.begin().await?;
        walk(&mut tx, self.vault(), tenant, None, limit, visit).await?;
        Ok(tx.commit().await?)
    }

    pub async fn load_events(&self, tenant: &TenantId, stored: &[Stored]) -> Result<Vec<Job>> {
        let refer = |Stored { place, .. }: &Stored| JobRow {
            event_at: place.received_at,
            event_key: place.key,
            ..JobRow::default()
        };
        with_events(&mut *self.connect().await?, self, tenant, &crate::store::column(stored, refer)).await
    }
}

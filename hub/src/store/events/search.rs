//! Finding a tenant's stored events, and the deliveries of one.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use uuid::Uuid;

use super::{
    arrivals::{Place, Row, Stored},
    sealed::{EventRow, subject_and_label},
};
use crate::{
    event::{Event, key_range},
    store::{Result, Store, history::status::DeliveryStatus},
    tenant::TenantId,
};

/// What an index can find.
#[derive(Clone, Copy)]
pub enum Lookup<'a> {
    Id(&'a str),
    Subject(&'a str),
    Everything,
}

/// The events that `$which` names, from the place `$3` to `$5` back to the moment `$6`. `IS TRUE` keeps a
/// condition from choosing the index.
macro_rules! newest_first {
    ($which:literal) => {
        concat!(
            "SELECT received_at, ordinal, key, attributes, sealed, octet_length(data) AS data_bytes FROM event_inbox
             WHERE week BETWEEN week_of($6) AND week_of($3) AND (received_at < $3 OR (ordinal, key) < ($4, $5)) AND ",
            $which,
            " ORDER BY received_at DESC, ordinal DESC, key DESC LIMIT $2"
        )
    };
}

const ALL: &str = newest_first!("tenant = $1 AND received_at BETWEEN $6 AND $3");
const WITH_ID: &str =
    newest_first!("key BETWEEN $7 AND $8 AND (tenant = $1 AND received_at BETWEEN $6 AND $3) IS TRUE");
/// `$7` has the subject and its label. The index takes no account of spaces around a subject.
const WITH_SUBJECT: &str = concat!(
    "SELECT e.* FROM unnest($7::text[]) wanted, LATERAL (",
    newest_first!(
        "subject_key(tenant, subject_of(attributes)) = subject_key($1, btrim(wanted)) AND received_at BETWEEN $6 AND $3
         AND (tenant = $1 AND subject_or_label(attributes) = wanted) IS TRUE"
    ),
    ") e ORDER BY received_at DESC, ordinal DESC, key DESC LIMIT $2"
);

const ONE: &str = "
    SELECT attributes, sealed, data FROM event_inbox WHERE key = $2 AND week = week_of($3)
      AND (tenant = $1 AND received_at = $3 AND NOT is_erased(attributes)) IS TRUE";

const DELIVERIES: &str = "
    SELECT s.id AS subscription, j.sequence, job_status.status
    FROM (SELECT id, lane FROM subscriptions WHERE tenant = $1 AND status <> 'deleted'
          UNION ALL SELECT id, lane FROM subscriptions WHERE tenant = $1 AND status = 'deleted' AND last_tail > 0) s,
         jobs_of_event(s.lane, $3, $2) j, job_status(s.lane, j.sequence)
    ORDER BY s.lane, j.sequence";

/// Where an event went, and how that ended.
#[derive(serde::Serialize, utoipa::ToSchema, sqlx::FromRow)]
pub struct EventDelivery {
    pub subscription: Uuid,
    pub sequence: i64,
    #[sqlx(try_from = "String")]
    pub status: DeliveryStatus,
}

impl Store {
    /// Up to `limit` events before a place and not before `since`, newest first, each without its data. A lookup
    /// goes by a hash, so the caller must still compare the attribute.
    pub async fn find_events(
        &self,
        tenant: &TenantId,
        lookup: Lookup<'_>,
        (since, before): (DateTime<Utc>, Place),
        limit: usize,
    ) -> Result<Vec<(Stored, Event)>> {
        let within = |sql: &'static str| {
            let query = sqlx::query_as(sql).bind(tenant.as_str()).bind(limit as i64);
            query.bind(before.received_at).bind(before.ordinal).bind(before.key).bind(since)
        };
        let query = match lookup {
            Lookup::Id(id) => within(WITH_ID).bind(key_range(tenant, id).0).bind(key_range(tenant, id).1),
            Lookup::Subject(subject) => {
                within(WITH_SUBJECT).bind(subject_and_label(self.vault(), tenant, subject))
            }
            Lookup::Everything => within(ALL),
        };
        let rows: Vec<Row> = match lookup {
            Lookup::Id(_) => query.fetch_all(&mut *self.connect().await?).await?,
            Lookup::Subject(_) | Lookup::Everything => self.fetch_in_index_order(query).await?,
        };
        rows.into_iter().map(|row| row.open(self.vault(), tenant)).collect()
    }

    /// `None` also if it has been erased.
    pub async fn event_at(
        &self,
        tenant: &TenantId,
        key: Uuid,
        at: DateTime<Utc>,
    ) -> Result<Option<Arc<Event>>> {
        let query = sqlx::query_as(ONE).bind(tenant.as_str()).bind(key).bind(at);
        let row: Option<EventRow> = query.fetch_optional(&mut *self.connect().await?).await?;
        row.map(|row| row.open(self.vault(), tenant, key)).transpose()
    }

    /// In each of the tenant's subscriptions, also those that have been deleted.
    pub async fn deliveries_of(
        &self,
        tenant: &TenantId,
        key: Uuid,
        at: DateTime<Utc>,
    ) -> Result<Vec<EventDelivery>> {
        let query = sqlx::query_as(DELIVERIES).bind(tenant.as_str()).bind(key).bind(at);
        Ok(query.fetch_all(&mut *self.connect().await?).await?)
    }
}

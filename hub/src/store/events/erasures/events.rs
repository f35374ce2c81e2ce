//! Erases some of a tenant's events, with what their jobs have left.

use chrono::{DateTime, NaiveDate, Utc};
use sqlx::PgConnection;
use uuid::Uuid;

use super::running::{Running, lanes_with_history};
use crate::{
    event::key_of,
    store::{
        Result, Store, column,
        events::sealed::{EventRow, Head, subject_and_label},
        history::{
            expiry::{Expired, expire},
            status::JobId,
        },
        postgres::text::Charset,
    },
    tenant::{TenantId, vault::Vault},
};

/// A step looks for each of its events in each of the tenant's lanes. It makes about this many lookups.
const LOOKUPS: usize = 2000;
const MOST_EVENTS: usize = 100;

/// `$2` has the subject and its label. An erased event has neither, so it is not found again. The newest go first,
/// since erasing a job that waits for a retry lets those behind it be sent.
const OF_SUBJECT: &str = "
    SELECT e.* FROM unnest($2::text[]) wanted, LATERAL (
        SELECT key, received_at, attributes, sealed FROM event_inbox
        WHERE subject_key(tenant, subject_of(attributes)) = subject_key($1, btrim(wanted)) AND received_at <= $3
          AND (tenant = $1 AND subject_or_label(attributes) = wanted) IS TRUE
        ORDER BY received_at DESC LIMIT $4) e
    ORDER BY received_at DESC LIMIT $4";

/// A producer may use an id again once it no longer counts as a duplicate, so a key can name several events. One
/// that retention has erased is erased again, for good.
const OF_KEY: &str = r#"
    SELECT key, received_at, attributes, sealed FROM event_inbox
    WHERE key = $2 AND (tenant = $1 AND received_at <= $3 AND NOT starts_with(attributes, '{"-erased": true')) IS TRUE"#;

const JOBS: &str = "
    SELECT l AS lane, j.sequence, j.week, (SELECT has_had_batches FROM subscriptions WHERE lane = l)
    FROM unnest($1::bigint[]) l, unnest($2::uuid[], $3::timestamptz[]) e (key, at), jobs_of_event(l, e.at, e.key) j";

/// Keeps the events from being stored again, also once they no longer count as duplicates.
const NOTE_ERASED: &str = "
    INSERT INTO erased_keys AS k SELECT key, max(week_of(at)) FROM unnest($1::uuid[], $2::timestamptz[]) e (key, at) GROUP BY key
    ON CONFLICT (key) DO UPDATE SET week = greatest(k.week, excluded.week)";

#[derive(sqlx::FromRow)]
pub(super) struct FoundRow {
    key: Uuid,
    received_at: DateTime<Utc>,
    #[sqlx(flatten)]
    row: EventRow,
}

/// An event that is to be erased.
pub(super) struct Found {
    pub key: Uuid,
    pub received_at: DateTime<Utc>,
    pub head: Head,
}

impl FoundRow {
    pub fn open(self, vault: &Vault, tenant: &TenantId) -> Result<Found> {
        Ok(Found {
            key: self.key,
            received_at: self.received_at,
            head: self.row.open_head(vault, tenant, self.key)?,
        })
    }
}

#[derive(sqlx::FromRow)]
pub(super) struct Job {
    #[sqlx(flatten)]
    id: JobId,
    week: NaiveDate,
    has_had_batches: bool,
}

/// Returns the keys that records of the erased events can have, which are none if no event was left.
pub(super) async fn erase_chunk(
    tx: &mut PgConnection,
    store: &Store,
    erasure: &mut Running,
) -> Result<Vec<Uuid>> {
    let (vault, tenant) = (store.vault(), TenantId::stored(&erasure.tenant));
    let lanes = lanes_with_history(tx, &tenant).await?;
    let find = match &erasure.subject {
        Some(subject) => {
            let until = if erasure.erased == 0 { erasure.requested_at } else { erasure.events_at };
            let query = sqlx::query_as(OF_SUBJECT)
                .bind(&erasure.tenant)
                .bind(subject_and_label(vault, &tenant, subject));
            query.bind(until).bind((LOOKUPS / lanes.len().max(1)).clamp(1, MOST_EVENTS) as i64)
        }
        None => {
            sqlx::query_as(OF_KEY).bind(&erasure.tenant).bind(erasure.event_key).bind(erasure.requested_at)
        }
    };
    let rows: Vec<FoundRow> = find.fetch_all(&mut *tx).await?;
    let events = Result::<Vec<_>>::from_iter(rows.into_iter().map(|row| row.open(vault, &tenant)))?;
    let Some(last) = events.last() else { return Ok(Vec::new()) };
    erasure.erased += events.len() as i64;
    erasure.events_at = last.received_at;

    let (keys, times) = (column(&events, |event| event.key), column(&events, |event| event.received_at));
    sqlx::query(NOTE_ERASED).bind(&keys).bind(&times).execute(&mut *tx).await?;
    erase_events(tx, store.charset, &tenant, &events, |_| "true".into()).await?;
    let jobs: Vec<Job> = sqlx::query_as(JOBS).bind(lanes).bind(keys).bind(times).fetch_all(&mut *tx).await?;
    erasure.to_reload = end_jobs(tx, &jobs, "the event was erased").await?.lanes;

    Ok(events
        .iter()
        .flat_map(|Found { key, head: Head { event, .. }, .. }| {
            [*key, key_of("", event.source(), event.id())]
        })
        .collect())
}

/// Leaves of each event only its identity and its kind, and the JSON that `mark` gives.
pub(super) async fn erase_events(
    tx: &mut PgConnection,
    charset: Charset,
    tenant: &TenantId,
    events: &[Found],
    mark: impl Fn(&Head) -> String,
) -> Result<()> {
    sqlx::query("SELECT erase_events($1, $2, $3, $4)")
        .bind(tenant.as_str())
        .bind(column(events, |event| event.key))
        .bind(column(events, |event| event.received_at))
        .bind(column(events, |Found { head, .. }| charset.fit(&head.event.remains(&mark(head))).into_owned()))
        .execute(tx)
        .await?;
    Ok(())
}

/// Expires those of the erased events' jobs that are open, and empties the attempts of all.
pub(super) async fn end_jobs(tx: &mut PgConnection, jobs: &[Job], reason: &str) -> Result<Expired> {
    let expired = expire(tx, &column(jobs, |job| job.id), Some(reason)).await?;
    sqlx::query("SELECT erase_attempts($1, $2, $3, $4)")
        .bind(column(jobs, |job| job.id.lane))
        .bind(column(jobs, |job| job.id.sequence))
        .bind(column(jobs, |job| job.week))
        .bind(column(jobs, |job| job.has_had_batches))
        .execute(tx)
        .await?;
    Ok(expired)
}

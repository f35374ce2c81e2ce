//! Erases some of a tenant's events, with what their jobs have left.

use chrono::{DateTime, NaiveDate, Utc};
use sqlx::PgConnection;
use uuid::Uuid;

use super::running::Running;
use crate::{
    event::key_of,
    store::{
        Result, column,
        history::{expiry::expire, status::JobId},
    },
};

/// A step looks for each of its events in each of the tenant's lanes. It makes about this many lookups.
const LOOKUPS: usize = 2000;
const MOST_EVENTS: usize = 25;

/// An erased event has no subject, so it is not found again. The newest go first, since erasing a job that waits
/// for a retry lets those behind it be sent.
const OF_SUBJECT: &str = "
    SELECT key, received_at, attributes::json ->> 'source', attributes::json ->> 'id' FROM event_inbox
    WHERE subject_key(tenant, subject_of(attributes)) = subject_key($1, btrim($2)) AND received_at <= $3
      AND (tenant = $1 AND attributes::json ->> 'subject' = $2) IS TRUE
    ORDER BY received_at DESC LIMIT $4";

/// A producer may use an id again once it no longer counts as a duplicate, so a key can name several events.
const OF_KEY: &str = "
    SELECT key, received_at, attributes::json ->> 'source', attributes::json ->> 'id' FROM event_inbox
    WHERE key = $2 AND (tenant = $1 AND received_at <= $3 AND NOT is_erased(attributes)) IS TRUE";

const JOBS: &str = "
    SELECT l AS lane, j.sequence, j.week, (SELECT has_had_batches FROM subscriptions WHERE lane = l)
    FROM unnest($1::bigint[]) l, unnest($2::uuid[], $3::timestamptz[]) e (key, at), jobs_of_event(l, e.at, e.key) j";

#[derive(sqlx::FromRow)]
struct Job {
    #[sqlx(flatten)]
    id: JobId,
    week: NaiveDate,
    has_had_batches: bool,
}

/// Returns the keys that records of the erased events can have, which are none if no event was left.
pub(super) async fn erase_chunk(tx: &mut PgConnection, erasure: &mut Running) -> Result<Vec<Uuid>> {
    let lanes = erasure.lanes(tx).await?;
    let find = match &erasure.subject {
        Some(subject) => {
            let until = if erasure.erased == 0 { erasure.requested_at } else { erasure.events_at };
            let query = sqlx::query_as(OF_SUBJECT).bind(&erasure.tenant).bind(subject).bind(until);
            query.bind((LOOKUPS / lanes.len().max(1)).clamp(1, MOST_EVENTS) as i64)
        }
        None => {
            sqlx::query_as(OF_KEY).bind(&erasure.tenant).bind(erasure.event_key).bind(erasure.requested_at)
        }
    };
    let events: Vec<(Uuid, DateTime<Utc>, String, String)> = find.fetch_all(&mut *tx).await?;
    let Some(&(_, last, ..)) = events.last() else { return Ok(Vec::new()) };
    erasure.erased += events.len() as i64;
    erasure.events_at = last;
    let (keys, times) = (column(&events, |(key, ..)| *key), column(&events, |(_, at, ..)| *at));
    let erase = sqlx::query("SELECT erase_events($1, $2, $3)").bind(&erasure.tenant).bind(&keys).bind(&times);
    erase.execute(&mut *tx).await?;

    let jobs: Vec<Job> = sqlx::query_as(JOBS).bind(lanes).bind(keys).bind(times).fetch_all(&mut *tx).await?;
    let expired = expire(tx, &column(&jobs, |job| job.id), Some("the event was erased")).await?;
    erasure.to_reload = expired.lanes;

    sqlx::query("SELECT erase_attempts($1, $2, $3, $4)")
        .bind(column(&jobs, |job| job.id.lane))
        .bind(column(&jobs, |job| job.id.sequence))
        .bind(column(&jobs, |job| job.week))
        .bind(column(&jobs, |job| job.has_had_batches))
        .execute(tx)
        .await?;
    Ok(events.iter().flat_map(|(key, _, source, id)| [*key, key_of("", source, id)]).collect())
}

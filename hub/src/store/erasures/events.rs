//! Erases some of a tenant's events, with what their jobs have left.

use chrono::{DateTime, NaiveDate, Utc};
use sqlx::PgConnection;
use uuid::Uuid;

use super::Running;
use crate::{
    event::key_of,
    store::{Result, column, progress::release_parked},
    subscription::LaneId,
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

const JOBS: &str = r#"
    SELECT l AS lane, j.sequence, j.week, (SELECT strpos(document, '"format":"batch"') > 0 FROM subscriptions WHERE lane = l) AS batched
    FROM unnest($1::bigint[]) l, unnest($2::uuid[], $3::timestamptz[]) e (key, at),
    LATERAL (SELECT sequence, week FROM delivery_jobs
             WHERE lane = l AND event_at = e.at AND event_key = e.key AND week >= week_of(e.at) OFFSET 0) j"#;

/// Those of the jobs in `$1` to `$3` that are not settled.
macro_rules! unsettled {
    () => {
        "SELECT j.* FROM unnest($1::bigint[], $2::bigint[], $3::date[]) j (lane, sequence, week),
         LATERAL (SELECT cursor FROM lanes WHERE lane = j.lane OFFSET 0) l
         WHERE (SELECT true FROM delivery_retries WHERE lane = j.lane AND sequence = j.sequence)
            OR j.sequence > l.cursor AND (SELECT true FROM unnest('{1,2,3,4}'::smallint[]) o, LATERAL (
                SELECT FROM delivery_attempts
                WHERE lane = j.lane AND outcome = o AND sequence = j.sequence AND week = j.week OFFSET 0) a LIMIT 1) IS NULL"
    };
}

/// Raising the epoch drops the writes of an owner that has such a job in memory, and with them its response.
const FENCE: &str = concat!(
    "UPDATE lanes SET epoch = epoch + 1, wake_at = now() WHERE lane = ANY (array(
         SELECT lane FROM lanes WHERE lane = ANY (array(SELECT lane FROM (",
    unsettled!(),
    ") u)) ORDER BY lane FOR UPDATE)) RETURNING lane"
);

/// Returns the lane and subject of each retry that it deleted.
const EXPIRE: &str = concat!(
    "WITH jobs AS MATERIALIZED (",
    unsettled!(),
    "), attempts AS (
         INSERT INTO delivery_attempts (lane, sequence, week, at, duration_ms, outcome, error)
         SELECT lane, sequence, week, now(), 0, 4, 'the event was erased' FROM jobs),
     failures AS (
         INSERT INTO delivery_failures (lane, sequence, expired) SELECT lane, sequence, true FROM jobs ON CONFLICT DO NOTHING),
     told AS (
         UPDATE lanes l SET untold_expiries = untold_expiries + (SELECT count(*) FROM jobs WHERE lane = l.lane)
         WHERE lane = ANY (array(SELECT lane FROM jobs))),
     counted AS (
         INSERT INTO delivery_counts AS c SELECT lane, date_trunc('hour', hub_now()), 0, 0, count(*), 0, 0 FROM jobs GROUP BY lane
         ON CONFLICT (lane, hour) DO UPDATE SET failed = c.failed + excluded.failed)
     DELETE FROM delivery_retries r USING jobs j WHERE r.lane = j.lane AND r.sequence = j.sequence
     RETURNING r.lane, coalesce(r.subject, 0)"
);

#[derive(sqlx::FromRow)]
struct Job {
    lane: LaneId,
    sequence: i64,
    week: NaiveDate,
    batched: bool,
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
    let (lanes, sequences) = (column(&jobs, |job| job.lane), column(&jobs, |job| job.sequence));
    let weeks = column(&jobs, |job| job.week);
    erasure.to_reload =
        sqlx::query_scalar(FENCE).bind(&lanes).bind(&sequences).bind(&weeks).fetch_all(&mut *tx).await?;
    if !erasure.to_reload.is_empty() {
        let subjects =
            sqlx::query_as(EXPIRE).bind(&lanes).bind(&sequences).bind(&weeks).fetch_all(&mut *tx).await?;
        release_parked(tx, subjects).await?;
    }
    let erase = sqlx::query("SELECT erase_attempts($1, $2, $3, $4)").bind(lanes).bind(sequences).bind(weeks);
    erase.bind(column(&jobs, |job| job.batched)).execute(tx).await?;
    Ok(events.iter().flat_map(|(key, _, source, id)| [*key, key_of("", source, id)]).collect())
}

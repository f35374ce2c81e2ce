//! A subscription's history. Each filter walks an index of its own, so no page scans the logs.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use sqlx::{Connection, PgConnection};

use super::{Attempt, Outcome, Result, Store};
use crate::{
    event::key_range,
    subscription::{LaneId, Subscription, keyword},
};

/// The latest attempts that a delivery shows.
const MAX_ATTEMPTS: i64 = 50;

keyword!(DeliveryStatus {
    Pending = "pending",
    Retrying = "retrying",
    Delivered = "delivered",
    Skipped = "skipped",
    Failed = "failed",
    Expired = "expired"
});

#[derive(serde::Serialize, utoipa::ToSchema)]
#[schema(as = Delivery)]
pub struct DeliveryView {
    pub sequence: i64,
    /// Unknown once retention has dropped the event.
    pub event_id: Option<String>,
    pub event_type: Option<String>,
    pub status: DeliveryStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_attempt_at: Option<DateTime<Utc>>,
    pub attempts: Vec<Attempt>,
}

#[derive(Default)]
pub struct DeliveryFilter<'a> {
    pub status: Option<DeliveryStatus>,
    pub event_id: Option<&'a str>,
}

/// Each of these takes the lane, a sequence to stay below and a limit, and lists sequences downwards.
/// Sequences have no gaps, so those that still have a job are a range.
const ANY: &str = "
    SELECT generate_series(least(tail, $2 - 1), greatest(least(tail, $2 - 1) - $3 + 1, first), -1)
    FROM tail_of($1), (SELECT coalesce(min(first_sequence), $2) AS first FROM lane_weeks WHERE lane = $1) w
    UNION (SELECT sequence FROM delivery_failures WHERE lane = $1 AND expired AND sequence < $2
           ORDER BY sequence DESC LIMIT $3)
    ORDER BY 1 DESC LIMIT $3";

const PENDING: &str = "
    (SELECT sequence FROM delivery_jobs j
     WHERE lane = $1 AND sequence < $2 AND sequence > (SELECT cursor FROM lanes WHERE lane = $1)
       AND (SELECT true FROM unnest('{0,1,2,3,4}'::smallint[]) o, LATERAL (SELECT FROM delivery_attempts
            WHERE lane = $1 AND outcome = o AND sequence = j.sequence AND week = j.week OFFSET 0) a LIMIT 1) IS NULL
     ORDER BY sequence DESC LIMIT $3)
    UNION (SELECT sequence FROM delivery_retries WHERE lane = $1 AND NOT tried AND sequence < $2
           ORDER BY sequence DESC LIMIT $3)
    ORDER BY 1 DESC LIMIT $3";

const RETRYING: &str = "SELECT sequence FROM delivery_retries WHERE lane = $1 AND tried AND sequence < $2 ORDER BY sequence DESC LIMIT $3";

/// `$4` is the outcome.
const WITH_OUTCOME: &str = "
    SELECT DISTINCT sequence FROM delivery_attempts WHERE lane = $1 AND sequence < $2 AND outcome = $4
    ORDER BY sequence DESC LIMIT $3";

/// `$4` chooses between the expired jobs and the failed ones.
const GIVEN_UP: &str = "
    SELECT sequence FROM delivery_failures WHERE lane = $1 AND sequence < $2 AND expired = $4
    ORDER BY sequence DESC LIMIT $3";

const OF_EVENT: &str = "
    SELECT j.sequence FROM event_inbox e,
    LATERAL (SELECT sequence FROM delivery_jobs
             WHERE lane = $1 AND event_at = e.received_at AND event_key = e.key AND week >= e.week OFFSET 0) j
    WHERE e.key BETWEEN $4 AND $5 AND e.attributes::json ->> 'id' = $6 AND j.sequence < $2
    ORDER BY j.sequence DESC LIMIT $3";

const DETAILS: &str = "
    SELECT s AS sequence, e.attributes::json ->> 'id' AS event_id, e.attributes::json ->> 'type' AS event_type,
           r.tried, r.due,
           coalesce((SELECT true FROM delivery_failures WHERE lane = $1 AND expired AND sequence = s),
                    (SELECT false FROM delivery_failures WHERE lane = $1 AND NOT expired AND sequence = s)) AS expired
    FROM unnest($2::bigint[]) s
    LEFT JOIN LATERAL (SELECT event_at, event_key FROM delivery_jobs
                       WHERE lane = $1 AND sequence = s AND week = (SELECT lane_week($1, s)) LIMIT 1) j ON true
    LEFT JOIN LATERAL (SELECT attributes FROM event_inbox
                       WHERE week = week_of(j.event_at) AND key = j.event_key LIMIT 1) e ON true
    LEFT JOIN LATERAL (SELECT tried, due FROM delivery_retries WHERE lane = $1 AND sequence = s LIMIT 1) r ON true";

const ATTEMPTS: &str = "
    SELECT a.* FROM unnest($2::bigint[]) s,
    LATERAL (SELECT a.* FROM unnest('{0,1,2,3,4}'::smallint[]) o, LATERAL (
                 SELECT sequence, outcome, at, duration_ms, status_code, error, response, log FROM delivery_attempts
                 WHERE lane = $1 AND outcome = o AND sequence = s AND week = (SELECT lane_week($1, s)) OFFSET 0) a
             ORDER BY at DESC LIMIT $3) a
    ORDER BY a.at";

#[derive(sqlx::FromRow)]
struct Details {
    sequence: i64,
    event_id: Option<String>,
    event_type: Option<String>,
    tried: Option<bool>,
    due: Option<DateTime<Utc>>,
    expired: Option<bool>,
}

#[derive(sqlx::FromRow)]
struct AttemptRow {
    sequence: i64,
    outcome: Outcome,
    #[sqlx(flatten)]
    attempt: Attempt,
}

impl Store {
    /// Up to `limit` deliveries below `before`, newest first, and the `before` of the next page.
    pub async fn deliveries(
        &self,
        subscription: &Subscription,
        filter: &DeliveryFilter<'_>,
        before: i64,
        limit: i64,
    ) -> Result<(Vec<DeliveryView>, Option<i64>)> {
        let mut db = self.connect().await?;
        let mut tx = db.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY").await?;
        // A pull subscription's jobs have no attempts. Those through its cursor were acknowledged.
        let mut acknowledged = 0_i64;
        if subscription.document.sink.is_pull() {
            let cursor = sqlx::query_scalar("SELECT coalesce(max(cursor), 0) FROM lanes WHERE lane = $1");
            acknowledged = cursor.bind(subscription.lane).fetch_one(&mut *tx).await?;
        }
        let below = |before: i64, sql: &'static str| {
            sqlx::query_scalar(sql).bind(subscription.lane).bind(before).bind(limit + 1)
        };
        let query = match (filter.event_id, filter.status) {
            (Some(id), _) => {
                let (low, high) = key_range(&subscription.tenant, id);
                below(before, OF_EVENT).bind(low).bind(high).bind(id)
            }
            (None, None) => below(before, ANY),
            (None, Some(DeliveryStatus::Pending)) => below(before, PENDING),
            (None, Some(DeliveryStatus::Retrying)) => below(before, RETRYING),
            (None, Some(DeliveryStatus::Delivered)) if acknowledged > 0 => {
                below(before.min(acknowledged + 1), ANY)
            }
            (None, Some(DeliveryStatus::Delivered)) => below(before, WITH_OUTCOME).bind(Outcome::Delivered),
            (None, Some(DeliveryStatus::Skipped)) => below(before, WITH_OUTCOME).bind(Outcome::Skipped),
            (None, Some(DeliveryStatus::Failed)) => below(before, GIVEN_UP).bind(false),
            (None, Some(DeliveryStatus::Expired)) => below(before, GIVEN_UP).bind(true),
        };
        let mut sequences: Vec<i64> = query.fetch_all(&mut *tx).await?;
        let has_more = sequences.len() as i64 > limit;
        sequences.truncate(limit as usize);
        let mut deliveries = describe(&mut tx, subscription.lane, &sequences).await?;
        tx.commit().await?;
        let pulled = deliveries
            .iter_mut()
            .filter(|job| job.status == DeliveryStatus::Pending && job.sequence <= acknowledged);
        pulled.for_each(|job| job.status = DeliveryStatus::Delivered);
        deliveries.retain(|delivery| filter.status.is_none_or(|status| status == delivery.status));
        Ok((deliveries, sequences.last().copied().filter(|_| has_more)))
    }
}

async fn describe(db: &mut PgConnection, lane: LaneId, sequences: &[i64]) -> Result<Vec<DeliveryView>> {
    let details: Vec<Details> =
        sqlx::query_as(DETAILS).bind(lane).bind(sequences).fetch_all(&mut *db).await?;
    let rows: Vec<AttemptRow> =
        sqlx::query_as(ATTEMPTS).bind(lane).bind(sequences).bind(MAX_ATTEMPTS).fetch_all(db).await?;
    let mut history: BTreeMap<i64, Vec<AttemptRow>> = BTreeMap::new();
    for row in rows {
        history.entry(row.sequence).or_default().push(row);
    }
    let describe = |details: Details| {
        let history = history.remove(&details.sequence).unwrap_or_default();
        let last_final = history.iter().map(|row| row.outcome).rfind(|outcome| *outcome != Outcome::Retry);
        let status = match (details.tried, details.expired, last_final) {
            (Some(true), ..) => DeliveryStatus::Retrying,
            (Some(false), ..) | (None, None, None | Some(Outcome::Retry)) => DeliveryStatus::Pending,
            (_, Some(true), _) | (_, None, Some(Outcome::Expired)) => DeliveryStatus::Expired,
            (_, Some(false), _) | (.., Some(Outcome::Failed)) => DeliveryStatus::Failed,
            (.., Some(Outcome::Skipped)) => DeliveryStatus::Skipped,
            (.., Some(Outcome::Delivered)) => DeliveryStatus::Delivered,
        };
        DeliveryView {
            sequence: details.sequence,
            event_id: details.event_id,
            event_type: details.event_type,
            status,
            next_attempt_at: details.due,
            attempts: history.into_iter().map(|row| row.attempt).collect(),
        }
    };
    Ok(details.into_iter().map(describe).collect())
}

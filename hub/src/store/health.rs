//! How a subscription is doing. Nothing here reads the jobs behind the cursor.

use std::time::Duration;

use chrono::{DateTime, Utc};
use sqlx::types::Json;

use super::{BreakerState, Result, Store, holds::hold};
use crate::subscription::LaneId;

#[derive(sqlx::FromRow)]
pub struct Health {
    pub backlog: i64,
    pub outstanding: i64,
    pub oldest_age_ms: Option<i64>,
    pub breaker: Option<Json<BreakerState>>,
    /// How many leases in a row had lapsed when its present owner took it.
    pub lapses: i32,
    pub last_success_at: Option<DateTime<Utc>>,
    pub failing_since: Option<DateTime<Utc>>,
    pub last_error_at: Option<DateTime<Utc>>,
    pub last_error: Option<String>,
    pub is_announced: bool,
    /// Oldest first: `+` for a success, `-` for a failure.
    pub recent_attempts: String,
    pub failed_within_a_day: bool,
    /// `None` once the wait is over.
    pub wait_until: Option<DateTime<Utc>>,
    pub wait_resets: Option<i64>,
    pub wait_reason: Option<String>,
    /// Why jobs are held.
    pub hold: Option<String>,
    pub filter_errors: i64,
    pub last_filter_error: Option<String>,
    /// If that was within a day.
    pub recent_filter_error_at: Option<DateTime<Utc>>,
    #[sqlx(flatten)]
    pub counts: Counts,
}

#[derive(sqlx::FromRow)]
pub struct Counts {
    pub delivered: i64,
    pub skipped: i64,
    pub failed: i64,
    pub errors: i64,
    pub duration_ms: i64,
}

#[derive(sqlx::FromRow)]
pub struct Bucket {
    pub start: DateTime<Utc>,
    pub delivered: i64,
    pub errors: i64,
}

const BUCKETS: &str = "
    SELECT start, counts.*
    FROM make_interval(hours => $2) width, date_bin(width, hub_now(), 'epoch') latest,
         generate_series(latest - width * ($3 - 1), latest, width) start,
         LATERAL (SELECT coalesce(sum(delivered), 0)::bigint AS delivered, coalesce(sum(errors), 0)::bigint AS errors
                  FROM delivery_counts WHERE lane = $1 AND hour >= start AND hour < start + width) counts
    ORDER BY start";

/// The backlog is the jobs with a row in `delivery_retries`, plus those past the cursor that have no outcome.
const HEALTH: &str = concat!("
    WITH lane AS MATERIALIZED (SELECT *, ", hold!(), " AS any_hold FROM lanes l, tail_of($1) WHERE lane = $1),
    since AS (SELECT date_trunc('hour', hub_now() - make_interval(secs => $2))),
    dealt_with AS MATERIALIZED (
        SELECT sequence FROM unnest('{1,2,3,4}'::smallint[]) o, LATERAL (SELECT sequence FROM delivery_attempts
            WHERE lane = $1 AND outcome = o AND sequence > (SELECT cursor FROM lane) OFFSET 0) a
        UNION SELECT sequence FROM delivery_retries WHERE lane = $1 AND sequence > (SELECT cursor FROM lane)),
    unread AS (
        SELECT min(next) AS first FROM (
            SELECT cursor + 1 AS next FROM lane UNION SELECT sequence + 1 FROM dealt_with EXCEPT TABLE dealt_with) n)
    SELECT tail - cursor - (SELECT count(*) FROM dealt_with) + (SELECT count(*) FROM delivery_retries WHERE lane = $1) AS backlog,
        (extract(epoch FROM hub_now() - least(
            (SELECT event_at FROM delivery_retries WHERE lane = $1 ORDER BY sequence LIMIT 1),
            (SELECT event_at FROM delivery_jobs WHERE lane = $1 AND sequence = (TABLE unread) LIMIT 1))) * 1000)::bigint
            AS oldest_age_ms,
        (SELECT count(*) FROM delivery_failures WHERE lane = $1 AND NOT expired AND is_outstanding
           AND sequence >= (SELECT min(first_sequence) FROM lane_weeks WHERE lane = $1)) AS outstanding,
        breaker, CASE WHEN owner IS NULL THEN lapses ELSE claimed_lapses END AS lapses,
        last_success_at, failing_since, last_error_at, last_error, announced_at IS NOT NULL AS is_announced,
        recent_attempts, (last_error_at > hub_now() - interval '1 day') IS TRUE AS failed_within_a_day,
        CASE WHEN wait_until > now() THEN wait_until END AS wait_until, wait_resets, wait_reason, any_hold AS hold, counts.*,
        (SELECT coalesce(sum(count), 0)::bigint FROM filter_errors WHERE lane = $1 AND hour >= (TABLE since)) AS filter_errors,
        f.last_filter_error, CASE WHEN f.last_at > now() - interval '1 day' THEN f.last_at END AS recent_filter_error_at
    FROM lane LEFT JOIN (
        SELECT last_error AS last_filter_error, last_at FROM filter_errors WHERE lane = $1 ORDER BY hour DESC LIMIT 1) f ON true, (
        SELECT coalesce(sum(delivered), 0)::bigint AS delivered, coalesce(sum(skipped), 0)::bigint AS skipped,
               coalesce(sum(failed), 0)::bigint AS failed, coalesce(sum(errors), 0)::bigint AS errors,
               coalesce(sum(duration_ms), 0)::bigint AS duration_ms
        FROM delivery_counts
        WHERE lane = $1 AND hour >= (TABLE since)) counts");

impl Store {
    /// Whether the lane waits, or its breaker has counted failures.
    pub async fn needs_reset(&self, lane: LaneId) -> Result<bool> {
        let query = sqlx::query_scalar(
            "SELECT EXISTS (SELECT FROM lanes WHERE lane = $1 AND (breaker IS NOT NULL OR wait_until > now()))",
        );
        Ok(query.bind(lane).fetch_one(&mut *self.connect().await?).await?)
    }

    /// The latest `count` spans of so many `hours`, oldest first.
    pub async fn buckets(&self, lane: LaneId, (hours, count): (i32, i32)) -> Result<Vec<Bucket>> {
        let query = sqlx::query_as(BUCKETS).bind(lane).bind(hours).bind(count);
        Ok(query.fetch_all(&mut *self.connect().await?).await?)
    }

    /// The counts cover the hours that `window` touches.
    pub async fn health(&self, lane: LaneId, window: Duration) -> Result<Option<Health>> {
        let query = sqlx::query_as(HEALTH).bind(lane).bind(window.as_secs_f64());
        Ok(query.fetch_optional(&mut *self.connect().await?).await?)
    }
}

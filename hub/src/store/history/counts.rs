//! The counts of outcomes, by lane and hour.
//!
//! A transaction that settles jobs adds a row to `count_deltas`. Only [`Store::fold_counts`] writes
//! `delivery_counts`. A reader adds the two together, with the SQL function `counts_of`.

use chrono::{DateTime, Utc};

use crate::{
    store::{Result, Store},
    subscription::LaneId,
};

#[derive(sqlx::FromRow)]
pub struct Counts {
    pub delivered: i64,
    pub skipped: i64,
    /// Jobs that gave up or expired.
    pub failed: i64,
    /// Attempts that did not succeed.
    pub errors: i64,
    /// Of the attempts that succeeded, in all.
    pub duration_ms: i64,
}

#[derive(sqlx::FromRow)]
pub struct Bucket {
    pub start: DateTime<Utc>,
    pub delivered: i64,
    pub errors: i64,
}

const DELTAS_IN_A_FOLD: i64 = 500;

/// Two replicas take different deltas, and lock the counts in the same order. A deleted lane's deltas are dropped.
const FOLD: &str = "
    WITH taken AS (
        DELETE FROM count_deltas WHERE ctid = ANY (array(
            SELECT ctid FROM count_deltas ORDER BY hour LIMIT $1 FOR UPDATE SKIP LOCKED))
        RETURNING *),
    folded AS (
        INSERT INTO delivery_counts AS c (lane, hour, delivered, skipped, failed, errors, duration_ms)
        SELECT d.lane, t.hour, sum(d.delivered), sum(d.skipped), sum(d.failed), sum(d.errors), sum(d.duration_ms)
        FROM taken t, unnest(t.lanes, t.delivered, t.skipped, t.failed, t.errors, t.duration_ms)
            d (lane, delivered, skipped, failed, errors, duration_ms)
        GROUP BY d.lane, t.hour HAVING (SELECT true FROM lanes WHERE lane = d.lane) ORDER BY d.lane, t.hour
        ON CONFLICT (lane, hour) DO UPDATE SET delivered = c.delivered + excluded.delivered,
            skipped = c.skipped + excluded.skipped, failed = c.failed + excluded.failed,
            errors = c.errors + excluded.errors, duration_ms = c.duration_ms + excluded.duration_ms)
    SELECT count(*) FROM taken";

const BUCKETS: &str = "
    WITH spans AS MATERIALIZED (
        SELECT width, generate_series(latest - width * ($3 - 1), latest, width) AS start
        FROM make_interval(hours => $2) width, date_bin(width, hub_now(), 'epoch') latest),
    counts AS MATERIALIZED (SELECT c.* FROM (SELECT min(start) AS first FROM spans) s, counts_of($1, s.first) c)
    SELECT start, coalesce(sum(delivered), 0)::bigint AS delivered, coalesce(sum(errors), 0)::bigint AS errors
    FROM spans LEFT JOIN counts ON start = date_bin(width, hour, 'epoch')
    GROUP BY start ORDER BY start";

impl Store {
    /// Moves some deltas into the counts. Returns whether there may be more.
    pub async fn fold_counts(&self) -> Result<bool> {
        let query = sqlx::query_scalar(FOLD).bind(DELTAS_IN_A_FOLD);
        let taken: i64 = query.fetch_one(&mut *self.connect().await?).await?;
        Ok(taken == DELTAS_IN_A_FOLD)
    }

    /// The latest `count` spans of so many `hours`, oldest first.
    pub async fn buckets(&self, lane: LaneId, (hours, count): (i32, i32)) -> Result<Vec<Bucket>> {
        let query = sqlx::query_as(BUCKETS).bind(lane).bind(hours).bind(count);
        Ok(query.fetch_all(&mut *self.connect().await?).await?)
    }
}

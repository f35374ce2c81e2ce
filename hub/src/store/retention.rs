//! Removing old weeks. Every step is short and can be repeated.

use std::time::Duration;

use chrono::{DateTime, Days, NaiveDate, Utc};
use sqlx::Connection;

use super::{CHUNK, Result, Store, delete_chunk, locks::lock_lanes, notify::reload_lanes};
use crate::subscription::LaneId;

/// Records a chunk of the lane's unsettled jobs through `$2` as expired, and moves the cursor past them.
/// Raising the epoch drops the writes of an owner that has them in memory. Resetting `retry_requests_done` makes the next
/// owner release the jobs that were parked behind them.
const EXPIRE: &str = "
    WITH span AS (SELECT cursor, greatest(cursor, least($2, cursor + $3)) AS upto FROM lanes WHERE lane = $1),
    owed AS (
        DELETE FROM delivery_retries WHERE lane = $1 AND sequence IN (
            SELECT sequence FROM delivery_retries
            WHERE lane = $1 AND sequence <= (SELECT least($2, upto) FROM span) ORDER BY sequence LIMIT $3)
        RETURNING sequence),
    unread AS (
        SELECT generate_series(cursor + 1, upto) AS sequence FROM span
        EXCEPT SELECT sequence FROM span, unnest('{1,2,3,4}'::smallint[]) o, LATERAL (
            SELECT sequence FROM delivery_attempts
            WHERE lane = $1 AND outcome = o AND sequence > cursor AND sequence <= upto OFFSET 0) a),
    expired AS (
        INSERT INTO delivery_failures (lane, sequence, expired)
        SELECT $1, sequence, true FROM (TABLE owed UNION TABLE unread) jobs ON CONFLICT DO NOTHING RETURNING 1),
    counted AS (
        INSERT INTO delivery_counts AS c
        SELECT $1, date_trunc('hour', hub_now()), 0, 0, count(*), 0, 0 FROM expired HAVING count(*) > 0
        ON CONFLICT (lane, hour) DO UPDATE SET failed = c.failed + excluded.failed)
    UPDATE lanes SET cursor = span.upto, epoch = epoch + 1, retry_requests_done = -1, wake_at = now(),
        untold_expiries = untold_expiries + (SELECT count(*) FROM expired) FROM span
    WHERE lane = $1 AND (span.upto > span.cursor OR EXISTS (TABLE owed))
    RETURNING (SELECT count(*) FROM expired)";

/// A replayed job is newer than its event, so its retry can outlive the event. When that retry is due, the
/// lane records it as expired and releases the jobs that were parked behind it.
const MAKE_ORPHANS_DUE: &str = "
    WITH changed AS (
        UPDATE delivery_retries SET due = now() WHERE ctid = ANY (array(
            SELECT ctid FROM delivery_retries WHERE due > now() AND event_at < week_of($1)
            LIMIT $2 FOR UPDATE SKIP LOCKED))
        RETURNING lane)
    SELECT DISTINCT lane FROM changed";

impl Store {
    /// The moment `horizon` ago, and the weeks that ended before it, oldest first.
    pub async fn weeks_past(&self, horizon: Duration) -> Result<(DateTime<Utc>, Vec<NaiveDate>)> {
        let (query, mut db) = ("SELECT hub_now() - make_interval(secs => $1)", self.connect().await?);
        let cutoff: DateTime<Utc> =
            sqlx::query_scalar(query).bind(horizon.as_secs_f64()).fetch_one(&mut *db).await?;
        let weeks = super::partitions::weeks(&mut db).await?.into_iter().map(|(monday, _)| monday);
        Ok((cutoff, weeks.filter(|monday| *monday + Days::new(7) <= cutoff.date_naive()).collect()))
    }

    /// Each lane that has jobs in this week, and its last sequence there.
    pub async fn lanes_in_week(&self, monday: NaiveDate) -> Result<Vec<(LaneId, i64)>> {
        let query = sqlx::query_as(
            "SELECT lane, coalesce((SELECT min(n.first_sequence) - 1 FROM lane_weeks n
                                    WHERE n.lane = w.lane AND n.first_sequence > w.first_sequence), t.tail)
             FROM lane_weeks w, tail_of(w.lane) t WHERE w.week = $1",
        );
        Ok(query.bind(monday).fetch_all(&mut *self.connect().await?).await?)
    }

    /// Returns how many jobs expired, or `None` once there is nothing left to do.
    pub async fn expire_jobs(&self, lane: LaneId, through: i64) -> Result<Option<u64>> {
        let mut db = self.connect().await?;
        let mut tx = db.begin().await?;
        lock_lanes(&mut tx, &[lane]).await?;
        let query = sqlx::query_scalar(EXPIRE).bind(lane).bind(through).bind(CHUNK);
        let expired: Option<i64> = query.fetch_optional(&mut *tx).await?;
        tx.commit().await?;
        Ok(expired.map(i64::unsigned_abs))
    }

    /// Fails with a lock timeout if the logs are in use for too long.
    pub async fn drop_week(&self, monday: NaiveDate) -> Result<()> {
        // Counting makes the deletion come first, so that it does not run while the logs are locked.
        let query = "WITH gone AS (DELETE FROM lane_weeks WHERE week = $1 RETURNING 1)
                     SELECT drop_week($1) FROM (SELECT count(*) FROM gone) first";
        self.execute(sqlx::query(query).bind(monday)).await.map(drop)
    }

    /// Deletes a chunk of the history beside the logs. Returns whether there may be more.
    pub async fn prune_history(&self, cutoff: DateTime<Utc>) -> Result<bool> {
        let mut deleted = 0;
        for (table, time) in [
            ("rejected_records", "received_at"),
            ("delivery_failures", "at"),
            ("delivery_counts", "hour"),
            ("filter_errors", "hour"),
        ] {
            let query = sqlx::query(delete_chunk(table, &format!("{time} < $1"))).bind(cutoff);
            deleted += self.execute(query).await?;
        }
        deleted +=
            self.execute(sqlx::query(delete_chunk("erased_keys", "week < week_of($1)")).bind(cutoff)).await?;
        Ok(deleted > 0)
    }

    /// Makes a chunk of the retries due whose events were in the weeks before `cutoff`. Returns their lanes.
    pub async fn make_orphans_due(&self, cutoff: DateTime<Utc>) -> Result<Vec<LaneId>> {
        let query = sqlx::query_scalar(MAKE_ORPHANS_DUE).bind(cutoff).bind(CHUNK);
        Ok(query.fetch_all(&mut *self.connect().await?).await?)
    }

    /// Makes a lane look at its subscription and its retries again.
    pub async fn request_reload(&self, lane: LaneId) -> Result<()> {
        reload_lanes(&mut *self.connect().await?, &[lane]).await
    }
}

//! Removing old weeks. Every step is short and can be repeated.

use std::time::Duration;

use chrono::{DateTime, Days, NaiveDate, Utc};
use sqlx::{Connection, Executor};

use super::{expiry::expire, status::JobId};
use crate::{
    store::{
        Result, Store, column, delete_chunk,
        events::arrivals::{AS_USUAL, IN_INDEX_ORDER},
        postgres::{locks::lock_lanes, partitions::weeks},
    },
    subscription::LaneId,
};

/// How many of a lane's jobs one transaction looks at.
const JOBS_IN_A_STEP: i64 = 2000;

/// What is past the retention horizon.
pub struct Horizon {
    pub cutoff: DateTime<Utc>,
    /// The Mondays of the weeks that ended before the cutoff, oldest first.
    pub past_weeks: Vec<NaiveDate>,
}

/// How far a walk through a lane's replayed jobs has come.
#[derive(Clone, Copy, Default, sqlx::FromRow)]
pub struct ReplayedJob {
    event_at: DateTime<Utc>,
    sequence: i64,
}

/// The first jobs through `$2` that are owed, and the first that are past the cursor.
const MAY_BE_OPEN: &str = "
    (SELECT lane, sequence FROM delivery_retries WHERE lane = $1 AND sequence <= $2 ORDER BY sequence LIMIT $3)
    UNION SELECT lane, generate_series(cursor + 1, least($2, cursor + $3)) FROM lanes WHERE lane = $1";

/// The owner must not look for these jobs again, so it loses its epoch.
const MOVE_CURSOR: &str = "
    UPDATE lanes SET cursor = least($2, cursor + $3), epoch = epoch + 1, wake_at = now() WHERE lane = $1 AND cursor < $2";

/// The jobs of the weeks that are kept whose events are in those that are not, after the one in `$3` and `$4`.
/// Adding 0 keeps the primary key from being chosen.
const OUTLIVING_THEIR_EVENTS: &str = "
    SELECT event_at, sequence FROM delivery_jobs
    WHERE lane = $1 AND week >= week_of($2) AND event_at >= $3 AND event_at < week_of($2)::timestamptz
      AND (event_at > $3 OR sequence + 0 > $4)
    ORDER BY event_at, sequence LIMIT $5";

/// Each table beside the logs, and its rows that are past the cutoff `$1`. A failure stays for as long as its job may.
const HISTORY: [(&str, &str); 5] = [
    ("rejected_records", "received_at < $1"),
    ("delivery_counts", "hour < $1"),
    ("filter_errors", "hour < $1"),
    ("delivery_failures", "at < week_of($1)::timestamptz"),
    ("erased_keys", "week < week_of($1)"),
];

impl Store {
    pub async fn horizon(&self, kept_for: Duration) -> Result<Horizon> {
        let mut db = self.connect().await?;
        let query = sqlx::query_scalar("SELECT hub_now() - make_interval(secs => $1)");
        let cutoff: DateTime<Utc> = query.bind(kept_for.as_secs_f64()).fetch_one(&mut *db).await?;

        let mondays = weeks(&mut db).await?.into_iter().map(|(monday, _)| monday);
        let past_weeks = mondays.filter(|monday| *monday + Days::new(7) <= cutoff.date_naive()).collect();
        Ok(Horizon { cutoff, past_weeks })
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

    /// Expires some of the lane's jobs through a sequence, and moves its cursor past them. Returns how many
    /// expired, or `None` once there is nothing left to do.
    pub async fn expire_jobs(&self, lane: LaneId, through: i64) -> Result<Option<u64>> {
        let mut db = self.connect().await?;
        let mut tx = db.begin().await?;
        lock_lanes(&mut tx, &[lane]).await?;
        let find = sqlx::query_as(MAY_BE_OPEN).bind(lane).bind(through).bind(JOBS_IN_A_STEP);
        let jobs: Vec<JobId> = find.fetch_all(&mut *tx).await?;

        // An attempt with the reason would be dropped with the week.
        let expired = expire(&mut tx, &jobs, None).await?;
        let move_cursor = sqlx::query(MOVE_CURSOR).bind(lane).bind(through).bind(JOBS_IN_A_STEP);
        let has_moved = move_cursor.execute(&mut *tx).await?.rows_affected() > 0;
        tx.commit().await?;
        Ok((has_moved || !expired.lanes.is_empty()).then_some(expired.jobs))
    }

    /// The lanes that have ever had a replay. A lane's last replays are always kept.
    pub async fn replayed_lanes(&self) -> Result<Vec<LaneId>> {
        let query = sqlx::query_scalar("SELECT DISTINCT lane FROM replays ORDER BY lane");
        Ok(query.fetch_all(&mut *self.connect().await?).await?)
    }

    /// A replayed job is newer than its event, and can outlive it. This ends some such jobs. Returns how many
    /// expired and where to go on, or `None` at the end.
    pub async fn expire_replayed_jobs(
        &self,
        lane: LaneId,
        cutoff: DateTime<Utc>,
        after: ReplayedJob,
    ) -> Result<Option<(u64, ReplayedJob)>> {
        let mut db = self.connect().await?;
        let mut tx = db.begin().await?;
        tx.execute(IN_INDEX_ORDER).await?;
        let find = sqlx::query_as(OUTLIVING_THEIR_EVENTS).bind(lane).bind(cutoff);
        let find = find.bind(after.event_at).bind(after.sequence).bind(JOBS_IN_A_STEP);
        let found: Vec<ReplayedJob> = find.fetch_all(&mut *tx).await?;
        tx.execute(AS_USUAL).await?;

        let jobs = column(&found, |job| JobId { lane, sequence: job.sequence });
        let expired = expire(&mut tx, &jobs, Some("the event is past the retention horizon")).await?;
        tx.commit().await?;
        Ok(found.last().map(|last| (expired.jobs, *last)))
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
        for (table, is_past) in HISTORY {
            deleted += self.execute(sqlx::query(delete_chunk(table, is_past)).bind(cutoff)).await?;
        }
        Ok(deleted > 0)
    }
}

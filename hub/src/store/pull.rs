//! Pull subscriptions. Their cursor is the last acknowledged sequence, and no replica owns their lane.

use sqlx::Connection;
use uuid::Uuid;

use super::{Job, JobRow, ReadLimit, Result, Store, Watermark, column, jobs::with_events};
use crate::{
    subscription::{LaneId, Subscription},
    tenant::TenantId,
};

#[derive(sqlx::FromRow)]
pub struct Position {
    #[sqlx(flatten)]
    pub watermark: Watermark,
    pub acknowledged: i64,
    /// Retention has dropped every job through this one.
    pub dropped: i64,
    pub revision: i64,
}

/// Also keeps a temporary subscription alive, and tells a replay how far the reader has come.
const POSITION: &str = "
    WITH alive AS (UPDATE lanes SET expires_at = now() + make_interval(secs => $3) WHERE lane = $1 AND $3 IS NOT NULL),
    paced AS (
        UPDATE replays SET reader = $2 WHERE number IN (
            SELECT number FROM replays WHERE lane = $1 AND status = 'running' AND reader < $2
              AND $2 <= (SELECT tail FROM tail_of($1)) FOR UPDATE SKIP LOCKED))
    SELECT lane, tail, signal, cursor AS acknowledged, revision,
           coalesce((SELECT min(first_sequence) - 1 FROM lane_weeks WHERE lane = $1), tail) AS dropped
    FROM tail_of($1), lanes JOIN subscriptions USING (lane) WHERE lane = $1";

/// Plugins run on every read, so a job that was skipped once may be handed out later.
const NOTE_SKIPS: &str = "
    WITH handed_out AS (
        DELETE FROM delivery_attempts
        WHERE lane = $1 AND outcome = 2 AND sequence = ANY ($4::bigint[]) AND sequence BETWEEN $4[1] AND $4[cardinality($4)])
    INSERT INTO delivery_attempts (lane, sequence, week, at, duration_ms, outcome, log)
    SELECT $1, sequence, week, now(), 0, 2, log FROM unnest($2::bigint[], $3::date[], $5::bytea[]) s (sequence, week, log)
    WHERE (SELECT true FROM delivery_attempts
           WHERE lane = $1 AND outcome = 2 AND sequence = s.sequence AND week = s.week LIMIT 1) IS NULL";

/// Moves the cursor from `$2` to `$3`, and counts the jobs between as delivered or skipped. An erasure has
/// counted the jobs that it made expire.
const ACKNOWLEDGE: &str = "
    WITH counted AS (
        INSERT INTO delivery_counts AS c
        SELECT $1, date_trunc('hour', hub_now()), $3 - $2 - count(DISTINCT sequence),
            count(DISTINCT sequence) FILTER (WHERE o = 2), 0, 0, 0
        FROM unnest('{2,4}'::smallint[]) o, LATERAL (
            SELECT sequence FROM delivery_attempts WHERE lane = $1 AND outcome = o AND sequence > $2 AND sequence <= $3 OFFSET 0) a
        ON CONFLICT (lane, hour) DO UPDATE
        SET delivered = c.delivered + excluded.delivered, skipped = c.skipped + excluded.skipped)
    UPDATE lanes SET cursor = $3, last_success_at = hub_now() WHERE lane = $1";

/// How long the subscription lives unread, in seconds.
pub(super) fn idle_seconds(document: &crate::subscription::Document) -> Option<f64> {
    Some(document.sink.as_pull()?.expires_after_idle?.0.as_secs_f64())
}

const LOG_JOBS: &str = "
    SELECT sequence, week, event_at, event_key, size FROM delivery_jobs
    WHERE lane = $1 AND sequence > $2 AND sequence <= $3 AND week >= (SELECT lane_week($1, $2 + 1))
    ORDER BY sequence";

impl Store {
    /// `None` if the subscription has been deleted. `reader` is the sequence that the caller has reached.
    pub async fn pull_position(
        &self,
        subscription: &Subscription,
        reader: Option<i64>,
    ) -> Result<Option<Position>> {
        let idle = idle_seconds(&subscription.document);
        let query = sqlx::query_as(POSITION).bind(subscription.lane).bind(reader).bind(idle);
        Ok(query.fetch_optional(&mut *self.connect().await?).await?)
    }

    /// The jobs after `after` and through `tail` that fit in `limit`. The first is returned whatever its size.
    pub async fn pull_jobs(
        &self,
        subscription: &Subscription,
        after: i64,
        tail: i64,
        limit: ReadLimit,
    ) -> Result<Vec<Job>> {
        let mut db = self.connect().await?;
        let last = tail.min(after + limit.jobs as i64);
        let query = sqlx::query_as(LOG_JOBS).bind(subscription.lane).bind(after).bind(last);
        let mut rows: Vec<JobRow> = query.fetch_all(&mut *db).await?;
        rows.truncate(limit.fit(rows.iter().map(|job| job.size)).0.max(1));
        with_events(&mut db, &subscription.tenant, &rows).await
    }

    /// `None` if there is no such job, or retention has dropped it.
    pub async fn job_at(&self, lane: LaneId, sequence: i64) -> Result<Option<JobRow>> {
        let query = sqlx::query_as(LOG_JOBS).bind(lane).bind(sequence - 1).bind(sequence);
        Ok(query.fetch_optional(&mut *self.connect().await?).await?)
    }

    /// Records which jobs a match plugin skipped, each with its log, and which were handed out.
    pub async fn note_skips(
        &self,
        lane: LaneId,
        skipped: &[(JobRow, String)],
        handed_out: &[i64],
    ) -> Result<()> {
        let query = sqlx::query(NOTE_SKIPS).bind(lane).bind(column(skipped, |(job, _)| job.sequence));
        let query = query.bind(column(skipped, |(job, _)| job.week)).bind(handed_out);
        let logs = column(skipped, |(_, log)| Some(log.as_bytes()).filter(|log| !log.is_empty()));
        self.execute(query.bind(logs)).await.map(drop)
    }

    /// Returns the last acknowledged sequence, which never moves back.
    pub async fn acknowledge(&self, lane: LaneId, sequence: i64) -> Result<Option<i64>> {
        let mut db = self.connect().await?;
        let mut tx = db.begin().await?;
        let cursor = sqlx::query_scalar("SELECT cursor FROM lanes WHERE lane = $1 FOR UPDATE").bind(lane);
        let cursor: Option<i64> = cursor.fetch_optional(&mut *tx).await?;
        if let Some(cursor) = cursor.filter(|cursor| *cursor < sequence) {
            sqlx::query(ACKNOWLEDGE).bind(lane).bind(cursor).bind(sequence).execute(&mut *tx).await?;
        }
        tx.commit().await?;
        Ok(cursor.map(|cursor| cursor.max(sequence)))
    }

    /// A deleted lane is given the highest generation, which wakes its readers.
    pub async fn tails(&self, lanes: &[LaneId]) -> Result<Vec<Watermark>> {
        let query = sqlx::query_as(
            "SELECT n AS lane, coalesce(tail, 0) AS tail, coalesce(signal, 9223372036854775807) AS signal
             FROM unnest($1::bigint[]) n LEFT JOIN tail_of(n) ON true",
        );
        Ok(query.bind(lanes).fetch_all(&mut *self.connect().await?).await?)
    }

    /// Temporary subscriptions that nobody has read for their `expires_after_idle`. A suspended tenant's are kept.
    pub async fn idle_subscriptions(&self, limit: i64) -> Result<Vec<(TenantId, Uuid)>> {
        let query = sqlx::query_as(
            "WITH due AS (
                 SELECT tenant, id, lane, (SELECT status = 'suspended' FROM tenants WHERE tenant = s.tenant) AS is_kept
                 FROM subscriptions s WHERE lane = ANY (array(
                     SELECT lane FROM lanes WHERE expires_at < now() ORDER BY expires_at LIMIT $1))),
             kept AS (
                 UPDATE lanes SET expires_at = now() + interval '1 hour' WHERE lane = ANY (array(
                     SELECT lane FROM lanes WHERE lane = ANY (array(SELECT lane FROM due WHERE is_kept)) FOR UPDATE SKIP LOCKED)))
             SELECT tenant, id FROM due WHERE is_kept IS NOT TRUE",
        );
        let rows: Vec<(String, Uuid)> = query.bind(limit).fetch_all(&mut *self.connect().await?).await?;
        Ok(column(&rows, |(tenant, id)| (TenantId::stored(tenant), *id)))
    }
}

//! Pull subscriptions. Their cursor is the last acknowledged sequence, and no replica owns their lane.

use uuid::Uuid;

use super::{attempt::Part, jobs::with_events};
use crate::{
    store::{Job, JobRow, ReadLimit, Result, Store, Watermark, column},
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
    /// No reader has been told of a later sequence by this database.
    pub answered_through: i64,
    /// The first job at which a page was blocked, and that no reader has got or gone past since.
    pub blocked_at: Option<i64>,
    pub blocked_by: Option<String>,
}

/// What a reader is about to be told.
pub struct Answer {
    /// The page examined the jobs after `after` and through `next`.
    pub after: i64,
    pub next: i64,
    pub blocked_at: Option<i64>,
    /// Why that job is held. A pause is no hold.
    pub hold: Option<String>,
}

impl Answer {
    fn reach(&self) -> i64 {
        self.blocked_at.unwrap_or(self.next)
    }

    /// Whether Postgres knows all of it already.
    pub fn is_known_to(&self, position: &Position) -> bool {
        let ends_block = position.blocked_at.is_some_and(|at| at <= self.next);
        let is_same_block = (self.blocked_at, &self.hold) == (position.blocked_at, &position.blocked_by);
        self.reach() <= position.answered_through
            && !ends_block
            && (self.blocked_at.is_none() || is_same_block)
    }
}

/// Also keeps a temporary subscription alive, and tells a replay how far the reader has come.
const POSITION: &str = "
    WITH alive AS (UPDATE lanes SET expires_at = now() + make_interval(secs => $3) WHERE lane = $1 AND $3 IS NOT NULL),
    paced AS (
        UPDATE replays SET reader = $2 WHERE number IN (
            SELECT number FROM replays WHERE lane = $1 AND status = 'running' AND reader < $2
              AND $2 <= (SELECT tail FROM tail_of($1)) FOR UPDATE SKIP LOCKED))
    SELECT lane, tail, generation, cursor AS acknowledged, revision,
           coalesce((SELECT min(first_sequence) - 1 FROM lane_weeks WHERE lane = $1), tail) AS dropped,
           greatest(answered_through, cursor) AS answered_through, b.sequence AS blocked_at, b.hold AS blocked_by
    FROM tail_of($1), lanes JOIN subscriptions USING (lane)
    LEFT JOIN (SELECT sequence, hold FROM delivery_retries WHERE lane = $1 ORDER BY sequence LIMIT 1) b ON true
    WHERE lane = $1";

/// How long the subscription lives unread, in seconds.
pub(in crate::store) fn idle_seconds(document: &crate::subscription::Document) -> Option<f64> {
    Some(document.sink.as_pull()?.expires_after_idle?.0.as_secs_f64())
}

const LOG_JOBS: &str = "SELECT * FROM jobs_of($1, $2 + 1, $3) ORDER BY sequence";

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
        lane: LaneId,
        after: i64,
        tail: i64,
        limit: ReadLimit,
    ) -> Result<Vec<JobRow>> {
        let last = tail.min(after + limit.jobs as i64);
        let query = sqlx::query_as(LOG_JOBS).bind(lane).bind(after).bind(last);
        let mut rows: Vec<JobRow> = query.fetch_all(&mut *self.connect().await?).await?;
        rows.truncate(limit.fit(rows.iter().map(|job| job.size)).0.max(1));
        Ok(rows)
    }

    pub async fn with_events(&self, tenant: &TenantId, rows: &[JobRow]) -> Result<Vec<Job>> {
        with_events(&mut *self.connect().await?, self, tenant, rows).await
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
        let seal = |(job, log): &(JobRow, String)| {
            (!log.is_empty()).then(|| Part::Log.seal(self.vault(), lane, job.sequence, log.as_bytes()))
        };
        let query = sqlx::query("SELECT note_skips($1, $2, $3, $4, $5)")
            .bind(lane)
            .bind(column(skipped, |(job, _)| job.sequence))
            .bind(column(skipped, |(job, _)| job.week))
            .bind(column(skipped, seal));
        self.execute(query.bind(handed_out)).await.map(drop)
    }

    /// Call it before the reader has the answer.
    pub async fn note_answer(&self, lane: LaneId, answer: &Answer) -> Result<()> {
        let query = sqlx::query("SELECT note_answer($1, $2, $3, $4, $5)")
            .bind(lane)
            .bind(answer.after)
            .bind(answer.next);
        let hold = answer.hold.as_deref().map(|text| self.charset.fit(text));
        self.execute(query.bind(answer.blocked_at).bind(hold)).await.map(drop)
    }

    /// Notes as skipped the jobs through this sequence that blocked a page.
    pub async fn skip_blocked(&self, lane: LaneId, through: i64) -> Result<()> {
        self.execute(sqlx::query("SELECT skip_blocked($1, $2)").bind(lane).bind(through)).await.map(drop)
    }

    /// Returns the last acknowledged sequence, which never moves back.
    pub async fn acknowledge(&self, lane: LaneId, sequence: i64) -> Result<Option<i64>> {
        let query = sqlx::query_scalar("SELECT acknowledge($1, $2)").bind(lane).bind(sequence);
        // Postgres sends the row before it commits. Unlike `fetch_one`, `fetch_all` waits for the commit.
        Ok(query.fetch_all(&mut *self.connect().await?).await?.pop().flatten())
    }

    /// A deleted lane is given the highest generation, which wakes its readers.
    pub async fn tails(&self, lanes: &[LaneId]) -> Result<Vec<Watermark>> {
        let query = sqlx::query_as(
            "SELECT n AS lane, coalesce(tail, 0) AS tail, coalesce(generation, 9223372036854775807) AS generation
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

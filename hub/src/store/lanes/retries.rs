//! Changing all of a lane's owed jobs: making them due before their time, and keying their subjects.

use sqlx::Connection;

use crate::{
    store::{Fence, Result, Store, column, events::sealed::keyed_subject, postgres::locks::lock_lanes},
    subscription::{LaneId, Ordering},
};

/// Brings forward a chunk of the jobs that wait after a refusal, and keeps their schedule. A job that fails after
/// each return waits twice as long the next time, or one that can never succeed would be sent without end. One that
/// could be a probe waits no longer than a probe does.
const BRING_FORWARD: &str = "
    WITH fence AS (SELECT FROM lanes WHERE lane = $1 AND epoch = $2 FOR UPDATE)
    UPDATE delivery_retries SET not_before = NULL, returns = returns + 1, scheduled_at = greatest(scheduled_at, due),
        due = CASE WHEN due IS NOT NULL
                   THEN least(due, greatest(now(), not_before + make_interval(
            secs => least(2 ^ least(returns, 20) - 1, CASE WHEN NOT was_answered THEN 50 END)))) END
    WHERE ctid = ANY (array(
        SELECT ctid FROM delivery_retries WHERE lane = $1 AND not_before IS NOT NULL AND EXISTS (TABLE fence)
        ORDER BY was_answered, returns, not_before LIMIT $3))";

const BROUGHT_AT_ONCE: u64 = 5000;

/// Makes a chunk of retries due, parking them as the ordering in `$4` asks, and returns the last. A job that
/// is brought forward gets back the delay of its schedule that it waited for, so the extra attempt is free.
const MAKE_DUE: &str = "
    WITH fence AS (SELECT FROM lanes WHERE lane = $1 AND epoch = $2 FOR UPDATE),
    chunk AS (
        SELECT sequence FROM delivery_retries WHERE lane = $1 AND sequence > $3 AND EXISTS (TABLE fence)
        ORDER BY sequence LIMIT 5000),
    made_due AS (
        UPDATE delivery_retries r SET scheduled_at = NULL,
            spent = CASE WHEN greatest(due, scheduled_at) > now() THEN greatest(spent - 1, 0) ELSE spent END, due = CASE
            WHEN $4 AND (SELECT min(sequence) FROM delivery_retries WHERE lane = $1 AND subject = r.subject) < r.sequence
            THEN NULL ELSE least(r.due, now()) END
        WHERE lane = $1 AND sequence > $3 AND sequence <= (SELECT max(sequence) FROM chunk)),
    finished AS (UPDATE lanes SET done_retry_generation = $5 WHERE lane = $1 AND epoch = $2 AND NOT EXISTS (TABLE chunk))
    SELECT max(sequence) FROM chunk";

const UNKEYED: &str = "
    SELECT sequence, subject FROM delivery_retries WHERE lane = $1 AND NOT is_keyed AND subject IS NOT NULL
    ORDER BY sequence LIMIT 5000";

const KEY_SUBJECTS: &str = "
    UPDATE delivery_retries SET is_keyed = true, subject = ($3::bigint[])[array_position($2, sequence)]
    WHERE ctid = ANY (array(
        SELECT (SELECT ctid FROM delivery_retries WHERE lane = $1 AND sequence = s) FROM unnest($2::bigint[]) s))";

impl Store {
    /// A lane that has an owed job whose subject's hash is not keyed, as an earlier release stored it.
    pub async fn lane_with_unkeyed_subjects(&self) -> Result<Option<LaneId>> {
        let query = sqlx::query_scalar(
            "SELECT lane FROM delivery_retries WHERE NOT is_keyed AND subject IS NOT NULL ORDER BY lane LIMIT 1",
        );
        Ok(query.fetch_optional(&mut *self.connect().await?).await?)
    }

    /// Keys some such hashes, and returns whether there may be more. Until all are keyed the lane must not send, or
    /// new jobs would overtake the owed ones.
    pub async fn key_subjects(&self, lane: LaneId) -> Result<bool> {
        let mut db = self.connect().await?;
        let mut tx = db.begin().await?;
        lock_lanes(&mut tx, &[lane]).await?;
        let rows: Vec<(i64, i64)> = sqlx::query_as(UNKEYED).bind(lane).fetch_all(&mut *tx).await?;

        let update = sqlx::query(KEY_SUBJECTS).bind(lane).bind(column(&rows, |(sequence, _)| *sequence));
        let keyed = column(&rows, |(_, unkeyed)| keyed_subject(self.vault(), *unkeyed));
        update.bind(keyed).execute(&mut *tx).await?;
        tx.commit().await?;
        Ok(!rows.is_empty())
    }

    /// Makes a chunk of a lane's retries due. Returns where to go on, or `None` when `retry_generation` is done.
    pub async fn make_retries_due(
        &self,
        fence: Fence,
        ordering: Ordering,
        retry_generation: i64,
        after: i64,
    ) -> Result<Option<i64>> {
        let query = sqlx::query_scalar(MAKE_DUE).bind(fence.lane).bind(fence.epoch).bind(after);
        let query = query.bind(ordering == Ordering::Subject).bind(retry_generation);
        Ok(query.fetch_one(&mut *self.connect().await?).await?)
    }

    /// For a lane whose receiver is back. Returns whether there may be more to do.
    pub async fn bring_retries_forward(&self, fence: Fence) -> Result<bool> {
        let query = sqlx::query(BRING_FORWARD).bind(fence.lane).bind(fence.epoch);
        Ok(self.execute(query.bind(BROUGHT_AT_ONCE as i64)).await? == BROUGHT_AT_ONCE)
    }
}

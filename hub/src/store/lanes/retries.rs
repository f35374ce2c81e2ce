//! Making a lane's owed jobs due before their time.

use crate::{
    store::{Fence, Result, Store},
    subscription::Ordering,
};

/// Brings forward a chunk of the jobs that wait after a refusal, and keeps their schedule. A job that fails after
/// each return waits twice as long the next time, or one that can never succeed would be sent without end.
const BRING_FORWARD: &str = "
    WITH fence AS (SELECT FROM lanes WHERE lane = $1 AND epoch = $2 FOR UPDATE)
    UPDATE delivery_retries SET not_before = NULL, returns = returns + 1, scheduled_at = greatest(scheduled_at, due),
        due = CASE WHEN due IS NOT NULL
                   THEN least(due, greatest(now(), not_before + make_interval(secs => 2 ^ least(returns, 20) - 1))) END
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

impl Store {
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

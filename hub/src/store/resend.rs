//! Retrying one delivery by hand.

use sqlx::Connection;

use super::{Result, Store, Watermark, jobs::with_events, locks::lock_lanes};
use crate::subscription::Subscription;

/// A job that waits for a retry becomes due, and the extra attempt costs no step of its schedule. A settled
/// job gets a new retry with its whole schedule spent, which allows one attempt. A job that is parked, or
/// that was never attempted, is left as it is. A failed job's retry answers for the event's other failures too.
const MAKE_DUE: &str = "
    WITH forgiven AS (DELETE FROM delivery_failures WHERE lane = $1 AND NOT expired AND sequence = $2 RETURNING 1),
    superseded AS (
        UPDATE delivery_failures SET is_outstanding = false
        WHERE lane = $1 AND NOT expired AND EXISTS (TABLE forgiven) AND sequence = ANY (array(
            SELECT sequence FROM delivery_jobs
            WHERE lane = $1 AND event_at = $3 AND event_key = $4 AND week >= week_of($3) AND sequence <> $2)))
    INSERT INTO delivery_retries AS r (lane, sequence, event_at, event_key, week, size, subject, due, spent, tried)
    SELECT $1, $2, $3, $4, $5, $6, $7, now(), 1000000, true
    WHERE EXISTS (SELECT FROM unnest('{0,1,2,3}'::smallint[]) o, LATERAL (
        SELECT FROM delivery_attempts WHERE lane = $1 AND outcome = o AND sequence = $2 AND week = $5 OFFSET 0) a)
    ON CONFLICT (lane, sequence) DO UPDATE SET due = now(), spent = greatest(r.spent - 1, 0) WHERE r.due > now()";

const RELOAD: &str = "
    UPDATE lane_tails SET generation = generation + 1, ready = true WHERE lane = $1 RETURNING lane, tail, generation";

impl Store {
    /// Returns the watermark to announce, or `None` if the job or its event is gone.
    pub async fn resend(&self, subscription: &Subscription, sequence: i64) -> Result<Option<Watermark>> {
        let Some(row) = self.job_at(subscription.lane, sequence).await? else { return Ok(None) };
        let (lane, mut db) = (subscription.lane, self.connect().await?);
        let job = with_events(&mut db, &subscription.tenant, &[row]).await?.pop();
        let Some(job) = job.filter(|job| job.event.is_some()) else { return Ok(None) };

        let mut tx = db.begin().await?;
        // The lane's owner takes this lock to record outcomes, so the two cannot interleave.
        lock_lanes(&mut tx, &[lane]).await?;
        let query = sqlx::query(MAKE_DUE).bind(lane).bind(sequence).bind(row.event_at).bind(row.event_key);
        query.bind(row.week).bind(row.size).bind(job.subject()).execute(&mut *tx).await?;
        let watermark = sqlx::query_as(RELOAD).bind(lane).fetch_optional(&mut *tx).await?;
        tx.commit().await?;
        Ok(watermark)
    }
}

//! Retrying one delivery by hand.

use sqlx::Connection;

use super::{
    Result, Store,
    jobs::{JobRow, LOG_JOBS, with_events},
    notify::Watermark,
};
use crate::subscription::Subscription;

/// A job that is owed falls due and gets back the retry that it waited for, unless it waits behind another.
/// One that was settled is owed again, with its schedule spent, so it gets one attempt. One that has not
/// been read yet is left as it is.
const MAKE_DUE: &str = "
    WITH forgiven AS (DELETE FROM delivery_failures WHERE lane = $1 AND NOT expired AND sequence = $2)
    INSERT INTO delivery_retries AS r (lane, sequence, event_at, event_key, week, size, subject, due, spent, tried)
    SELECT $1, $2, $3, $4, $5, $6, $7, now(), 1000000, true
    WHERE EXISTS (SELECT FROM delivery_attempts
                  WHERE lane = $1 AND outcome = ANY ('{0,1,2,3}') AND sequence = $2 AND week = $5)
    ON CONFLICT (lane, sequence) DO UPDATE SET due = now(), spent = greatest(r.spent - 1, 0) WHERE r.due > now()";

impl Store {
    /// Returns what tells the lane to look, or `None` if the job or its event is gone.
    pub async fn resend(&self, subscription: &Subscription, sequence: i64) -> Result<Option<Watermark>> {
        let (lane, mut db) = (subscription.lane, self.connect().await?);
        let refs: Vec<JobRow> =
            sqlx::query_as(LOG_JOBS).bind(lane).bind(sequence - 1).bind(sequence).fetch_all(&mut *db).await?;
        let job = with_events(&mut db, &subscription.tenant, &refs).await?.pop();
        let Some(job) = job.filter(|job| job.event.is_some()) else { return Ok(None) };

        let mut tx = db.begin().await?;
        let reload = "UPDATE lane_tails SET signal = signal + 1, ready = true WHERE lane = $1 RETURNING lane, tail, signal";
        let watermark = sqlx::query_as(reload).bind(lane).fetch_optional(&mut *tx).await?;
        // The lane's own writes take this lock too.
        sqlx::query("SELECT FROM lanes WHERE lane = $1 FOR UPDATE").bind(lane).execute(&mut *tx).await?;
        let JobRow { week, event_at, event_key, size, .. } = job.row;
        let query = sqlx::query(MAKE_DUE).bind(lane).bind(sequence).bind(event_at).bind(event_key);
        query.bind(week).bind(size).bind(job.subject()).execute(&mut *tx).await?;
        tx.commit().await?;
        Ok(watermark)
    }
}

//! Changing the rows of the jobs that a lane owes.

use std::collections::BTreeSet;

use sqlx::PgConnection;

use crate::{
    store::{Bulk, Fence, Result, Store, Write, postgres::text::Charset},
    subscription::{LaneId, Ordering},
};

/// Ends a statement that [`Bulk`] begins with the row sets `settled` and `owed`.
const CHANGE_RETRIES: &str = ",
    deleted AS (DELETE FROM delivery_retries r USING settled s WHERE r.lane = s.lane AND r.sequence = s.sequence)
    INSERT INTO delivery_retries (lane, sequence, event_at, event_key, week, size, subject, spent, tried, hold, due)
    SELECT lane, sequence, event_at, event_key, week, size, subject, spent, tried, hold, now() + make_interval(secs => delay)
    FROM owed
    ON CONFLICT (lane, sequence) DO UPDATE SET due = excluded.due, spent = excluded.spent, tried = excluded.tried,
        hold = excluded.hold";

/// Restores the invariant that a subject's first owed job is never parked.
const RELEASE_PARKED: &str = "
    UPDATE delivery_retries SET due = now() WHERE ctid = ANY (array(
        SELECT head.ctid FROM unnest($1::bigint[], $2::bigint[]) s (lane, subject),
        LATERAL (SELECT ctid, due FROM delivery_retries WHERE lane = s.lane AND subject = s.subject
                 ORDER BY sequence LIMIT 1) head
        WHERE head.due IS NULL))";

/// Makes a chunk of retries due, parking them as the ordering in `$4` asks, and returns the last. A job that
/// is brought forward gets back the delay of its schedule that it waited for, so the extra attempt is free.
const MAKE_DUE: &str = "
    WITH fence AS (SELECT FROM lanes WHERE lane = $1 AND epoch = $2 FOR UPDATE),
    chunk AS (
        SELECT sequence FROM delivery_retries WHERE lane = $1 AND sequence > $3 AND EXISTS (TABLE fence)
        ORDER BY sequence LIMIT 5000),
    made_due AS (
        UPDATE delivery_retries r SET spent = CASE WHEN due > now() THEN greatest(spent - 1, 0) ELSE spent END, due = CASE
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
}

pub(in crate::store) async fn change_retries(
    tx: &mut PgConnection,
    charset: Charset,
    writes: &[&Write],
) -> Result<()> {
    let mut settled = Vec::new();
    let mut owed = Vec::new();
    let mut subjects = BTreeSet::new();
    for write in writes {
        let lane = write.fence.lane;
        for (sequence, (subject, retry)) in &write.progress.retries {
            subjects.extend(subject.map(|subject| (lane, subject)));
            match retry {
                Some(retry) => owed.push((lane, *subject, retry)),
                None => settled.push((lane, *sequence)),
            }
        }
    }
    if settled.is_empty() && owed.is_empty() {
        return Ok(());
    }
    Bulk::with("settled", &settled)
        .column("lane", |(lane, _)| *lane)
        .column("sequence", |(_, sequence)| *sequence)
        .and("owed", &owed)
        .column("lane", |(lane, ..)| *lane)
        .column("sequence", |(.., retry)| retry.job.sequence)
        .column("event_at", |(.., retry)| retry.job.event_at)
        .column("event_key", |(.., retry)| retry.job.event_key)
        .column("week", |(.., retry)| retry.job.week)
        .column("size", |(.., retry)| retry.job.size)
        .column("subject", |(_, subject, _)| *subject)
        .column("spent", |(.., retry)| retry.spent as i32)
        .column("tried", |(.., retry)| retry.tried)
        .column("hold", |(.., retry)| retry.hold.as_deref().map(|text| charset.fit(text)))
        .column("delay", |(.., retry)| retry.delay.map(|delay| delay.as_secs_f64()))
        .execute(CHANGE_RETRIES, tx)
        .await?;
    release_parked(tx, subjects.into_iter().collect()).await
}

/// Call it for each lane and subject whose retry rows have changed.
pub(in crate::store) async fn release_parked(
    tx: &mut PgConnection,
    subjects: Vec<(LaneId, i64)>,
) -> Result<()> {
    let (lanes, subjects): (Vec<LaneId>, Vec<i64>) = subjects.into_iter().unzip();
    sqlx::query(RELEASE_PARKED).bind(lanes).bind(subjects).execute(tx).await?;
    Ok(())
}

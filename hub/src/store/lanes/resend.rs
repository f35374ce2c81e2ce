//! Retrying one delivery by hand.

use sqlx::{Connection, PgConnection};

use super::jobs::with_events;
use crate::{
    store::{
        Entry, JobRow, Result, Store, Watermark,
        accounts::usage::count_jobs,
        history::{
            failures::end_outstanding,
            status::{DeliveryStatus, JobId},
        },
        postgres::locks::lock_lanes,
    },
    subscription::{LaneId, Subscription},
};

/// A job that waits for a retry becomes due, and the extra attempt costs no step of its schedule. A settled
/// job gets a new retry with its whole schedule spent, which allows one attempt. A parked job stays parked.
const MAKE_DUE: &str = "
    INSERT INTO delivery_retries AS r (
        lane, sequence, event_at, event_key, week, size, subject, was_delivered, replayed_at, major, due, spent, tried)
    VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, now(), 1000000, true)
    ON CONFLICT (lane, sequence) DO UPDATE SET due = now(), scheduled_at = NULL, spent = greatest(r.spent - 1, 0)
    WHERE r.due IS NOT NULL AND greatest(r.due, r.scheduled_at) > now()";

const RELOAD: &str = "
    UPDATE lane_tails SET generation = generation + 1, ready = true WHERE lane = $1 RETURNING lane, tail, generation";

impl Store {
    /// Returns the watermark to announce, or `None` if the job or its event is gone.
    pub async fn resend(
        &self,
        actor: &str,
        subscription: &Subscription,
        sequence: i64,
    ) -> Result<Option<Watermark>> {
        let lane = subscription.lane;
        let Some(row) = self.job_at(lane, sequence).await? else { return Ok(None) };
        let mut db = self.connect().await?;
        let job = with_events(&mut db, self, &subscription.tenant, &[row]).await?.pop();
        let Some(job) = job.filter(|job| job.event.is_some()) else { return Ok(None) };

        let mut tx = db.begin().await?;
        // The lane's owner takes this lock to record outcomes, so the two cannot interleave.
        lock_lanes(&mut tx, &[lane]).await?;
        let status = status_of(&mut tx, lane, sequence).await?;
        match status {
            DeliveryStatus::Expired | DeliveryStatus::Cancelled => return Ok(None),
            DeliveryStatus::Failed | DeliveryStatus::Skipped => {
                count_jobs(&mut tx, lane, status.as_str(), -1).await?;
                reopen(&mut tx, lane, &row).await?;
            }
            DeliveryStatus::Pending | DeliveryStatus::Retrying | DeliveryStatus::Delivered => {}
        }
        if status != DeliveryStatus::Pending {
            let query =
                sqlx::query(MAKE_DUE).bind(lane).bind(sequence).bind(row.event_at).bind(row.event_key);
            let query = query.bind(row.week).bind(row.size).bind(job.subject);
            let query = query.bind(status == DeliveryStatus::Delivered);
            query.bind(row.replayed_at).bind(row.major).execute(&mut *tx).await?;
        }

        let entry = Entry::new(actor, "delivery.retried", subscription.id).shown_to(&subscription.tenant);
        entry.with_values(&serde_json::json!({"sequence": sequence})).write(&mut tx).await?;
        let watermark = sqlx::query_as(RELOAD).bind(lane).fetch_optional(&mut *tx).await?;
        tx.commit().await?;
        Ok(watermark)
    }
}

async fn status_of(tx: &mut PgConnection, lane: LaneId, sequence: i64) -> Result<DeliveryStatus> {
    let query = sqlx::query_scalar("SELECT status FROM job_status($1, $2)").bind(lane).bind(sequence);
    let status: String = query.fetch_one(tx).await?;
    status.parse().map_err(crate::store::Error::Corrupt)
}

/// Takes back the job's failure. Its retry answers for the event's other failures too.
async fn reopen(tx: &mut PgConnection, lane: LaneId, job: &JobRow) -> Result<()> {
    let delete =
        sqlx::query("DELETE FROM delivery_failures WHERE lane = $1 AND NOT expired AND sequence = $2");
    delete.bind(lane).bind(job.sequence).execute(&mut *tx).await?;

    let find = sqlx::query_as("SELECT $1 AS lane, sequence FROM jobs_of_event($1, $2, $3)");
    let others: Vec<JobId> =
        find.bind(lane).bind(job.event_at).bind(job.event_key).fetch_all(&mut *tx).await?;
    end_outstanding(tx, &others).await
}

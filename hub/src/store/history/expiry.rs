//! Ends the jobs whose events are going, by an erasure or by retention, and those that a pull finds too old.

use sqlx::{Connection, PgConnection};

use super::{
    failures::{add_expired, end_outstanding},
    status::{DeliveryStatus, JobId},
};
use crate::{
    store::{Result, Store, column, postgres::locks::lock_lanes},
    subscription::LaneId,
};

#[derive(Default)]
pub(in crate::store) struct Expired {
    pub jobs: u64,
    /// The lanes whose owners may have one of the events in memory.
    pub lanes: Vec<LaneId>,
}

/// A job that the hub may still send, or that `recover` would.
#[derive(sqlx::FromRow)]
struct Unfinished {
    #[sqlx(flatten)]
    id: JobId,
    #[sqlx(try_from = "String")]
    status: DeliveryStatus,
}

/// A deleted subscription's jobs are left to pruning.
const UNFINISHED: &str = "
    SELECT lane, sequence, status FROM unnest($1::bigint[], $2::bigint[]) j (lane, sequence), job_status(j.lane, j.sequence)
    WHERE CASE status
        WHEN 'failed' THEN (SELECT is_outstanding FROM delivery_failures WHERE lane = j.lane AND NOT expired AND sequence = j.sequence)
        WHEN 'delivered' THEN (SELECT true FROM delivery_retries WHERE lane = j.lane AND sequence = j.sequence)
        ELSE status IN ('pending', 'retrying') END
      AND (SELECT true FROM lanes WHERE lane = j.lane)";

const EXPLAIN: &str = "
    INSERT INTO delivery_attempts (lane, sequence, week, at, duration_ms, outcome, error)
    SELECT lane, sequence, lane_week(lane, sequence), now(), 0, 4, $3 FROM unnest($1::bigint[], $2::bigint[]) j (lane, sequence)";

const DELETE_RETRIES: &str = "
    DELETE FROM delivery_retries WHERE ctid = ANY (array(
        SELECT (SELECT ctid FROM delivery_retries WHERE lane = j.lane AND sequence = j.sequence)
        FROM unnest($1::bigint[], $2::bigint[]) j (lane, sequence)))
    RETURNING lane, subject";

/// Raising the epoch drops the writes of an owner that has such a job in memory, and with them its response.
const FENCE: &str = "UPDATE lanes SET epoch = epoch + 1, wake_at = now() WHERE lane = ANY ($1)";

/// Those of the jobs that are not settled expire, with an attempt that gives the `reason` if there is one. The
/// others keep their status, and nothing more is sent for them.
pub(in crate::store) async fn expire(
    tx: &mut PgConnection,
    jobs: &[JobId],
    reason: Option<&str>,
) -> Result<Expired> {
    // Most jobs are finished, and their lanes need not be held up.
    let jobs = column(&unfinished(tx, jobs).await?, |job| job.id);
    if jobs.is_empty() {
        return Ok(Expired::default());
    }
    lock_lanes(tx, &lanes_of(&jobs)).await?;
    let jobs = unfinished(tx, &jobs).await?;
    let with = |is_wanted: fn(DeliveryStatus) -> bool| {
        Vec::from_iter(jobs.iter().filter(|job| is_wanted(job.status)).map(|job| job.id))
    };

    end_outstanding(tx, &with(|status| status == DeliveryStatus::Failed)).await?;

    let open = with(|status| !status.is_settled());
    record_expired(tx, &open, reason).await?;

    let to_be_sent = with(|status| status != DeliveryStatus::Failed);
    delete_retries(tx, &to_be_sent).await?;
    let lanes = lanes_of(&to_be_sent);
    sqlx::query(FENCE).bind(&lanes).execute(tx).await?;
    Ok(Expired { jobs: open.len() as u64, lanes })
}

impl Store {
    pub async fn expire_in_lane(&self, lane: LaneId, sequences: &[i64], reason: &str) -> Result<()> {
        let mut db = self.connect().await?;
        let mut tx = db.begin().await?;
        expire(&mut tx, &column(sequences, |&sequence| JobId { lane, sequence }), Some(reason)).await?;
        Ok(tx.commit().await?)
    }
}

async fn unfinished(tx: &mut PgConnection, jobs: &[JobId]) -> Result<Vec<Unfinished>> {
    let query = sqlx::query_as(UNFINISHED).bind(column(jobs, |job| job.lane));
    Ok(query.bind(column(jobs, |job| job.sequence)).fetch_all(tx).await?)
}

fn lanes_of(jobs: &[JobId]) -> Vec<LaneId> {
    let mut lanes = column(jobs, |job| job.lane);
    lanes.sort_unstable();
    lanes.dedup();
    lanes
}

async fn record_expired(tx: &mut PgConnection, jobs: &[JobId], reason: Option<&str>) -> Result<()> {
    if let Some(reason) = reason {
        let explain = sqlx::query(EXPLAIN).bind(column(jobs, |job| job.lane));
        explain.bind(column(jobs, |job| job.sequence)).bind(reason).execute(&mut *tx).await?;
    }

    add_expired(tx, jobs).await
}

async fn delete_retries(tx: &mut PgConnection, jobs: &[JobId]) -> Result<()> {
    let delete = sqlx::query_as(DELETE_RETRIES).bind(column(jobs, |job| job.lane));
    let deleted: Vec<(LaneId, Option<i64>)> =
        delete.bind(column(jobs, |job| job.sequence)).fetch_all(&mut *tx).await?;

    let (lanes, subjects): (Vec<_>, Vec<_>) = deleted.into_iter().unzip();
    sqlx::query("SELECT release_parked($1, $2)").bind(lanes).bind(subjects).execute(tx).await?;
    Ok(())
}

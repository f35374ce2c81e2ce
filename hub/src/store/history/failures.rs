//! The jobs that failed or expired. Call these with the jobs' lanes locked.
//!
//! A failure is *outstanding* while `recover` would send its event again. So an event has one such failure at
//! most, and none while it has another job that is not settled.

use std::collections::HashMap;

use sqlx::PgConnection;

use super::status::JobId;
use crate::{
    store::{JobRow, Result, column},
    subscription::LaneId,
};

#[derive(Clone, Copy)]
pub(in crate::store) struct Failure {
    pub job: JobId,
    pub expired: bool,
}

/// A job that was delivered stays so, also if a retry by hand fails.
const ADD: &str = "
    WITH added AS (
        INSERT INTO delivery_failures (lane, sequence, expired)
        SELECT * FROM unnest($1::bigint[], $2::bigint[], $3::bool[]) j (lane, sequence, expired)
        WHERE (SELECT was_delivered FROM delivery_retries WHERE lane = j.lane AND sequence = j.sequence) IS NOT TRUE
        ON CONFLICT DO NOTHING RETURNING lane, expired),
    totals AS (SELECT lane, count(*) AS jobs, count(*) FILTER (WHERE expired) AS expired FROM added GROUP BY lane),
    untold AS (
        UPDATE lanes l SET untold_failures = untold_failures + t.jobs - t.expired, untold_expiries = untold_expiries + t.expired
        FROM totals t WHERE l.lane = t.lane AND l.lane = ANY ($1))
    SELECT lane, jobs FROM totals";

/// Those of these failed jobs for whose event another job answers: one that is not settled, a latest one that has
/// not failed, or a later one that is outstanding. Only a replay gives an event two jobs in a lane.
const SUPERSEDED: &str = "
    SELECT lane, sequence FROM unnest($1::bigint[], $2::bigint[], $3::timestamptz[], $4::uuid[]) f (lane, sequence, at, key)
    WHERE CASE WHEN (SELECT true FROM replays WHERE lane = f.lane LIMIT 1) THEN (
        SELECT bool_or(status IN ('pending', 'retrying'))
            OR (array_agg(status ORDER BY job.sequence DESC))[1] <> 'failed'
            OR bool_or(job.sequence > f.sequence AND (
                SELECT is_outstanding FROM delivery_failures WHERE lane = f.lane AND NOT expired AND sequence = job.sequence))
        FROM jobs_of_event(f.lane, f.at, f.key) job, job_status(f.lane, job.sequence)) END";

const END_OUTSTANDING: &str = "
    UPDATE delivery_failures SET is_outstanding = false WHERE ctid = ANY (array(
        SELECT (SELECT ctid FROM delivery_failures
                WHERE lane = j.lane AND NOT expired AND sequence = j.sequence AND is_outstanding)
        FROM unnest($1::bigint[], $2::bigint[]) j (lane, sequence)))";

/// Call it while the jobs still have any retry rows. Returns how many failures each lane has gained.
pub(in crate::store) async fn add_failures(
    tx: &mut PgConnection,
    failures: &[Failure],
) -> Result<HashMap<LaneId, i64>> {
    if failures.is_empty() {
        return Ok(HashMap::new());
    }
    let added: Vec<(LaneId, i64)> = sqlx::query_as(ADD)
        .bind(column(failures, |failure| failure.job.lane))
        .bind(column(failures, |failure| failure.job.sequence))
        .bind(column(failures, |failure| failure.expired))
        .fetch_all(tx)
        .await?;
    Ok(added.into_iter().collect())
}

/// Call it for jobs that have just failed, once their retry rows are gone.
pub(in crate::store) async fn end_superseded(
    tx: &mut PgConnection,
    failed: &[(LaneId, JobRow)],
) -> Result<()> {
    if failed.is_empty() {
        return Ok(());
    }
    let superseded: Vec<JobId> = sqlx::query_as(SUPERSEDED)
        .bind(column(failed, |(lane, _)| *lane))
        .bind(column(failed, |(_, job)| job.sequence))
        .bind(column(failed, |(_, job)| job.event_at))
        .bind(column(failed, |(_, job)| job.event_key))
        .fetch_all(&mut *tx)
        .await?;
    end_outstanding(tx, &superseded).await
}

/// These jobs' failures are no longer outstanding. A job that has none is passed over.
pub(in crate::store) async fn end_outstanding(tx: &mut PgConnection, jobs: &[JobId]) -> Result<()> {
    if !jobs.is_empty() {
        let query = sqlx::query(END_OUTSTANDING).bind(column(jobs, |job| job.lane));
        query.bind(column(jobs, |job| job.sequence)).execute(tx).await?;
    }
    Ok(())
}

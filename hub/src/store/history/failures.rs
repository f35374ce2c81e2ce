//! The jobs that failed or expired. Call these with the jobs' lanes locked.
//!
//! A failure is *outstanding* while `recover` would send its event again. So an event has one such failure at
//! most, and none while it has another job that is not settled.

use sqlx::PgConnection;

use super::status::JobId;
use crate::store::{Result, column};

/// Notes that these jobs have expired, and counts them. Call it while they still have any retry rows.
pub(in crate::store) async fn add_expired(tx: &mut PgConnection, jobs: &[JobId]) -> Result<()> {
    sqlx::query("SELECT add_failures($1, $2, $3)")
        .bind(column(jobs, |job| job.lane))
        .bind(column(jobs, |job| job.sequence))
        .bind(column(jobs, |_| true))
        .execute(tx)
        .await?;
    Ok(())
}

/// These jobs' failures are no longer outstanding. A job that has none is passed over.
pub(in crate::store) async fn end_outstanding(tx: &mut PgConnection, jobs: &[JobId]) -> Result<()> {
    if !jobs.is_empty() {
        let query = sqlx::query("SELECT end_outstanding($1, $2)").bind(column(jobs, |job| job.lane));
        query.bind(column(jobs, |job| job.sequence)).execute(tx).await?;
    }
    Ok(())
}

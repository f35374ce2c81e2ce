//! The leases that let one replica at a time poll a manifest's URL.

use std::time::Duration;

use uuid::Uuid;

use crate::{
    manifest::Verdict,
    store::{Result, Store},
};

/// How long after the last poll the next is due.
pub struct Due {
    pub after_success: Duration,
    pub after_failure: Duration,
}

impl Store {
    /// True if the poll is due and no other replica holds its lease.
    pub async fn lease_poll(&self, poll: &str, holder: Uuid, lease: Duration, due: Due) -> Result<bool> {
        let query = sqlx::query(
            "INSERT INTO manifest_leases AS l (poll, holder, expires_at)
             SELECT $1, $2, now() + make_interval(secs => $3) WHERE NOT EXISTS (
                 SELECT FROM manifest_attempts WHERE poll = $1 AND pushed = ''
                 AND at > now() - make_interval(secs => CASE outcome WHEN 'accepted' THEN $4 ELSE $5 END))
             ON CONFLICT (poll) DO UPDATE SET holder = excluded.holder, expires_at = excluded.expires_at
             WHERE l.expires_at < now()",
        );
        let query = query.bind(poll).bind(holder).bind(lease.as_secs_f64());
        let query = query.bind(due.after_success.as_secs_f64()).bind(due.after_failure.as_secs_f64());
        Ok(self.execute(query).await? > 0)
    }

    /// False if the lease has gone to another.
    pub async fn renew_poll(&self, poll: &str, holder: Uuid, lease: Duration) -> Result<bool> {
        let query = sqlx::query(
            "UPDATE manifest_leases SET expires_at = now() + make_interval(secs => $3) WHERE poll = $1 AND holder = $2",
        );
        let query = query.bind(poll).bind(holder).bind(lease.as_secs_f64());
        Ok(self.execute(query).await? > 0)
    }

    /// Records the verdict and ends the lease. The lease's row stays, so that a replica which began to ask
    /// before this commit, and so missed the verdict, still finds the lease unexpired.
    pub async fn finish_poll(&self, poll: &str, holder: Uuid, url: &str, verdict: &Verdict) -> Result<()> {
        let query = sqlx::query(
            "WITH held AS (
                 UPDATE manifest_leases SET expires_at = clock_timestamp() + interval '50 ms'
                 WHERE poll = $1 AND holder = $2 RETURNING poll)
             INSERT INTO manifest_attempts (poll, pushed, url, at, outcome, findings)
             SELECT poll, '', $3, now(), $4, $5 FROM held
             ON CONFLICT (poll, pushed) DO UPDATE SET at = excluded.at, outcome = excluded.outcome, findings = excluded.findings",
        );
        let query = query.bind(poll).bind(holder).bind(url).bind(verdict.outcome);
        self.execute(query.bind(sqlx::types::Json(&verdict.findings))).await.map(drop)
    }

    pub async fn source_of_poll(&self, poll: &str) -> Result<Option<String>> {
        let query = sqlx::query_scalar("SELECT source FROM manifests WHERE poll = $1");
        Ok(query.bind(poll).fetch_optional(&mut *self.connect().await?).await?)
    }
}

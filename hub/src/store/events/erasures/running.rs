//! An erasure, as each of its steps reads it.

use chrono::{DateTime, Utc};
use sqlx::PgConnection;
use uuid::Uuid;

use crate::{store::Result, subscription::LaneId, tenant::TenantId};

/// An erasure that has not finished.
#[derive(sqlx::FromRow)]
pub struct Running {
    pub tenant: String,
    /// It is read from here only if an earlier release stored the erasure.
    pub subject: Option<String>,
    pub sealed_subject: Option<Vec<u8>>,
    pub event_key: Option<Uuid>,
    pub erased: i64,
    pub requested_at: DateTime<Utc>,
    pub events_at: DateTime<Utc>,
    pub unowned_key: Option<Uuid>,
    /// Records that name no tenant are this tenant's.
    #[sqlx(skip)]
    pub is_fallback: bool,
    /// Lanes that may have an erased event in memory.
    #[sqlx(skip)]
    pub to_reload: Vec<LaneId>,
}

impl Running {
    pub fn is_of_whole_tenant(&self) -> bool {
        self.subject.is_none() && self.event_key.is_none()
    }

    /// What the tenant's records have as their `owner`.
    pub fn owners(&self) -> Vec<&str> {
        [&*self.tenant].into_iter().chain(self.is_fallback.then_some("")).collect()
    }
}

/// The tenant's lanes, with those that were deleted and may still have jobs.
pub async fn lanes_with_history(tx: &mut PgConnection, tenant: &TenantId) -> Result<Vec<LaneId>> {
    let query = sqlx::query_scalar(
        "SELECT lane FROM subscriptions WHERE tenant = $1 AND status <> 'deleted' UNION ALL
         SELECT lane FROM subscriptions s WHERE tenant = $1 AND status = 'deleted' AND CASE
            WHEN last_tail IS NULL THEN revision > (SELECT revision FROM pruned_subscriptions)
            ELSE (SELECT true FROM lane_weeks WHERE lane = s.lane LIMIT 1) END",
    );
    Ok(query.bind(tenant.as_str()).fetch_all(tx).await?)
}

/// An erasure and retention change the same rows, so for one tenant they take turns.
pub async fn lock_erasing(tx: &mut PgConnection, tenant: &str) -> Result<()> {
    let lock = sqlx::query("SELECT pg_advisory_xact_lock(hashtext('streaming-hub erasing'), hashtext($1))");
    lock.bind(tenant).execute(tx).await?;
    Ok(())
}

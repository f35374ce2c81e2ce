//! An erasure, as each of its steps reads it.

use chrono::{DateTime, Utc};
use sqlx::PgConnection;
use uuid::Uuid;

use crate::{store::Result, subscription::LaneId};

/// An erasure that has not finished.
#[derive(sqlx::FromRow)]
pub struct Running {
    pub tenant: String,
    pub subject: Option<String>,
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

    /// The tenant's lanes, with those that were deleted and may still have rows.
    pub async fn lanes(&self, tx: &mut PgConnection) -> Result<Vec<LaneId>> {
        let query = sqlx::query_scalar(
            "SELECT lane FROM subscriptions WHERE tenant = $1 AND status <> 'deleted' UNION ALL
             SELECT lane FROM subscriptions WHERE tenant = $1 AND status = 'deleted'
               AND revision > (SELECT revision FROM pruned_subscriptions)",
        );
        Ok(query.bind(&self.tenant).fetch_all(tx).await?)
    }
}

//! Reading subscriptions. `write.rs` creates, changes and deletes them.

mod load;
mod row;
mod trace;
mod write;

pub use load::{Asked, LaneRow};
use uuid::Uuid;
pub use write::Refusal;
pub(in crate::store) use write::{delete_subscriptions, next_revision};

use self::row::{Row, select};
use crate::{
    store::{Result, Store},
    subscription::{LaneId, Subscription},
    tenant::{TenantId, vault::Vault},
};

impl Store {
    pub async fn subscription(
        &self,
        vault: &Vault,
        tenant: &TenantId,
        id: Uuid,
    ) -> Result<Option<Subscription>> {
        let query =
            sqlx::query_as(select!("subscriptions WHERE id = $2 AND tenant = $1 AND status <> 'deleted'"));
        let row: Option<Row> =
            query.bind(tenant.as_str()).bind(id).fetch_optional(&mut *self.connect().await?).await?;
        row.map(|row| row.open(vault)).transpose()
    }

    /// Newest first, beginning after the subscription `after`.
    pub async fn subscriptions(
        &self,
        vault: &Vault,
        tenant: &TenantId,
        after: Option<Uuid>,
        limit: i64,
    ) -> Result<Vec<Subscription>> {
        let query = sqlx::query_as(select!(
            "subscriptions WHERE tenant = $1 AND status <> 'deleted'
             AND lane < CASE WHEN $2::uuid IS NULL THEN 9223372036854775807
                 ELSE (SELECT lane FROM subscriptions WHERE id = $2 AND tenant = $1) END
             ORDER BY lane DESC LIMIT $3"
        ));
        let query = query.bind(tenant.as_str()).bind(after).bind(limit);
        let rows: Vec<Row> = query.fetch_all(&mut *self.connect().await?).await?;
        rows.into_iter().map(|row| row.open(vault)).collect()
    }

    /// `None` also if this replica cannot read it. Work on it is then left to one that can.
    pub async fn readable_subscription(&self, vault: &Vault, lane: LaneId) -> Result<Option<Subscription>> {
        let query = sqlx::query_as(select!("subscriptions WHERE lane = $1 AND status <> 'deleted'"));
        let row: Option<Row> = query.bind(lane).fetch_optional(&mut *self.connect().await?).await?;
        Ok(row.and_then(|row| row.open(vault).ok()))
    }
}

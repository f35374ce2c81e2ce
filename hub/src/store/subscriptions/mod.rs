//! Reading subscriptions. `write.rs` creates, changes and deletes them.

mod row;
mod write;

use uuid::Uuid;
pub use write::Refusal;
pub(super) use write::{delete_subscriptions, next_revision};

use self::row::{Row, select};
use super::{Error, Result, Store, Watermark};
use crate::{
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

    /// A lane's subscription and watermark. The watermark is read first, so a change between the two reads
    /// causes one more reload, and is never missed.
    pub async fn subscription_of(
        &self,
        vault: &Vault,
        lane: LaneId,
    ) -> Result<Option<(Subscription, Watermark)>> {
        let mut db = self.connect().await?;
        let watermark = sqlx::query_as("SELECT $1 AS lane, tail, generation FROM tail_of($1)");
        let watermark: Option<Watermark> = watermark.bind(lane).fetch_optional(&mut *db).await?;
        let row = sqlx::query_as(select!("subscriptions WHERE lane = $1 AND status <> 'deleted'"));
        let row: Option<Row> = row.bind(lane).fetch_optional(&mut *db).await?;
        row.zip(watermark).map(|(row, watermark)| Ok((row.open(vault)?, watermark))).transpose()
    }

    /// `None` also if this replica cannot read it. Work on it is then left to one that can.
    pub async fn readable_subscription(&self, vault: &Vault, lane: LaneId) -> Result<Option<Subscription>> {
        match self.subscription_of(vault, lane).await {
            Err(Error::Corrupt(_)) => Ok(None),
            found => Ok(found?.map(|(subscription, _)| subscription)),
        }
    }
}

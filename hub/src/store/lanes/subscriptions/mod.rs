//! Reading subscriptions. `write.rs` creates, changes and deletes them.

mod row;
mod trace;
mod write;

use uuid::Uuid;
pub use write::Refusal;
pub(in crate::store) use write::{delete_subscriptions, next_revision};

use self::row::{Row, select};
use crate::{
    store::{Error, Result, Store, Watermark},
    subscription::{LaneId, Subscription},
    tenant::{TenantId, vault::Vault},
};

/// The generations that last asked a lane to make its retries due, and to close its breaker and end its wait.
#[derive(Clone, Copy, sqlx::FromRow)]
pub struct Asked {
    pub retry_generation: i64,
    pub reset_generation: i64,
}

pub struct LaneSubscription {
    pub subscription: Subscription,
    pub watermark: Watermark,
    pub asked: Asked,
}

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

    /// A lane's subscription, with where the lane stood at the same moment.
    pub async fn subscription_of(&self, vault: &Vault, lane: LaneId) -> Result<Option<LaneSubscription>> {
        #[derive(sqlx::FromRow)]
        struct Found {
            #[sqlx(flatten)]
            row: Row,
            #[sqlx(flatten)]
            watermark: Watermark,
            #[sqlx(flatten)]
            asked: Asked,
        }

        let query = sqlx::query_as(concat!(
            "SELECT s.*, tail, generation, retry_generation, reset_generation FROM tail_of($1), (",
            select!("subscriptions WHERE lane = $1 AND status <> 'deleted'"),
            ") s"
        ));
        let found: Option<Found> = query.bind(lane).fetch_optional(&mut *self.connect().await?).await?;
        let Some(Found { row, watermark, asked }) = found else { return Ok(None) };
        Ok(Some(LaneSubscription { subscription: row.open(vault)?, watermark, asked }))
    }

    /// `None` also if this replica cannot read it. Work on it is then left to one that can.
    pub async fn readable_subscription(&self, vault: &Vault, lane: LaneId) -> Result<Option<Subscription>> {
        match self.subscription_of(vault, lane).await {
            Err(Error::Corrupt(_)) => Ok(None),
            found => Ok(found?.map(|found| found.subscription)),
        }
    }
}

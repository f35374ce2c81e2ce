//! What tenants' AWS external ids are derived from.

use uuid::Uuid;

use super::{Result, Store};

impl Store {
    pub async fn aws_seed(&self) -> Result<Uuid> {
        Ok(sqlx::query_scalar("SELECT seed FROM aws_seed").fetch_one(&mut *self.connect().await?).await?)
    }
}

//! The tenants that Tenant Manager calls active, and the seed of their AWS external ids.

use sqlx::{Connection, Executor};
use uuid::Uuid;

use super::tenants::reload_tenants;
use crate::{
    store::{Result, Store, column},
    tenant::TenantId,
};

/// Adds `$1`, and removes `$2` or, if that is null, all but `$1`.
const REVISE: &str = "
    WITH added AS (INSERT INTO active_tenants SELECT unnest($1::text[]) ON CONFLICT DO NOTHING RETURNING tenant),
    removed AS (
        DELETE FROM active_tenants WHERE tenant IN (
            SELECT tenant FROM active_tenants WHERE $2::text IS NULL OR tenant = $2 EXCEPT SELECT unnest($1::text[]))
        RETURNING tenant)
    SELECT tenant, true AS active FROM added UNION ALL SELECT tenant, false FROM removed";

#[derive(Debug, PartialEq)]
pub enum TenantChange {
    Exactly(Vec<TenantId>),
    Add(TenantId),
    Remove(TenantId),
}

impl Store {
    pub async fn aws_seed(&self) -> Result<Uuid> {
        Ok(sqlx::query_scalar("SELECT seed FROM aws_seed").fetch_one(&mut *self.connect().await?).await?)
    }

    pub async fn active_tenants(&self, limit: i64) -> Result<Vec<String>> {
        let query = sqlx::query_scalar("SELECT tenant FROM active_tenants ORDER BY tenant LIMIT $1");
        Ok(query.bind(limit).fetch_all(&mut *self.connect().await?).await?)
    }

    /// Returns the tenants that changed, each with whether it is now active.
    pub async fn revise_tenants(&self, change: &TenantChange) -> Result<Vec<(String, bool)>> {
        let (added, removed) = match change {
            TenantChange::Exactly(tenants) => (&tenants[..], None),
            TenantChange::Add(tenant) => (std::slice::from_ref(tenant), Some(tenant.as_str())),
            TenantChange::Remove(tenant) => (&[][..], Some(tenant.as_str())),
        };
        let mut db = self.connect().await?;
        let mut tx = db.begin().await?;
        tx.execute("SELECT pg_advisory_xact_lock(hashtext('streaming-hub tenants'))").await?;
        let revise = sqlx::query_as(REVISE).bind(column(added, TenantId::as_str)).bind(removed);
        let changed: Vec<(String, bool)> = revise.fetch_all(&mut *tx).await?;
        reload_tenants(&mut tx, &column(&changed, |(tenant, _)| tenant.as_str())).await?;
        tx.commit().await?;
        Ok(changed)
    }
}

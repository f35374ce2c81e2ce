//! The tenants that Tenant Manager calls active, and the seed of their AWS external ids.

use sqlx::{Connection, Executor};
use uuid::Uuid;

use super::{Result, Store, column, notify::notify};
use crate::tenant::TenantId;

/// Adds `$1`, and removes `$2` or, if that is null, all but `$1`.
const REVISE: &str = "
    WITH added AS (INSERT INTO active_tenants SELECT unnest($1::text[]) ON CONFLICT DO NOTHING RETURNING tenant),
    removed AS (
        DELETE FROM active_tenants WHERE tenant IN (
            SELECT tenant FROM active_tenants WHERE $2::text IS NULL OR tenant = $2 EXCEPT SELECT unnest($1::text[]))
        RETURNING tenant)
    SELECT tenant, true AS active FROM added UNION ALL SELECT tenant, false FROM removed";

/// Makes these tenants' lanes reload. Tails are locked in the order that ingest uses, to avoid a deadlock.
const RELOAD_LANES: &str = "
    WITH locked AS MATERIALIZED (
        SELECT lane FROM lane_tails WHERE lane = ANY (array(
            SELECT lane FROM subscriptions WHERE tenant = ANY ($1::text[]) AND status <> 'deleted'))
        ORDER BY lane FOR UPDATE)
    UPDATE lane_tails SET signal = signal + 1, ready = true WHERE lane = ANY (array(TABLE locked))
    RETURNING lane, tail, signal";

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

    pub async fn is_active_tenant(&self, tenant: &TenantId) -> Result<bool> {
        let query = sqlx::query_scalar("SELECT EXISTS (SELECT FROM active_tenants WHERE tenant = $1)");
        Ok(query.bind(tenant.as_str()).fetch_one(&mut *self.connect().await?).await?)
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
        let reload = sqlx::query_as(RELOAD_LANES).bind(column(&changed, |(tenant, _)| tenant.as_str()));
        let marks = reload.fetch_all(&mut *tx).await?;
        notify(&mut tx, &marks).await?;
        tx.commit().await?;
        Ok(changed)
    }
}

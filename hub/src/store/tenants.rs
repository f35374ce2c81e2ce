//! The tenants that Tenant Manager calls active.

use sqlx::Connection;

use super::{Result, Store, column};
use crate::tenant::TenantId;

/// Adds `$1`, and removes `$2` or, if that is null, all but `$1`. Each tenant that came or went has its
/// lanes look again. Tails are locked in the order that ingest uses.
const REVISE: &str = "
    WITH added AS (INSERT INTO active_tenants SELECT unnest($1::text[]) ON CONFLICT DO NOTHING RETURNING tenant),
    removed AS (
        DELETE FROM active_tenants WHERE tenant IN (
            SELECT tenant FROM active_tenants WHERE $2::text IS NULL OR tenant = $2 EXCEPT SELECT unnest($1::text[]))
        RETURNING tenant),
    changed AS (SELECT tenant, true AS active FROM added UNION ALL SELECT tenant, false FROM removed),
    locked AS MATERIALIZED (
        SELECT lane FROM lane_tails WHERE lane = ANY (array(
            SELECT lane FROM changed JOIN subscriptions USING (tenant) WHERE status <> 'deleted'))
        ORDER BY lane FOR UPDATE),
    signalled AS (UPDATE lane_tails SET signal = signal + 1, ready = true WHERE lane = ANY (array(TABLE locked)))
    TABLE changed";

#[derive(Debug, PartialEq)]
pub enum Revision {
    Exactly(Vec<TenantId>),
    Add(TenantId),
    Remove(TenantId),
}

impl Store {
    pub async fn is_active_tenant(&self, tenant: &TenantId) -> Result<bool> {
        let query = sqlx::query_scalar("SELECT EXISTS (SELECT FROM active_tenants WHERE tenant = $1)");
        Ok(query.bind(tenant.as_str()).fetch_one(&mut *self.connect().await?).await?)
    }

    pub async fn active_tenants(&self, limit: i64) -> Result<Vec<String>> {
        let query = sqlx::query_scalar("SELECT tenant FROM active_tenants ORDER BY tenant LIMIT $1");
        Ok(query.bind(limit).fetch_all(&mut *self.connect().await?).await?)
    }

    /// Returns the tenants that changed, each with whether it is now active.
    pub async fn revise_tenants(&self, revision: &Revision) -> Result<Vec<(String, bool)>> {
        let (added, removed) = match revision {
            Revision::Exactly(tenants) => (&tenants[..], None),
            Revision::Add(tenant) => (std::slice::from_ref(tenant), Some(tenant.as_str())),
            Revision::Remove(tenant) => (&[][..], Some(tenant.as_str())),
        };
        let mut db = self.connect().await?;
        let mut tx = db.begin().await?;
        sqlx::query("SELECT pg_advisory_xact_lock(hashtext('streaming-hub tenants'))")
            .execute(&mut *tx)
            .await?;
        let changed = sqlx::query_as(REVISE)
            .bind(column(added, TenantId::as_str))
            .bind(removed)
            .fetch_all(&mut *tx)
            .await?;
        tx.commit().await?;
        Ok(changed)
    }
}

//! Tenants whose events are stored, and that nobody can read them for.

use crate::{
    store::{Result, Store},
    tenant::TenantId,
};

/// A tenant's events are counted up to this many.
const MOST_EVENTS: i64 = 100_000;

/// The next `$2` tenants after `$1` that have events in this week or the last, found by one step in the index
/// each. Beside each is whether it is served. `$3` is the only tenant, if there is one, and `$4` says that Tenant
/// Manager's list counts.
const WITH_EVENTS: &str = r#"
    WITH RECURSIVE found (tenant) AS (
        SELECT $1::text COLLATE "C"
        UNION ALL SELECT (SELECT tenant FROM event_inbox WHERE tenant > f.tenant AND week >= week_of(hub_now()) - 7
                          AND week <= week_of(hub_now()) ORDER BY tenant LIMIT 1)
        FROM found f WHERE f.tenant IS NOT NULL)
    SELECT tenant, tenant = coalesce($3, tenant)
        AND (NOT $4 OR EXISTS (SELECT FROM active_tenants WHERE tenant = f.tenant OFFSET 0))
        AND (EXISTS (SELECT FROM tenants WHERE tenant = f.tenant OFFSET 0)
             OR EXISTS (SELECT FROM subscription_totals WHERE tenant = f.tenant AND subscriptions > 0 OFFSET 0)
             OR EXISTS (SELECT FROM api_keys WHERE tenant = f.tenant AND revoked_at IS NULL
                        AND coalesce(expires_at > now(), true) OFFSET 0))
    FROM (TABLE found OFFSET 1 LIMIT $2) f WHERE tenant IS NOT NULL"#;

const RECENT_EVENTS: &str = "
    SELECT count(*) FROM (
        SELECT FROM event_inbox WHERE tenant = $1 AND week >= week_of(hub_now()) - 7
          AND received_at > hub_now() - interval '7 days' LIMIT $2) recent";

impl Store {
    /// In order, each with whether it is served.
    pub async fn tenants_with_events(
        &self,
        after: &str,
        limit: i64,
        only_tenant: Option<&TenantId>,
        must_be_listed: bool,
    ) -> Result<Vec<(String, bool)>> {
        let query = sqlx::query_as(WITH_EVENTS).bind(after).bind(limit);
        let query = query.bind(only_tenant.map(TenantId::as_str)).bind(must_be_listed);
        Ok(query.fetch_all(&mut *self.connect().await?).await?)
    }

    pub async fn events_of_last_week(&self, tenant: &str) -> Result<i64> {
        let query = sqlx::query_scalar(RECENT_EVENTS).bind(tenant).bind(MOST_EVENTS);
        Ok(query.fetch_one(&mut *self.connect().await?).await?)
    }
}

//! Which tenants are served, and under what rules. Postgres holds the answer, so every replica has the same.

use std::{sync::Arc, time::Duration};

use moka::future::Cache;

use crate::{
    config::Config,
    store::{self, Store, access::listed_tenants::TenantChange, bounded},
    subscription::Standing,
    tenant::TenantId,
};

/// A change that another replica stored takes at most this long to reach this one's API.
const REMEMBERED_FOR: Duration = Duration::from_secs(1);

pub struct Tenants {
    store: Store,
    /// Without Tenant Manager, tenants are those that have credentials.
    pub has_manager: bool,
    known: Cache<TenantId, Arc<Standing>>,
}

impl Tenants {
    pub fn new(config: &Config, store: Store) -> Self {
        let known = Cache::builder().max_capacity(10_000).time_to_live(REMEMBERED_FOR).build();
        Self { store, has_manager: config.platform.manager.is_some(), known }
    }

    /// Asks Postgres, not the cache.
    pub async fn standing_now(&self, tenant: &TenantId) -> store::Result<Arc<Standing>> {
        self.store.standing(tenant, self.has_manager).await.map(Arc::new)
    }

    pub async fn standing(&self, tenant: &TenantId) -> Result<Arc<Standing>, Arc<store::Error>> {
        if let Some(known) = self.known.get(tenant).await {
            return Ok(known);
        }
        Box::pin(self.known.try_get_with_by_ref(tenant, bounded(self.standing_now(tenant)))).await
    }

    /// Call it after a change, so that this replica acts on it at once.
    pub async fn forget(&self, tenant: &TenantId) {
        self.known.invalidate(tenant).await;
    }

    pub fn forget_all(&self) {
        self.known.invalidate_all();
    }

    pub(super) async fn revise(&self, change: &TenantChange) -> store::Result<()> {
        for (tenant, active) in bounded(self.store.revise_tenants(change)).await? {
            tracing::info!(tenant, active, "a tenant's state changed");
        }
        self.forget_all();
        Ok(())
    }
}

//! Which tenants are served. Postgres holds the answer, so every replica and every lane has the same.

use std::{sync::Arc, time::Duration};

use moka::future::Cache;

use crate::{
    config::Config,
    store::{self, Store, bounded, tenants::TenantChange},
    tenant::TenantId,
};

/// A change that another replica stored takes at most this long to reach this one's API.
const REMEMBERED_FOR: Duration = Duration::from_secs(1);

pub struct Tenants {
    store: Store,
    /// `None` without Tenant Manager: then tenants are those that have credentials.
    known: Option<Cache<TenantId, bool>>,
}

impl Tenants {
    pub fn new(config: &Config, store: Store) -> Self {
        let cache = || Cache::builder().max_capacity(10_000).time_to_live(REMEMBERED_FOR).build();
        Self { store, known: config.platform.manager.is_some().then(cache) }
    }

    /// Asks Postgres, not the cache. A lane calls it only when it is told that the tenant has changed.
    pub async fn is_active_now(&self, tenant: &TenantId) -> store::Result<bool> {
        Ok(self.known.is_none() || self.store.is_active_tenant(tenant).await?)
    }

    pub async fn is_active(&self, tenant: &TenantId) -> Result<bool, Arc<store::Error>> {
        match &self.known {
            Some(known) => {
                Box::pin(known.try_get_with_by_ref(tenant, bounded(self.is_active_now(tenant)))).await
            }
            None => Ok(true),
        }
    }

    pub(super) async fn revise(&self, change: &TenantChange) -> store::Result<()> {
        for (tenant, active) in bounded(self.store.revise_tenants(change)).await? {
            tracing::info!(tenant, active, "a tenant's state changed");
        }
        self.known.iter().for_each(Cache::invalidate_all);
        Ok(())
    }
}

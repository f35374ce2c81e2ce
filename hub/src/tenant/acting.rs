//! For which tenant a task works, so that the pool of connections can serve tenants in turn.
//!
//! This decides only the order of waiting. It gives no right to a tenant's data.

use super::TenantId;

tokio::task_local! {
    static TENANT: TenantId;
}

pub fn acting_for<F: Future>(tenant: TenantId, work: F) -> impl Future<Output = F::Output> {
    TENANT.scope(tenant, work)
}

/// [`TenantId::nobody`] stands for the hub's own work.
pub fn current() -> TenantId {
    TENANT.try_with(TenantId::clone).unwrap_or_else(|_| TenantId::nobody())
}

//! Keeps a deleted tenant from gaining rows.

use sqlx::PgConnection;

use crate::store::{Error, Result};

/// For a write whose request may have begun before the tenant was deleted, and would outlive the deletion.
pub(in crate::store) async fn require_not_deleted(tx: &mut PgConnection, tenant: &str) -> Result<()> {
    let query = sqlx::query("SELECT FROM tenants WHERE tenant = $1 AND status IN ('deleting', 'deleted')");
    query.bind(tenant).fetch_optional(tx).await?.map_or(Ok(()), |_| Err(Error::TenantDeleted))
}

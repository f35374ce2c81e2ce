//! The operator's rules as they were when a body was sent.

use super::parse_rules;
use crate::{
    store::{Result, Store},
    subscription::Rules,
    tenant::TenantId,
};

/// The first document that outlasted the revision `$2`, for the tenant `$1` and for the defaults.
const RULES_AT: &str = "
    SELECT coalesce(
        (SELECT document FROM past_rules WHERE tenant = owner AND until_revision > $2 ORDER BY until_revision LIMIT 1),
        (SELECT document FROM tenants WHERE tenant = owner), '{}')
    FROM unnest(ARRAY[$1, '']) WITH ORDINALITY o (owner, place) ORDER BY place";

impl Store {
    /// The rules that held for the tenant when its standing had this revision.
    pub async fn rules_at(&self, tenant: &TenantId, revision: i64) -> Result<Rules> {
        let query = sqlx::query_scalar(RULES_AT).bind(tenant.as_str()).bind(revision);
        let documents: Vec<String> = query.fetch_all(&mut *self.connect().await?).await?;
        let [own, defaults] = [0, 1].map(|at| parse_rules(tenant.as_str(), &documents[at]));
        Ok(own?.over(defaults?))
    }
}

//! The operator's rules as they were when a body was sent.

use super::sealed::open_rules;
use crate::{
    store::{Result, Store},
    subscription::Rules,
    tenant::TenantId,
};

/// The first document that outlasted the revision `$2`, for the tenant `$1` and for the defaults.
const RULES_AT: &str = "
    SELECT coalesce(past.document, own.document, '{}'), CASE WHEN past.document IS NULL THEN own.secrets ELSE past.secrets END
    FROM unnest(ARRAY[$1, '']) WITH ORDINALITY o (owner, place)
    LEFT JOIN LATERAL (SELECT document, secrets FROM past_rules WHERE tenant = owner AND until_revision > $2
                       ORDER BY until_revision LIMIT 1) past ON true
    LEFT JOIN LATERAL (SELECT document, secrets FROM tenants WHERE tenant = owner LIMIT 1) own ON true
    ORDER BY place";

impl Store {
    /// The rules that held for the tenant when its standing had this revision.
    pub async fn rules_at(&self, tenant: &TenantId, revision: i64) -> Result<Rules> {
        let query = sqlx::query_as(RULES_AT).bind(tenant.as_str()).bind(revision);
        let documents: Vec<(String, Option<Vec<u8>>)> = query.fetch_all(&mut *self.connect().await?).await?;
        let [own, defaults] = [(tenant.as_str(), &documents[0]), ("", &documents[1])]
            .map(|(owner, (document, secrets))| open_rules(self.vault(), owner, document, secrets.clone()));
        Ok(own?.over(defaults?))
    }
}

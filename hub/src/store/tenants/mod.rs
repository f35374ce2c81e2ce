//! Tenants' documents and status. `overview.rs` lists them with their backlogs.

pub mod overview;
mod unserved;

use sqlx::{Connection, PgConnection};
use uuid::Uuid;

use super::{Error, Result, Store, column, notify::reload_lanes, subscriptions::next_revision};
use crate::{
    subscription::{LaneId, Rules, Standing, TenantStatus},
    tenant::TenantId,
};

/// Why a write changed nothing.
pub enum TenantRefusal {
    /// The document is not the version that the caller has seen.
    Outdated,
    PluginDeleted,
    Deleted,
}

type Written = Result<std::result::Result<(), TenantRefusal>>;

const STANDING: &str = "
    SELECT coalesce(status, 'active'), coalesce(document, '{}'), coalesce(revision, 0), coalesce(deletions, 0),
           $2 AND NOT EXISTS (SELECT FROM active_tenants WHERE tenant = $1)
    FROM (SELECT) one LEFT JOIN tenants ON tenant = $1";

/// The update changes nothing. It makes the statement lock and return a row that exists already.
const LOCK: &str = "
    INSERT INTO tenants (tenant) VALUES ($1) ON CONFLICT (tenant) DO UPDATE SET tenant = $1
    RETURNING status, document, version";

const SAVE: &str = "
    UPDATE tenants SET document = $2, version = version + 1, revision = coalesce($3, revision),
        status = CASE WHEN status = 'deleted' THEN 'active' ELSE status END,
        transform_error = CASE WHEN $3 IS NULL THEN transform_error END,
        transform_error_at = CASE WHEN $3 IS NULL THEN transform_error_at END
    WHERE tenant = $1";

const PIN: &str = "
    WITH found AS (
        SELECT l.* FROM unnest($2::text[], $3::text[]) l (name, digest),
        LATERAL (SELECT FROM plugins WHERE owner = '' AND name = l.name AND digest = l.digest FOR KEY SHARE) p),
    pinned AS (INSERT INTO tenant_pins (tenant, name, digest) SELECT $1, * FROM found ON CONFLICT DO NOTHING)
    SELECT count(*) FROM found";

/// The erasure waits for the requests and batches that began before the deletion.
const BEGIN_DELETION: &str = "
    WITH erasure AS (INSERT INTO erasures (id, tenant, not_before) VALUES ($3, $1, now() + interval '3 seconds'))
    UPDATE tenants SET status = 'deleting', document = '{}', version = version + 1, revision = $2,
        deletions = deletions + 1
    WHERE tenant = $1";

/// A plugin's message may quote what new rules withhold, or an erased event.
pub(super) const FORGET_ERRORS: &str = "
    UPDATE lanes SET last_error = without_plugin_message(last_error) WHERE lane = ANY (array(
        SELECT lane FROM lanes WHERE lane = ANY (array(SELECT lane FROM subscriptions WHERE tenant = $1 AND status <> 'deleted'))
          AND last_error <> without_plugin_message(last_error) ORDER BY lane FOR UPDATE))";

/// Nobody could read the tenant's temporary subscriptions, so their readers get some time to come back.
const PUT_OFF_EXPIRY: &str = "
    UPDATE lanes SET expires_at = now() + interval '1 hour' WHERE lane = ANY (array(
        SELECT lane FROM lanes WHERE lane = ANY (array(SELECT lane FROM subscriptions WHERE tenant = $1 AND status <> 'deleted'))
          AND expires_at < now() + interval '1 hour' ORDER BY lane FOR UPDATE))";

fn parse(tenant: &str, status: String, document: &str) -> Result<(TenantStatus, Rules)> {
    let parsed = TenantStatus::try_from(status).ok().zip(serde_json::from_str(document).ok());
    parsed.ok_or_else(|| Error::Corrupt(format!("the rules of the tenant {tenant}")))
}

/// Returns the tenant's status, its rules and their version.
async fn lock(tx: &mut PgConnection, tenant: &TenantId) -> Result<(TenantStatus, Rules, i64)> {
    let (status, document, version): (String, String, i64) =
        sqlx::query_as(LOCK).bind(tenant.as_str()).fetch_one(tx).await?;
    parse(tenant.as_str(), status, &document).map(|(status, rules)| (status, rules, version))
}

/// Returns false if one of the plugins has just been deleted.
async fn pin(tx: &mut PgConnection, tenant: &TenantId, Rules { transform, .. }: &Rules) -> Result<bool> {
    sqlx::query("DELETE FROM tenant_pins WHERE tenant = $1").bind(tenant.as_str()).execute(&mut *tx).await?;
    let query =
        sqlx::query_scalar(PIN).bind(tenant.as_str()).bind(column(transform, |link| link.plugin.to_string()));
    let digests = column(transform, |link| link.digest.as_ref().map(ToString::to_string));
    let found: i64 = query.bind(digests).fetch_one(tx).await?;
    Ok(found == transform.len() as i64)
}

/// For a write whose request may have begun before the tenant was deleted, and would outlive the deletion.
pub(super) async fn require_not_deleted(tx: &mut PgConnection, tenant: &str) -> Result<()> {
    let query = sqlx::query("SELECT FROM tenants WHERE tenant = $1 AND status IN ('deleting', 'deleted')");
    query.bind(tenant).fetch_optional(tx).await?.map_or(Ok(()), |_| Err(Error::TenantDeleted))
}

/// Makes these tenants' lanes reload, on every replica, when the transaction commits.
pub(super) async fn reload_tenants(tx: &mut PgConnection, tenants: &[&str]) -> Result<()> {
    let lanes =
        sqlx::query_scalar("SELECT lane FROM subscriptions WHERE tenant = ANY ($1) AND status <> 'deleted'");
    let lanes: Vec<LaneId> = lanes.bind(tenants).fetch_all(&mut *tx).await?;
    reload_lanes(tx, &lanes).await
}

impl Store {
    /// With `must_be_listed`, Tenant Manager's list counts too.
    pub async fn standing(&self, tenant: &TenantId, must_be_listed: bool) -> Result<Standing> {
        let query = sqlx::query_as(STANDING).bind(tenant.as_str()).bind(must_be_listed);
        let (status, document, revision, deletions, is_unlisted): (String, String, i64, i32, bool) =
            query.fetch_one(&mut *self.connect().await?).await?;
        let (status, rules) = parse(tenant.as_str(), status, &document)?;
        Ok(Standing { status, is_unlisted, rules, revision, deletions })
    }

    /// Those of these tenants that have been deleted.
    pub async fn deleted_among(&self, tenants: &[&str]) -> Result<Vec<String>> {
        let query =
            "SELECT tenant FROM tenants WHERE tenant = ANY ($1) AND status IN ('deleting', 'deleted')";
        let tenants = column(tenants, |tenant| self.charset.fit(tenant));
        Ok(sqlx::query_scalar(query).bind(tenants).fetch_all(&mut *self.connect().await?).await?)
    }

    /// Replaces the document, if `is_expected` accepts its present version. A deleted tenant comes back.
    pub async fn put_tenant(
        &self,
        tenant: &TenantId,
        rules: &Rules,
        is_expected: impl Fn(i64) -> bool,
    ) -> Written {
        let mut db = self.connect().await?;
        let mut tx = db.begin().await?;
        let (status, old, version) = lock(&mut tx, tenant).await?;
        if !is_expected(version) {
            return Ok(Err(TenantRefusal::Outdated));
        } else if status == TenantStatus::Deleting {
            return Ok(Err(TenantRefusal::Deleted));
        } else if !pin(&mut tx, tenant, rules).await? {
            return Ok(Err(TenantRefusal::PluginDeleted));
        }
        let is_changed = !rules.acts_like(&old) || status == TenantStatus::Deleted;
        let revision = if is_changed { Some(next_revision(&mut tx).await?) } else { None };
        if is_changed || *rules != old {
            let document = serde_json::to_string(rules).expect("string keys always serialize");
            sqlx::query(SAVE).bind(tenant.as_str()).bind(document).bind(revision).execute(&mut *tx).await?;
        }
        if is_changed {
            super::idempotency::forget_events(&mut tx, tenant).await?;
            reload_tenants(&mut tx, &[tenant.as_str()]).await?;
        }
        tx.commit().await?;
        if is_changed {
            sqlx::query(FORGET_ERRORS).bind(tenant.as_str()).execute(&mut *db).await?;
        }
        Ok(Ok(()))
    }

    pub async fn suspend_tenant(&self, tenant: &TenantId, is_suspended: bool) -> Written {
        let mut db = self.connect().await?;
        let mut tx = db.begin().await?;
        let (status, ..) = lock(&mut tx, tenant).await?;
        let wanted = if is_suspended { TenantStatus::Suspended } else { TenantStatus::Active };
        if status.is_deleted() {
            return Ok(Err(TenantRefusal::Deleted));
        } else if status != wanted {
            let query = sqlx::query("UPDATE tenants SET status = $2 WHERE tenant = $1");
            query.bind(tenant.as_str()).bind(wanted.as_str()).execute(&mut *tx).await?;
            if is_suspended {
                super::portals::end_portals_of(&mut tx, tenant).await?;
            } else {
                sqlx::query(PUT_OFF_EXPIRY).bind(tenant.as_str()).execute(&mut *tx).await?;
            }
            reload_tenants(&mut tx, &[tenant.as_str()]).await?;
            tx.commit().await?;
        }
        Ok(Ok(()))
    }

    /// Ends its keys and its deliveries, and starts an erasure of the rest.
    pub async fn delete_tenant(&self, tenant: &TenantId, is_expected: impl Fn(i64) -> bool) -> Written {
        let mut db = self.connect().await?;
        let mut tx = db.begin().await?;
        let (status, _, version) = lock(&mut tx, tenant).await?;
        if status.is_deleted() {
            return Ok(Ok(()));
        } else if !is_expected(version) {
            return Ok(Err(TenantRefusal::Outdated));
        }
        pin(&mut tx, tenant, &Rules::default()).await?;
        let revision = next_revision(&mut tx).await?;
        let begin = sqlx::query(BEGIN_DELETION).bind(tenant.as_str()).bind(revision).bind(Uuid::now_v7());
        begin.execute(&mut *tx).await?;
        super::api_keys::delete_keys_of(&mut tx, tenant).await?;
        super::portals::end_portals_of(&mut tx, tenant).await?;
        reload_tenants(&mut tx, &[tenant.as_str()]).await?;
        Ok(Ok(tx.commit().await?))
    }

    pub async fn note_transform_error(&self, tenant: &TenantId, error: &str) -> Result<()> {
        let query = sqlx::query(
            "UPDATE tenants SET transform_error = $2, transform_error_at = now() WHERE tenant = $1",
        );
        self.execute(query.bind(tenant.as_str()).bind(self.charset.fit(error))).await.map(drop)
    }

    /// Whether it has a document, subscriptions, events, plugins or keys, even revoked ones.
    pub async fn knows_tenant(&self, tenant: &TenantId) -> Result<bool> {
        let query = sqlx::query_scalar(
            "SELECT EXISTS (SELECT FROM event_inbox WHERE tenant = $1) OR EXISTS (SELECT FROM plugins WHERE owner = $1)
                 OR EXISTS (SELECT FROM api_keys WHERE tenant = $1) OR EXISTS (SELECT FROM tenants WHERE tenant = $1)
                 OR EXISTS (SELECT FROM subscription_totals WHERE tenant = $1)",
        );
        Ok(query.bind(tenant.as_str()).fetch_one(&mut *self.connect().await?).await?)
    }
}

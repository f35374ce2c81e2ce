//! Tenants' documents and status. `overview.rs` lists them with their backlogs.

pub(in crate::store) mod deleted;
pub mod overview;
mod past;
mod sealed;
mod unserved;

use serde_json::json;
use sqlx::{Connection, PgConnection};
use uuid::Uuid;

use self::sealed::{open_rules, seal_secrets};
use crate::{
    store::{
        Entry, Error, Result, Store, column,
        lanes::{
            attempt::{readable_part, to_be_sealed},
            notify::{Reload, reload_lanes},
            subscriptions::next_revision,
        },
    },
    subscription::{LaneId, Link, Rules, Standing, TenantStatus},
    tenant::{TenantId, vault::Vault},
};

/// Why a write changed nothing.
pub enum TenantRefusal {
    /// The document is not the version that the caller has seen.
    Outdated,
    PluginDeleted,
    Deleted,
}

type Written = Result<std::result::Result<(), TenantRefusal>>;

/// The defaults are the document of the tenant with no name.
/// Selects a [`StandingRow`] for a tenant. `$2` says whether it must be listed.
macro_rules! standing {
    ($tenant:literal) => {
        concat!(
            "SELECT coalesce(t.status, 'active') AS tenant_status, coalesce(t.document, '{}') AS rules, d.document AS defaults,
                    t.secrets AS rule_secrets, d.secrets AS default_secrets,
                    greatest(t.rules_revision, d.rules_revision) AS rules_revision, coalesce(t.deletions, 0) AS deletions,
                    $2 AND NOT EXISTS (SELECT FROM active_tenants WHERE tenant = ", $tenant, ") AS is_unlisted
             FROM tenants d LEFT JOIN tenants t ON t.tenant = ", $tenant, " WHERE d.tenant = ''"
        )
    };
}
pub(in crate::store) use standing;

#[derive(sqlx::FromRow)]
pub(in crate::store) struct StandingRow {
    tenant_status: String,
    rules: String,
    defaults: String,
    rule_secrets: Option<Vec<u8>>,
    default_secrets: Option<Vec<u8>>,
    rules_revision: i64,
    deletions: i32,
    is_unlisted: bool,
}

impl StandingRow {
    pub fn open(self, vault: &Vault, tenant: &TenantId) -> Result<Standing> {
        let Self { rules_revision: revision, deletions, is_unlisted, .. } = self;
        let own = open_rules(vault, tenant.as_str(), &self.rules, self.rule_secrets)?;
        let rules = own.over(open_rules(vault, "", &self.defaults, self.default_secrets)?);
        Ok(Standing {
            status: parse_status(tenant.as_str(), &self.tenant_status)?,
            is_unlisted,
            rules,
            revision,
            deletions,
        })
    }
}

/// A tenant's own document, or the defaults.
#[derive(Default)]
pub struct Stated {
    pub status: TenantStatus,
    pub rules: Rules,
    pub version: i64,
}

/// The update changes nothing. It makes the statement lock and return a row that exists already.
const LOCK: &str = "
    INSERT INTO tenants (tenant) VALUES ($1) ON CONFLICT (tenant) DO UPDATE SET tenant = $1
    RETURNING status, document, secrets, version";

/// `$3` is a new revision if ingest must hear of the change, and `$4` says that it bears on what is sent.
const SAVE: &str = "
    WITH ended AS (
        INSERT INTO past_rules (tenant, until_revision, document, secrets, digests)
        SELECT tenant, $3, document, secrets, $6 FROM tenants WHERE tenant = $1 AND $4)
    UPDATE tenants SET document = $2, secrets = $7, version = version + 1, revision = coalesce($3, revision),
        rules_revision = CASE WHEN $4 THEN $3 ELSE rules_revision END, retention_seconds = $5,
        status = CASE WHEN status = 'deleted' THEN 'active' ELSE status END
    WHERE tenant = $1";

/// For one tenant, or after a change of the defaults for all.
const FORGET_TRANSFORM_ERRORS: &str = "
    UPDATE tenants SET transform_error = NULL, sealed_error = NULL, transform_error_at = NULL WHERE tenant = ANY (array(
        SELECT tenant FROM tenants WHERE transform_error IS NOT NULL AND $1 IN ('', tenant) FOR UPDATE SKIP LOCKED))";

/// The tenants that exist and have the same ASCII letters as `$1`.
const LOOKALIKES: &str = "
    SELECT tenant FROM tenants WHERE ascii_letters_of(tenant) = ascii_letters_of($1) AND status <> 'deleted'
    UNION SELECT tenant FROM subscription_totals WHERE ascii_letters_of(tenant) = ascii_letters_of($1) AND subscriptions > 0
    UNION SELECT tenant FROM api_keys WHERE ascii_letters_of(tenant) = ascii_letters_of($1)
        AND revoked_at IS NULL AND coalesce(expires_at > now(), true)";

const PIN: &str = "
    WITH found AS (
        SELECT l.* FROM unnest($2::text[], $3::text[]) l (name, digest),
        LATERAL (SELECT FROM plugins WHERE owner = '' AND name = l.name AND digest = l.digest FOR KEY SHARE) p),
    pinned AS (INSERT INTO tenant_pins (tenant, name, digest) SELECT $1, * FROM found ON CONFLICT DO NOTHING)
    SELECT count(*) FROM found";

/// The erasure waits for the requests and batches that began before the deletion.
const BEGIN_DELETION: &str = "
    WITH erasure AS (INSERT INTO erasures (id, tenant, not_before) VALUES ($3, $1, now() + interval '3 seconds'))
    UPDATE tenants SET status = 'deleting', document = '{}', secrets = NULL, version = version + 1, revision = $2,
        rules_revision = $2, retention_seconds = NULL, deletions = deletions + 1
    WHERE tenant = $1";

/// A plugin's message may quote what new rules withhold, or an erased event. A filter's error names its event.
const FORGET_ERRORS: &str = "
    WITH filters AS (
        UPDATE filter_errors SET last_error = regexp_replace(last_error, '^the event `.*?`: (?=the filter `)', '')
        WHERE ctid = ANY (array(SELECT ctid FROM filter_errors WHERE lane = ANY ($1) AND starts_with(last_error, 'the event `')
                                FOR UPDATE SKIP LOCKED)))
    UPDATE lanes SET last_error = without_plugin_message(last_error), sealed_error = NULL WHERE lane = ANY (array(
        SELECT lane FROM lanes WHERE lane = ANY ($1)
          AND (sealed_error IS NOT NULL OR last_error <> without_plugin_message(last_error)) ORDER BY lane FOR UPDATE))";

/// Nobody could read the tenant's temporary subscriptions, so their readers get some time to come back.
const PUT_OFF_EXPIRY: &str = "
    UPDATE lanes SET expires_at = now() + interval '1 hour' WHERE lane = ANY (array(
        SELECT lane FROM lanes WHERE lane = ANY (array(SELECT lane FROM subscriptions WHERE tenant = $1 AND status <> 'deleted'))
          AND expires_at < now() + interval '1 hour' ORDER BY lane FOR UPDATE))";

fn parse_status(tenant: &str, status: &str) -> Result<TenantStatus> {
    status.parse().map_err(|_| Error::Corrupt(format!("the status of the tenant {tenant}")))
}

type StatedRow = (String, String, Option<Vec<u8>>, i64);

fn parse(
    vault: &Vault,
    tenant: &TenantId,
    (status, document, secrets, version): StatedRow,
) -> Result<Stated> {
    let tenant = tenant.as_str();
    Ok(Stated {
        status: parse_status(tenant, &status)?,
        rules: open_rules(vault, tenant, &document, secrets)?,
        version,
    })
}

async fn lock(tx: &mut PgConnection, vault: &Vault, tenant: &TenantId) -> Result<Stated> {
    parse(vault, tenant, sqlx::query_as(LOCK).bind(tenant.as_str()).fetch_one(tx).await?)
}

/// Returns false if one of the plugins has just been deleted.
async fn pin(tx: &mut PgConnection, tenant: &TenantId, links: &[Link]) -> Result<bool> {
    sqlx::query("DELETE FROM tenant_pins WHERE tenant = $1").bind(tenant.as_str()).execute(&mut *tx).await?;
    let names = column(links, |link| link.plugin.to_string());
    let digests = column(links, |link| link.digest.as_ref().map(ToString::to_string));
    let found: i64 =
        sqlx::query_scalar(PIN).bind(tenant.as_str()).bind(names).bind(digests).fetch_one(tx).await?;
    Ok(found == links.len() as i64)
}

/// The lanes that a document governs: its tenant's, or for the defaults every one.
async fn lanes_under(db: &mut PgConnection, tenant: &TenantId) -> Result<Vec<LaneId>> {
    let query = match *tenant == TenantId::nobody() {
        true => sqlx::query_scalar("SELECT lane FROM lanes ORDER BY lane"),
        false => {
            sqlx::query_scalar("SELECT lane FROM subscriptions WHERE tenant = $1 AND status <> 'deleted'")
                .bind(tenant.as_str())
        }
    };
    Ok(query.fetch_all(db).await?)
}

/// Drops the errors and stored answers that may quote an event which has just been erased.
pub(in crate::store) async fn forget_quotes(tx: &mut PgConnection, tenant: &TenantId) -> Result<()> {
    let query = sqlx::query(
        "UPDATE tenants SET transform_error = without_plugin_message(transform_error), sealed_error = NULL
         WHERE tenant = $1 AND transform_error IS NOT NULL",
    );
    query.bind(tenant.as_str()).execute(&mut *tx).await?;
    crate::store::catalog::converters::forget_errors_of(tx, tenant).await?;
    forget_plugin_messages(tx, tenant).await?;
    super::idempotency::forget_events(tx, tenant).await
}

async fn forget_plugin_messages(db: &mut PgConnection, tenant: &TenantId) -> Result<()> {
    let lanes = lanes_under(db, tenant).await?;
    sqlx::query(FORGET_ERRORS).bind(lanes).execute(db).await?;
    Ok(())
}

/// Makes these tenants' lanes reload, on every replica, when the transaction commits.
pub(in crate::store) async fn reload_tenants(tx: &mut PgConnection, tenants: &[&str]) -> Result<()> {
    let lanes =
        sqlx::query_scalar("SELECT lane FROM subscriptions WHERE tenant = ANY ($1) AND status <> 'deleted'");
    let lanes: Vec<LaneId> = lanes.bind(tenants).fetch_all(&mut *tx).await?;
    reload_lanes(tx, &lanes, Reload::Only).await
}

impl Store {
    /// With `must_be_listed`, Tenant Manager's list counts too.
    pub async fn standing(&self, tenant: &TenantId, must_be_listed: bool) -> Result<Standing> {
        let query =
            sqlx::query_as::<_, StandingRow>(standing!("$1")).bind(tenant.as_str()).bind(must_be_listed);
        query.fetch_one(&mut *self.connect().await?).await?.open(self.vault(), tenant)
    }

    /// Unlike [`Self::stated`], this needs no KEK.
    pub async fn tenant_status(&self, tenant: &TenantId) -> Result<TenantStatus> {
        let query = sqlx::query_scalar("SELECT status FROM tenants WHERE tenant = $1").bind(tenant.as_str());
        let status: Option<String> = query.fetch_optional(&mut *self.connect().await?).await?;
        status.map_or(Ok(TenantStatus::Active), |status| parse_status(tenant.as_str(), &status))
    }

    /// [`TenantId::nobody`] has the defaults.
    pub async fn stated(&self, tenant: &TenantId) -> Result<Stated> {
        let query =
            sqlx::query_as("SELECT status, document, secrets, version FROM tenants WHERE tenant = $1");
        let row = query.bind(tenant.as_str()).fetch_optional(&mut *self.connect().await?).await?;
        row.map_or(Ok(Stated::default()), |row| parse(self.vault(), tenant, row))
    }

    /// If this tenant does not exist, one that does and whose name differs from it only in case.
    pub async fn lookalike_of(&self, tenant: &TenantId) -> Result<Option<String>> {
        let name = tenant.as_str();
        let found: Vec<String> =
            sqlx::query_scalar(LOOKALIKES).bind(name).fetch_all(&mut *self.connect().await?).await?;
        if found.iter().any(|other| other == name) {
            return Ok(None);
        }
        Ok(found.into_iter().find(|other| other.to_lowercase() == name.to_lowercase()))
    }

    /// Those of these tenants that have been deleted.
    pub async fn deleted_among(&self, tenants: &[&str]) -> Result<Vec<String>> {
        let query =
            "SELECT tenant FROM tenants WHERE tenant = ANY ($1) AND status IN ('deleting', 'deleted')";
        let tenants = column(tenants, |tenant| self.charset.fit(tenant));
        Ok(sqlx::query_scalar(query).bind(tenants).fetch_all(&mut *self.connect().await?).await?)
    }

    /// Replaces the document, if it still has this version. A deleted tenant comes back.
    pub async fn put_tenant(&self, actor: &str, tenant: &TenantId, rules: &Rules, version: i64) -> Written {
        let mut db = self.connect().await?;
        let mut tx = db.begin().await?;
        let create = sqlx::query("INSERT INTO tenants (tenant) VALUES ($1) ON CONFLICT DO NOTHING");
        let had_no_row = create.bind(tenant.as_str()).execute(&mut *tx).await?.rows_affected() > 0;
        let old = lock(&mut tx, self.vault(), tenant).await?;
        let is_new = had_no_row || old.status == TenantStatus::Deleted;
        if old.version != version {
            return Ok(Err(TenantRefusal::Outdated));
        } else if old.status == TenantStatus::Deleting {
            return Ok(Err(TenantRefusal::Deleted));
        } else if !pin(&mut tx, tenant, rules.transforms()).await? {
            return Ok(Err(TenantRefusal::PluginDeleted));
        }

        let is_changed = !rules.acts_like(&old.rules) || old.status == TenantStatus::Deleted;
        let bears_on_ingest = is_changed || rules.limits != old.rules.limits;
        let revision = if bears_on_ingest { Some(next_revision(&mut tx).await?) } else { None };
        if is_changed || *rules != old.rules {
            sqlx::query(SAVE)
                .bind(tenant.as_str())
                .bind(serde_json::to_string(rules).expect("string keys always serialize"))
                .bind(revision)
                .bind(is_changed)
                .bind(rules.retention.map(|retention| retention.seconds()))
                .bind(Vec::from_iter(old.rules.transforms().iter().filter_map(|link| link.digest.clone())))
                .bind(seal_secrets(self.vault(), tenant.as_str(), rules))
                .execute(&mut *tx)
                .await?;
        }
        if is_new || is_changed || *rules != old.rules {
            let entry = match *tenant == TenantId::nobody() {
                true => Entry::new(actor, "defaults.updated", "tenant-defaults"),
                false if is_new => Entry::new(actor, "tenant.created", tenant).about(tenant),
                false => Entry::new(actor, "tenant.updated", tenant).about(tenant),
            };
            entry.with_changes(&old.rules.differences(rules)).write(&mut tx).await?;
        }
        if is_changed {
            sqlx::query(FORGET_TRANSFORM_ERRORS).bind(tenant.as_str()).execute(&mut *tx).await?;
            super::idempotency::forget_events(&mut tx, tenant).await?;
            let lanes = lanes_under(&mut tx, tenant).await?;
            reload_lanes(&mut tx, &lanes, Reload::AndRetryAll).await?;
        }
        tx.commit().await?;
        if is_changed {
            forget_plugin_messages(&mut db, tenant).await?;
        }
        Ok(Ok(()))
    }

    pub async fn suspend_tenant(&self, actor: &str, tenant: &TenantId, is_suspended: bool) -> Written {
        let mut db = self.connect().await?;
        let mut tx = db.begin().await?;
        let Stated { status, .. } = lock(&mut tx, self.vault(), tenant).await?;
        let wanted = if is_suspended { TenantStatus::Suspended } else { TenantStatus::Active };
        if status.is_deleted() {
            return Ok(Err(TenantRefusal::Deleted));
        } else if status != wanted {
            let query = sqlx::query("UPDATE tenants SET status = $2 WHERE tenant = $1");
            query.bind(tenant.as_str()).bind(wanted.as_str()).execute(&mut *tx).await?;
            let action = if is_suspended { "tenant.suspended" } else { "tenant.resumed" };
            let entry = Entry::new(actor, action, tenant).shown_to(tenant);
            entry.between(&json!({"status": status}), &json!({"status": wanted})).write(&mut tx).await?;
            if is_suspended {
                super::portals::suspend_portals_of(&mut tx, tenant).await?;
            } else {
                sqlx::query(PUT_OFF_EXPIRY).bind(tenant.as_str()).execute(&mut *tx).await?;
            }
            reload_tenants(&mut tx, &[tenant.as_str()]).await?;
            tx.commit().await?;
        }
        Ok(Ok(()))
    }

    /// Ends its keys and its deliveries, and starts an erasure of the rest.
    pub async fn delete_tenant(
        &self,
        actor: &str,
        tenant: &TenantId,
        is_expected: impl Fn(i64) -> bool,
    ) -> Written {
        let mut db = self.connect().await?;
        let mut tx = db.begin().await?;
        let Stated { status, version, .. } = lock(&mut tx, self.vault(), tenant).await?;
        if status.is_deleted() {
            return Ok(Ok(()));
        } else if !is_expected(version) {
            return Ok(Err(TenantRefusal::Outdated));
        }
        pin(&mut tx, tenant, &[]).await?;
        let revision = next_revision(&mut tx).await?;
        let begin = sqlx::query(BEGIN_DELETION).bind(tenant.as_str()).bind(revision).bind(Uuid::now_v7());
        begin.execute(&mut *tx).await?;
        Entry::new(actor, "tenant.deleted", tenant).about(tenant).write(&mut tx).await?;
        super::api_keys::delete_keys_of(&mut tx, tenant).await?;
        super::portals::end_portals_of(&mut tx, tenant).await?;
        reload_tenants(&mut tx, &[tenant.as_str()]).await?;
        Ok(Ok(tx.commit().await?))
    }

    pub async fn note_transform_error(&self, tenant: &TenantId, error: &str) -> Result<()> {
        let query = sqlx::query(
            // Under the defaults, a tenant that has no row may meet a transform.
            "INSERT INTO tenants (tenant, transform_error, sealed_error, transform_error_at) VALUES ($1, $2, $3, now())
             ON CONFLICT (tenant) DO UPDATE SET transform_error = $2, sealed_error = $3, transform_error_at = now()",
        );
        let sealed = to_be_sealed(error)
            .map(|whole| self.vault().seal_content(&["transform error", tenant.as_str()], whole));
        self.execute(query.bind(tenant.as_str()).bind(self.charset.fit(readable_part(error))).bind(sealed))
            .await
            .map(drop)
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

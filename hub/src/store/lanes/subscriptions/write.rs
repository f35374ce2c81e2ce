//! Writing subscriptions. Every write begins by locking the counter.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use serde_json::{json, value::RawValue};
use sqlx::{Connection, PgConnection, types::Json};
use uuid::Uuid;

use super::row::{Columns, Row, select};
use crate::{
    config::Limits,
    store::{
        Result, Store, Watermark,
        catalog::plugins::pin,
        column,
        lanes::pull::idle_seconds,
        postgres::locks::{lock_lanes, lock_tails},
    },
    subscription::{Asks, Document, LaneId, Secrets, Status, Subscription},
    tenant::{TenantId, vault::Vault},
};

/// Why a write changed nothing.
pub enum Refusal {
    TooMany,
    SelectorsTooLarge,
    /// It, or one of its plugins, was changed or deleted since it was read.
    Outdated,
}

const CREATE: &str = concat!(
    "WITH created AS (
         INSERT INTO subscriptions (id, tenant, revision, status, document, secrets, selector_bytes, has_had_batches)
         SELECT $1, $2, $3, status, document, secrets, selector_bytes, has_had_batches
         FROM jsonb_populate_record(NULL::subscriptions, $4) RETURNING *),
     tail AS (INSERT INTO lane_tails (lane, wanted) SELECT lane, $5 FROM created),
     cursor AS (INSERT INTO lanes (lane, expires_at) SELECT lane, now() + make_interval(secs => $6) FROM created) ",
    select!("created")
);

/// Changes nothing unless the revision is still `$2`. Raising `generation` makes the lane reload, and `$6` and
/// `$7` are what else it is asked to do.
const SAVE: &str = "
    WITH saved AS (
        UPDATE subscriptions s SET revision = $3, updated_at = now(),
            (status, disabled_reason, document, secrets, selector_bytes, has_had_batches) = (
                SELECT status, disabled_reason, document, secrets, selector_bytes, has_had_batches OR s.has_had_batches
                FROM jsonb_populate_record(s, $4))
        WHERE lane = $1 AND revision = $2 RETURNING lane, status)
    UPDATE lane_tails t SET generation = generation + 1, ready = true, wanted = (status = 'active' AND $5),
        retry_generation = CASE WHEN $6 THEN generation + 1 ELSE retry_generation END,
        reset_generation = CASE WHEN $7 THEN generation + 1 ELSE reset_generation END
    FROM saved WHERE t.lane = saved.lane RETURNING tail, generation, now()";

/// It is the same subscription afterwards, so it takes no revision.
const RESEAL: &str = "
    UPDATE subscriptions s SET needs_sealing = false,
        (document, secrets) = (SELECT document, secrets FROM jsonb_populate_record(s, $2))
    WHERE lane = $1";

/// Updates the lane's health with a save. `$2` gives it a new chance before it is disabled, and `$3` tells the
/// tenant that it was just disabled. `$6` forgets how its attempts went, since they went to another sink.
const UPDATE_HEALTH: &str = "
    WITH notice AS (INSERT INTO notices (lane, state, reason) SELECT $1, 'disabled', $4 WHERE $3)
    UPDATE lanes SET trusted_at = CASE WHEN $2 THEN hub_now() ELSE trusted_at END,
        untrusted_since = CASE WHEN NOT $2 THEN untrusted_since END,
        is_breaker_open = is_breaker_open AND NOT $2,
        announced_at = CASE WHEN $3 THEN hub_now() ELSE announced_at END,
        failing_since = CASE WHEN NOT $6 THEN failing_since END,
        recent_attempts = CASE WHEN $6 THEN '' ELSE recent_attempts END,
        expires_at = now() + make_interval(secs => $5)
    WHERE lane = $1";

/// The text of a stored document's sink, which has no credentials.
fn sink_of(document: &str) -> Option<&str> {
    let members: HashMap<&str, &RawValue> = serde_json::from_str(document).ok()?;
    members.get("sink").copied().map(RawValue::get)
}

pub(in crate::store) async fn next_revision(db: &mut PgConnection) -> Result<i64> {
    let query = sqlx::query_scalar("UPDATE subscription_counter SET value = value + 1 RETURNING value");
    Ok(query.fetch_one(db).await?)
}

/// Call it with the counter locked. A tenant that is already over a lowered limit may still shrink.
async fn over_limit(
    db: &mut PgConnection,
    limits: &Limits,
    tenant: &TenantId,
    replaced: Option<LaneId>,
    bytes: i32,
) -> Result<Option<Refusal>> {
    let query = sqlx::query_as(
        "SELECT subscriptions, selector_bytes,
                coalesce((SELECT selector_bytes FROM subscriptions WHERE lane = $2), 0)::bigint
         FROM subscription_totals WHERE tenant = $1",
    );
    let (count, total, old): (i64, i64, i64) =
        query.bind(tenant.as_str()).bind(replaced).fetch_optional(db).await?.unwrap_or_default();
    let growth = i64::from(bytes) - old;
    Ok(if replaced.is_none() && count as u64 >= limits.subscriptions {
        Some(Refusal::TooMany)
    } else {
        (growth > 0 && (total + growth) as u64 > limits.selector_bytes).then_some(Refusal::SelectorsTooLarge)
    })
}

impl Store {
    pub async fn create_subscription(
        &self,
        vault: &Vault,
        limits: &Limits,
        tenant: &TenantId,
        id: Uuid,
        (document, secrets): (&Document, &Secrets),
    ) -> Result<std::result::Result<Subscription, Refusal>> {
        let columns = Columns::seal(vault, tenant, id, document, secrets);
        let mut db = self.connect().await?;
        let mut tx = db.begin().await?;
        let revision = next_revision(&mut tx).await?;
        crate::store::access::tenants::deleted::require_not_deleted(&mut tx, tenant.as_str()).await?;
        if let Some(refusal) = over_limit(&mut tx, limits, tenant, None, columns.selector_bytes).await? {
            return Ok(Err(refusal));
        }
        let query = sqlx::query_as(CREATE).bind(id).bind(tenant.as_str()).bind(revision).bind(Json(columns));
        let query = query.bind(!document.sink.is_pull()).bind(idle_seconds(document));
        let row: Row = query.fetch_one(&mut *tx).await?;
        if !pin(&mut tx, row.lane, tenant, Some(document)).await? {
            return Ok(Err(Refusal::Outdated));
        }
        tx.commit().await?;
        row.open(vault).map(Ok)
    }

    /// Stores a changed subscription, and makes its lane reload it. `limits` is for a changed document.
    pub async fn save_subscription(
        &self,
        vault: &Vault,
        limits: Option<&Limits>,
        changed: &mut Subscription,
    ) -> Result<std::result::Result<Watermark, Refusal>> {
        let Subscription { lane, id, status, asks, .. } = *changed;
        let Subscription { tenant, document, secrets, disabled_reason, .. } = &*changed;
        let sealed = Columns::seal(vault, tenant, id, document, secrets);
        let columns = Columns { status, disabled_reason: disabled_reason.clone(), ..sealed };
        let mut db = self.connect().await?;
        let mut tx = db.begin().await?;
        let revision = next_revision(&mut tx).await?;
        if let Some(limits) = limits
            && let Some(refusal) =
                over_limit(&mut tx, limits, tenant, Some(lane), columns.selector_bytes).await?
        {
            return Ok(Err(refusal));
        }
        let old = sqlx::query_as("SELECT status, document FROM subscriptions WHERE lane = $1 FOR UPDATE");
        let (old_status, old_document): (String, String) = old.bind(lane).fetch_one(&mut *tx).await?;
        let has_new_sink = !document.sink.is_pull() && sink_of(&old_document) != sink_of(&columns.document);
        let is_newly_disabled = status == Status::Disabled && old_status != "disabled";

        let health = sqlx::query(UPDATE_HEALTH).bind(lane).bind(asks.reset).bind(is_newly_disabled);
        let health = health.bind(disabled_reason).bind(idle_seconds(document)).bind(has_new_sink);
        health.execute(&mut *tx).await?;
        if !pin(&mut tx, lane, tenant, Some(document)).await? {
            return Ok(Err(Refusal::Outdated));
        }
        let save = sqlx::query_as(SAVE).bind(lane).bind(changed.revision).bind(revision).bind(Json(columns));
        let save = save.bind(!document.sink.is_pull()).bind(asks.retry_all).bind(asks.reset);
        let saved: Option<(i64, i64, DateTime<Utc>)> = save.fetch_optional(&mut *tx).await?;
        let Some((tail, generation, now)) = saved else { return Ok(Err(Refusal::Outdated)) };
        tx.commit().await?;

        changed.revision = revision;
        changed.updated_at = now;
        changed.asks = Asks::default();
        Ok(Ok(Watermark { lane, tail, generation }))
    }

    /// Seals the query values of some subscriptions that an earlier release stored. Returns whether there may be more.
    pub async fn seal_older_subscriptions(&self) -> Result<bool> {
        let mut db = self.connect().await?;
        let mut tx = db.begin().await?;
        // Updating a subscription updates its tenant's totals, which other writes reach in another order.
        sqlx::query("SELECT FROM subscription_counter FOR UPDATE").execute(&mut *tx).await?;
        let marked =
            sqlx::query_as(select!("subscriptions WHERE needs_sealing LIMIT 1 FOR UPDATE SKIP LOCKED"));
        let Some(row): Option<Row> = marked.fetch_optional(&mut *tx).await? else { return Ok(false) };
        let lane = row.lane;
        // One that has been deleted since, or that cannot be read, stays as it is.
        let columns = row.open(self.vault()).map_or(json!({}), |it| {
            json!(Columns::seal(self.vault(), &it.tenant, it.id, &it.document, &it.secrets))
        });
        sqlx::query(RESEAL).bind(lane).bind(columns).execute(&mut *tx).await?;
        tx.commit().await?;
        Ok(true)
    }

    /// Returns the watermark to announce, so that the lane stops. `None` if there is no such subscription, or if
    /// its revision is no longer the one given.
    pub async fn delete_subscription(
        &self,
        tenant: &TenantId,
        id: Uuid,
        revision: Option<i64>,
    ) -> Result<Option<Watermark>> {
        let mut db = self.connect().await?;
        let mut tx = db.begin().await?;
        let watermark = delete_subscription(&mut tx, tenant, id, revision).await?;
        tx.commit().await?;
        Ok(watermark)
    }
}

async fn delete_subscription(
    tx: &mut PgConnection,
    tenant: &TenantId,
    id: Uuid,
    expected: Option<i64>,
) -> Result<Option<Watermark>> {
    let revision = next_revision(tx).await?;
    let query = sqlx::query_as(
        "WITH emptied AS (
             UPDATE subscriptions SET revision = $3, status = 'deleted', document = '', secrets = '',
                    disabled_reason = NULL, updated_at = now()
             WHERE tenant = $1 AND id = $2 AND status <> 'deleted' AND revision = coalesce($4, revision) RETURNING lane),
         cursor AS (DELETE FROM lanes l USING emptied WHERE l.lane = emptied.lane RETURNING l.lane)
         DELETE FROM lane_tails t USING cursor WHERE t.lane = cursor.lane RETURNING t.lane, tail, generation + 1 AS generation",
    );
    let watermark: Option<Watermark> =
        query.bind(tenant.as_str()).bind(id).bind(revision).bind(expected).fetch_optional(&mut *tx).await?;
    match watermark {
        Some(Watermark { lane, .. }) => _ = pin(tx, lane, tenant, None).await?,
        // An index catches up with the counter only if some row has that revision.
        None => _ = sqlx::query("UPDATE subscription_counter SET value = value - 1").execute(tx).await?,
    }
    Ok(watermark)
}

/// The lanes and their tails are locked first, since one subscription after another would take them out of order.
pub(in crate::store) async fn delete_subscriptions(
    tx: &mut PgConnection,
    tenant: &TenantId,
    subscriptions: &[(Uuid, LaneId)],
) -> Result<()> {
    let lanes = column(subscriptions, |(_, lane)| *lane);
    sqlx::query("SELECT FROM subscription_counter FOR UPDATE").execute(&mut *tx).await?;
    lock_lanes(tx, &lanes).await?;
    lock_tails(tx, &lanes).await?;
    for (id, _) in subscriptions {
        delete_subscription(tx, tenant, *id, None).await?;
    }
    Ok(())
}

//! Erases all that the hub holds of a deleted tenant.

use chrono::{DateTime, Utc};
use sqlx::PgConnection;
use uuid::Uuid;

use super::running::Running;
use crate::{
    store::{
        CHUNK, Result,
        access::api_keys,
        accounts::{evidence::prune_past_plugins, usage},
        history::pruning::prune_lanes,
        lanes::subscriptions::{delete_subscriptions, next_revision},
        postgres::bulk,
    },
    subscription::LaneId,
    tenant::TenantId,
};

/// Deleting a subscription holds up every other write to one, so a step deletes few.
const SUBSCRIPTIONS_PER_STEP: i64 = 10;
const EVENTS_PER_STEP: i64 = 250;

const OLDEST_EVENTS: &str = "SELECT key, received_at FROM event_inbox WHERE tenant = $1 AND received_at >= $2 ORDER BY received_at LIMIT $3";

/// Lets the histories of the tenant's subscriptions be pruned, and returns their lanes. All are deleted by now.
const FORGET_HISTORIES: &str = "
    WITH forgotten AS (
        UPDATE subscriptions SET last_tail = NULL WHERE tenant = $1 AND status = 'deleted' AND last_tail IS NOT NULL)
    SELECT lane FROM subscriptions WHERE tenant = $1 AND status = 'deleted'";

/// `$2` is a new revision. An index in memory catches up with the counter only if some row has the latest one.
const FINISH: &str = "
    WITH erased AS (DELETE FROM erasures WHERE tenant = $1),
    recovered AS (DELETE FROM recoveries WHERE tenant = $1),
    ruled AS (DELETE FROM past_rules WHERE tenant = $1),
    quoted AS (UPDATE converters SET last_error = NULL, sealed_error = NULL, error_tenant = NULL WHERE error_tenant = $1),
         retained AS (DELETE FROM retention_progress WHERE tenant = $1),
         uploads AS (DELETE FROM plugins WHERE owner = $1),
    emptied AS (DELETE FROM subscriptions WHERE tenant = $1 AND status = 'deleted' RETURNING lane)
    UPDATE tenants SET status = 'deleted', transform_error = NULL, sealed_error = NULL, transform_error_at = NULL, revision = $2,
        last_deleted_lane = greatest(last_deleted_lane, (SELECT max(lane) FROM emptied))
    WHERE tenant = $1";

/// Deletes some of the tenant's subscriptions, or else of its events, or else of its other rows. Returns false
/// if none of those are left.
pub(super) async fn delete_chunk(tx: &mut PgConnection, erasure: &mut Running) -> Result<bool> {
    let tenant = TenantId::stored(&erasure.tenant);
    let live = sqlx::query_as(
        "SELECT id, lane FROM subscriptions WHERE tenant = $1 AND status <> 'deleted' LIMIT $2",
    );
    let live = live.bind(tenant.as_str()).bind(SUBSCRIPTIONS_PER_STEP).fetch_all(&mut *tx).await?;
    if !live.is_empty() {
        delete_subscriptions(tx, &tenant, &live).await?;
        return Ok(true);
    }

    let oldest = sqlx::query_as(OLDEST_EVENTS).bind(tenant.as_str()).bind(erasure.events_at);
    let events: Vec<(Uuid, DateTime<Utc>)> = oldest.bind(EVENTS_PER_STEP).fetch_all(&mut *tx).await?;
    if let Some(&(_, last)) = events.last() {
        (erasure.erased, erasure.events_at) = (erasure.erased + events.len() as i64, last);
        let (keys, times): (Vec<_>, Vec<_>) = events.into_iter().unzip();
        sqlx::query(
            "WITH erased AS (DELETE FROM erased_keys WHERE key = ANY ($2)) SELECT delete_events($1, $2, $3)",
        )
        .bind(tenant.as_str())
        .bind(keys)
        .bind(times)
        .execute(tx)
        .await?;
        return Ok(true);
    }

    let lanes: Vec<LaneId> =
        sqlx::query_scalar(FORGET_HISTORIES).bind(tenant.as_str()).fetch_all(&mut *tx).await?;
    let entries = sqlx::query_scalar("SELECT empty_audit($1, $2)").bind(tenant.as_str()).bind(CHUNK);
    let emptied: i64 = entries.fetch_one(&mut *tx).await?;
    let answers = sqlx::query(bulk::delete_chunk("idempotency_keys", "tenant = $1")).bind(tenant.as_str());
    let notices = sqlx::query(bulk::delete_chunk("notices", "lane = ANY ($1)")).bind(&lanes);
    let deleted =
        answers.execute(&mut *tx).await?.rows_affected() + notices.execute(&mut *tx).await?.rows_affected();
    Ok(deleted + prune_lanes(tx, &lanes).await? > 0 || emptied > 0)
}

pub(super) async fn finish(tx: &mut PgConnection, tenant: &TenantId) -> Result<()> {
    sqlx::query("SELECT FROM tenants WHERE tenant = $1 FOR UPDATE")
        .bind(tenant.as_str())
        .execute(&mut *tx)
        .await?;
    let revision = next_revision(tx).await?;
    api_keys::delete_keys_of(tx, tenant).await?;
    sqlx::query(FINISH).bind(tenant.as_str()).bind(revision).execute(&mut *tx).await?;
    prune_past_plugins(tx).await?;
    usage::withhold_all(tx, tenant).await?;
    sqlx::query("DELETE FROM subscription_totals WHERE tenant = $1")
        .bind(tenant.as_str())
        .execute(tx)
        .await?;
    Ok(())
}

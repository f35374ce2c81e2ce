//! Removing what deleted subscriptions left. Their emptied rows stay, so that every replica's index sees the deletion.

use sqlx::{Connection, PgConnection};

use crate::{
    store::{CHUNK, Result, Store, delete_chunk},
    subscription::LaneId,
};

/// The tables with rows by lane that a deleted subscription no longer needs, beside those that the deletion clears.
const TABLES: [&str; 4] = ["delivery_retries", "delivery_counts", "filter_errors", "replays"];

/// With the two logs, these are its history. That leaves with its weeks, unless the subscription has no `last_tail`.
const HISTORY: [&str; 3] = ["delivery_failures", "lane_weeks", "past_editions"];

const NOT_PRUNED: &str = "
    SELECT lane FROM subscriptions WHERE revision > $1 AND status = 'deleted' ORDER BY revision LIMIT 500";

/// A request that began before a deletion can still add a row just after it, so recent ones are looked at again.
const NOTE_PRUNED: &str = "
    UPDATE pruned_subscriptions SET revision = settled.revision FROM (
        SELECT max(revision) AS revision FROM subscriptions
        WHERE lane = ANY ($1) AND updated_at < now() - interval '5 minutes') settled
    WHERE settled.revision IS NOT NULL";

/// Deletes a chunk of the rows of these deleted subscriptions, and returns how many.
pub(in crate::store) async fn prune_lanes(tx: &mut PgConnection, lanes: &[LaneId]) -> Result<u64> {
    let logs = sqlx::query_scalar("SELECT prune_logs($1, $2)").bind(lanes).bind(CHUNK);
    let mut deleted = i64::unsigned_abs(logs.fetch_one(&mut *tx).await?);
    for table in TABLES {
        let query = sqlx::query(delete_chunk(table, "lane = ANY ($1)")).bind(lanes);
        deleted += query.execute(&mut *tx).await?.rows_affected();
    }
    for table in HISTORY {
        let forgotten =
            "lane = ANY (array(SELECT lane FROM subscriptions WHERE lane = ANY ($1) AND last_tail IS NULL))";
        deleted +=
            sqlx::query(delete_chunk(table, forgotten)).bind(lanes).execute(&mut *tx).await?.rows_affected();
    }
    Ok(deleted)
}

impl Store {
    /// Deletes a chunk of the rows of deleted subscriptions. Returns whether there may be more.
    pub async fn prune_deleted(&self) -> Result<bool> {
        let mut db = self.connect().await?;
        let mut tx = db.begin().await?;
        let pruned = sqlx::query_scalar("SELECT revision FROM pruned_subscriptions FOR UPDATE SKIP LOCKED");
        // If the row is locked, another replica is doing this.
        let Some(pruned): Option<i64> = pruned.fetch_optional(&mut *tx).await? else { return Ok(false) };
        let lanes: Vec<LaneId> = sqlx::query_scalar(NOT_PRUNED).bind(pruned).fetch_all(&mut *tx).await?;
        if lanes.is_empty() {
            return Ok(false);
        }
        let mut changed = prune_lanes(&mut tx, &lanes).await?;
        if changed == 0 {
            changed = sqlx::query(NOTE_PRUNED).bind(&lanes).execute(&mut *tx).await?.rows_affected();
        }
        tx.commit().await?;
        Ok(changed > 0)
    }
}

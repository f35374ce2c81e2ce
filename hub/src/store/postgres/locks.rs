//! The one order in which transactions lock rows, so that none can deadlock with another:
//!
//! 1. an erasure or a tenant's progress in retention, then that tenant's lock on erasing, and then the tenant;
//! 2. the subscriptions' counter, and then subscriptions;
//! 3. a replay, and then its recovery;
//! 4. events;
//! 5. rows of `lanes`, by lane;
//! 6. those lanes' attempts, retries and failures, which only the holder of the lane's row may change;
//! 7. tails, by lane. They come late because ingest waits for them;
//! 8. counts of filters' errors, by lane.
//!
//! A statement that takes rows in any other order must skip those that are locked.

use sqlx::PgConnection;

use crate::{store::Result, subscription::LaneId};

pub(in crate::store) async fn lock_lanes(tx: &mut PgConnection, lanes: &[LaneId]) -> Result<()> {
    let query = sqlx::query("SELECT FROM lanes WHERE lane = ANY ($1) ORDER BY lane FOR UPDATE");
    query.bind(lanes).execute(tx).await?;
    Ok(())
}

pub(in crate::store) async fn lock_tails(tx: &mut PgConnection, lanes: &[LaneId]) -> Result<()> {
    let query = sqlx::query("SELECT lane FROM lane_tails WHERE lane = ANY ($1) ORDER BY lane FOR UPDATE");
    query.bind(lanes).execute(tx).await?;
    Ok(())
}

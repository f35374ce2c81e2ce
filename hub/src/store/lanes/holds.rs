//! Holds. A job is *held* when the hub cannot even try it, so that no failed attempt shows the trouble.
//!
//! A hold is on one job, as when the operator's transform fails on its event, or on a whole lane, as when
//! the sink's host is not allowed.

use crate::store::{Fence, Result, Store};

const HOLD_LANE: &str = "
    UPDATE lanes SET hold = $3, held_since = coalesce(held_since, CASE WHEN $3 IS NOT NULL THEN hub_now() END)
    WHERE lane = $1 AND epoch = $2 AND hold IS DISTINCT FROM $3";

/// A job's hold ends in many ways, so none of them clears `held_since`. This does, soon after.
const FORGET_ENDED: &str = "
    UPDATE lanes SET held_since = NULL WHERE lane = ANY (array(
        SELECT lane FROM lanes l WHERE held_since IS NOT NULL AND l.hold IS NULL
          AND (SELECT hold FROM state_of(l.lane, NULL)) IS NULL
        FOR UPDATE SKIP LOCKED))";

impl Store {
    /// Says why none of the lane's jobs can be tried, or with `None` that they can.
    pub async fn hold_lane(&self, fence: Fence, reason: Option<&str>) -> Result<()> {
        let query = sqlx::query(HOLD_LANE).bind(fence.lane).bind(fence.epoch);
        self.execute(query.bind(reason.map(|text| self.charset.fit(text)))).await.map(drop)
    }

    pub async fn forget_ended_holds(&self) -> Result<()> {
        self.execute(sqlx::query(FORGET_ENDED)).await.map(drop)
    }
}

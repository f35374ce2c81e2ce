//! Recoveries: `recover` for every subscription that failed in a range of time.
//!
//! Each step may be repeated, by a restart or by another replica, and still counts once.

use chrono::{DateTime, Utc};
use uuid::Uuid;

use crate::{
    store::{Entry, Result, Store},
    subscription::LaneId,
    tenant::TenantId,
};

/// Recoveries that may be going through the subscriptions at once.
pub const MAX_RECOVERIES: i64 = 10;

/// How many are remembered.
const KEPT: i64 = 1000;

#[derive(sqlx::FromRow)]
pub struct Recovery {
    pub id: Uuid,
    pub tenant: Option<String>,
    pub since: DateTime<Utc>,
    pub until: DateTime<Utc>,
    pub requested_at: DateTime<Utc>,
    pub is_running: bool,
    pub subscriptions: i64,
    pub paused: i64,
    pub queued: i64,
    pub unmatched: i64,
}

/// Where a recovery stands, and the next lane that it must recover.
#[derive(sqlx::FromRow)]
pub struct RecoveryStep {
    id: Uuid,
    last_lane: LaneId,
    pub next: Option<LaneId>,
}

const START: &str = "
    WITH old AS (
        DELETE FROM recoveries WHERE last_lane IS NULL AND id IN (SELECT id FROM recoveries ORDER BY requested_at DESC OFFSET $6))
    INSERT INTO recoveries (id, tenant, since, until) SELECT $1, $2, $3, least($4, hub_now())
    WHERE (SELECT count(*) FROM recoveries WHERE last_lane IS NOT NULL) < $5
    ON CONFLICT (id) DO NOTHING";

/// A paused subscription's replay goes on only when that is resumed, so the recovery does not wait for it.
const GET: &str = "
    SELECT id, tenant, since, until, requested_at, subscriptions, paused, queued, unmatched,
        last_lane IS NOT NULL OR EXISTS (
            SELECT FROM replays p WHERE recovery = $1 AND status = 'running'
              AND (SELECT status FROM subscriptions WHERE lane = p.lane) = 'active') AS is_running
    FROM recoveries WHERE id = $1";

/// The lane's outstanding failures of the time of the recovery `r`.
macro_rules! failures_in_its_time {
    ($lane:literal) => {
        concat!(
            "(SELECT sequence FROM outstanding_of(",
            $lane,
            ") o WHERE (
                  SELECT at BETWEEN r.since AND r.until FROM delivery_failures
                  WHERE lane = ",
            $lane,
            " AND NOT expired AND sequence = o.sequence))"
        )
    };
}

/// A lane is recovered if jobs gave up in that time, if it has been failing since then, or if it has had a failure
/// since then and still owes a retry of an event that came before the end.
const STEPS: &str = concat!(
    "SELECT id, last_lane, (
         SELECT lane FROM lanes l WHERE lane > r.last_lane AND last_error_at >= r.since
           AND (r.tenant IS NULL OR r.tenant = (SELECT tenant FROM subscriptions WHERE lane = l.lane))
           AND (coalesce(failing_since <= r.until, 
                         (SELECT true FROM delivery_retries WHERE lane = l.lane AND tried AND event_at <= r.until LIMIT 1))
                OR EXISTS ", failures_in_its_time!("l.lane"), ")
         ORDER BY lane LIMIT 1) AS next
     FROM recoveries r WHERE last_lane IS NOT NULL"
);

const START_REPLAY: &str = concat!(
    "INSERT INTO replays (id, lane, since, last_at, until, only_failed, skip_owed, recovery, failed_since, failed_until)
     SELECT $3, $2, e.first, e.first, e.last, true, true, r.id, r.since, r.until
     FROM recoveries r, LATERAL (
         SELECT min(event_at) AS first, max(event_at) AS last FROM ", failures_in_its_time!("$2"), " f,
         jobs_of($2, f.sequence, f.sequence)) e
     WHERE r.id = $1 AND e.first IS NOT NULL
     ON CONFLICT (id) DO NOTHING"
);

const ADVANCE: &str = "
    UPDATE recoveries SET last_lane = $3, subscriptions = subscriptions + ($3 IS NOT NULL)::int, paused = paused + $4::int
    WHERE id = $1 AND last_lane = $2";

impl Store {
    /// Returns `None` if too many are running. Starting one with the same `id` again changes nothing.
    pub async fn start_recovery(
        &self,
        actor: &str,
        id: Uuid,
        tenant: Option<&TenantId>,
        (since, until): (DateTime<Utc>, Option<DateTime<Utc>>),
    ) -> Result<Option<Recovery>> {
        let start = sqlx::query(START).bind(id).bind(tenant.map(TenantId::as_str)).bind(since).bind(until);
        let entry = Entry::new(actor, "recovery.started", id)
            .with_values(&serde_json::json!({"since": since, "until": until}));
        self.execute_audited(
            start.bind(MAX_RECOVERIES).bind(KEPT),
            tenant.into_iter().fold(entry, Entry::about),
        )
        .await?;
        self.recovery(id).await
    }

    pub async fn recovery(&self, id: Uuid) -> Result<Option<Recovery>> {
        Ok(sqlx::query_as(GET).bind(id).fetch_optional(&mut *self.connect().await?).await?)
    }

    /// One for each recovery that has not been through all the subscriptions.
    pub async fn recovery_steps(&self) -> Result<Vec<RecoveryStep>> {
        Ok(sqlx::query_as(STEPS).fetch_all(&mut *self.connect().await?).await?)
    }

    /// Replays the lane's failures of the recovery's time, if it has any.
    pub async fn start_recovery_replay(&self, step: &RecoveryStep, lane: LaneId) -> Result<()> {
        let replay = Uuid::from_u128(step.id.as_u128() ^ lane.0 as u128);
        self.execute(sqlx::query(START_REPLAY).bind(step.id).bind(lane).bind(replay)).await.map(drop)
    }

    /// Moves the recovery past the step's lane, or ends it if there was none.
    pub async fn end_recovery_step(&self, step: &RecoveryStep, was_paused: bool) -> Result<()> {
        let query = sqlx::query(ADVANCE).bind(step.id).bind(step.last_lane).bind(step.next);
        self.execute(query.bind(i32::from(was_paused))).await.map(drop)
    }
}

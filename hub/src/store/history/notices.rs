//! Finding the subscriptions whose state has changed, and the notices that wait to become events.

use std::time::Duration;

use chrono::{DateTime, Utc};
use uuid::Uuid;

use crate::{
    store::{Result, Store, column},
    subscription::LaneId,
    tenant::TenantId,
};

#[derive(sqlx::FromRow)]
pub struct Notice {
    id: i64,
    token: String,
    pub at: DateTime<Utc>,
    pub state: String,
    pub reason: Option<String>,
    pub subscription: Uuid,
    document: String,
    tenant: String,
}

impl Notice {
    /// The id of its event. Its number alone would be given out again after a restore.
    pub fn event_id(&self) -> String {
        format!("{}.{}", self.subscription, self.token)
    }

    /// The subscription's name, unless it has none or has been deleted since.
    pub fn name(&self) -> Option<String> {
        #[derive(serde::Deserialize)]
        struct Named {
            name: Option<String>,
        }
        serde_json::from_str::<Named>(&self.document).ok()?.name
    }

    pub fn tenant(&self) -> TenantId {
        TenantId::stored(&self.tenant)
    }
}

/// Writes a `failing` notice if, since the last success, the breaker has opened, a job has given up, or
/// failures have gone on for `$1` seconds, or if jobs have been held for as long. Writes a `recovered` notice after
/// the next success. A notice becomes an event that no erasure would find, so it leaves out what a plugin said.
const NOTE_CHANGES: &str = "
    WITH changed AS MATERIALIZED (
        SELECT lane, state.hold FROM lanes l, state_of(l.lane, NULL) state
        WHERE l.lane = ANY (array(SELECT lane FROM lanes WHERE failing_since IS NOT NULL OR announced_at IS NOT NULL
                                  UNION SELECT lane FROM lanes WHERE held_since IS NOT NULL)) AND CASE
            WHEN announced_at IS NOT NULL THEN failing_since IS NULL AND state.hold IS NULL AND last_success_at >= announced_at
            ELSE state.hold IS NOT NULL AND held_since <= hub_now() - make_interval(secs => $1)
                 OR failing_since IS NOT NULL AND (
                     is_breaker_open OR last_error_at >= failing_since + make_interval(secs => $1)
                     OR (SELECT at FROM delivery_failures WHERE lane = l.lane AND NOT expired
                         ORDER BY sequence DESC LIMIT 1) >= failing_since) END
          AND (SELECT s.status <> 'disabled' AND t.status IS DISTINCT FROM 'suspended'
               FROM subscriptions s LEFT JOIN tenants t USING (tenant) WHERE lane = l.lane)
        LIMIT 1000 FOR UPDATE OF l SKIP LOCKED),
    announced AS (
        UPDATE lanes l SET announced_at = CASE WHEN announced_at IS NULL THEN coalesce(failing_since, hub_now()) END,
            untold_failures = 0
        FROM changed WHERE l.lane = changed.lane
        RETURNING l.lane, announced_at IS NOT NULL AS failing, coalesce(changed.hold, last_error) AS reason)
    INSERT INTO notices (lane, state, reason)
    SELECT lane, CASE WHEN failing THEN 'failing' ELSE 'recovered' END,
           CASE WHEN failing THEN without_plugin_message(reason) END
    FROM announced";

/// Tells of the jobs that have expired, and of those that gave up while the others were being delivered, which
/// no `failing` notice covers. A lane is told once an hour at most.
const NOTE_LOSSES: &str = "
    WITH due AS MATERIALIZED (
        SELECT lane, untold_expiries AS expired, t.gave_up FROM lanes,
        LATERAL (SELECT CASE WHEN failing_since IS NULL AND announced_at IS NULL THEN untold_failures ELSE 0 END AS gave_up) t
        WHERE untold_failures + untold_expiries > 0 AND t.gave_up + untold_expiries > 0
          AND (losses_told_at > hub_now() - interval '1 hour') IS NOT TRUE
        LIMIT 1000 FOR UPDATE OF lanes SKIP LOCKED),
    told AS (
        UPDATE lanes l SET untold_failures = untold_failures - due.gave_up, untold_expiries = 0, losses_told_at = hub_now()
        FROM due WHERE l.lane = due.lane AND l.lane = ANY (ARRAY(SELECT lane FROM due)))
    INSERT INTO notices (lane, state, reason)
    SELECT lane, state, reason || ': ' || jobs FROM due, LATERAL (VALUES
        ('gave_up', gave_up, 'jobs that ran out of retries, or that the sink can never take'),
        ('expired', expired, 'jobs that were too old, or whose events were dropped, before they were delivered')) n (state, jobs, reason)
    WHERE jobs > 0";

const TO_DISABLE: &str = "
    SELECT lane, revision, coalesce(without_plugin_message(last_error), '') FROM lanes l,
    LATERAL (SELECT revision, status FROM subscriptions WHERE lane = l.lane LIMIT 1) s
    WHERE failing_since IS NOT NULL AND status = 'active'
      AND greatest(last_success_at, trusted_at) <= hub_now() - make_interval(secs => $1)
      AND last_error_at >= untrusted_since + make_interval(secs => $2)
    LIMIT $3";

impl Store {
    pub async fn note_changes(&self, failing_after: Duration) -> Result<()> {
        self.execute(sqlx::query(NOTE_CHANGES).bind(failing_after.as_secs_f64())).await?;
        self.execute(sqlx::query(NOTE_LOSSES)).await.map(drop)
    }

    /// Lanes with no success for `window` and failures `spread` apart: each with its revision and last error.
    pub async fn lanes_to_disable(
        &self,
        window: Duration,
        spread: Duration,
        limit: i64,
    ) -> Result<Vec<(LaneId, i64, String)>> {
        let query =
            sqlx::query_as(TO_DISABLE).bind(window.as_secs_f64()).bind(spread.as_secs_f64()).bind(limit);
        Ok(query.fetch_all(&mut *self.connect().await?).await?)
    }

    /// Oldest first, without those of the tenants in `except`.
    pub async fn notices(&self, limit: i64, except: &[TenantId]) -> Result<Vec<Notice>> {
        let query = sqlx::query_as(
            "SELECT n.id, token, at, state, reason, s.id AS subscription, document, tenant
             FROM notices n JOIN subscriptions s USING (lane) WHERE tenant <> ALL ($2) ORDER BY n.id LIMIT $1",
        );
        let query = query.bind(limit).bind(column(except, TenantId::as_str));
        Ok(query.fetch_all(&mut *self.connect().await?).await?)
    }

    pub async fn forget_notices(&self, notices: &[Notice]) -> Result<()> {
        let query =
            sqlx::query("DELETE FROM notices WHERE id = ANY ($1)").bind(column(notices, |notice| notice.id));
        self.execute(query).await.map(drop)
    }
}

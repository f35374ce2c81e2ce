//! How a subscription is doing. Nothing here reads the jobs behind the cursor.

use std::{collections::HashMap, time::Duration};

use chrono::{DateTime, Utc};
use sqlx::types::Json;

use super::counts::Counts;
use crate::{
    store::{BreakerState, Result, Store, column, lanes::attempt::whole_error},
    subscription::{LaneId, keyword},
};

keyword!(
    /// Whether a subscription's events get through.
    HealthState { Idle = "idle", Healthy = "healthy", Degraded = "degraded", Failing = "failing" }
);

#[derive(sqlx::FromRow)]
pub struct Health {
    /// The SQL function `state_of` decides this and the next three.
    #[sqlx(try_from = "String")]
    pub state: HealthState,
    pub state_reason: Option<String>,
    pub hold: Option<String>,
    pub wait: Option<String>,
    /// `None` once the wait is over.
    pub wait_until: Option<DateTime<Utc>>,
    pub backlog: i64,
    pub oldest_age_ms: Option<i64>,
    pub outstanding: i64,
    pub has_retries: bool,
    breaker: Option<Json<BreakerState>>,
    reset_generation: i64,
    /// How many leases in a row had lapsed when its present owner took it.
    pub lapses: i32,
    pub last_success_at: Option<DateTime<Utc>>,
    pub failing_since: Option<DateTime<Utc>>,
    pub last_error_at: Option<DateTime<Utc>>,
    pub last_error: Option<String>,
    sealed_error: Option<Vec<u8>>,
    pub is_announced: bool,
    pub filter_errors: i64,
    pub last_filter_error: Option<String>,
    #[sqlx(flatten)]
    pub counts: Counts,
}

impl Health {
    pub fn is_breaker_open(&self) -> bool {
        self.breaker
            .as_ref()
            .is_some_and(|state| state.open && state.reset_generation == self.reset_generation)
    }
}

const HEALTH: &str = "
    SELECT state, state_reason, s.hold, wait,
        CASE WHEN wait_until > now() AND wait_generation = reset_generation THEN wait_until END AS wait_until,
        backlog, (extract(epoch FROM hub_now() - oldest_at) * 1000)::bigint AS oldest_age_ms,
        (SELECT count(*) FROM outstanding_of($1)) AS outstanding,
        (SELECT true FROM delivery_retries WHERE lane = $1 AND tried AND NOT was_delivered LIMIT 1) IS TRUE AS has_retries,
        breaker, reset_generation, CASE WHEN owner IS NULL THEN lapses ELSE claimed_lapses END AS lapses,
        last_success_at, failing_since, last_error_at, last_error, sealed_error, announced_at IS NOT NULL AS is_announced,
        (SELECT coalesce(sum(count), 0)::bigint FROM filter_errors WHERE lane = $1 AND hour >= since) AS filter_errors,
        (SELECT last_error FROM filter_errors WHERE lane = $1 ORDER BY hour DESC LIMIT 1) AS last_filter_error,
        counts.*
    FROM lanes, tail_of($1), backlog_of($1), state_of($1, $3) s,
        date_trunc('hour', hub_now() - make_interval(secs => $2)) since, LATERAL (
            SELECT coalesce(sum(delivered), 0)::bigint AS delivered, coalesce(sum(skipped), 0)::bigint AS skipped,
                   coalesce(sum(failed), 0)::bigint AS failed, coalesce(sum(errors), 0)::bigint AS errors,
                   coalesce(sum(duration_ms), 0)::bigint AS duration_ms
            FROM counts_of($1, since)) counts
    WHERE lane = $1";

impl Store {
    /// Whether the lane waits, or its breaker has counted failures.
    pub async fn needs_reset(&self, lane: LaneId) -> Result<bool> {
        let query = sqlx::query_scalar(
            "SELECT EXISTS (SELECT FROM lanes WHERE lane = $1 AND (breaker IS NOT NULL OR wait_until > now()))",
        );
        Ok(query.bind(lane).fetch_one(&mut *self.connect().await?).await?)
    }

    /// The counts cover the hours that `window` touches. `forbidden` is why the operator lets nothing be sent.
    pub async fn health(
        &self,
        lane: LaneId,
        window: Duration,
        forbidden: Option<&str>,
    ) -> Result<Option<Health>> {
        let query = sqlx::query_as(HEALTH).bind(lane).bind(window.as_secs_f64());
        let query = query.bind(forbidden.map(|text| self.charset.fit(text)));
        let health: Option<Health> = query.fetch_optional(&mut *self.connect().await?).await?;

        let owner = ["last error", &lane.0.to_string()];
        Ok(health.map(|health| Health {
            last_error: whole_error(self.vault(), &owner, health.last_error, health.sealed_error.as_deref()),
            ..health
        }))
    }

    /// The state of each lane that still exists. Each comes with why the operator lets it send nothing, if so.
    pub async fn states(&self, lanes: &[(LaneId, Option<String>)]) -> Result<HashMap<LaneId, HealthState>> {
        let query = sqlx::query_as(
            "SELECT lane, state FROM unnest($1::bigint[], $2::text[]) l (lane, forbidden), state_of(lane, forbidden)",
        );
        let forbidden = column(lanes, |(_, why)| why.as_deref().map(|text| self.charset.fit(text)));
        let rows: Vec<(LaneId, String)> = query
            .bind(column(lanes, |(lane, _)| *lane))
            .bind(forbidden)
            .fetch_all(&mut *self.connect().await?)
            .await?;
        Ok(rows.into_iter().map(|(lane, state)| (lane, state.parse().unwrap_or_default())).collect())
    }

    /// Jobs that are not yet settled, over all subscriptions.
    pub async fn backlog(&self) -> Result<i64> {
        let query =
            sqlx::query_scalar("SELECT coalesce(sum(backlog), 0)::bigint FROM lanes l, backlog_of(l.lane)");
        Ok(query.fetch_one(&mut *self.connect().await?).await?)
    }
}

//! Who owns which lane. A replica renews one row, and its leases end when that row is deleted.

use std::time::Duration;

use uuid::Uuid;

use super::{BreakerState, Fence, Result, Store, Wait, Watermark};
use crate::subscription::LaneId;

/// A lane that this replica has just taken.
#[derive(sqlx::FromRow)]
pub struct Claim {
    #[sqlx(flatten)]
    pub fence: Fence,
    #[sqlx(flatten)]
    pub saved: Checkpoint,
    /// How many owners in a row have lost the lane without recording an attempt.
    pub lapses: i32,
    /// Jobs up to this one were made by a release that named them by their sequence alone.
    pub short_ids_through: i64,
    /// Whether the latest attempt failed.
    pub is_failing: bool,
}

/// Where the lane's last owner left off.
#[derive(sqlx::FromRow)]
pub struct Checkpoint {
    pub cursor: i64,
    /// The subscription's `retry_requests` when the lane last made its retries due.
    #[sqlx(rename = "woken")]
    pub retry_requests_done: i64,
    #[sqlx(json(nullable))]
    pub breaker: Option<BreakerState>,
    pub wait_seconds: Option<f64>,
    pub wait_resets: Option<i64>,
}

impl Checkpoint {
    /// What is left of the lane's wait.
    pub fn wait(&self) -> Option<Wait> {
        let length = Duration::try_from_secs_f64(self.wait_seconds?).ok()?;
        Some(Wait { length, resets: self.wait_resets?, reason: None })
    }
}

/// A lane that has work or an owner.
#[derive(sqlx::FromRow)]
pub struct Busy {
    #[sqlx(flatten)]
    pub watermark: Watermark,
    /// A live replica.
    pub owner: Option<Uuid>,
}

/// What a lane knew when it found nothing to do.
#[derive(Clone, Copy)]
pub struct Idle {
    pub tail: i64,
    pub generation: i64,
    pub next_retry: Option<Duration>,
}

const SWEEP: &str = "
    SELECT w.lane, t.tail, t.signal, (SELECT r.id FROM lanes l JOIN replicas r ON r.id = l.owner WHERE l.lane = w.lane) AS owner
    FROM (SELECT lane FROM lane_tails WHERE ready UNION SELECT lane FROM lanes WHERE wake_at <= now()) w,
    tail_of(w.lane) t";

/// The epoch must still be the one that was seen free: a newer owner may be missing from this
/// statement's view of `replicas`. `wake_at` keeps the lane in the sweep for as long as it is owned.
const CLAIM: &str = "
    WITH free AS MATERIALIZED (
        SELECT lane, epoch, coalesce(owner <> $1, false) AS lapsed FROM lanes
        WHERE lane = ANY ($2) AND EXISTS (SELECT FROM replicas WHERE id = $1)
          AND (owner = $1 OR NOT EXISTS (SELECT FROM replicas WHERE id = owner))),
    locked AS MATERIALIZED (
        SELECT f.* FROM free f,
        LATERAL (SELECT FROM lanes WHERE lane = f.lane AND epoch = f.epoch FOR UPDATE SKIP LOCKED) l)
    UPDATE lanes l SET owner = $1, epoch = l.epoch + 1, serial = 0, wake_at = now(), lapses = lapses + lapsed::int,
        claimed_lapses = lapses + lapsed::int
    FROM locked WHERE l.lane = locked.lane
    RETURNING l.lane, l.epoch, l.cursor, l.woken, l.lapses, l.breaker, l.short_ids_through,
        l.recent_attempts LIKE '%-' AS is_failing,
        extract(epoch FROM l.wait_until - now())::float8 AS wait_seconds, l.wait_resets";

/// `ready` keeps a lane in the sweep. It stays set if a job came, or the generation rose, in the meantime.
const RELEASE: &str = "
    WITH cleared AS (
        UPDATE lane_tails SET ready = false WHERE lane = $1 AND signal = $4 AND (tail = $3 OR NOT wanted) RETURNING 1)
    UPDATE lanes SET owner = NULL, lapses = 0, wake_at = now() + make_interval(secs => $5)
    WHERE lane = $1 AND epoch = $2 AND (SELECT count(*) FROM cleared) >= 0";

impl Store {
    pub async fn register_replica(&self, id: Uuid, lease: Duration) -> Result<()> {
        let query = sqlx::query(
            "INSERT INTO replicas (id, expires_at) VALUES ($1, now() + make_interval(secs => $2))",
        );
        self.execute(query.bind(id).bind(lease.as_secs_f64())).await.map(drop)
    }

    /// Returns false if the replica was given up for dead. If not, nobody has taken its lanes.
    pub async fn renew_replica(&self, id: Uuid, lease: Duration, draining: bool) -> Result<bool> {
        let query = sqlx::query(
            "UPDATE replicas SET expires_at = now() + make_interval(secs => $2), draining = $3 WHERE id = $1",
        );
        Ok(self.execute(query.bind(id).bind(lease.as_secs_f64()).bind(draining)).await? > 0)
    }

    pub async fn remove_replica(&self, id: Uuid) -> Result<()> {
        self.execute(sqlx::query("DELETE FROM replicas WHERE id = $1").bind(id)).await.map(drop)
    }

    /// Ends other replicas' lapsed leases. Returns the replicas that take work, and the busy lanes.
    pub async fn sweep(&self, me: Uuid) -> Result<(Vec<Uuid>, Vec<Busy>)> {
        let mut db = self.connect().await?;
        let replicas = sqlx::query_scalar(
            "WITH lapsed AS (DELETE FROM replicas WHERE id = ANY (array(
                 SELECT id FROM replicas WHERE expires_at < now() AND id <> $1 FOR UPDATE SKIP LOCKED)))
             SELECT id FROM replicas WHERE expires_at >= now() AND NOT draining",
        );
        let replicas = replicas.bind(me).fetch_all(&mut *db).await?;
        Ok((replicas, sqlx::query_as(SWEEP).fetch_all(&mut *db).await?))
    }

    /// Takes those of `lanes` that no other live replica owns.
    pub async fn claim(&self, me: Uuid, lanes: &[LaneId]) -> Result<Vec<Claim>> {
        Ok(sqlx::query_as(CLAIM).bind(me).bind(lanes).fetch_all(&mut *self.connect().await?).await?)
    }

    pub async fn release_idle(&self, fence: Fence, idle: Idle) -> Result<()> {
        let query = sqlx::query(RELEASE).bind(fence.lane).bind(fence.epoch).bind(idle.tail);
        let query = query.bind(idle.generation).bind(idle.next_retry.map(|wait| wait.as_secs_f64()));
        self.execute(query).await.map(drop)
    }

    /// Gives up a lane that may still have work, to `successor` or to whoever sweeps next.
    pub async fn hand_over(&self, fence: Fence, successor: Option<Uuid>) -> Result<()> {
        let query = sqlx::query("UPDATE lanes SET owner = $3 WHERE lane = $1 AND epoch = $2");
        self.execute(query.bind(fence.lane).bind(fence.epoch).bind(successor)).await.map(drop)
    }

    /// Jobs that are not yet settled, over all subscriptions. It may count a few settled ones.
    pub async fn backlog(&self) -> Result<i64> {
        let query = sqlx::query_scalar(
            "SELECT (SELECT coalesce(sum(tail - cursor), 0)::bigint FROM lanes l, tail_of(l.lane))
                  + (SELECT count(*) FROM delivery_retries JOIN lanes USING (lane) WHERE sequence <= cursor)",
        );
        Ok(query.fetch_one(&mut *self.connect().await?).await?)
    }
}

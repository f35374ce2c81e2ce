//! Who owns which lane. A replica renews one row, and its leases end when that row is deleted.

use std::time::Duration;

use uuid::Uuid;

use crate::{
    store::{BreakerState, Fence, Result, Store, Wait, Watermark},
    subscription::LaneId,
};

/// A lane that this replica has just taken.
#[derive(sqlx::FromRow)]
pub struct Claim {
    #[sqlx(flatten)]
    pub fence: Fence,
    #[sqlx(flatten)]
    pub saved: Checkpoint,
    pub tenant: String,
    /// How many owners in a row have lost the lane without recording an attempt.
    pub lapses: i32,
    /// Jobs up to this one were made by a release that named them by their sequence alone.
    pub short_ids_through: i64,
    /// Whether the latest attempt failed.
    pub is_failing: bool,
    /// Whether the latest attempt succeeded. A lane that has had none has neither.
    pub is_healthy: bool,
    /// Whether its last owner left a hold on the whole lane.
    pub is_held: bool,
    /// See [`Store::key_subjects`].
    pub has_unkeyed_subjects: bool,
}

/// Where the lane's last owner left off.
#[derive(sqlx::FromRow)]
pub struct Checkpoint {
    pub cursor: i64,
    /// The lane's `retry_generation` when it last made its retries due.
    pub done_retry_generation: i64,
    #[sqlx(json(nullable))]
    pub breaker: Option<BreakerState>,
    pub wait_seconds: Option<f64>,
    /// The lane's `reset_generation` when the wait began.
    pub wait_generation: Option<i64>,
}

impl Checkpoint {
    /// What is left of the lane's wait.
    pub fn wait(&self) -> Option<Wait> {
        let length = Duration::try_from_secs_f64(self.wait_seconds?).ok()?;
        Some(Wait { length, reset_generation: self.wait_generation?, reason: None })
    }
}

/// A lane that has work or an owner.
#[derive(sqlx::FromRow)]
pub struct Busy {
    #[sqlx(flatten)]
    pub watermark: Watermark,
    pub cursor: i64,
    pub epoch: i64,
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

/// A replica that may own lanes.
#[derive(PartialEq, sqlx::FromRow)]
pub struct Replica {
    pub id: Uuid,
    /// It takes no more lanes, because it is stopping or its lease is about to be ended.
    pub draining: bool,
}

/// Selects a [`Busy`] for each of these lanes.
macro_rules! busy {
    ($lanes:literal) => {
        concat!(
            "SELECT w.lane, t.tail, t.generation, l.cursor, l.epoch, (SELECT id FROM replicas WHERE id = l.owner) AS owner FROM (",
            $lanes,
            ") w, tail_of(w.lane) t, LATERAL (SELECT cursor, epoch, owner FROM lanes WHERE lane = w.lane OFFSET 0) l"
        )
    };
}

const ALL_BUSY: &str =
    busy!("SELECT lane FROM lane_tails WHERE ready UNION SELECT lane FROM lanes WHERE wake_at <= now()");

/// Whatever leaves a lane with work and no owner, and sends no wake-up, sets its `wake_at`.
const NEWLY_BUSY: &str = busy!(
    "SELECT lane FROM lanes WHERE wake_at BETWEEN now() - make_interval(secs => $1) AND now()
     UNION SELECT n FROM unnest($2::bigint[]) n
     WHERE (SELECT wake_at <= now() FROM lanes WHERE lane = n)
        OR EXISTS (SELECT lane FROM lane_tails WHERE lane = n AND ready OFFSET 0)"
);

/// The epoch must still be the one that was seen free: a newer owner may be missing from this
/// statement's view of `replicas`. `wake_at` keeps the lane in the full sweep for as long as it is owned.
const CLAIM: &str = "
    WITH free AS MATERIALIZED (
        SELECT lane, epoch, coalesce(owner <> $1, false) AS lapsed FROM lanes
        WHERE lane = ANY ($2) AND EXISTS (SELECT FROM replicas WHERE id = $1)
          AND (owner = $1 OR NOT EXISTS (SELECT FROM replicas WHERE id = owner))),
    locked AS MATERIALIZED (
        SELECT f.* FROM free f,
        LATERAL (SELECT FROM lanes WHERE lane = f.lane AND epoch = f.epoch FOR UPDATE SKIP LOCKED) l)
    UPDATE lanes l SET owner = $1, epoch = l.epoch + 1, last_serial = 0, wake_at = now(), lapses = lapses + lapsed::int,
        claimed_lapses = lapses + lapsed::int
    FROM locked WHERE l.lane = locked.lane
    RETURNING l.lane, l.epoch, l.cursor, l.done_retry_generation, l.lapses, l.breaker, l.short_ids_through,
        (SELECT tenant FROM subscriptions WHERE lane = l.lane) AS tenant,
        l.recent_attempts LIKE '%-' AS is_failing, l.recent_attempts LIKE '%+' AS is_healthy, l.hold IS NOT NULL AS is_held,
        extract(epoch FROM l.wait_until - now())::float8 AS wait_seconds, l.wait_generation,
        (SELECT true FROM delivery_retries WHERE lane = l.lane AND NOT is_keyed AND subject IS NOT NULL
         ORDER BY sequence LIMIT 1) IS NOT NULL AS has_unkeyed_subjects";

/// `ready` keeps a lane in the full sweep. It stays set if a job came, or the generation rose, in the meantime.
const RELEASE: &str = "
    WITH released AS (
        UPDATE lanes SET owner = NULL, lapses = 0, wake_at = now() + make_interval(secs => $5)
        WHERE lane = $1 AND epoch = $2 RETURNING 1)
    UPDATE lane_tails SET ready = false
    WHERE lane = $1 AND generation = $4 AND (tail = $3 OR NOT wanted) AND (SELECT count(*) FROM released) > 0";

impl Store {
    pub async fn register_replica(&self, id: Uuid, lease: Duration) -> Result<()> {
        let query = sqlx::query(
            "INSERT INTO replicas (id, lease_ends_at) VALUES ($1, now() + make_interval(secs => $2))",
        );
        self.execute(query.bind(id).bind(lease.as_secs_f64())).await.map(drop)
    }

    /// Returns false if the replica was given up for dead. If not, nobody has taken its lanes.
    pub async fn renew_replica(&self, id: Uuid, lease: Duration, draining: bool) -> Result<bool> {
        let query = sqlx::query(
            "UPDATE replicas SET lease_ends_at = now() + make_interval(secs => $2), draining = $3 WHERE id = $1",
        );
        Ok(self.execute(query.bind(id).bind(lease.as_secs_f64()).bind(draining)).await? > 0)
    }

    pub async fn remove_replica(&self, id: Uuid) -> Result<()> {
        self.execute(sqlx::query("DELETE FROM replicas WHERE id = $1").bind(id)).await.map(drop)
    }

    /// Ends an earlier lease of this process. Its lanes get no lapse, since none of them made the process die.
    pub async fn give_up_lanes(&self, id: Uuid) -> Result<()> {
        let query = sqlx::query(
            "WITH removed AS (DELETE FROM replicas WHERE id = $1)
             UPDATE lanes SET owner = NULL WHERE lane = ANY (array(
                 SELECT lane FROM lanes WHERE wake_at IS NOT NULL AND owner = $1 FOR UPDATE SKIP LOCKED))",
        );
        self.execute(query.bind(id)).await.map(drop)
    }

    /// Ends other replicas' lapsed leases, and returns the replicas that are left.
    pub async fn live_replicas(&self, me: Uuid) -> Result<Vec<Replica>> {
        let query = sqlx::query_as(
            "WITH lapsed AS (DELETE FROM replicas WHERE id = ANY (array(
                 SELECT id FROM replicas WHERE lease_ends_at < now() AND id <> $1 FOR UPDATE SKIP LOCKED)) RETURNING id)
             SELECT id, draining OR lease_ends_at < now() AS draining FROM replicas WHERE id NOT IN (TABLE lapsed) ORDER BY id",
        );
        Ok(query.bind(me).fetch_all(&mut *self.connect().await?).await?)
    }

    pub async fn busy_lanes(&self) -> Result<Vec<Busy>> {
        Ok(sqlx::query_as(ALL_BUSY).fetch_all(&mut *self.connect().await?).await?)
    }

    /// The lanes that were claimed or handed over, or whose retry fell due, `within` this time. With them
    /// come those of `also` that are busy.
    pub async fn newly_busy_lanes(&self, within: Duration, also: &[LaneId]) -> Result<Vec<Busy>> {
        let query = sqlx::query_as(NEWLY_BUSY).bind(within.as_secs_f64()).bind(also);
        Ok(query.fetch_all(&mut *self.connect().await?).await?)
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
        let query =
            sqlx::query("UPDATE lanes SET owner = $3, wake_at = now() WHERE lane = $1 AND epoch = $2");
        self.execute(query.bind(fence.lane).bind(fence.epoch).bind(successor)).await.map(drop)
    }
}

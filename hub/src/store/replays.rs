//! Replays. A step appends its jobs and saves its position in one transaction, so none is queued twice.

use std::{collections::HashMap, ops::ControlFlow};

use chrono::{DateTime, Utc};
use sqlx::{Connection, PgConnection};
use uuid::Uuid;

use super::{
    Result, Store, column,
    inbox::{Appended, append_stored},
    locks::lock_lanes,
    stored::{Place, Stored, walk},
};
use crate::{
    event::Event,
    subscription::{LaneId, Subscription},
};

/// Replays that one subscription may have waiting or running.
pub const MAX_REPLAYS: i64 = 10;

#[derive(sqlx::FromRow)]
pub struct Replay {
    pub id: Uuid,
    pub status: String,
    pub since: DateTime<Utc>,
    pub until: DateTime<Utc>,
    pub only_failed: bool,
    pub skip_owed: bool,
    pub requested_at: DateTime<Utc>,
    pub first_at: Option<DateTime<Utc>>,
    #[sqlx(flatten)]
    pub last: Place,
    pub examined: i64,
    pub queued: i64,
}

macro_rules! select {
    ($rest:literal) => {
        concat!(
            "SELECT id, status, since, until, only_failed, skip_owed, requested_at, first_at, last_at AS received_at,
                    last_ordinal AS ordinal, last_key AS key, examined, queued FROM replays ",
            $rest
        )
    };
}

/// Only the last few finished replays of a lane are kept.
const START: &str = "
    WITH old AS (
        DELETE FROM replays WHERE number IN (
            SELECT number FROM replays WHERE lane = $2 AND status <> 'running' ORDER BY number DESC OFFSET $6))
    INSERT INTO replays (id, lane, since, last_at, until, only_failed, skip_owed)
    SELECT $1, $2, $3, $3, least($4, hub_now()), $5, $7
    WHERE (SELECT count(*) FROM replays WHERE lane = $2 AND status = 'running') < $6
    ON CONFLICT (id) DO NOTHING";

/// For each tenant, one replaying lane whose backlog is below `$1`: a random one, likelier if it is short.
const TO_STEP: &str = "
    SELECT DISTINCT ON (s.tenant) r.lane, t.tail - greatest(l.cursor, r.reader)
    FROM (SELECT lane, max(reader) AS reader FROM replays WHERE status = 'running' GROUP BY lane) r
    JOIN lanes l USING (lane) JOIN subscriptions s USING (lane), tail_of(r.lane) t
    WHERE t.tail - greatest(l.cursor, r.reader) < $1
    ORDER BY s.tenant, (t.tail - greatest(l.cursor, r.reader)) * random(), random()";

/// The lane's jobs for the events of a range of time, earliest first.
const EARLIER_JOBS: &str = "
    SELECT event_key, event_at, sequence,
        (SELECT at FROM delivery_failures WHERE lane = $1 AND NOT expired AND sequence = j.sequence) AS failed_at,
        CASE WHEN $4 THEN (SELECT max(at) FROM delivery_attempts
                           WHERE lane = $1 AND outcome = 1 AND sequence = j.sequence AND week = j.week) END AS delivered_at,
        sequence > (SELECT cursor FROM lanes WHERE lane = $1)
            OR (SELECT true FROM delivery_retries WHERE lane = $1 AND sequence = j.sequence) IS TRUE AS is_open
    FROM delivery_jobs j WHERE lane = $1 AND event_at BETWEEN $2 AND $3 AND week >= week_of($2) ORDER BY sequence + 0";

#[derive(sqlx::FromRow)]
struct EarlierJob {
    event_key: Uuid,
    event_at: DateTime<Utc>,
    sequence: i64,
    failed_at: Option<DateTime<Utc>>,
    /// Read only for a replay of failures.
    delivered_at: Option<DateTime<Utc>>,
    /// It is still to be sent, unless it has failed.
    is_open: bool,
}

const CLEAR_FAILURES: &str = "
    UPDATE delivery_failures SET is_outstanding = false WHERE ctid = ANY (array(
        SELECT f.ctid FROM unnest($2::bigint[]) s, LATERAL (
            SELECT ctid FROM delivery_failures WHERE lane = $1 AND NOT expired AND sequence = s AND is_outstanding OFFSET 0) f))";

const FIRST_OUTSTANDING: &str = "
    SELECT min((SELECT event_at FROM delivery_jobs
                WHERE lane = $1 AND sequence = f.sequence AND week = (SELECT lane_week($1, f.sequence)) LIMIT 1))
    FROM delivery_failures f WHERE lane = $1 AND NOT expired AND is_outstanding";

const ADVANCE: &str = "
    UPDATE replays SET first_at = coalesce(first_at, $2), last_at = $3, last_ordinal = $4, last_key = $5,
        examined = examined + $6, queued = queued + $7, status = CASE WHEN $8 THEN 'done' ELSE status END
    WHERE id = $1";

impl Store {
    /// Returns `None` if the lane has too many. Starting one with the same `id` again changes nothing.
    pub async fn start_replay(
        &self,
        lane: LaneId,
        id: Uuid,
        (since, until): (DateTime<Utc>, Option<DateTime<Utc>>),
        only_failed: bool,
        skip_owed: bool,
    ) -> Result<Option<Replay>> {
        let mut db = self.connect().await?;
        let mut tx = db.begin().await?;
        let lock = sqlx::query("SELECT FROM subscriptions WHERE lane = $1 FOR UPDATE");
        lock.bind(lane).execute(&mut *tx).await?;
        let start = sqlx::query(START).bind(id).bind(lane).bind(since).bind(until).bind(only_failed);
        start.bind(MAX_REPLAYS).bind(skip_owed).execute(&mut *tx).await?;
        let started = sqlx::query_as(select!("WHERE id = $1 AND lane = $2")).bind(id).bind(lane);
        let started = started.fetch_optional(&mut *tx).await?;
        tx.commit().await?;
        Ok(started)
    }

    /// When the hub received the earliest event whose failure is outstanding.
    pub async fn first_outstanding(&self, lane: LaneId) -> Result<Option<DateTime<Utc>>> {
        Ok(sqlx::query_scalar(FIRST_OUTSTANDING).bind(lane).fetch_one(&mut *self.connect().await?).await?)
    }

    /// The one that runs, or else the latest.
    pub async fn current_replay(&self, lane: LaneId) -> Result<Option<Replay>> {
        let query = sqlx::query_as(select!(
            "WHERE lane = $1 ORDER BY CASE WHEN status = 'running' THEN number END, number DESC LIMIT 1"
        ));
        Ok(query.bind(lane).fetch_optional(&mut *self.connect().await?).await?)
    }

    pub async fn cancel_replays(&self, lane: LaneId) -> Result<()> {
        let query =
            sqlx::query("UPDATE replays SET status = 'cancelled' WHERE lane = $1 AND status = 'running'");
        self.execute(query.bind(lane)).await.map(drop)
    }

    /// Lanes that have a replay, each with its backlog.
    pub async fn replays_to_step(&self, backlog_below: i64) -> Result<Vec<(LaneId, i64)>> {
        Ok(sqlx::query_as(TO_STEP).bind(backlog_below).fetch_all(&mut *self.connect().await?).await?)
    }

    /// Queues up to `chunk` jobs for the lane's first replay. `None` if there is none, or another replica has it.
    pub async fn step_replay(
        &self,
        subscription: &Subscription,
        chunk: usize,
        selects: impl Fn(&Event) -> bool,
    ) -> Result<Option<Vec<Appended>>> {
        let (lane, mut db) = (subscription.lane, self.connect().await?);
        let mut tx = db.begin().await?;
        let first = sqlx::query_as(select!(
            "WHERE number = (SELECT min(number) FROM replays WHERE lane = $1 AND status = 'running') AND status = 'running'
             FOR UPDATE SKIP LOCKED"
        ));
        let Some(replay): Option<Replay> = first.bind(lane).fetch_optional(&mut *tx).await? else {
            return Ok(None);
        };

        let (limit, mut seen) = ((chunk * 2).max(500), Vec::new());
        walk(&mut tx, &subscription.tenant, Some((replay.last, replay.until)), limit, |stored, event| {
            seen.push((stored, selects(event)));
            ControlFlow::Continue(())
        })
        .await?;
        let earlier = earlier_jobs(&mut tx, lane, &seen, replay.only_failed).await?;
        let jobs_of = |Stored { place, .. }: &Stored| {
            earlier.get(&(place.key, place.received_at)).into_iter().flatten()
        };
        for (stored, wanted) in &mut seen {
            // A retry by hand may have delivered an earlier job since the last one failed.
            let failed_at = jobs_of(stored).last().and_then(|job| job.failed_at);
            *wanted &= !replay.only_failed
                || jobs_of(stored).all(|job| job.delivered_at < failed_at) && failed_at.is_some();
            *wanted &=
                !replay.skip_owed || !jobs_of(stored).any(|job| job.is_open && job.failed_at.is_none());
        }
        let first_left_out =
            seen.iter().enumerate().filter(|(_, (_, wanted))| *wanted).nth(chunk).map(|(at, _)| at);
        let is_done = first_left_out.is_none() && seen.len() < limit;
        seen.truncate(first_left_out.unwrap_or(limit));

        let wanted: Vec<Stored> =
            seen.iter().filter(|(_, wanted)| *wanted).map(|(stored, _)| *stored).collect();
        let places = column(&seen, |(stored, _)| stored.place);
        let last = places.last().unwrap_or(&replay.last);
        let advance = sqlx::query(ADVANCE).bind(replay.id).bind(places.first().map(|at| at.received_at));
        let advance = advance.bind(last.received_at).bind(last.ordinal).bind(last.key);
        advance.bind(places.len() as i64).bind(wanted.len() as i64).bind(is_done).execute(&mut *tx).await?;
        // Each of these events is queued again, has a later job already, or no longer matches.
        let failed =
            seen.iter().flat_map(|(stored, _)| jobs_of(stored)).filter(|job| job.failed_at.is_some());
        let failed = Vec::from_iter(failed.map(|job| job.sequence));
        if !failed.is_empty() {
            lock_lanes(&mut tx, &[lane]).await?;
            sqlx::query(CLEAR_FAILURES).bind(lane).bind(failed).execute(&mut *tx).await?;
        }
        // This comes last, because it locks the tail, which ingest waits for.
        let appended = append_stored(&mut tx, lane, &wanted).await?;
        tx.commit().await?;
        Ok(Some(appended))
    }
}

/// By their event's key and time.
async fn earlier_jobs(
    tx: &mut PgConnection,
    lane: LaneId,
    seen: &[(Stored, bool)],
    only_failed: bool,
) -> Result<HashMap<(Uuid, DateTime<Utc>), Vec<EarlierJob>>> {
    let [first, last] =
        [seen.first(), seen.last()].map(|end| end.map(|(stored, _)| stored.place.received_at));
    let jobs: Vec<EarlierJob> = sqlx::query_as(EARLIER_JOBS)
        .bind(lane)
        .bind(first)
        .bind(last)
        .bind(only_failed)
        .fetch_all(tx)
        .await?;
    let mut by_event = HashMap::<_, Vec<_>>::new();
    jobs.into_iter().for_each(|job| by_event.entry((job.event_key, job.event_at)).or_default().push(job));
    Ok(by_event)
}

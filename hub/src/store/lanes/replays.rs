//! Replays. A step appends its jobs and saves its position in one transaction, so none is queued twice.

use std::{collections::HashMap, ops::ControlFlow};

use chrono::{DateTime, Utc};
use sqlx::{Connection, PgConnection};
use uuid::Uuid;

use crate::{
    event::Event,
    store::{
        Entry, Result, Store,
        events::{
            arrivals::{Place, Stored, walk},
            inbox::{Appended, append_stored},
        },
        history::{
            failures::end_outstanding,
            status::{DeliveryStatus, JobId},
        },
        postgres::locks::lock_lanes,
    },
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
    pub unmatched: i64,
    pub filter_errors: i64,
    /// For a recovery's replay: it takes only the outstanding failures of this time.
    failed_since: Option<DateTime<Utc>>,
    failed_until: Option<DateTime<Utc>>,
}

/// What a subscription's types and filters make of a stored event.
#[derive(Clone, Copy)]
pub struct Judged {
    pub matches: bool,
    /// The lower major in which it matches.
    pub major: Option<u32>,
    pub has_filter_error: bool,
}

macro_rules! select {
    ($rest:literal) => {
        concat!(
            "SELECT id, status, since, until, only_failed, skip_owed, requested_at, first_at, last_at AS received_at,
                    last_ordinal AS ordinal, last_key AS key, examined, queued, unmatched, filter_errors,
                    failed_since, failed_until FROM replays ",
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

/// The lane's jobs for the events of a range of time, earliest first. A failure outside `$5` and `$6` does not count
/// as outstanding. Unless the replay chooses by them (`$7`), the jobs matter only if the lane has failures.
/// Adding 0 keeps the primary key from being chosen.
const EARLIER_JOBS: &str = "
    SELECT event_key, event_at, sequence, status,
        CASE status WHEN 'failed' THEN (
            SELECT is_outstanding AND (at BETWEEN $5 AND $6) IS NOT FALSE FROM delivery_failures
            WHERE lane = $1 AND NOT expired AND sequence = j.sequence)
        END IS TRUE AS is_outstanding,
        CASE WHEN $4 AND status IN ('delivered', 'failed') THEN (
            SELECT max(at) FROM attempts_of($1, j.sequence, j.sequence, '{1,3}') WHERE (outcome = 1) = (status = 'delivered'))
        END AS settled_at
    FROM delivery_jobs j, job_status($1, j.sequence)
    WHERE lane = $1 AND event_at BETWEEN $2 AND $3 AND week >= week_of($2)
      AND ($7 OR EXISTS (SELECT FROM delivery_failures WHERE lane = $1 AND NOT expired))
    ORDER BY sequence + 0";

#[derive(sqlx::FromRow)]
struct EarlierJob {
    event_key: Uuid,
    event_at: DateTime<Utc>,
    sequence: i64,
    #[sqlx(try_from = "String")]
    status: DeliveryStatus,
    is_outstanding: bool,
    /// When it was delivered or failed. Read only for a replay of failures.
    settled_at: Option<DateTime<Utc>>,
}

/// A stored event that a step has come to.
struct Examined {
    stored: Stored,
    judged: Judged,
    is_erased: bool,
    /// The lane's jobs for it, earliest first.
    jobs: Vec<EarlierJob>,
}

impl Examined {
    fn has_failed(&self) -> bool {
        let Some(latest) = self.jobs.last().filter(|job| job.status == DeliveryStatus::Failed) else {
            return false;
        };
        // A retry by hand may have delivered an earlier job since the latest one failed.
        let is_mended =
            |job: &EarlierJob| job.status == DeliveryStatus::Delivered && job.settled_at > latest.settled_at;
        self.jobs.iter().any(|job| job.is_outstanding) || !self.jobs.iter().any(is_mended)
    }

    /// Whether the replay takes it, if it matches.
    fn is_asked_for(&self, replay: &Replay) -> bool {
        let is_owed = self.jobs.iter().any(|job| !job.status.is_settled());
        let failed_at_another_time =
            replay.failed_since.is_some() && !self.jobs.iter().any(|job| job.is_outstanding);
        let is_left_out = self.is_erased || (replay.skip_owed && is_owed) || failed_at_another_time;
        !is_left_out && (!replay.only_failed || self.has_failed())
    }

    fn is_queued_by(&self, replay: &Replay) -> bool {
        self.is_asked_for(replay) && self.judged.matches
    }
}

const FIRST_OUTSTANDING: &str = "
    SELECT min((SELECT event_at FROM delivery_jobs
                WHERE lane = $1 AND sequence = f.sequence AND week = (SELECT lane_week($1, f.sequence)) LIMIT 1))
    FROM outstanding_of($1) f";

const ADVANCE: &str = "
    WITH advanced AS (
        UPDATE replays SET first_at = coalesce(first_at, $2), last_at = $3, last_ordinal = $4, last_key = $5,
            examined = examined + $6, queued = queued + $7, unmatched = unmatched + $8, filter_errors = filter_errors + $9,
            status = CASE WHEN $10 THEN 'done' ELSE status END
        WHERE id = $1 RETURNING recovery)
    UPDATE recoveries SET queued = queued + $7, unmatched = unmatched + $8 WHERE id = (TABLE advanced)";

impl Store {
    /// Returns `None` if the lane has too many. Starting one with the same `id` again changes nothing.
    pub async fn start_replay(
        &self,
        actor: &str,
        of: &Subscription,
        id: Uuid,
        (since, until): (DateTime<Utc>, Option<DateTime<Utc>>),
        only_failed: bool,
        skip_owed: bool,
    ) -> Result<Option<Replay>> {
        let mut db = self.connect().await?;
        let mut tx = db.begin().await?;
        let lane = of.lane;
        let lock = sqlx::query("SELECT FROM subscriptions WHERE lane = $1 FOR UPDATE");
        lock.bind(lane).execute(&mut *tx).await?;
        let start = sqlx::query(START).bind(id).bind(lane).bind(since).bind(until).bind(only_failed);
        if start.bind(MAX_REPLAYS).bind(skip_owed).execute(&mut *tx).await?.rows_affected() > 0 {
            let values =
                serde_json::json!({"since": since, "until": until, "only": only_failed.then_some("failed")});
            Entry::new(actor, "replay.started", of.id)
                .shown_to(&of.tenant)
                .with_values(&values)
                .write(&mut tx)
                .await?;
        }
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

    /// How many events the lane's running replays have yet to examine, up to `most`. One of failures alone counts none.
    pub async fn events_to_replay(&self, of: &Subscription, most: i64) -> Result<i64> {
        let query = sqlx::query_scalar(
            "SELECT count(*) FROM (
                 SELECT FROM replays r, LATERAL (
                     SELECT FROM event_inbox WHERE tenant = $2 AND received_at BETWEEN r.last_at AND r.until
                       AND week BETWEEN week_of(r.last_at) AND week_of(r.until)
                       AND (received_at > r.last_at OR (ordinal, key) > (r.last_ordinal, r.last_key)) LIMIT $3) e
                 WHERE lane = $1 AND status = 'running' AND NOT only_failed LIMIT $3) found",
        );
        Ok(query
            .bind(of.lane)
            .bind(of.tenant.as_str())
            .bind(most)
            .fetch_one(&mut *self.connect().await?)
            .await?)
    }

    pub async fn cancel_replays(&self, actor: &str, of: &Subscription) -> Result<()> {
        let query =
            sqlx::query("UPDATE replays SET status = 'cancelled' WHERE lane = $1 AND status = 'running'");
        let entry = Entry::new(actor, "replay.cancelled", of.id).shown_to(&of.tenant);
        self.execute_audited(query.bind(of.lane), entry).await.map(drop)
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
        judge: impl Fn(&Event) -> Judged,
    ) -> Result<Option<Vec<Appended>>> {
        let lane = subscription.lane;
        let mut db = self.connect().await?;
        let mut tx = db.begin().await?;
        let first = sqlx::query_as(select!(
            "WHERE number = (SELECT min(number) FROM replays WHERE lane = $1 AND status = 'running') AND status = 'running'
             FOR UPDATE SKIP LOCKED"
        ));
        let Some(replay): Option<Replay> = first.bind(lane).fetch_optional(&mut *tx).await? else {
            return Ok(None);
        };

        let limit = (chunk * 2).max(500);
        let mut events = Vec::new();
        walk(
            &mut tx,
            self.vault(),
            &subscription.tenant,
            Some((replay.last, replay.until)),
            limit,
            |stored, event| {
                events.push(Examined {
                    stored,
                    judged: judge(event),
                    is_erased: event.is_erased(),
                    jobs: Vec::new(),
                });
                ControlFlow::Continue(())
            },
        )
        .await?;
        find_jobs(&mut tx, lane, &mut events, &replay).await?;

        let mut to_queue = events.iter().enumerate().filter(|(_, event)| event.is_queued_by(&replay));
        let first_left_out = to_queue.nth(chunk).map(|(at, _)| at);
        let is_done = first_left_out.is_none() && events.len() < limit;
        events.truncate(first_left_out.unwrap_or(limit));
        advance(&mut tx, &replay, &events, is_done).await?;

        // Each of these events is queued again, has a later job already, or no longer matches.
        let outstanding = events.iter().flat_map(|event| &event.jobs).filter(|job| job.is_outstanding);
        let outstanding = Vec::from_iter(outstanding.map(|job| JobId { lane, sequence: job.sequence }));
        if !outstanding.is_empty() {
            lock_lanes(&mut tx, &[lane]).await?;
            end_outstanding(&mut tx, &outstanding).await?;
        }

        // This comes last, because it locks the tail, which ingest waits for.
        let queued = events
            .iter()
            .filter(|event| event.is_queued_by(&replay))
            .map(|event| (event.stored, event.judged.major));
        let queued = Vec::from_iter(queued);
        let appended = append_stored(&mut tx, lane, &queued).await?;
        tx.commit().await?;
        Ok(Some(appended))
    }
}

/// Gives each event its jobs.
async fn find_jobs(
    tx: &mut PgConnection,
    lane: LaneId,
    events: &mut [Examined],
    replay: &Replay,
) -> Result<()> {
    let received_at = |event: &Examined| event.stored.place.received_at;
    let jobs: Vec<EarlierJob> = sqlx::query_as(EARLIER_JOBS)
        .bind(lane)
        .bind(events.first().map(received_at))
        .bind(events.last().map(received_at))
        .bind(replay.only_failed)
        .bind(replay.failed_since)
        .bind(replay.failed_until)
        .bind(replay.only_failed || replay.skip_owed)
        .fetch_all(tx)
        .await?;

    let mut by_event = HashMap::<_, Vec<_>>::new();
    for job in jobs {
        by_event.entry((job.event_key, job.event_at)).or_default().push(job);
    }
    for event in events {
        let Place { key, received_at, .. } = event.stored.place;
        event.jobs = by_event.remove(&(key, received_at)).unwrap_or_default();
    }
    Ok(())
}

/// Moves the replay past these events, and counts them.
async fn advance(tx: &mut PgConnection, replay: &Replay, events: &[Examined], is_done: bool) -> Result<()> {
    let asked_for = || events.iter().filter(|event| event.is_asked_for(replay));
    let queued = asked_for().filter(|event| event.judged.matches).count();
    let unmatched = asked_for().filter(|event| !event.judged.matches && event.has_failed()).count();
    let filter_errors = asked_for().filter(|event| event.judged.has_filter_error).count();

    let last = events.last().map_or(replay.last, |event| event.stored.place);
    sqlx::query(ADVANCE)
        .bind(replay.id)
        .bind(events.first().map(|event| event.stored.place.received_at))
        .bind(last.received_at)
        .bind(last.ordinal)
        .bind(last.key)
        .bind(events.len() as i64)
        .bind(queued as i64)
        .bind(unmatched as i64)
        .bind(filter_errors as i64)
        .bind(is_done)
        .execute(tx)
        .await?;
    Ok(())
}

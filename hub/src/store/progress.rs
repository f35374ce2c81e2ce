//! Recording what lanes did. Attempts, retry rows and the cursor commit together, for the current epoch only.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    time::Duration,
};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use sqlx::{Connection, PgConnection, types::Json};

use super::{Bulk, JobRow, Result, Store, column, text::Charset};
use crate::subscription::{LaneId, Ordering};

/// The right to write for a lane, until someone else claims it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, sqlx::FromRow)]
pub struct Fence {
    pub lane: LaneId,
    pub epoch: i64,
}

/// What an attempt meant for its job. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, sqlx::Type)]
#[repr(i16)]
pub enum Outcome {
    Retry = 0,
    Delivered = 1,
    Skipped = 2,
    Failed = 3,
    Expired = 4,
}

#[derive(Clone, Debug, Default, sqlx::FromRow, Serialize, utoipa::ToSchema)]
pub struct Attempt {
    pub at: DateTime<Utc>,
    pub status_code: Option<i16>,
    pub duration_ms: i32,
    pub error: Option<String>,
    #[serde(serialize_with = "as_text")]
    #[schema(value_type = Option<String>)]
    pub response: Option<Vec<u8>>,
    #[serde(serialize_with = "as_text", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub log: Option<Vec<u8>>,
}

impl Attempt {
    /// Leaves out all that may quote the event.
    pub fn hide_event(&mut self) {
        (self.response, self.log) = (None, None);
        self.error = self.error.take().map(without_plugin_message);
    }
}

/// As the SQL function of this name. A plugin's own words may quote an event.
pub fn without_plugin_message(mut error: String) -> String {
    const FAILED: &str = "` failed";
    error.truncate(error.find(FAILED).map_or(error.len(), |at| at + FAILED.len()));
    error
}

fn as_text<S: serde::Serializer>(
    bytes: &Option<Vec<u8>>,
    serializer: S,
) -> std::result::Result<S::Ok, S::Error> {
    bytes.as_deref().map(String::from_utf8_lossy).serialize(serializer)
}

/// A row of `delivery_retries`.
#[derive(Clone, Debug)]
pub struct Retry {
    pub job: JobRow,
    /// `None` parks it behind an earlier job of its subject.
    pub delay: Option<Duration>,
    pub spent: u32,
    pub tried: bool,
    /// Why it could not even be tried.
    pub hold: Option<String>,
}

/// A job's subject, and its new row or `None` to delete it.
pub type RetryChange = (Option<i64>, Option<Retry>);

/// What is stored of a lane's breaker, for its next owner.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BreakerState {
    /// The subscription's `resets` that this state belongs to.
    pub resets: i64,
    /// Send failures in a row.
    pub failures: u32,
    /// The first few distinct jobs among them.
    pub jobs: Vec<i64>,
    pub open: bool,
    pub probes: u32,
}

/// A time in which a lane sends nothing.
#[derive(Clone, Debug)]
pub struct Wait {
    pub length: Duration,
    /// The wait ends early if the subscription's `resets` moves on from this.
    pub resets: i64,
    pub reason: Option<String>,
}

/// What a lane has done since its last write.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    pub cursor: i64,
    pub attempts: Vec<(JobRow, Outcome, Attempt)>,
    /// By sequence.
    pub retries: BTreeMap<i64, RetryChange>,
    pub breaker: BreakerState,
    /// One that has begun since the last write.
    pub wait: Option<Wait>,
}

/// A lane's `serial`th write of its epoch. Repeating it changes nothing.
pub struct Write {
    pub fence: Fence,
    pub serial: i64,
    pub progress: Progress,
}

const LOCK: &str = "
    SELECT n, l.epoch, l.last_serial FROM unnest($1::bigint[]) n,
    LATERAL (SELECT epoch, last_serial FROM lanes WHERE lane = n FOR UPDATE) l";

/// Ends a statement that [`Bulk`] begins with the row sets `writes` and `attempts`.
const RECORD: &str = ",
    attempted AS (
        INSERT INTO delivery_attempts (lane, sequence, week, outcome, at, duration_ms, status_code, error, response, log)
        SELECT lane, sequence, week, outcome, at, duration_ms, status_code, error, response, log FROM attempts),
    failures AS (
        INSERT INTO delivery_failures (lane, sequence, expired)
        SELECT lane, sequence, outcome = 4 FROM attempts WHERE outcome >= 3
        ON CONFLICT DO NOTHING),
    counted AS (
        INSERT INTO delivery_counts AS c (lane, hour, delivered, skipped, failed, errors, duration_ms)
        SELECT lane, date_trunc('hour', hub_now()), delivered, skipped, failed, errors, duration_ms FROM writes
        WHERE delivered + skipped + failed + errors > 0
        ON CONFLICT (lane, hour) DO UPDATE SET delivered = c.delivered + excluded.delivered,
            skipped = c.skipped + excluded.skipped, failed = c.failed + excluded.failed,
            errors = c.errors + excluded.errors, duration_ms = c.duration_ms + excluded.duration_ms)
    UPDATE lanes l SET last_serial = w.serial, cursor = greatest(l.cursor, w.cursor), breaker = w.breaker,
        lapses = CASE WHEN w.delivered + w.skipped + w.errors > 0 THEN 0 ELSE l.lapses END,
        last_success_at = CASE WHEN w.delivered > 0 THEN hub_now() ELSE l.last_success_at END,
        failing_since = CASE WHEN w.delivered > 0 THEN NULL
                             WHEN w.errors > 0 THEN coalesce(l.failing_since, hub_now()) ELSE l.failing_since END,
        last_error_at = CASE WHEN w.errors > 0 THEN hub_now() ELSE l.last_error_at END,
        last_error = coalesce(w.last_error, l.last_error),
        held_since = coalesce(l.held_since, CASE WHEN w.has_hold THEN hub_now() END),
        untold_failures = l.untold_failures + w.failed - w.expired, untold_expiries = l.untold_expiries + w.expired,
        recent_attempts = right(l.recent_attempts || w.marks, 50)
    FROM writes w WHERE l.lane = w.lane";

/// A job that was delivered stays so, also if a retry by hand fails.
const UNDO_FAILURES: &str = "
    WITH undone AS (
        DELETE FROM delivery_failures WHERE ctid = ANY (array(
            SELECT f.ctid FROM unnest($1::bigint[], $2::bigint[]) j (lane, sequence),
            LATERAL (SELECT FROM delivery_attempts WHERE lane = j.lane AND outcome = 1 AND sequence = j.sequence
                     AND week = (SELECT lane_week(j.lane, j.sequence)) LIMIT 1) a,
            LATERAL (SELECT ctid FROM delivery_failures WHERE lane = j.lane AND NOT expired AND sequence = j.sequence OFFSET 0) f))
        RETURNING lane),
    untold AS (
        UPDATE lanes l SET untold_failures = untold_failures - (SELECT count(*) FROM undone WHERE lane = l.lane)
        WHERE lane = ANY (array(TABLE undone)))
    UPDATE delivery_counts c SET failed = failed - (SELECT count(*) FROM undone WHERE lane = c.lane)
    WHERE lane = ANY (array(TABLE undone)) AND hour = date_trunc('hour', hub_now())";

const BEGIN_WAITS: &str = "
    UPDATE lanes l SET wait_until = now() + make_interval(secs => w.seconds), wait_resets = w.resets, wait_reason = w.reason
    FROM waits w WHERE l.lane = w.lane";

/// Ends a statement that [`Bulk`] begins with the row sets `settled` and `owed`.
const CHANGE_RETRIES: &str = ",
    deleted AS (DELETE FROM delivery_retries r USING settled s WHERE r.lane = s.lane AND r.sequence = s.sequence)
    INSERT INTO delivery_retries (lane, sequence, event_at, event_key, week, size, subject, spent, tried, hold, due)
    SELECT lane, sequence, event_at, event_key, week, size, subject, spent, tried, hold, now() + make_interval(secs => delay)
    FROM owed
    ON CONFLICT (lane, sequence) DO UPDATE SET due = excluded.due, spent = excluded.spent, tried = excluded.tried,
        hold = excluded.hold";

/// Restores the invariant that a subject's first owed job is never parked.
const RELEASE_PARKED: &str = "
    UPDATE delivery_retries SET due = now() WHERE ctid = ANY (array(
        SELECT head.ctid FROM unnest($1::bigint[], $2::bigint[]) s (lane, subject),
        LATERAL (SELECT ctid, due FROM delivery_retries WHERE lane = s.lane AND subject = s.subject
                 ORDER BY sequence LIMIT 1) head
        WHERE head.due IS NULL))";

/// Makes a chunk of retries due, parking them as the ordering in `$4` asks, and returns the last. A job that
/// is brought forward gets back the delay of its schedule that it waited for, so the extra attempt is free.
const MAKE_DUE: &str = "
    WITH fence AS (SELECT FROM lanes WHERE lane = $1 AND epoch = $2 FOR UPDATE),
    chunk AS (
        SELECT sequence FROM delivery_retries WHERE lane = $1 AND sequence > $3 AND EXISTS (TABLE fence)
        ORDER BY sequence LIMIT 5000),
    made_due AS (
        UPDATE delivery_retries r SET spent = CASE WHEN due > now() THEN greatest(spent - 1, 0) ELSE spent END, due = CASE
            WHEN $4 AND (SELECT min(sequence) FROM delivery_retries WHERE lane = $1 AND subject = r.subject) < r.sequence
            THEN NULL ELSE least(r.due, now()) END
        WHERE lane = $1 AND sequence > $3 AND sequence <= (SELECT max(sequence) FROM chunk)),
    finished AS (UPDATE lanes SET retry_requests_done = $5 WHERE lane = $1 AND epoch = $2 AND NOT EXISTS (TABLE chunk))
    SELECT max(sequence) FROM chunk";

impl Store {
    /// Returns the lanes whose writer still holds the epoch. The others' writes are dropped.
    pub async fn record(&self, writes: &[&Write]) -> Result<HashSet<Fence>> {
        match self.try_record(writes).await {
            Err(error) if error.is_missing_partition() => {
                // A job was retried by hand while its week was being dropped.
                let attempts = writes.iter().flat_map(|write| &write.progress.attempts);
                let weeks: BTreeSet<_> = attempts.map(|(job, ..)| job.week).collect();
                for week in weeks {
                    self.create_week(week).await?;
                }
                self.try_record(writes).await
            }
            outcome => outcome,
        }
    }

    async fn try_record(&self, writes: &[&Write]) -> Result<HashSet<Fence>> {
        let mut lanes = column(writes, |write| write.fence.lane);
        lanes.sort_unstable();
        let mut db = self.connect().await?;
        let mut tx = db.begin().await?;
        let locked: Vec<(LaneId, i64, i64)> = sqlx::query_as(LOCK).bind(lanes).fetch_all(&mut *tx).await?;
        let mut serials: HashMap<Fence, i64> =
            locked.into_iter().map(|(lane, epoch, serial)| (Fence { lane, epoch }, serial)).collect();
        // Moving the serial here too drops a write that is in this batch twice.
        let is_new = |write: &&Write| {
            let serial = serials.get_mut(&write.fence).filter(|serial| **serial < write.serial);
            serial.map(|serial| *serial = write.serial).is_some()
        };
        let new: Vec<&Write> = writes.iter().copied().filter(is_new).collect();
        record_attempts(&mut tx, self.charset, &new).await?;
        undo_failures(&mut tx, &new).await?;
        change_retries(&mut tx, self.charset, &new).await?;
        begin_waits(&mut tx, self.charset, &new).await?;
        tx.commit().await?;
        Ok(serials.into_keys().collect())
    }

    /// Makes a chunk of a lane's retries due. Returns where to go on, or `None` when `retry_requests` is done.
    pub async fn make_retries_due(
        &self,
        fence: Fence,
        ordering: Ordering,
        retry_requests: i64,
        after: i64,
    ) -> Result<Option<i64>> {
        let query = sqlx::query_scalar(MAKE_DUE).bind(fence.lane).bind(fence.epoch).bind(after);
        let query = query.bind(ordering == Ordering::Subject).bind(retry_requests);
        Ok(query.fetch_one(&mut *self.connect().await?).await?)
    }
}

async fn record_attempts(tx: &mut PgConnection, charset: Charset, writes: &[&Write]) -> Result<()> {
    fn with<'a>(write: &'a Write, outcomes: &'a [Outcome]) -> impl Iterator<Item = &'a Attempt> {
        let attempts = write.progress.attempts.iter();
        attempts.filter(|(_, outcome, _)| outcomes.contains(outcome)).map(|(.., attempt)| attempt)
    }
    const ERRORS: &[Outcome] = &[Outcome::Retry, Outcome::Failed];
    let count = |write, outcomes| with(write, outcomes).count() as i64;
    let attempts =
        writes.iter().flat_map(|write| write.progress.attempts.iter().map(|row| (write.fence.lane, row)));
    let attempts = Vec::from_iter(attempts);
    Bulk::with("writes", writes)
        .column("lane", |write| write.fence.lane)
        .column("serial", |write| write.serial)
        .column("cursor", |write| write.progress.cursor)
        .column("breaker", |write| Some(&write.progress.breaker).filter(|state| state.failures > 0).map(Json))
        .column("delivered", |write| count(write, &[Outcome::Delivered]))
        .column("skipped", |write| count(write, &[Outcome::Skipped]))
        .column("failed", |write| count(write, &[Outcome::Failed, Outcome::Expired]))
        .column("expired", |write| count(write, &[Outcome::Expired]))
        .column("errors", |write| count(write, ERRORS))
        .column("duration_ms", |write| {
            with(write, &[Outcome::Delivered]).map(|a| i64::from(a.duration_ms)).sum::<i64>()
        })
        .column("last_error", |write| {
            with(write, ERRORS).last()?.error.as_deref().map(|text| charset.fit(text))
        })
        .column("has_hold", |write| {
            let mut rows = write.progress.retries.values().filter_map(|(_, row)| row.as_ref());
            rows.any(|row| row.hold.is_some())
        })
        .column("marks", |write| marks(&write.progress))
        .and("attempts", &attempts)
        .column("lane", |(lane, _)| *lane)
        .column("sequence", |(_, (job, ..))| job.sequence)
        .column("week", |(_, (job, ..))| job.week)
        .column("outcome", |(_, (_, outcome, _))| *outcome as i16)
        .column("at", |(_, (.., attempt))| attempt.at)
        .column("duration_ms", |(_, (.., attempt))| attempt.duration_ms)
        .column("status_code", |(_, (.., attempt))| attempt.status_code)
        .column("error", |(_, (.., attempt))| attempt.error.as_deref().map(|text| charset.fit(text)))
        .column("response", |(_, (.., attempt))| attempt.response.as_deref())
        .column("log", |(_, (.., attempt))| attempt.log.as_deref())
        .execute(RECORD, tx)
        .await
}

async fn undo_failures(tx: &mut PgConnection, writes: &[&Write]) -> Result<()> {
    let failed = writes.iter().flat_map(|write| {
        let attempts = write.progress.attempts.iter().filter(|(_, outcome, _)| *outcome == Outcome::Failed);
        attempts.map(|(job, ..)| (write.fence.lane, job.sequence))
    });
    let (lanes, sequences): (Vec<LaneId>, Vec<i64>) = failed.unzip();
    if !lanes.is_empty() {
        sqlx::query(UNDO_FAILURES).bind(lanes).bind(sequences).execute(tx).await?;
    }
    Ok(())
}

/// The attempts in the form of `lanes.recent_attempts`, which keeps the last 50.
fn marks(progress: &Progress) -> String {
    let mark = |outcome| match outcome {
        Outcome::Delivered => Some('+'),
        Outcome::Retry | Outcome::Failed => Some('-'),
        Outcome::Skipped | Outcome::Expired => None,
    };
    progress.attempts.iter().filter_map(|(_, outcome, _)| mark(*outcome)).collect()
}

async fn begin_waits(tx: &mut PgConnection, charset: Charset, writes: &[&Write]) -> Result<()> {
    let waits = writes.iter().filter_map(|write| Some((write.fence.lane, write.progress.wait.as_ref()?)));
    let waits: Vec<(LaneId, &Wait)> = waits.collect();
    if waits.is_empty() {
        return Ok(());
    }
    Bulk::with("waits", &waits)
        .column("lane", |(lane, _)| *lane)
        .column("seconds", |(_, wait)| wait.length.as_secs_f64())
        .column("resets", |(_, wait)| wait.resets)
        .column("reason", |(_, wait)| wait.reason.as_deref().map(|text| charset.fit(text)))
        .execute(BEGIN_WAITS, tx)
        .await
}

async fn change_retries(tx: &mut PgConnection, charset: Charset, writes: &[&Write]) -> Result<()> {
    let (mut settled, mut owed, mut subjects) = (Vec::new(), Vec::new(), BTreeSet::new());
    for write in writes {
        let lane = write.fence.lane;
        for (sequence, (subject, retry)) in &write.progress.retries {
            subjects.extend(subject.map(|subject| (lane, subject)));
            match retry {
                Some(retry) => owed.push((lane, *subject, retry)),
                None => settled.push((lane, *sequence)),
            }
        }
    }
    if settled.is_empty() && owed.is_empty() {
        return Ok(());
    }
    Bulk::with("settled", &settled)
        .column("lane", |(lane, _)| *lane)
        .column("sequence", |(_, sequence)| *sequence)
        .and("owed", &owed)
        .column("lane", |(lane, ..)| *lane)
        .column("sequence", |(.., retry)| retry.job.sequence)
        .column("event_at", |(.., retry)| retry.job.event_at)
        .column("event_key", |(.., retry)| retry.job.event_key)
        .column("week", |(.., retry)| retry.job.week)
        .column("size", |(.., retry)| retry.job.size)
        .column("subject", |(_, subject, _)| *subject)
        .column("spent", |(.., retry)| retry.spent as i32)
        .column("tried", |(.., retry)| retry.tried)
        .column("hold", |(.., retry)| retry.hold.as_deref().map(|text| charset.fit(text)))
        .column("delay", |(.., retry)| retry.delay.map(|delay| delay.as_secs_f64()))
        .execute(CHANGE_RETRIES, tx)
        .await?;
    release_parked(tx, subjects.into_iter().collect()).await
}

/// Call it for each lane and subject whose retry rows have changed.
pub(super) async fn release_parked(tx: &mut PgConnection, subjects: Vec<(LaneId, i64)>) -> Result<()> {
    let (lanes, subjects): (Vec<LaneId>, Vec<i64>) = subjects.into_iter().unzip();
    sqlx::query(RELEASE_PARKED).bind(lanes).bind(subjects).execute(tx).await?;
    Ok(())
}

//! Recording what lanes did. Attempts, retry rows and the cursor commit together, for the current epoch only.

use std::collections::{BTreeSet, HashMap, HashSet};

use sqlx::{Connection, PgConnection, types::Json};

use super::retries::change_retries;
use crate::{
    store::{
        Attempt, Bulk, Fence, JobRow, Outcome, Progress, Result, Store, Wait, Write, column,
        history::{
            counts::add_counts,
            failures::{Failure, add_failures, end_superseded},
            status::JobId,
        },
        postgres::text::Charset,
    },
    subscription::LaneId,
};

const LOCK: &str = "
    SELECT n, l.epoch, l.last_serial FROM unnest($1::bigint[]) n,
    LATERAL (SELECT epoch, last_serial FROM lanes WHERE lane = n FOR UPDATE) l";

/// Ends a statement that [`Bulk`] begins with the row sets `writes` and `attempts`.
const RECORD: &str = concat!(
    ", attempted AS (
         INSERT INTO delivery_attempts (lane, sequence, week, outcome, at, duration_ms, status_code, error, response, log)
         SELECT lane, sequence, week, outcome, at, duration_ms, status_code, error, response, log FROM attempts),
     counted AS (",
    add_counts!("writes"),
    ")
     UPDATE lanes l SET last_serial = w.serial, cursor = greatest(l.cursor, w.cursor),
         breaker = w.breaker, is_breaker_open = w.is_breaker_open,
         lapses = CASE WHEN w.delivered + w.skipped + w.errors > 0 THEN 0 ELSE l.lapses END,
         last_success_at = CASE WHEN w.delivered > 0 THEN hub_now() ELSE l.last_success_at END,
         failing_since = CASE WHEN w.delivered > 0 THEN NULL
                              WHEN w.errors > 0 THEN coalesce(l.failing_since, hub_now()) ELSE l.failing_since END,
         untrusted_since = CASE WHEN w.delivered > 0 THEN NULL
                                WHEN w.errors > 0 THEN coalesce(l.untrusted_since, hub_now()) ELSE l.untrusted_since END,
         last_error_at = CASE WHEN w.errors > 0 THEN hub_now() ELSE l.last_error_at END,
         last_error = coalesce(w.last_error, l.last_error),
         held_since = coalesce(l.held_since, CASE WHEN w.has_hold THEN hub_now() END),
         recent_attempts = right(l.recent_attempts || w.marks, 50)
     FROM writes w WHERE l.lane = w.lane"
);

const BEGIN_WAITS: &str = "
    UPDATE lanes l SET wait_until = now() + make_interval(secs => w.seconds), wait_generation = w.reset_generation, wait_reason = w.reason
    FROM waits w WHERE l.lane = w.lane";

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

        let failed = with_outcome(&new, Outcome::Failed);
        let expired = with_outcome(&new, Outcome::Expired);
        let failures = [as_failures(&failed, false), as_failures(&expired, true)].concat();
        let new_failures = add_failures(&mut tx, &failures).await?;
        record_attempts(&mut tx, self.charset, &new, &new_failures).await?;
        change_retries(&mut tx, self.charset, &new).await?;
        end_superseded(&mut tx, &failed).await?;
        begin_waits(&mut tx, self.charset, &new).await?;
        tx.commit().await?;
        Ok(serials.into_keys().collect())
    }
}

/// The jobs that have had an attempt with this outcome.
fn with_outcome(writes: &[&Write], wanted: Outcome) -> Vec<(LaneId, JobRow)> {
    let mut jobs = Vec::new();
    for Write { fence, progress, .. } in writes {
        let attempts = progress.attempts.iter().filter(|(_, outcome, _)| *outcome == wanted);
        jobs.extend(attempts.map(|(job, ..)| (fence.lane, *job)));
    }
    jobs
}

fn as_failures(jobs: &[(LaneId, JobRow)], expired: bool) -> Vec<Failure> {
    column(jobs, |&(lane, JobRow { sequence, .. })| Failure { job: JobId { lane, sequence }, expired })
}

async fn record_attempts(
    tx: &mut PgConnection,
    charset: Charset,
    writes: &[&Write],
    new_failures: &HashMap<LaneId, i64>,
) -> Result<()> {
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
        .column("is_breaker_open", |write| write.progress.breaker.open)
        .column("delivered", |write| count(write, &[Outcome::Delivered]))
        .column("skipped", |write| count(write, &[Outcome::Skipped]))
        .column("failed", |write| new_failures.get(&write.fence.lane).copied().unwrap_or(0))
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
        .column("reset_generation", |(_, wait)| wait.reset_generation)
        .column("reason", |(_, wait)| wait.reason.as_deref().map(|text| charset.fit(text)))
        .execute(BEGIN_WAITS, tx)
        .await
}

//! Recording what lanes did. Attempts, retry rows and the cursor commit together, for the current epoch only.
//!
//! It is one call of the SQL function `record_writes`, because an ordered job waits for it.

use std::collections::{BTreeSet, HashSet};

use sqlx::{Postgres, QueryBuilder, postgres::types::PgRange, types::Json};

use super::attempt::{Part, readable_part, to_be_sealed};
use crate::{
    store::{
        Attempt, BreakerState, Bulk, CachedConnection, Fence, JobRow, Outcome, Progress, Result, Retry,
        Store, Write, postgres::text::Charset,
    },
    subscription::LaneId,
    tenant::vault::Vault,
};

/// Ends a statement that [`Bulk`] begins. Each set of rows has the columns of its SQL type, in the same order.
const RECORD: &str = "
    SELECT record_writes(
        array(SELECT w::lane_write FROM writes w), array(SELECT a::job_attempt FROM attempts a),
        array(SELECT f::job_failure FROM failures f), array(SELECT c::retry_change FROM changes c))";

const ERRORS: &[Outcome] = &[Outcome::Retry, Outcome::Failed];

/// An attempt, with the place of its write among the writes.
struct AttemptRow<'a> {
    place: i32,
    lane: LaneId,
    job: &'a JobRow,
    outcome: Outcome,
    attempt: &'a Attempt,
}

/// A job's new retry row, or none if the job is settled.
struct ChangeRow<'a> {
    place: i32,
    lane: LaneId,
    sequence: i64,
    subject: Option<i64>,
    retry: Option<&'a Retry>,
}

impl Store {
    /// Returns the lanes whose writer still holds the epoch. The others' writes are dropped.
    pub async fn record(&self, cached: &mut CachedConnection, writes: &[&Write]) -> Result<HashSet<Fence>> {
        match self.try_record(cached, writes).await {
            Err(error) if error.is_missing_partition() => {
                // A job was retried by hand while its week was being dropped.
                let attempts = writes.iter().flat_map(|write| &write.progress.attempts);
                let weeks: BTreeSet<_> = attempts.map(|(job, ..)| job.week).collect();
                for week in weeks {
                    self.create_week(week).await?;
                }
                self.try_record(cached, writes).await
            }
            outcome => outcome,
        }
    }

    async fn try_record(&self, cached: &mut CachedConnection, writes: &[&Write]) -> Result<HashSet<Fence>> {
        let mut writes = writes.to_vec();
        writes.sort_by_key(|write| write.fence.lane);
        let mut statement = statement(self.charset, self.vault(), &writes);

        let mut db = self.connect_cached(cached).await?;
        // Postgres sends the row before it commits. Unlike `fetch_one`, `fetch_all` waits for the commit.
        let answer: Vec<Vec<bool>> = statement.build_query_scalar().fetch_all(&mut *db).await?;
        cached.put(db);

        let current = writes.iter().zip(answer.concat()).filter(|(_, is_current)| *is_current);
        Ok(current.map(|(write, _)| write.fence).collect())
    }
}

fn statement(charset: Charset, vault: &Vault, writes: &[&Write]) -> QueryBuilder<Postgres> {
    let writes: Vec<(i32, &Write)> = (1..).zip(writes.iter().copied()).collect();
    let mut attempts = Vec::new();
    let mut changes = Vec::new();
    for &(place, Write { fence: Fence { lane, .. }, progress, .. }) in &writes {
        for (job, outcome, attempt) in &progress.attempts {
            attempts.push(AttemptRow { place, lane: *lane, job, outcome: *outcome, attempt });
        }
        for (&sequence, (subject, retry)) in &progress.retries {
            changes.push(ChangeRow {
                place,
                lane: *lane,
                sequence,
                subject: *subject,
                retry: retry.as_ref(),
            });
        }
    }
    let gave_up = |row: &&AttemptRow| matches!(row.outcome, Outcome::Failed | Outcome::Expired);
    let failures = Vec::from_iter(attempts.iter().filter(gave_up));

    let seal = |row: &AttemptRow, part: Part, plain: Option<&[u8]>| {
        Some(part.seal(vault, row.lane, row.job.sequence, plain?))
    };

    Bulk::with("writes", &writes)
        .column("place", |(place, _)| *place)
        .column("lane", |(_, write)| write.fence.lane)
        .column("epoch", |(_, write)| write.fence.epoch)
        .column("serial", |(_, write)| write.serial)
        .column("cursor", |(_, write)| write.progress.cursor)
        .column("breaker", |(_, write)| Some(&write.progress.breaker).filter(is_worth_storing).map(Json))
        .column("is_breaker_open", |(_, write)| write.progress.breaker.open)
        .column("delivered", |(_, write)| with(write, &[Outcome::Delivered]).count() as i64)
        .column("skipped", |(_, write)| with(write, &[Outcome::Skipped]).count() as i64)
        .column("errors", |(_, write)| with(write, ERRORS).count() as i64)
        .column("duration_ms", |(_, write)| {
            with(write, &[Outcome::Delivered]).map(|attempt| i64::from(attempt.duration_ms)).sum::<i64>()
        })
        .column("last_error", |(_, write)| Some(charset.fit(readable_part(last_error(write)?))))
        .column("sealed_error", |(_, write)| {
            Some(vault.seal_content(
                &["last error", &write.fence.lane.0.to_string()],
                to_be_sealed(last_error(write)?)?,
            ))
        })
        .column("has_hold", |(_, write)| has_hold(&write.progress))
        .column("marks", |(_, write)| marks(&write.progress))
        .column("wait_seconds", |(_, write)| Some(write.progress.wait.as_ref()?.length.as_secs_f64()))
        .column("wait_generation", |(_, write)| Some(write.progress.wait.as_ref()?.reset_generation))
        .column("wait_reason", |(_, write)| {
            Some(charset.fit(write.progress.wait.as_ref()?.reason.as_deref()?))
        })
        .column("probe_seconds", |(_, write)| Some(write.progress.probe?.within.as_secs_f64()))
        .column("is_serial", |(_, write)| Some(write.progress.probe?.is_serial))
        .and("attempts", &attempts)
        .column("place", |row| row.place)
        .column("lane", |row| row.lane)
        .column("sequence", |row| row.job.sequence)
        .column("week", |row| row.job.week)
        .column("outcome", |row| row.outcome as i16)
        .column("at", |row| row.attempt.at)
        .column("duration_ms", |row| row.attempt.duration_ms)
        .column("status_code", |row| row.attempt.status_code)
        .column("error", |row| Some(charset.fit(readable_part(row.attempt.error.as_deref()?))))
        .column("sealed_error", |row| seal(row, Part::Error, to_be_sealed(row.attempt.error.as_deref()?)))
        .column("sealed_response", |row| seal(row, Part::Response, row.attempt.response.as_deref()))
        .column("sealed_log", |row| seal(row, Part::Log, row.attempt.log.as_deref()))
        .column("batch", |row| row.attempt.batch.clone().map(PgRange::from))
        .column("edition", |row| row.attempt.edition)
        .column("rules_revision", |row| row.attempt.rules_revision)
        .column("clock", |row| row.attempt.clock)
        .column("body_sha256", |row| row.attempt.body_sha256)
        .column("sealed_request", |row| {
            seal(row, Part::Request, row.attempt.request.as_deref().map(str::as_bytes))
        })
        .column("converters_revision", |row| row.attempt.converters_revision)
        .and("failures", &failures)
        .column("place", |row| row.place)
        .column("lane", |row| row.lane)
        .column("sequence", |row| row.job.sequence)
        .column("expired", |row| row.outcome == Outcome::Expired)
        .column("event_at", |row| row.job.event_at)
        .column("event_key", |row| row.job.event_key)
        .and("changes", &changes)
        .column("place", |row| row.place)
        .column("lane", |row| row.lane)
        .column("sequence", |row| row.sequence)
        .column("subject", |row| row.subject)
        .column("week", |row| Some(row.retry?.job.week))
        .column("event_at", |row| Some(row.retry?.job.event_at))
        .column("event_key", |row| Some(row.retry?.job.event_key))
        .column("size", |row| Some(row.retry?.job.size))
        .column("spent", |row| Some(row.retry?.spent as i32))
        .column("tried", |row| Some(row.retry?.tried))
        .column("hold", |row| Some(charset.fit(row.retry?.hold.as_deref()?)))
        .column("due_seconds", |row| Some(row.retry?.delay?.as_secs_f64()))
        .column("not_before_seconds", |row| Some(row.retry?.timing.not_before?.as_secs_f64()))
        .column("was_early", |row| Some(row.retry?.timing.was_early))
        .column("was_answered", |row| Some(row.retry?.timing.was_answered))
        .column("replayed_at", |row| row.retry?.job.replayed_at)
        .column("major", |row| row.retry?.job.major)
        .close(RECORD)
}

fn with<'a>(write: &'a Write, outcomes: &'a [Outcome]) -> impl Iterator<Item = &'a Attempt> {
    let attempts = write.progress.attempts.iter();
    attempts.filter(|(_, outcome, _)| outcomes.contains(outcome)).map(|(.., attempt)| attempt)
}

fn last_error(write: &Write) -> Option<&str> {
    with(write, ERRORS).last()?.error.as_deref()
}

fn is_worth_storing(breaker: &&BreakerState) -> bool {
    breaker.failures > 0 || breaker.is_down || breaker.is_back
}

fn has_hold(progress: &Progress) -> bool {
    progress.retries.values().filter_map(|(_, row)| row.as_ref()).any(|row| row.hold.is_some())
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

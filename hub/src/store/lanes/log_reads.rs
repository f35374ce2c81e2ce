//! Reading the next jobs of several lanes' logs at once.

use std::collections::{HashMap, HashSet};

use chrono::{DateTime, NaiveDate, Utc};
use sqlx::PgConnection;
use uuid::Uuid;

use super::jobs::with_events_of_each;
use crate::{
    store::{Job, JobRow, ReadLimit, Result, Store, column},
    subscription::{LaneId, Ordering, Subscription},
    tenant::TenantId,
};

/// Asks for a lane's jobs after a sequence.
#[derive(Clone)]
pub struct LogRead {
    pub tenant: TenantId,
    lane: LaneId,
    ordering: Ordering,
    after: i64,
    pub limit: ReadLimit,
}

impl LogRead {
    pub fn new(of: &Subscription, after: i64, limit: ReadLimit) -> Self {
        let (tenant, lane, ordering) = (of.tenant.clone(), of.lane, of.document.delivery.ordering);
        Self { tenant, lane, ordering, after, limit }
    }

    fn last(&self) -> i64 {
        self.after + self.limit.jobs as i64
    }
}

/// The jobs through `upto` that are not settled and have no retry row. `largest` sizes the next read.
#[derive(Debug)]
pub struct LogPage {
    pub upto: i64,
    pub tail: i64,
    pub generation: i64,
    pub jobs: Vec<Job>,
    pub largest: usize,
}

/// For each lane that still exists: its place in the arrays, its tail and generation, the jobs in the range
/// that are settled or owed, and all the jobs in the range.
const LOGS: &str = "
    SELECT place, tail, generation, array(
        SELECT sequence FROM job_facts(r.lane, r.after + 1, r.last)
    ), array(
        SELECT (sequence, week, event_at, event_key, size, replayed_at, major)
        FROM jobs_of(r.lane, r.after + 1, r.last) ORDER BY sequence)
    FROM unnest($1::bigint[], $2::bigint[], $3::bigint[]) WITH ORDINALITY r (lane, after, last, place), tail_of(r.lane)";

type LogRow = (i64, i64, i64, Vec<i64>, Vec<JobColumns>);
type JobColumns = (i64, NaiveDate, DateTime<Utc>, Uuid, i32, Option<DateTime<Utc>>, Option<i64>);

const FIRST_OWED_BY_SUBJECT: &str = "
    SELECT l, s, r.sequence FROM unnest($1::bigint[], $2::bigint[]) u (l, s),
    LATERAL (SELECT sequence FROM delivery_retries WHERE lane = l AND subject = s ORDER BY sequence LIMIT 1) r";

impl Store {
    /// A page for each read, or `None` where the subscription has been deleted.
    pub async fn read_logs(&self, reads: &[LogRead]) -> Result<Vec<Option<LogPage>>> {
        let mut db = self.connect().await?;
        let logs: Vec<LogRow> = sqlx::query_as(LOGS)
            .bind(column(reads, |read| read.lane))
            .bind(column(reads, |read| read.after))
            .bind(column(reads, LogRead::last))
            .fetch_all(&mut *db)
            .await?;

        let mut pages = column(reads, |_| None);
        // The jobs of all the pages, each with the index of its read.
        let mut chosen: Vec<(usize, JobRow)> = Vec::new();
        for (place, tail, generation, done, rows) in logs {
            let (index, done) = (place as usize - 1, HashSet::<i64>::from_iter(done));
            let rows = rows.into_iter().filter(|(sequence, ..)| !done.contains(sequence));
            let rows = Vec::from_iter(rows.map(
                |(sequence, week, event_at, event_key, size, replayed_at, major)| JobRow {
                    sequence,
                    week,
                    event_at,
                    event_key,
                    size,
                    replayed_at,
                    major,
                },
            ));
            let (count, largest) = reads[index].limit.fit(rows.iter().map(|job| job.size));
            let upto =
                rows.get(count).map_or(tail.min(reads[index].last()), |left_out| left_out.sequence - 1);
            chosen.extend(rows[..count].iter().map(|row| (index, *row)));
            pages[index] = Some(LogPage { upto, tail, generation, jobs: Vec::with_capacity(count), largest });
        }

        let rows = column(&chosen, |(index, row)| (&reads[*index].tenant, *row));
        let mut jobs = with_events_of_each(&mut db, self, &rows).await?;
        mark_blocked(&mut db, chosen.iter().map(|(index, _)| &reads[*index]).zip(&mut jobs)).await?;
        for ((index, _), job) in chosen.into_iter().zip(jobs) {
            pages[index].as_mut().expect("a job's lane has a page").jobs.push(job);
        }
        Ok(pages)
    }
}

/// Sets `blocked` on the jobs that must wait for an owed job of their subject.
async fn mark_blocked(db: &mut PgConnection, jobs: impl Iterator<Item = (&LogRead, &mut Job)>) -> Result<()> {
    let ordered = jobs.filter(|(read, _)| read.ordering == Ordering::Subject);
    let ordered = Vec::from_iter(ordered.filter_map(|(read, job)| Some((read.lane, job.subject?, job))));
    if ordered.is_empty() {
        return Ok(());
    }
    let owed: Vec<(LaneId, i64, i64)> = sqlx::query_as(FIRST_OWED_BY_SUBJECT)
        .bind(column(&ordered, |(lane, ..)| *lane))
        .bind(column(&ordered, |(_, subject, _)| *subject))
        .fetch_all(db)
        .await?;
    let owed: HashMap<_, _> =
        owed.into_iter().map(|(lane, subject, first)| ((lane, subject), first)).collect();
    for (lane, subject, job) in ordered {
        job.blocked = owed.get(&(lane, subject)).is_some_and(|first| *first < job.row.sequence);
    }
    Ok(())
}

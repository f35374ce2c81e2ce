//! Jobs and their events, and reading the jobs that a lane owes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use chrono::{DateTime, NaiveDate, Utc};
use sqlx::PgConnection;
use uuid::Uuid;

use crate::{
    event::Event,
    store::{
        Result, Store, column,
        events::sealed::{EventRow, keyed_subject},
    },
    subscription::{LaneId, Ordering, Subscription},
    tenant::TenantId,
};

/// A row of `delivery_jobs`.
#[derive(Clone, Copy, Debug, Default, sqlx::FromRow)]
pub struct JobRow {
    pub sequence: i64,
    pub week: NaiveDate,
    pub event_at: DateTime<Utc>,
    pub event_key: Uuid,
    pub size: i32,
    /// When it was made, if a replay made it.
    pub replayed_at: Option<DateTime<Utc>>,
    /// The major version that it is for, if that is below its event's.
    pub major: Option<i64>,
}

impl JobRow {
    pub fn made_at(&self) -> DateTime<Utc> {
        self.replayed_at.unwrap_or(self.event_at)
    }

    pub fn major(&self) -> Option<u32> {
        self.major.map(|major| major as u32)
    }
}

#[derive(Clone, Debug)]
pub struct Job {
    pub row: JobRow,
    /// `None` once retention has dropped it, or it has been erased.
    pub event: Option<Arc<Event>>,
    /// How many delays of the retry schedule it has used.
    pub spent: u32,
    /// Whether it has had an attempt.
    pub tried: bool,
    /// It was brought forward, so a failure spends none of its retries.
    pub is_early: bool,
    /// An earlier job of its subject has a row in `delivery_retries`.
    pub blocked: bool,
    /// A keyed hash of its event's subject. An owed job has it even once its event is gone.
    pub subject: Option<i64>,
}

impl Job {
    pub fn new(row: JobRow, event: Option<Arc<Event>>, subject: Option<i64>) -> Self {
        Self { row, event, spent: 0, tried: false, is_early: false, blocked: false, subject }
    }
}

/// From its third attempt a job joins no batch, so that it cannot keep failing with others.
pub fn goes_alone(spent: u32) -> bool {
    spent >= 2
}

/// How much one read may return.
#[derive(Clone, Copy, Debug)]
pub struct ReadLimit {
    pub jobs: usize,
    pub bytes: usize,
}

impl ReadLimit {
    /// How many of these jobs fit, and the largest size among them and the next.
    pub fn fit(self, sizes: impl Iterator<Item = i32>) -> (usize, usize) {
        let (mut count, mut total, mut largest) = (0, 0, 0);
        for size in sizes.take(self.jobs).map(|size| size as usize) {
            (total, largest) = (total + size, largest.max(size));
            if total > self.bytes {
                break;
            }
            count += 1;
        }
        (count, largest)
    }
}

/// Retries that are due.
#[derive(Debug)]
pub struct RetryPage {
    pub jobs: Vec<Job>,
    /// When the first one that is not in `jobs` falls due.
    pub next: Option<Duration>,
    pub largest: usize,
}

const EVENTS: &str = "
    SELECT j.place, e.attributes, e.sealed, e.data
    FROM unnest($1::text[], $2::uuid[], $3::timestamptz[]) WITH ORDINALITY j (tenant, key, at, place), event_of(j.key, j.at) e
    WHERE e.tenant = j.tenant AND NOT is_erased(e.attributes)";

const OWED_BY_DUE: &str = "
    SELECT sequence, week, event_at, event_key, size, replayed_at, major, subject, spent, tried,
           (scheduled_at > now()) IS TRUE AS is_early,
           extract(epoch FROM due - now())::float8 AS wait
    FROM delivery_retries WHERE lane = $1 AND due IS NOT NULL AND sequence <> ALL ($2)
    ORDER BY due, sequence LIMIT $3";

const OWED_IN_ORDER: &str = "
    SELECT sequence, week, event_at, event_key, size, replayed_at, major, subject, spent, tried,
           (scheduled_at > now()) IS TRUE AS is_early,
           coalesce(extract(epoch FROM due - now())::float8, 0) AS wait
    FROM delivery_retries WHERE lane = $1 AND sequence <> ALL ($2) ORDER BY sequence LIMIT least($3, 1)";

/// The first `$3` owed jobs of each subject.
const OWED_OF_SUBJECTS: &str = "
    SELECT r.*, 0::float8 AS wait FROM unnest($2::bigint[]) s,
    LATERAL (SELECT sequence, week, event_at, event_key, size, replayed_at, major, subject, spent, tried,
           due IS NULL AS is_parked
             FROM delivery_retries WHERE lane = $1 AND subject = s ORDER BY sequence LIMIT $3) r
    ORDER BY subject, sequence";

#[derive(sqlx::FromRow)]
struct PlacedEvent {
    place: i64,
    #[sqlx(flatten)]
    row: EventRow,
}

#[derive(Clone, sqlx::FromRow)]
struct OwedRow {
    #[sqlx(flatten)]
    job: JobRow,
    subject: Option<i64>,
    spent: i32,
    tried: bool,
    wait: f64,
    #[sqlx(default)]
    is_early: bool,
    #[sqlx(default)]
    is_parked: bool,
}

impl Store {
    /// `except` are the jobs that the lane has in memory already. For a sink that takes batches, a subject's
    /// first job comes with those that are parked right behind it.
    pub async fn read_retries(
        &self,
        of: &Subscription,
        except: &[i64],
        limit: ReadLimit,
    ) -> Result<RetryPage> {
        let (tenant, lane, ordering) = (&of.tenant, of.lane, of.document.delivery.ordering);
        let mut db = self.connect().await?;
        let query = sqlx::query_as(if ordering == Ordering::All { OWED_IN_ORDER } else { OWED_BY_DUE });
        let mut rows: Vec<OwedRow> =
            query.bind(lane).bind(except).bind(limit.jobs as i64 + 1).fetch_all(&mut *db).await?;
        let (due, mut largest) =
            limit.fit(rows.iter().take_while(|row| row.wait <= 0.0).map(|row| row.job.size));
        let next = rows.get(due).map(|row| Duration::from_secs_f64(row.wait.max(0.0)));
        rows.truncate(due);
        if let Some(batch) = of.document.sink.batch().filter(|_| ordering == Ordering::Subject && due > 0) {
            let each = (limit.jobs / due).min(batch.max_events as usize);
            rows.extend(parked_behind(&mut db, lane, &rows, except, each).await?);
            let (count, size) = limit.fit(rows.iter().map(|row| row.job.size));
            rows.truncate(count);
            largest = largest.max(size);
        }
        let mut jobs = with_events(&mut db, self, tenant, &column(&rows, |row| row.job)).await?;
        for (job, row) in jobs.iter_mut().zip(&rows) {
            job.subject = row.subject.or(job.subject);
            job.spent = row.spent as u32;
            job.tried = row.tried;
            job.is_early = row.is_early;
        }
        Ok(RetryPage { jobs, next, largest })
    }
}

/// For each of `due` that is the first owed job of its subject, the parked jobs that follow it without a
/// gap, so that the subject has `each` jobs at most. A job that has spent more retries than the first stays
/// behind, or it could use up its last while the first is only being tried early.
async fn parked_behind(
    db: &mut PgConnection,
    lane: LaneId,
    due: &[OwedRow],
    except: &[i64],
    each: usize,
) -> Result<Vec<OwedRow>> {
    let subjects = Vec::from_iter(BTreeSet::from_iter(due.iter().filter_map(|row| row.subject)));
    let query = sqlx::query_as(OWED_OF_SUBJECTS).bind(lane).bind(subjects).bind(each as i64);
    let rows: Vec<OwedRow> = query.fetch_all(db).await?;
    let are_early = BTreeMap::from_iter(due.iter().map(|row| (row.job.sequence, row.is_early)));
    let mut parked = Vec::new();
    for subject in rows.chunk_by(|a, b| a.subject == b.subject) {
        let first = &subject[0];
        if let Some(&is_early) = are_early.get(&first.job.sequence)
            && !goes_alone(first.spent as u32)
        {
            let follows = |row: &&OwedRow| {
                row.is_parked && row.spent <= first.spent && !except.contains(&row.job.sequence)
            };
            parked.extend(
                subject[1..].iter().take_while(follows).map(|row| OwedRow { is_early, ..row.clone() }),
            );
        }
    }
    Ok(parked)
}

pub(in crate::store) async fn with_events(
    db: &mut PgConnection,
    store: &Store,
    tenant: &TenantId,
    rows: &[JobRow],
) -> Result<Vec<Job>> {
    with_events_of_each(db, store, &column(rows, |row| (tenant, *row))).await
}

/// A job gets its event only if that belongs to the tenant beside it.
pub(in crate::store) async fn with_events_of_each(
    db: &mut PgConnection,
    store: &Store,
    rows: &[(&TenantId, JobRow)],
) -> Result<Vec<Job>> {
    if rows.is_empty() {
        return Ok(Vec::new());
    }
    let events: Vec<PlacedEvent> = sqlx::query_as(EVENTS)
        .bind(column(rows, |(tenant, _)| tenant.as_str()))
        .bind(column(rows, |(_, job)| job.event_key))
        .bind(column(rows, |(_, job)| job.event_at))
        .fetch_all(db)
        .await?;
    let vault = store.vault();
    let mut jobs = column(rows, |(_, row)| Job::new(*row, None, None));
    for PlacedEvent { place, row } in events {
        let (job, (tenant, _)) = (&mut jobs[place as usize - 1], rows[place as usize - 1]);
        let event = store.session.opened_events.open(row, vault, tenant, job.row.event_key)?;
        job.subject = event.subject_hash().map(|unkeyed| keyed_subject(vault, unkeyed));
        job.event = Some(event);
        tokio::task::consume_budget().await;
    }
    Ok(jobs)
}

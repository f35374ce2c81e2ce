//! Appending events and their jobs: one transaction for a whole batch.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use chrono::{DateTime, NaiveDate, Utc};
use sqlx::{Connection, PgConnection};
use uuid::Uuid;

use super::{
    Result, Store, column,
    jobs::{Job, JobRef},
    notify::News,
};
use crate::{event::Event, subscription::LaneId};

/// An event and the lanes that it matched.
pub struct Incoming {
    pub event: Arc<Event>,
    pub key: Uuid,
    pub lanes: Vec<LaneId>,
}

pub struct Committed {
    /// For each event, whether it was new.
    pub fresh: Vec<bool>,
    pub lanes: Vec<Appended>,
}

pub struct Appended {
    pub news: News,
    /// Whether a dispatcher should hear of it.
    pub wanted: bool,
    pub jobs: Vec<Job>,
}

/// Rows arrive sorted by key, so that two batches take the same keys in the same order.
const INSERT_EVENTS: &str = "
    WITH stored AS (
        INSERT INTO event_inbox (key, received_at, week, ordinal, tenant, attributes, data)
        SELECT key, (SELECT hub_now()), (SELECT week_of(hub_now())), ordinal, tenant, attributes, data
        FROM unnest($1::uuid[], $2::int[], $3::text[], $4::text[], $5::bytea[]) e (key, ordinal, tenant, attributes, data)
        WHERE (SELECT true FROM event_inbox WHERE week = week_of(hub_now()) - 7 AND key = e.key) IS NULL
        ON CONFLICT DO NOTHING RETURNING key)
    SELECT hub_now(), (SELECT value FROM subscription_counter), array(TABLE stored)";

/// Lanes arrive sorted, and are locked in that order. A deleted subscription has no tail.
const MOVE_TAILS: &str = "
    WITH locked AS MATERIALIZED (
        SELECT n.lane, n.jobs, t.week FROM unnest($1::bigint[], $2::bigint[]) n (lane, jobs),
        LATERAL (SELECT week FROM lane_tails WHERE lane = n.lane FOR UPDATE) t),
    moved AS (
        UPDATE lane_tails t
        SET tail = t.tail + l.jobs, week = greatest(t.week, week_of(hub_now())), ready = t.ready OR t.wanted
        FROM locked l WHERE t.lane = l.lane
        RETURNING t.lane, t.tail, t.signal, t.wanted, t.week, l.week AS old_week, l.jobs),
    weeks AS (
        INSERT INTO lane_weeks (lane, first_sequence, week)
        SELECT lane, tail - jobs + 1, week FROM moved WHERE old_week IS DISTINCT FROM week)
    SELECT lane, tail, signal, wanted, week FROM moved";

const INSERT_JOBS: &str = "
    INSERT INTO delivery_jobs (lane, sequence, event_at, event_key, week, size)
    SELECT * FROM unnest($1::bigint[], $2::bigint[], $3::timestamptz[], $4::uuid[], $5::date[], $6::int[])";

/// An event that is to get a job.
pub(super) struct Entry {
    pub at: DateTime<Utc>,
    pub key: Uuid,
    pub size: usize,
    /// Handed to the lane, if it is in memory.
    pub event: Option<Arc<Event>>,
}

impl Store {
    /// Stores the new events and their jobs. With `revision`, it stores nothing and returns the
    /// counter's value if any subscription was written since the lanes were selected.
    pub async fn append(
        &self,
        batch: &[Incoming],
        revision: Option<i64>,
    ) -> Result<std::result::Result<Committed, i64>> {
        match self.try_append(batch, revision).await {
            Err(error) if error.is_missing_partition() => {
                self.create_weeks(0).await?;
                self.try_append(batch, revision).await
            }
            outcome => outcome,
        }
    }

    async fn try_append(
        &self,
        batch: &[Incoming],
        revision: Option<i64>,
    ) -> Result<std::result::Result<Committed, i64>> {
        // The sort is stable, so of two events with one key the first is kept.
        let mut rows: Vec<(usize, &Incoming)> = batch.iter().enumerate().collect();
        rows.sort_by_key(|(_, incoming)| incoming.key);
        rows.dedup_by_key(|(_, incoming)| incoming.key);

        let mut db = self.connect().await?;
        let mut tx = db.begin().await?;
        let (now, counter, stored): (DateTime<Utc>, i64, Vec<Uuid>) = sqlx::query_as(INSERT_EVENTS)
            .bind(column(&rows, |(_, row)| row.key))
            .bind(column(&rows, |(ordinal, _)| *ordinal as i32))
            .bind(column(&rows, |(_, row)| row.event.tenant().as_str()))
            .bind(column(&rows, |(_, row)| row.event.attributes_json()))
            .bind(column(&rows, |(_, row)| row.event.data().map(|data| &data[..])))
            .fetch_one(&mut *tx)
            .await?;
        if revision.is_some_and(|revision| revision != counter) {
            tx.rollback().await?;
            return Ok(Err(counter));
        }

        let mut stored: HashSet<Uuid> = stored.into_iter().collect();
        let fresh = column(batch, |incoming| stored.remove(&incoming.key));
        let mut entries: BTreeMap<LaneId, Vec<Entry>> = BTreeMap::new();
        for (Incoming { event, key, lanes }, _) in batch.iter().zip(&fresh).filter(|(_, fresh)| **fresh) {
            for lane in lanes {
                entries.entry(*lane).or_default().push(Entry {
                    at: now,
                    key: *key,
                    size: event.size(),
                    event: Some(event.clone()),
                });
            }
        }
        let lanes = append_jobs(&mut tx, entries).await?;
        tx.commit().await?;
        Ok(Ok(Committed { fresh, lanes }))
    }
}

/// Gives each lane's entries its next sequences, in order. The tails stay locked until the commit.
pub(super) async fn append_jobs(
    tx: &mut PgConnection,
    entries: BTreeMap<LaneId, Vec<Entry>>,
) -> Result<Vec<Appended>> {
    if entries.is_empty() {
        return Ok(Vec::new());
    }
    let tails: Vec<(LaneId, i64, i64, bool, NaiveDate)> = sqlx::query_as(MOVE_TAILS)
        .bind(entries.keys().copied().collect::<Vec<_>>())
        .bind(entries.values().map(|entries| entries.len() as i64).collect::<Vec<_>>())
        .fetch_all(&mut *tx)
        .await?;

    let mut entries: HashMap<_, _> = entries.into_iter().collect();
    let mut lanes = Vec::with_capacity(tails.len());
    for (lane, tail, signal, wanted, week) in tails {
        let entries = entries.remove(&lane).unwrap_or_default();
        let jobs = (tail - entries.len() as i64 + 1..).zip(entries).map(
            |(sequence, Entry { at, key, size, event })| {
                Job::new(JobRef { sequence, week, event_at: at, event_key: key, size: size as i32 }, event)
            },
        );
        lanes.push(Appended { news: News { lane, tail, signal }, wanted, jobs: jobs.collect() });
    }

    let jobs: Vec<(LaneId, &JobRef)> =
        lanes.iter().flat_map(|lane| lane.jobs.iter().map(|job| (lane.news.lane, &job.at))).collect();
    sqlx::query(INSERT_JOBS)
        .bind(column(&jobs, |(lane, _)| *lane))
        .bind(column(&jobs, |(_, job)| job.sequence))
        .bind(column(&jobs, |(_, job)| job.event_at))
        .bind(column(&jobs, |(_, job)| job.event_key))
        .bind(column(&jobs, |(_, job)| job.week))
        .bind(column(&jobs, |(_, job)| job.size))
        .execute(tx)
        .await?;
    lanes.iter_mut().for_each(|lane| lane.jobs.retain(|job| job.event.is_some()));
    Ok(lanes)
}

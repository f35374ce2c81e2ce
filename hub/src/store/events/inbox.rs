//! Appending events and their jobs: one statement, and so one round trip, for a whole batch.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use chrono::{DateTime, NaiveDate, Utc};
use sqlx::{PgConnection, types::Json};
use uuid::Uuid;

use super::{
    arrivals::Stored,
    sealed::{SealedEvent, keyed_subject},
};
use crate::{
    event::{Event, RESERVED_PREFIX},
    store::{
        CachedConnection, Job, JobRow, Result, Store, Watermark,
        accounts::usage::count_jobs,
        column,
        lanes::selections::{Indexed, IndexedRow, WRITES_AT_ONCE},
    },
    subscription::{FilterError, LaneId},
    tenant::vault::Vault,
};

/// An event and the lanes that it matched.
pub struct Incoming {
    pub event: Arc<Event>,
    pub key: Uuid,
    pub lanes: Vec<LaneId>,
    /// Those of the lanes that get it in a lower major, in order.
    pub converted: Vec<(LaneId, u32)>,
    pub filter_errors: Vec<(LaneId, FilterError)>,
    /// Its tenant has been deleted, so it is not stored.
    pub is_dropped: bool,
    /// Its tenant may not know of it, so the tenant's own usage leaves it out.
    pub is_withheld: bool,
    sealed: SealedEvent,
    subject: Option<i64>,
}

impl Incoming {
    /// Seals the event, which is the slow part of storing it. It has matched no lane yet.
    pub fn new(vault: &Vault, event: Arc<Event>) -> Self {
        let key = event.key();
        Self {
            sealed: SealedEvent::new(vault, &event, key),
            subject: event.subject_hash().map(|unkeyed| keyed_subject(vault, unkeyed)),
            event,
            key,
            lanes: Vec::new(),
            converted: Vec::new(),
            filter_errors: Vec::new(),
            is_dropped: false,
            is_withheld: false,
        }
    }

    /// About how much memory it takes.
    pub fn size(&self) -> usize {
        self.event.size()
            + self.sealed.size()
            + size_of_val(&self.lanes[..])
            + size_of_val(&self.filter_errors[..])
    }

    fn major_for(&self, lane: LaneId) -> Option<i64> {
        self.converted
            .binary_search_by_key(&lane, |(lane, _)| *lane)
            .ok()
            .map(|at| self.converted[at].1.into())
    }

    /// `None` for one of the hub's own events, which its tenant did not send.
    fn counted_bytes(&self) -> Option<i32> {
        (!self.event.kind().starts_with(RESERVED_PREFIX)).then(|| self.event.bytes() as i32)
    }
}

pub struct Committed {
    /// For each event, whether it was new.
    pub is_new: Vec<bool>,
    pub lanes: Vec<Appended>,
}

/// Nothing was stored, because these writes came after the lanes were selected. There may be more of them.
pub struct Missed(pub Vec<Indexed>);

/// A commit that makes more jobs than this leaves them to be read from Postgres.
const JOBS_IN_MEMORY: usize = 50_000;

/// A lane's new jobs.
pub struct Appended {
    pub watermark: Watermark,
    /// Whether to wake a dispatcher. A paused, disabled or pull subscription needs none.
    pub needs_dispatch: bool,
    pub jobs: Vec<Job>,
}

/// The part of a statement that appends jobs. It reads `matched`, in which each lane has the `places` of its
/// events in the arrays of keys (`$1`) and sizes (`$2`). The tails are locked in the order of `matched` and
/// until the commit, so sequences have no gaps. A deleted subscription has no tail, and gets no jobs.
macro_rules! append_jobs {
    ($times_and_major:literal) => {
        concat!(
            "moved AS MATERIALIZED (
                 SELECT *, tail - cardinality(places) AS old_tail
                 FROM advance_tails(array(SELECT (lane, places)::lane_jobs FROM matched))),
             weeks AS (
                 INSERT INTO lane_weeks (lane, first_sequence, week)
                 SELECT lane, old_tail + 1, week FROM moved WHERE old_week IS DISTINCT FROM week),
             jobs AS (
                 INSERT INTO delivery_jobs (lane, sequence, event_key, size, week, event_at, replayed_at, major)
                 SELECT lane, old_tail + n, ($1::uuid[])[place], ($2::int[])[place], week, ",
            $times_and_major,
            " FROM moved, unnest(places) WITH ORDINALITY p (place, n))"
        )
    };
}

/// `$3` to `$7` are the distinct events, `$8` and `$9` pair each lane with an event that it matched, and `$10`
/// is the revision of the index that matched them. Nothing is stored if a later write bears on the tenants in
/// `$11`, and `$12` is how many writes to look at. An event that is stored already, or was erased, gets no jobs.
/// `$13` has the distinct events' heads. `$11` and `$14` to `$17` have what the usage needs of every event. `$18` has
/// the major of each job that is to be converted, under its lane and its event's place.
///
/// Batches cannot deadlock, because each inserts its events in key order and then locks its tails in lane
/// order. `IS TRUE` keeps the subquery from becoming a join, so every insert is done before a tail is locked.
macro_rules! append_events {
    ($more:literal) => {
        concat!(
            "WITH missed AS MATERIALIZED (
                 SELECT CASE WHEN (SELECT value FROM subscription_counter) <> $10
                             THEN missed_writes($10, $12, $11) END AS writes),
             stored AS (
                 INSERT INTO event_inbox (key, received_at, week, ordinal, tenant, attributes, data, sealed)
                SELECT key, (SELECT hub_now()), (SELECT week_of(hub_now())), ordinal, tenant, label, data, sealed
                 FROM unnest($3::uuid[], $4::int[], $5::text[], $6::text[], $7::bytea[], $13::bytea[])
                     e (key, ordinal, tenant, label, data, sealed)
                 WHERE (SELECT writes IS NULL FROM missed)
                   AND (SELECT true FROM event_inbox
                        WHERE week = week_of(hub_now()) - 7 AND week >= recent_weeks_begin() AND key = e.key) IS NULL
                   AND (SELECT true FROM erased_keys WHERE key = e.key) IS NULL
                 ON CONFLICT DO NOTHING RETURNING ordinal),
             counted AS (
                INSERT INTO usage_deltas (tenant, is_withheld, stored, bytes, unmatched, duplicates, dropped, jobs)
                SELECT tenant, is_withheld, count(bytes) FILTER (WHERE is_new), coalesce(sum(bytes) FILTER (WHERE is_new), 0),
                       count(bytes) FILTER (WHERE is_new AND jobs = 0), count(bytes) FILTER (WHERE NOT (is_new OR is_dropped)),
                       count(bytes) FILTER (WHERE is_dropped), coalesce(sum(jobs) FILTER (WHERE is_new), 0)
                FROM (SELECT *, (place::int - 1) IN (TABLE stored) AS is_new
                      FROM unnest($11::text[], $14::bool[], $15::bool[], $16::int[], $17::int[])
                           WITH ORDINALITY e (tenant, is_withheld, is_dropped, bytes, jobs, place)
                      WHERE (SELECT writes IS NULL FROM missed) OFFSET 0) e
                GROUP BY tenant, is_withheld),
            matched AS (
                SELECT lane, array_agg(ordinal + 1 ORDER BY ordinal) AS places
                 FROM unnest($8::bigint[], $9::int[]) m (lane, ordinal)
                 WHERE (ordinal IN (TABLE stored)) IS TRUE GROUP BY lane ORDER BY lane), ",
            append_jobs!("(SELECT hub_now()), NULL, CASE WHEN $18::jsonb IS NOT NULL THEN ($18 ->> (lane || ' ' || place))::bigint END"),
            $more,
            " SELECT hub_now(), array(SELECT (lane, id, tenant, revision, document, status) FROM unnest(writes)),
                     array(TABLE stored), array(SELECT (lane, tail, generation, wanted, week) FROM moved)
              FROM missed"
        )
    };
}

const APPEND_EVENTS: &str = append_events!("");

/// `$19` and `$20` pair each lane with an event on which its filters failed, and `$21` has the text of each lane's
/// last error. A duplicate is not counted again. Nothing reads this part, so it runs last, after the tails are locked.
const APPEND_AND_COUNT_ERRORS: &str = append_events!(
    ", errors AS (
         INSERT INTO filter_errors AS f (lane, hour, count, last_error, last_at)
         SELECT lane, date_trunc('hour', hub_now()), count(*) FILTER (WHERE is_new), max(error), now()
         FROM (SELECT *, ordinal IN (TABLE stored) AS is_new
               FROM unnest($19::bigint[], $20::int[], $21::text[]) e (lane, ordinal, error)) e
         GROUP BY lane HAVING bool_or(is_new) ORDER BY lane
         ON CONFLICT (lane, hour) DO UPDATE
         SET count = f.count + excluded.count, last_error = excluded.last_error, last_at = excluded.last_at)"
);

const APPEND_STORED: &str = concat!(
    "WITH matched AS (SELECT $4::bigint AS lane, array(SELECT generate_subscripts($1::uuid[], 1)) AS places), ",
    append_jobs!("($3::timestamptz[])[place], (SELECT hub_now()), ($5::bigint[])[place]"),
    " SELECT lane, tail, generation, wanted, week FROM moved"
);

/// A row of `moved`: the lane, its new tail, its generation, `wanted`, and the week of its new jobs.
type Tail = (LaneId, i64, i64, bool, NaiveDate);

/// The time, the writes that were missed, the ordinals of the new events, and the tails that moved.
type AppendRow = (DateTime<Utc>, Vec<IndexedRow>, Vec<i32>, Vec<Tail>);

impl Store {
    /// Stores the new events and their jobs. With `revision`, it stores nothing if one of these tenants'
    /// subscriptions or rules has been written since.
    pub async fn append(
        &self,
        cached: &mut CachedConnection,
        batch: &[&Incoming],
        revision: Option<i64>,
    ) -> Result<std::result::Result<Committed, Missed>> {
        match self.try_append(cached, batch, revision).await {
            Err(error) if error.is_missing_partition() => {
                self.create_weeks(0).await?;
                self.try_append(cached, batch, revision).await
            }
            outcome => outcome.inspect_err(|error| self.note_failure(error)),
        }
    }

    async fn try_append(
        &self,
        cached: &mut CachedConnection,
        batch: &[&Incoming],
        revision: Option<i64>,
    ) -> Result<std::result::Result<Committed, Missed>> {
        // The sort is stable, so of two events with one key the first is kept.
        let mut rows: Vec<(i32, &Incoming)> =
            (0..).zip(batch.iter().copied()).filter(|(_, row)| !row.is_dropped).collect();
        rows.sort_by_key(|(_, incoming)| incoming.key);
        rows.dedup_by_key(|(_, incoming)| incoming.key);
        let matches = (0..).zip(batch).flat_map(|(at, row)| row.lanes.iter().map(move |lane| (*lane, at)));
        let (lanes, ordinals): (Vec<LaneId>, Vec<i32>) = matches.unzip();

        let majors = HashMap::<_, _>::from_iter((1..).zip(batch).flat_map(|(place, row)| {
            row.converted.iter().map(move |(lane, major)| (format!("{} {place}", lane.0), major))
        }));
        let errors = self.filter_errors(batch);

        let is_kept_in_memory = lanes.len() <= JOBS_IN_MEMORY;

        let mut db = self.connect_cached(cached).await?;
        let mut query =
            sqlx::query_as(if errors.is_empty() { APPEND_EVENTS } else { APPEND_AND_COUNT_ERRORS })
                .bind(column(batch, |row| row.key))
                .bind(column(batch, |row| row.event.size() as i32))
                .bind(column(&rows, |(_, row)| row.key))
                .bind(column(&rows, |(ordinal, _)| *ordinal))
                .bind(column(&rows, |(_, row)| row.event.tenant().as_str()))
                .bind(column(&rows, |(_, row)| row.sealed.label.as_str()))
                .bind(column(&rows, |(_, row)| row.sealed.data.as_deref()))
                .bind(lanes)
                .bind(ordinals)
                .bind(revision)
                .bind(column(batch, |row| row.event.tenant().as_str()))
                .bind(WRITES_AT_ONCE as i64)
                .bind(column(&rows, |(_, row)| &row.sealed.head[..]))
                .bind(column(batch, |row| row.is_withheld))
                .bind(column(batch, |row| row.is_dropped))
                .bind(column(batch, |row| row.counted_bytes()))
                .bind(column(batch, |row| row.lanes.len() as i32))
                .bind(Some(Json(&majors)).filter(|_| !majors.is_empty()));
        if !errors.is_empty() {
            query = query.bind(column(&errors, |(lane, ..)| *lane)).bind(column(&errors, |(_, at, _)| *at));
            query = query.bind(column(&errors, |(.., text)| text.as_deref()));
        }
        // Postgres sends the row before it commits. Unlike `fetch_one`, `fetch_all` waits for the commit.
        let mut answer: Vec<AppendRow> = query.fetch_all(&mut *db).await?;
        cached.put(db);
        let (now, missed, stored, tails) = answer.pop().ok_or(sqlx::Error::RowNotFound)?;
        if !missed.is_empty() {
            return Ok(Err(Missed(missed.into_iter().map(Indexed::from).collect())));
        }

        let mut is_new = vec![false; batch.len()];
        stored.into_iter().for_each(|ordinal| is_new[ordinal as usize] = true);
        let mut by_lane: HashMap<LaneId, Vec<&Incoming>> = HashMap::new();
        for (incoming, _) in batch.iter().zip(&is_new).filter(|(_, is_new)| **is_new && is_kept_in_memory) {
            incoming.lanes.iter().for_each(|lane| by_lane.entry(*lane).or_default().push(incoming));
        }
        let appended = |(lane, tail, generation, wanted, week): Tail| {
            let events = by_lane.remove(&lane).unwrap_or_default();
            let job = |(sequence, incoming @ Incoming { event, key, subject, .. }): (i64, &Incoming)| {
                let row = JobRow {
                    sequence,
                    week,
                    event_at: now,
                    event_key: *key,
                    size: event.size() as i32,
                    replayed_at: None,
                    major: incoming.major_for(lane),
                };
                Job::new(row, Some(event.clone()), *subject)
            };
            let jobs = (tail - events.len() as i64 + 1..).zip(events).map(job).collect();
            Appended { watermark: Watermark { lane, tail, generation }, needs_dispatch: wanted, jobs }
        };
        Ok(Ok(Committed { lanes: tails.into_iter().map(appended).collect(), is_new }))
    }

    /// Each error's lane and its event's ordinal, last first. Only a lane's last error has its text.
    fn filter_errors(&self, batch: &[&Incoming]) -> Vec<(LaneId, i32, Option<String>)> {
        let (mut errors, mut described) = (Vec::new(), HashSet::new());
        for (ordinal, Incoming { event, filter_errors, .. }) in batch.iter().enumerate().rev() {
            for (lane, error) in filter_errors {
                let text = || self.charset.fit(&format!("{}: {error}", event.label())).into_owned();
                errors.push((*lane, ordinal as i32, described.insert(*lane).then(text)));
            }
        }
        errors
    }
}

/// Gives a lane jobs for events that are stored already, in this order. Each may have a major to be converted to.
pub(in crate::store) async fn append_stored(
    tx: &mut PgConnection,
    lane: LaneId,
    events: &[(Stored, Option<u32>)],
) -> Result<Vec<Appended>> {
    if events.is_empty() {
        return Ok(Vec::new());
    }
    count_jobs(tx, lane, "made", events.len() as i64).await?;
    let tails: Vec<Tail> = sqlx::query_as(APPEND_STORED)
        .bind(column(events, |(stored, _)| stored.place.key))
        .bind(column(events, |(stored, _)| stored.size as i32))
        .bind(column(events, |(stored, _)| stored.place.received_at))
        .bind(lane)
        .bind(column(events, |(_, major)| major.map(i64::from)))
        .fetch_all(tx)
        .await?;
    Ok(column(&tails, |&(lane, tail, generation, wanted, _)| Appended {
        watermark: Watermark { lane, tail, generation },
        needs_dispatch: wanted,
        jobs: Vec::new(),
    }))
}

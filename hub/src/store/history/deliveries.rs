//! A subscription's history. Each filter walks an index of its own, so no page scans the logs.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use sqlx::{Connection, Executor, PgConnection};
use uuid::Uuid;

use super::status::DeliveryStatus;
use crate::{
    event::{Event, key_range},
    store::{
        Attempt, Outcome, Result, Store,
        accounts::evidence::History,
        events::{
            arrivals::{AS_USUAL, IN_INDEX_ORDER, Place},
            sealed::{EventRow, subject_and_label},
        },
        lanes::attempt::AttemptRow,
    },
    subscription::{LaneId, Standing},
    tenant::vault::Vault,
};

/// The latest attempts that a delivery shows.
const MAX_ATTEMPTS: i64 = 50;

#[derive(serde::Serialize, utoipa::ToSchema)]
#[schema(as = Delivery)]
pub struct DeliveryView {
    pub sequence: i64,
    /// Unknown once retention has dropped the event, or if the operator now withholds its type.
    pub event_id: Option<String>,
    pub event_type: Option<String>,
    pub status: DeliveryStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_attempt_at: Option<DateTime<Utc>>,
    /// For a failed one, the sequence of its event's latest job, if a replay has made one since.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replayed_as: Option<i64>,
    pub attempts: Vec<Attempt>,
}

#[derive(Clone, Copy, Default)]
pub struct DeliveryFilter<'a> {
    pub status: Option<DeliveryStatus>,
    pub event_id: Option<&'a str>,
    pub subject: Option<&'a str>,
    /// A range of the times when the hub received the events, with both its ends.
    pub since: Option<DateTime<Utc>>,
    pub until: Option<DateTime<Utc>>,
}

impl DeliveryFilter<'_> {
    /// `event` is `None` if the tenant may not know of it, or it is gone.
    fn admits(&self, status: DeliveryStatus, at: Option<DateTime<Utc>>, event: Option<&Event>) -> bool {
        let has = |name, wanted: Option<&str>| {
            wanted.is_none() || event.and_then(|event| event.get(name)) == wanted
        };
        self.status.is_none_or(|wanted| wanted == status)
            && has("id", self.event_id)
            && has("subject", self.subject)
            && self.since.is_none_or(|since| at >= Some(since))
            && self.until.is_none_or(|until| at <= Some(until))
    }
}

/// Each of these takes the lane, a sequence to stay below and a limit, and lists sequences downwards.
/// Sequences have no gaps, so those that still have a job are a range. A failure outlasts its job.
const ANY: &str = "
    SELECT generate_series(least(tail, $2 - 1), greatest(least(tail, $2 - 1) - $3 + 1, first), -1)
    FROM (SELECT tail FROM tail_of($1) UNION ALL SELECT last_tail FROM subscriptions WHERE lane = $1 AND last_tail > 0) t,
         (SELECT coalesce(min(first_sequence), $2) AS first FROM lane_weeks WHERE lane = $1) w
    UNION (SELECT sequence FROM delivery_failures WHERE lane = $1 AND expired AND sequence < $2 ORDER BY sequence DESC LIMIT $3)
    UNION (SELECT sequence FROM delivery_failures WHERE lane = $1 AND NOT expired AND sequence < $2 ORDER BY sequence DESC LIMIT $3)
    ORDER BY 1 DESC LIMIT $3";

const PENDING: &str = "
    (SELECT sequence FROM (
         SELECT generate_series(least(tail, $2 - 1), greatest(cursor + 1, first), -1) AS sequence
         FROM lanes, tail_of($1), (SELECT coalesce(min(first_sequence), $2) AS first FROM lane_weeks WHERE lane = $1) w
         WHERE lane = $1) j
     WHERE (SELECT status FROM job_status($1, j.sequence)) = 'pending' LIMIT $3)
    UNION (SELECT sequence FROM delivery_retries WHERE lane = $1 AND NOT tried AND sequence < $2
           ORDER BY sequence DESC LIMIT $3)
    ORDER BY 1 DESC LIMIT $3";

const RETRYING: &str = "
    SELECT sequence FROM delivery_retries WHERE lane = $1 AND tried AND NOT was_delivered AND sequence < $2
    ORDER BY sequence DESC LIMIT $3";

/// Only a deleted subscription has a `last_tail`.
const CANCELLED: &str = "
    SELECT generate_series(least(last_tail, $2 - 1), greatest(least(last_tail, $2 - 1) - $3 + 1, acknowledged + 1, first), -1)
    FROM subscriptions, (SELECT coalesce(min(first_sequence), $2) AS first FROM lane_weeks WHERE lane = $1) w
    WHERE lane = $1 AND last_tail > 0";

/// `$4` is the outcome.
const WITH_OUTCOME: &str = "SELECT * FROM latest_with_outcome($1, $2, $3, $4)";

/// `$4` chooses between the expired jobs and the failed ones.
const GIVEN_UP: &str = "
    SELECT sequence FROM delivery_failures WHERE lane = $1 AND sequence < $2 AND expired = $4
    ORDER BY sequence DESC LIMIT $3";

const OF_EVENT: &str = "
    SELECT j.sequence FROM event_inbox e, jobs_of_event($1, e.received_at, e.key) j
    WHERE e.key BETWEEN $4 AND $5 AND j.sequence < $2
    ORDER BY j.sequence DESC LIMIT $3";

/// These two list by the time of the event, from `$5` back to `$4`, and go on after the job `$2`.
macro_rules! by_time {
    ($jobs:literal) => {
        concat!(
            "WITH last AS MATERIALIZED (SELECT coalesce((
                 SELECT event_at FROM jobs_of($1, $2, $2) LIMIT 1),
                 CASE WHEN $2 = 9223372036854775807 THEN $5 END) AS at) ",
            $jobs,
            " DESC, sequence DESC LIMIT $3"
        )
    };
}

const OF_TIME: &str = by_time!(
    "SELECT sequence FROM delivery_jobs WHERE lane = $1 AND event_at BETWEEN $4 AND least($5, (TABLE last))
     AND (event_at < (TABLE last) OR event_at = (TABLE last) AND sequence + 0 < $2) ORDER BY event_at"
);

const OF_SUBJECT: &str = by_time!(
    "SELECT found.sequence FROM unnest($7::text[]) wanted, LATERAL (
        SELECT sequence, received_at FROM event_inbox e, jobs_of_event($1, e.received_at, e.key)
        WHERE subject_key(e.tenant, subject_of(attributes)) = subject_key($6, btrim(wanted))
          AND (subject_or_label(attributes) = wanted) IS TRUE AND received_at BETWEEN $4 AND least($5, (TABLE last))
          AND (received_at < (TABLE last) OR received_at = (TABLE last) AND sequence < $2)
        ORDER BY received_at DESC, sequence DESC LIMIT $3) found
     ORDER BY received_at"
);

const DETAILS: &str = "
    SELECT s AS sequence, status, j.event_at, j.event_key, j.major, e.tenant IS NOT NULL AS has_event,
           coalesce(e.attributes, '') AS attributes, e.sealed,
        (SELECT due FROM delivery_retries WHERE lane = $1 AND sequence = s AND status <> 'cancelled') AS next_attempt_at,
        CASE WHEN status = 'failed' THEN (
            SELECT max(sequence) FROM jobs_of_event($1, j.event_at, j.event_key) WHERE sequence + 0 > s) END AS replayed_as
    FROM unnest($2::bigint[]) WITH ORDINALITY wanted (s, place) CROSS JOIN job_status($1, s)
    LEFT JOIN LATERAL (SELECT event_at, event_key, major FROM jobs_of($1, s, s) LIMIT 1) j ON true
    LEFT JOIN event_of(j.event_key, j.event_at) e ON true
    ORDER BY place";

const ATTEMPTS: &str = "
    SELECT a.* FROM unnest($2::bigint[]) s,
    LATERAL (SELECT * FROM attempts_at($1, s) ORDER BY at DESC LIMIT $3) a
    ORDER BY a.at";

#[derive(sqlx::FromRow)]
struct Details {
    sequence: i64,
    #[sqlx(try_from = "String")]
    status: DeliveryStatus,
    event_at: Option<DateTime<Utc>>,
    event_key: Option<Uuid>,
    major: Option<i64>,
    has_event: bool,
    #[sqlx(flatten)]
    event: EventRow,
    next_attempt_at: Option<DateTime<Utc>>,
    replayed_as: Option<i64>,
    #[sqlx(skip)]
    attempts: Vec<AttemptRow>,
}

impl Store {
    /// Up to `limit` deliveries below `before`, newest first, and the `before` of the next page.
    pub async fn deliveries(
        &self,
        (of, standing): (&History, &Standing),
        filter: &DeliveryFilter<'_>,
        before: i64,
        limit: i64,
    ) -> Result<(Vec<DeliveryView>, Option<i64>)> {
        let mut db = self.connect().await?;
        let mut tx = db.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY").await?;
        let mut sequences = candidates(&mut tx, self.vault(), of, filter, before, limit + 1).await?;
        let has_more = sequences.len() as i64 > limit;
        sequences.truncate(limit as usize);
        let jobs = describe(&mut tx, of.lane, &sequences).await?;
        tx.commit().await?;

        let mut deliveries = Vec::new();
        for job in jobs {
            let Details { sequence, status, event_at, next_attempt_at, replayed_as, .. } = job;
            let open = |key| job.event.open_head(self.vault(), &of.tenant, key).map(|head| head.event);
            let mut event = job.event_key.filter(|_| job.has_event).map(open).transpose()?;
            let major = job.major.map(|major| major as u32);
            let is_withheld = event.take_if(|event| !standing.rules.allows_as(event, major)).is_some();

            let mut attempts = Vec::new();
            for row in job.attempts {
                let was_delivered = row.outcome == Outcome::Delivered;
                let mut attempt = row.open(self.vault())?;
                if is_withheld {
                    attempt.hide_event();
                } else if !was_delivered && attempt.rules_revision != Some(standing.revision) {
                    // The tenant may never have had these bytes, and today's rules may withhold some of them.
                    attempt.is_withheld = attempt.body_sha256.take().is_some();
                    attempt.request = None;
                }
                attempts.push(attempt);
            }

            if filter.admits(status, event_at, event.as_ref()) {
                deliveries.push(DeliveryView {
                    sequence,
                    event_id: event.as_ref().map(|event| event.id().into()),
                    event_type: event.as_ref().map(|event| event.kind().into()),
                    status,
                    next_attempt_at,
                    replayed_as,
                    attempts,
                });
            }
        }
        Ok((deliveries, sequences.last().copied().filter(|_| has_more)))
    }
}

/// The jobs that the best index for this filter finds. Some of them may not pass it.
async fn candidates(
    tx: &mut PgConnection,
    vault: &Vault,
    of: &History,
    filter: &DeliveryFilter<'_>,
    before: i64,
    limit: i64,
) -> Result<Vec<i64>> {
    let History { lane, tenant, document, .. } = of;
    let below = |before: i64, sql: &'static str| sqlx::query_scalar(sql).bind(*lane).bind(before).bind(limit);

    if let Some(id) = filter.event_id {
        let (low, high) = key_range(tenant, id);
        return Ok(below(before, OF_EVENT).bind(low).bind(high).fetch_all(tx).await?);
    }

    if filter.subject.is_some() || filter.since.or(filter.until).is_some() {
        let since = filter.since.unwrap_or(DateTime::UNIX_EPOCH);
        let until = Place::after(filter.until).received_at;
        let query = match filter.subject {
            Some(subject) => below(before, OF_SUBJECT)
                .bind(since)
                .bind(until)
                .bind(tenant.as_str())
                .bind(subject_and_label(vault, tenant, subject)),
            None => below(before, OF_TIME).bind(since).bind(until),
        };
        tx.execute(IN_INDEX_ORDER).await?;
        let sequences = query.fetch_all(&mut *tx).await?;
        tx.execute(AS_USUAL).await?;
        return Ok(sequences);
    }

    let query = match filter.status {
        None => below(before, ANY),
        Some(DeliveryStatus::Pending) => below(before, PENDING),
        Some(DeliveryStatus::Retrying) => below(before, RETRYING),
        // A pull subscription's jobs have no attempts. Those through its cursor were acknowledged.
        Some(DeliveryStatus::Delivered) if document.sink.is_pull() => {
            let cursor = sqlx::query_scalar(
                "SELECT greatest(acknowledged, (SELECT cursor FROM lanes WHERE lane = $1)) FROM subscriptions WHERE lane = $1",
            );
            let acknowledged: i64 = cursor.bind(*lane).fetch_one(&mut *tx).await?;
            below(before.min(acknowledged + 1), ANY)
        }
        Some(DeliveryStatus::Delivered) => below(before, WITH_OUTCOME).bind(Outcome::Delivered),
        Some(DeliveryStatus::Skipped) => below(before, WITH_OUTCOME).bind(Outcome::Skipped),
        Some(DeliveryStatus::Cancelled) => below(before, CANCELLED),
        Some(DeliveryStatus::Failed) => below(before, GIVEN_UP).bind(false),
        Some(DeliveryStatus::Expired) => below(before, GIVEN_UP).bind(true),
    };
    Ok(query.fetch_all(tx).await?)
}

/// In the order given.
async fn describe(db: &mut PgConnection, lane: LaneId, sequences: &[i64]) -> Result<Vec<Details>> {
    let mut jobs: Vec<Details> =
        sqlx::query_as(DETAILS).bind(lane).bind(sequences).fetch_all(&mut *db).await?;
    let rows: Vec<AttemptRow> =
        sqlx::query_as(ATTEMPTS).bind(lane).bind(sequences).bind(MAX_ATTEMPTS).fetch_all(db).await?;

    let mut attempts: BTreeMap<i64, Vec<AttemptRow>> = BTreeMap::new();
    for row in rows {
        attempts.entry(row.sequence).or_default().push(row);
    }
    for job in &mut jobs {
        job.attempts = attempts.remove(&job.sequence).unwrap_or_default();
    }
    Ok(jobs)
}

//! A subscription's history. Each filter walks an index of its own, so no page scans the logs.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use sqlx::{Connection, Executor, PgConnection};

use super::{
    Attempt, Outcome, Result, Store,
    jobs::stored_event,
    stored::{AS_USUAL, IN_INDEX_ORDER, Place},
};
use crate::{
    event::{Event, key_range},
    subscription::{LaneId, Rules, Subscription, keyword},
};

/// The latest attempts that a delivery shows.
const MAX_ATTEMPTS: i64 = 50;

keyword!(DeliveryStatus {
    Pending = "pending",
    Retrying = "retrying",
    Delivered = "delivered",
    Skipped = "skipped",
    Failed = "failed",
    Expired = "expired"
});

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

impl DeliveryStatus {
    /// From a job's retry row, its row among the failures and its final attempt: the one that
    /// delivered it, or else the last that was not to be retried.
    /// A pull subscription's jobs have no attempts, but those through its cursor were acknowledged.
    pub(super) fn of(
        tried: Option<bool>,
        expired: Option<bool>,
        last_final: Option<Outcome>,
        is_acknowledged: bool,
    ) -> Self {
        match (tried, expired, last_final) {
            (Some(true), ..) => Self::Retrying,
            (None, _, Some(Outcome::Delivered)) => Self::Delivered,
            (None, None, None) if is_acknowledged => Self::Delivered,
            (Some(false), ..) | (None, None, None | Some(Outcome::Retry)) => Self::Pending,
            (_, Some(true), _) | (_, None, Some(Outcome::Expired)) => Self::Expired,
            (_, Some(false), _) | (.., Some(Outcome::Failed)) => Self::Failed,
            (.., Some(Outcome::Skipped)) => Self::Skipped,
        }
    }
}

/// Each of these takes the lane, a sequence to stay below and a limit, and lists sequences downwards.
/// Sequences have no gaps, so those that still have a job are a range.
const ANY: &str = "
    SELECT generate_series(least(tail, $2 - 1), greatest(least(tail, $2 - 1) - $3 + 1, first), -1)
    FROM tail_of($1), (SELECT coalesce(min(first_sequence), $2) AS first FROM lane_weeks WHERE lane = $1) w
    UNION (SELECT sequence FROM delivery_failures WHERE lane = $1 AND expired AND sequence < $2
           ORDER BY sequence DESC LIMIT $3)
    ORDER BY 1 DESC LIMIT $3";

const PENDING: &str = "
    (SELECT sequence FROM delivery_jobs j
     WHERE lane = $1 AND sequence < $2 AND sequence > (SELECT cursor FROM lanes WHERE lane = $1)
       AND (SELECT true FROM unnest('{0,1,2,3,4}'::smallint[]) o, LATERAL (SELECT FROM delivery_attempts
            WHERE lane = $1 AND outcome = o AND sequence = j.sequence AND week = j.week OFFSET 0) a LIMIT 1) IS NULL
     ORDER BY sequence DESC LIMIT $3)
    UNION (SELECT sequence FROM delivery_retries WHERE lane = $1 AND NOT tried AND sequence < $2
           ORDER BY sequence DESC LIMIT $3)
    ORDER BY 1 DESC LIMIT $3";

const RETRYING: &str = "SELECT sequence FROM delivery_retries WHERE lane = $1 AND tried AND sequence < $2 ORDER BY sequence DESC LIMIT $3";

/// `$4` is the outcome.
const WITH_OUTCOME: &str = "
    SELECT DISTINCT sequence FROM delivery_attempts WHERE lane = $1 AND sequence < $2 AND outcome = $4
    ORDER BY sequence DESC LIMIT $3";

/// `$4` chooses between the expired jobs and the failed ones.
const GIVEN_UP: &str = "
    SELECT sequence FROM delivery_failures WHERE lane = $1 AND sequence < $2 AND expired = $4
    ORDER BY sequence DESC LIMIT $3";

const OF_EVENT: &str = "
    SELECT j.sequence FROM event_inbox e,
    LATERAL (SELECT sequence FROM delivery_jobs
             WHERE lane = $1 AND event_at = e.received_at AND event_key = e.key AND week >= e.week OFFSET 0) j
    WHERE e.key BETWEEN $4 AND $5 AND e.attributes::json ->> 'id' = $6 AND j.sequence < $2
    ORDER BY j.sequence DESC LIMIT $3";

/// These two list by the time of the event, from `$5` back to `$4`, and go on after the job `$2`.
macro_rules! by_time {
    ($jobs:literal) => {
        concat!(
            "WITH last AS MATERIALIZED (SELECT coalesce((
                 SELECT event_at FROM delivery_jobs WHERE lane = $1 AND sequence = $2 AND week = (SELECT lane_week($1, $2))),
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
    "SELECT sequence FROM event_inbox e, LATERAL (
         SELECT sequence FROM delivery_jobs
         WHERE lane = $1 AND event_at = e.received_at AND event_key = e.key AND week >= e.week OFFSET 0) j
     WHERE subject_key(e.tenant, subject_of(attributes)) = subject_key($6, btrim($7)) AND (attributes::json ->> 'subject' = $7) IS TRUE
       AND received_at BETWEEN $4 AND least($5, (TABLE last))
       AND (received_at < (TABLE last) OR received_at = (TABLE last) AND sequence < $2) ORDER BY received_at"
);

const DETAILS: &str = "
    SELECT s AS sequence, j.event_at, e.attributes, r.tried, r.due,
           (SELECT max(sequence + 0) FROM delivery_jobs
            WHERE lane = $1 AND event_at = j.event_at AND event_key = j.event_key AND week >= week_of(j.event_at)
              AND (SELECT true FROM delivery_failures WHERE lane = $1 AND NOT expired AND sequence = s)) AS latest,
           coalesce((SELECT true FROM delivery_failures WHERE lane = $1 AND expired AND sequence = s),
                    (SELECT false FROM delivery_failures WHERE lane = $1 AND NOT expired AND sequence = s)) AS expired
    FROM unnest($2::bigint[]) s
    LEFT JOIN LATERAL (SELECT event_at, event_key FROM delivery_jobs
                       WHERE lane = $1 AND sequence = s AND week = (SELECT lane_week($1, s)) LIMIT 1) j ON true
    LEFT JOIN LATERAL (SELECT attributes FROM event_inbox
                       WHERE week = week_of(j.event_at) AND key = j.event_key LIMIT 1) e ON true
    LEFT JOIN LATERAL (SELECT tried, due FROM delivery_retries WHERE lane = $1 AND sequence = s LIMIT 1) r ON true";

const ATTEMPTS: &str = "
    SELECT a.* FROM unnest($2::bigint[]) s,
    LATERAL (SELECT a.* FROM unnest('{0,1,2,3,4}'::smallint[]) o, LATERAL (
                 SELECT sequence, outcome, at, duration_ms, status_code, error, response, log FROM delivery_attempts
                 WHERE lane = $1 AND outcome = o AND sequence = s AND week = (SELECT lane_week($1, s)) OFFSET 0) a
             ORDER BY at DESC LIMIT $3) a
    ORDER BY a.at";

#[derive(sqlx::FromRow)]
struct Details {
    sequence: i64,
    event_at: Option<DateTime<Utc>>,
    attributes: Option<String>,
    tried: Option<bool>,
    due: Option<DateTime<Utc>>,
    expired: Option<bool>,
    latest: Option<i64>,
}

#[derive(sqlx::FromRow)]
struct AttemptRow {
    sequence: i64,
    outcome: Outcome,
    #[sqlx(flatten)]
    attempt: Attempt,
}

impl Store {
    /// Up to `limit` deliveries below `before`, newest first, and the `before` of the next page.
    pub async fn deliveries(
        &self,
        (subscription, rules): (&Subscription, &Rules),
        filter: &DeliveryFilter<'_>,
        before: i64,
        limit: i64,
    ) -> Result<(Vec<DeliveryView>, Option<i64>)> {
        let mut db = self.connect().await?;
        let mut tx = db.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY").await?;
        let mut acknowledged = 0_i64;
        if subscription.document.sink.is_pull() {
            let cursor = sqlx::query_scalar("SELECT coalesce(max(cursor), 0) FROM lanes WHERE lane = $1");
            acknowledged = cursor.bind(subscription.lane).fetch_one(&mut *tx).await?;
        }
        let below = |before: i64, sql: &'static str| {
            sqlx::query_scalar(sql).bind(subscription.lane).bind(before).bind(limit + 1)
        };
        let (since, until) =
            (filter.since.unwrap_or(DateTime::UNIX_EPOCH), Place::after(filter.until).received_at);
        let query = match (filter.event_id, filter.status) {
            (Some(id), _) => {
                let (low, high) = key_range(&subscription.tenant, id);
                below(before, OF_EVENT).bind(low).bind(high).bind(id)
            }
            _ if filter.subject.is_some() || filter.since.or(filter.until).is_some() => {
                tx.execute(IN_INDEX_ORDER).await?;
                match filter.subject {
                    Some(subject) => below(before, OF_SUBJECT)
                        .bind(since)
                        .bind(until)
                        .bind(subscription.tenant.as_str())
                        .bind(subject),
                    None => below(before, OF_TIME).bind(since).bind(until),
                }
            }
            (None, None) => below(before, ANY),
            (None, Some(DeliveryStatus::Pending)) => below(before, PENDING),
            (None, Some(DeliveryStatus::Retrying)) => below(before, RETRYING),
            (None, Some(DeliveryStatus::Delivered)) if acknowledged > 0 => {
                below(before.min(acknowledged + 1), ANY)
            }
            (None, Some(DeliveryStatus::Delivered)) => below(before, WITH_OUTCOME).bind(Outcome::Delivered),
            (None, Some(DeliveryStatus::Skipped)) => below(before, WITH_OUTCOME).bind(Outcome::Skipped),
            (None, Some(DeliveryStatus::Failed)) => below(before, GIVEN_UP).bind(false),
            (None, Some(DeliveryStatus::Expired)) => below(before, GIVEN_UP).bind(true),
        };
        let mut sequences: Vec<i64> = query.fetch_all(&mut *tx).await?;
        tx.execute(AS_USUAL).await?;
        let has_more = sequences.len() as i64 > limit;
        sequences.truncate(limit as usize);
        let described = describe(&mut tx, subscription.lane, &sequences).await?;
        tx.commit().await?;
        let mut deliveries = Vec::new();
        for (Details { sequence, event_at, attributes, tried, due, expired, latest }, history) in described {
            let finals = history.iter().map(|row| row.outcome).filter(|outcome| *outcome != Outcome::Retry);
            let last_final = finals.max_by_key(|outcome| *outcome == Outcome::Delivered);
            let status = DeliveryStatus::of(tried, expired, last_final, sequence <= acknowledged);
            let mut attempts = Vec::from_iter(history.into_iter().map(|row| row.attempt));
            let mut event =
                attributes.map(|text| stored_event(&subscription.tenant, text, None)).transpose()?;
            if event.take_if(|event| !rules.allows(event)).is_some() {
                attempts.iter_mut().for_each(Attempt::hide_event);
            }
            if filter.admits(status, event_at, event.as_deref()) {
                let (event_id, event_type) =
                    event.map(|event| (event.id().into(), event.kind().into())).unzip();
                deliveries.push(DeliveryView {
                    sequence,
                    event_id,
                    event_type,
                    status,
                    next_attempt_at: due,
                    replayed_as: latest.filter(|latest| *latest > sequence),
                    attempts,
                });
            }
        }
        Ok((deliveries, sequences.last().copied().filter(|_| has_more)))
    }
}

/// Each job's rows, with its attempts.
async fn describe(
    db: &mut PgConnection,
    lane: LaneId,
    sequences: &[i64],
) -> Result<Vec<(Details, Vec<AttemptRow>)>> {
    let details: Vec<Details> =
        sqlx::query_as(DETAILS).bind(lane).bind(sequences).fetch_all(&mut *db).await?;
    let rows: Vec<AttemptRow> =
        sqlx::query_as(ATTEMPTS).bind(lane).bind(sequences).bind(MAX_ATTEMPTS).fetch_all(db).await?;
    let mut history: BTreeMap<i64, Vec<AttemptRow>> = BTreeMap::new();
    for row in rows {
        history.entry(row.sequence).or_default().push(row);
    }
    let with_attempts = |job: Details| {
        let attempts = history.remove(&job.sequence).unwrap_or_default();
        (job, attempts)
    };
    Ok(details.into_iter().map(with_attempts).collect())
}

//! A tenant's `retention`: erases its events and deletes its records once they are that old.
//!
//! What is left of an event has a keyed digest, so a duplicate that conflicts with it is still found.

use chrono::{DateTime, Utc};
use sqlx::{Connection, Executor};

use super::{
    events::{Found, FoundRow, Job, end_jobs, erase_events},
    running::{lanes_with_history, lock_erasing},
};
use crate::{
    store::{
        Result, Store,
        access::tenants::forget_quotes,
        column,
        events::{
            arrivals::{AS_USUAL, IN_INDEX_ORDER},
            records::Table,
            sealed::Head,
        },
        lanes::notify::{Reload, reload_lanes},
        postgres::bulk::delete_chunk,
    },
    tenant::TenantId,
};

/// Other tenants' commits wait while a step's log is written, so it is small.
const EVENTS_IN_A_STEP: i64 = 64;
/// A step takes fewer events if they have more jobs than this.
const JOBS_IN_A_STEP: i64 = 640;

/// The moment before which the events of a tenant must go. NULL if it keeps them.
macro_rules! cutoff_of {
    ($tenant:literal) => {
        concat!(
            "(SELECT hub_now() - make_interval(secs => nullif(retention_seconds, 'Infinity')) FROM tenants
              WHERE tenant IN (",
            $tenant,
            ", '') AND retention_seconds IS NOT NULL ORDER BY tenant DESC LIMIT 1)"
        )
    };
}

/// Each of `listed`, and whether it has an event to erase. That is not so until the oldest is well past its time, so
/// that a lane which is behind by that much is not disturbed every second.
macro_rules! with_is_due {
    ($listed:literal) => {
        concat!(
            $listed,
            " SELECT tenant, (
                SELECT received_at FROM event_inbox
                WHERE tenant = l.tenant AND received_at < c.cutoff - interval '20 seconds' AND NOT is_erased(attributes)
                  AND received_at >= coalesce((SELECT events_at FROM retention_progress WHERE tenant = l.tenant), 'epoch')
                  AND week <= week_of(c.cutoff) ORDER BY received_at LIMIT 1) IS NOT NULL
            FROM listed l, LATERAL (SELECT ", cutoff_of!("l.tenant"), " AS cutoff OFFSET 0) c ORDER BY tenant"
        )
    };
}

/// The next `$2` tenants from `$1` on that state a retention.
const STATING: &str = with_is_due!(
    "WITH listed AS MATERIALIZED (
        SELECT tenant FROM tenants WHERE retention_seconds < 'Infinity' AND tenant >= $1 ORDER BY tenant LIMIT $2)"
);

/// The same for those that have events, found by one step in the index each. The defaults hold for those too.
const WITH_EVENTS: &str = with_is_due!(
    "WITH RECURSIVE found (tenant) AS (
        (SELECT tenant FROM event_inbox WHERE tenant >= $1 ORDER BY tenant LIMIT 1)
        UNION ALL SELECT (SELECT tenant FROM event_inbox WHERE tenant > f.tenant ORDER BY tenant LIMIT 1)
        FROM found f WHERE f.tenant IS NOT NULL),
     listed AS MATERIALIZED (SELECT tenant FROM found WHERE tenant IS NOT NULL LIMIT $2)"
);

const TAKE: &str = concat!(
    "SELECT events_at, ",
    cutoff_of!("$1"),
    " FROM retention_progress WHERE tenant = $1 FOR UPDATE SKIP LOCKED"
);

const OLDEST: &str = "
    SELECT key, received_at, attributes, sealed, CASE WHEN sealed IS NULL THEN sha256(data) END AS data_sha256
    FROM event_inbox WHERE tenant = $1 AND received_at >= $2 AND received_at < $3 AND NOT is_erased(attributes)
        AND week BETWEEN week_of($2) AND week_of($3)
    ORDER BY received_at LIMIT $4";

/// The lanes' jobs for the events that were received from `$2` through `$3`, and have one of the keys `$4`.
const JOBS: &str = "
    SELECT l AS lane, j.sequence, j.week, (SELECT has_had_batches FROM subscriptions WHERE lane = l)
    FROM unnest($1::bigint[]) l, LATERAL (
        SELECT sequence, week FROM delivery_jobs
        WHERE lane = l AND event_at BETWEEN $2 AND $3 AND week BETWEEN week_of($2) AND week_of(hub_now())
          AND (event_key IN (SELECT unnest($4::uuid[]))) IS TRUE OFFSET 0) j
    LIMIT $5";

const ADVANCE: &str = "UPDATE retention_progress SET events_at = $2, quoted_at = coalesce(quoted_at, hub_now()) WHERE tenant = $1";

/// Errors are dropped only now and then, since they may just as well be about events that are kept.
const TAKE_QUOTED: &str = "
    UPDATE retention_progress SET quoted_at = NULL WHERE tenant = (
        SELECT tenant FROM retention_progress WHERE quoted_at < hub_now() - interval '30 minutes' LIMIT 1 FOR UPDATE SKIP LOCKED)
    RETURNING tenant";

/// The first condition lets the index end the search. A record that names no tenant is `$1`'s.
const OLD_RECORD: &str = concat!(
    "received_at < hub_now() - make_interval(secs => (
         SELECT min(retention_seconds) FROM tenants WHERE retention_seconds < 'Infinity'))
     AND is_labelled AND received_at < ",
    cutoff_of!("coalesce(nullif(owner, ''), $1)")
);

/// What one step did.
pub struct Aged {
    pub expired_jobs: u64,
    pub has_more: bool,
}

impl Store {
    /// `None` if no tenant has a retention, and otherwise whether the defaults have one.
    pub async fn retention_in_use(&self) -> Result<Option<bool>> {
        let query = sqlx::query_scalar(
            "SELECT tenant = '' FROM tenants WHERE retention_seconds < 'Infinity' ORDER BY tenant LIMIT 1",
        );
        Ok(query.fetch_optional(&mut *self.connect().await?).await?)
    }

    /// Some tenants from `first` on, in order, each with whether it has events that are past its retention.
    pub async fn tenants_with_retention(
        &self,
        is_default: bool,
        first: &str,
        limit: i64,
    ) -> Result<Vec<(String, bool)>> {
        let query = sqlx::query_as(if is_default { WITH_EVENTS } else { STATING });
        self.fetch_in_index_order(query.bind(first).bind(limit)).await
    }

    /// Erases some of the tenant's oldest events, unless another replica is doing that.
    pub async fn erase_old_events(&self, tenant: &TenantId) -> Result<Aged> {
        let mut db = self.connect().await?;
        let begin = sqlx::query("INSERT INTO retention_progress (tenant) VALUES ($1) ON CONFLICT DO NOTHING");
        begin.bind(tenant.as_str()).execute(&mut *db).await?;

        let mut tx = db.begin().await?;
        let taken = sqlx::query_as(TAKE).bind(tenant.as_str()).fetch_optional(&mut *tx).await?;
        let Some((since, Some(cutoff))): Option<(DateTime<Utc>, Option<DateTime<Utc>>)> = taken else {
            return Ok(Aged { expired_jobs: 0, has_more: false });
        };
        lock_erasing(&mut tx, tenant.as_str()).await?;

        tx.execute(IN_INDEX_ORDER).await?;
        let oldest =
            sqlx::query_as(OLDEST).bind(tenant.as_str()).bind(since).bind(cutoff).bind(EVENTS_IN_A_STEP);
        let rows: Vec<FoundRow> = oldest.fetch_all(&mut *tx).await?;
        tx.execute(AS_USUAL).await?;
        let found = Result::<Vec<_>>::from_iter(rows.into_iter().map(|row| row.open(self.vault(), tenant)))?;

        let (lanes, mut events) = (lanes_with_history(&mut tx, tenant).await?, &found[..]);
        let jobs: Vec<Job> = loop {
            let [first, last] =
                [events.first(), events.last()].map(|event| event.map(|event| event.received_at));
            let find = sqlx::query_as(JOBS)
                .bind(&lanes)
                .bind(first)
                .bind(last)
                .bind(column(events, |event| event.key));
            let limit = (events.len() > 1).then_some(JOBS_IN_A_STEP + 1);
            let jobs = find.bind(limit).fetch_all(&mut *tx).await?;
            if limit != Some(jobs.len() as i64) {
                break jobs;
            }
            events = &events[..events.len() / 2];
        };
        let Some(Found { received_at: last, .. }) = events.last() else {
            return Ok(Aged { expired_jobs: 0, has_more: false });
        };

        let digest = |head: &Head| serde_json::json!(head.meaning(self.vault())).to_string();
        erase_events(&mut tx, self.charset, tenant, events, digest).await?;
        let expired = end_jobs(&mut tx, &jobs, "the event is past its tenant's retention").await?;
        sqlx::query(ADVANCE).bind(tenant.as_str()).bind(last).execute(&mut *tx).await?;
        tx.commit().await?;

        // This comes after the commit, since ingest waits for the tails. If it is lost, the new epoch stops the lanes.
        if !expired.lanes.is_empty() {
            reload_lanes(&mut db, &expired.lanes, Reload::Only).await?;
        }
        Ok(Aged {
            expired_jobs: expired.jobs,
            has_more: events.len() < found.len() || found.len() as i64 == EVENTS_IN_A_STEP,
        })
    }

    /// Deletes a chunk of the old records, and what may quote one tenant's erased events. Returns whether there may be
    /// more. A record that names no tenant belongs to `fallback`.
    pub async fn erase_old_leftovers(&self, fallback: Option<&TenantId>) -> Result<bool> {
        let mut deleted = 0;
        for table in Table::BOTH {
            let delete = sqlx::query(delete_chunk(table.name(), OLD_RECORD));
            deleted += self.execute(delete.bind(fallback.map(TenantId::as_str))).await?;
        }

        let mut db = self.connect().await?;
        let mut tx = db.begin().await?;
        let quoted: Option<String> = sqlx::query_scalar(TAKE_QUOTED).fetch_optional(&mut *tx).await?;
        // The events that name no tenant reach no plugin, and no tenant's errors are about them.
        if let Some(tenant) = quoted.as_deref().filter(|tenant| !tenant.is_empty()) {
            forget_quotes(&mut tx, &TenantId::stored(tenant)).await?;
        }
        tx.commit().await?;
        Ok(deleted > 0 || quoted.is_some())
    }
}

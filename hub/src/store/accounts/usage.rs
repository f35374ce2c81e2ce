//! Each tenant's counts by day.
//!
//! Whatever stores events, or makes or settles jobs, adds rows to `usage_deltas` in its own transaction. So the counts
//! are exact through crashes. Only [`Store::fold_usage`] adds to `usage`.

use std::time::Duration;

use chrono::NaiveDate;
use sqlx::PgConnection;

use crate::{
    store::{Result, Store, column, delete_chunk},
    subscription::LaneId,
    tenant::TenantId,
};

/// One tenant's counts for one day in UTC.
#[derive(serde::Serialize, utoipa::ToSchema, sqlx::FromRow)]
pub struct Usage {
    /// Empty for system events and rejected records that name none.
    pub tenant: String,
    pub day: NaiveDate,
    /// New events. The hub's own notices are not among them.
    pub stored: i64,
    /// Of those events' attributes, as JSON, and their data.
    pub bytes: i64,
    /// Stored events that made no job.
    pub unmatched: i64,
    /// Conflicts included.
    pub duplicates: i64,
    /// New rejected records, conflicts included.
    pub rejected: i64,
    /// Events and records that came after the tenant was deleted.
    pub dropped: i64,
    /// Replays included. Over all days, they equal the next five and the backlog.
    pub jobs: i64,
    pub delivered: i64,
    /// A job that is opened again takes one from its outcome, so a day's count may be below zero.
    pub skipped: i64,
    pub failed: i64,
    pub expired: i64,
    /// By a subscription's deletion.
    pub cancelled: i64,
}

/// Whose usage a record counts toward.
#[derive(Clone)]
pub struct Account {
    pub tenant: TenantId,
    /// The tenant may not know of it.
    pub is_withheld: bool,
}

/// The days from `since` through `until`, of one tenant or of all.
pub struct UsageFilter<'a> {
    pub tenant: Option<&'a TenantId>,
    pub since: NaiveDate,
    pub until: NaiveDate,
    pub with_withheld: bool,
}

const DELTAS_IN_A_FOLD: i64 = 5000;

macro_rules! counts {
    () => {
        "stored, bytes, unmatched, duplicates, rejected, dropped, jobs, delivered, skipped, failed, expired, cancelled,
         other_bytes"
    };
}

macro_rules! sums {
    () => {
        "sum(stored)::bigint AS stored, sum(bytes)::bigint AS bytes, sum(unmatched)::bigint AS unmatched,
         sum(duplicates)::bigint AS duplicates, sum(rejected)::bigint AS rejected, sum(dropped)::bigint AS dropped,
         sum(jobs)::bigint AS jobs, sum(delivered)::bigint AS delivered, sum(skipped)::bigint AS skipped,
         sum(failed)::bigint AS failed, sum(expired)::bigint AS expired, sum(cancelled)::bigint AS cancelled,
         sum(other_bytes)::bigint AS other_bytes"
    };
}

/// It takes only whole seconds, to find each tenant's busiest. Two replicas take different deltas, and lock the rows
/// of `usage` in the same order.
const FOLD: &str = concat!(
    "WITH taken AS (
        DELETE FROM usage_deltas WHERE ctid = ANY (array(
            SELECT ctid FROM usage_deltas WHERE second < date_trunc('second', now()) ORDER BY tenant LIMIT $1
            FOR UPDATE SKIP LOCKED))
        RETURNING *),
    folded AS (
        INSERT INTO usage AS u (tenant, day, is_withheld, second, peak, ",
    counts!(),
    ")
        SELECT tenant, day, is_withheld, max(second), max(in_its_second), ",
    sums!(),
    "
        FROM (SELECT *, sum(stored) OVER (PARTITION BY tenant, second) AS in_its_second FROM taken) t
        GROUP BY tenant, day, is_withheld ORDER BY tenant, day, is_withheld
        ON CONFLICT (tenant, day, is_withheld) DO UPDATE SET
            stored = u.stored + excluded.stored, bytes = u.bytes + excluded.bytes,
            unmatched = u.unmatched + excluded.unmatched, duplicates = u.duplicates + excluded.duplicates,
            rejected = u.rejected + excluded.rejected, dropped = u.dropped + excluded.dropped,
            jobs = u.jobs + excluded.jobs, delivered = u.delivered + excluded.delivered,
            skipped = u.skipped + excluded.skipped, failed = u.failed + excluded.failed,
            expired = u.expired + excluded.expired, cancelled = u.cancelled + excluded.cancelled,
            other_bytes = u.other_bytes + excluded.other_bytes,
            (peak, second) = (
                SELECT * FROM (VALUES (excluded.peak, excluded.second), (u.peak, u.second)) p (peak, second)
                ORDER BY second > now() - interval '1 minute' DESC, peak DESC, second DESC LIMIT 1))
    SELECT count(*) FROM taken"
);

/// The rows after the day `$2` and the tenant `$3`, back to the day `$1`.
macro_rules! latest_first {
    ($whose:literal) => {
        concat!(
            "SELECT tenant, day, ", sums!(), " FROM usage
             WHERE day BETWEEN $1 AND $2 AND (day < $2 OR tenant > $3) IS NOT FALSE AND ($4 OR NOT is_withheld) AND ", $whose,
            " GROUP BY day, tenant ORDER BY day DESC, tenant LIMIT $5"
        )
    };
}

/// The rows go through the deltas again, as withheld ones.
const WITHHOLD: &str = concat!(
    "WITH shown AS (DELETE FROM usage WHERE tenant = $1 AND NOT is_withheld RETURNING *)
     INSERT INTO usage_deltas (tenant, day, is_withheld, second, ",
    counts!(),
    ")
     SELECT tenant, day, true, 'epoch', ",
    counts!(),
    " FROM shown"
);

/// Adds to the lane's tenant's jobs under a status, or under `made`.
pub(in crate::store) async fn count_jobs(
    tx: &mut PgConnection,
    lane: LaneId,
    status: &str,
    jobs: i64,
) -> Result<()> {
    let query = sqlx::query("SELECT count_jobs($1, $2, $3)").bind([lane]).bind([status]).bind([jobs]);
    query.execute(tx).await?;
    Ok(())
}

/// Leaves a deleted tenant's counts to the operator, so that a later tenant of that name neither reads them nor pays for them.
pub(in crate::store) async fn withhold_all(tx: &mut PgConnection, tenant: &TenantId) -> Result<()> {
    let forgive = sqlx::query(
        "INSERT INTO usage_deltas (tenant, other_bytes) SELECT $1, -used FROM bytes_today($1) used WHERE used > 0",
    );
    forgive.bind(tenant.as_str()).execute(&mut *tx).await?;
    let deltas = sqlx::query("UPDATE usage_deltas SET is_withheld = true WHERE tenant = $1");
    deltas.bind(tenant.as_str()).execute(&mut *tx).await?;
    sqlx::query(WITHHOLD).bind(tenant.as_str()).execute(tx).await?;
    Ok(())
}

impl Store {
    /// Counts one record of so many bytes for each account, as rejected or else as dropped.
    pub(in crate::store) async fn count_records(
        &self,
        db: &mut PgConnection,
        accounts: &[(&Account, usize)],
        are_rejected: bool,
    ) -> Result<()> {
        sqlx::query(
            "INSERT INTO usage_deltas (tenant, is_withheld, rejected, dropped, other_bytes)
             SELECT tenant, is_withheld, count(*) FILTER (WHERE $3), count(*) FILTER (WHERE NOT $3), sum(bytes)
             FROM unnest($1::text[], $2::bool[], $4::bigint[]) a (tenant, is_withheld, bytes) GROUP BY tenant, is_withheld",
        )
        .bind(column(accounts, |(account, _)| self.charset.fit(account.tenant.as_str())))
        .bind(column(accounts, |(account, _)| account.is_withheld))
        .bind(are_rejected).bind(column(accounts, |(_, bytes)| *bytes as i64))
        .execute(db)
        .await?;
        Ok(())
    }

    /// Counts a record for each of these deleted tenants.
    pub async fn count_dropped(&self, tenants: &[TenantId]) -> Result<()> {
        let accounts = column(tenants, |tenant| Account { tenant: tenant.clone(), is_withheld: true });
        self.count_records(
            &mut *self.connect().await?,
            &Vec::from_iter(accounts.iter().map(|account| (account, 0))),
            false,
        )
        .await
    }

    /// Moves some deltas into the usage. Returns whether there may be more.
    pub async fn fold_usage(&self) -> Result<bool> {
        let query = sqlx::query_scalar(FOLD).bind(DELTAS_IN_A_FOLD);
        let taken: i64 = query.fetch_one(&mut *self.connect().await?).await?;
        Ok(taken == DELTAS_IN_A_FOLD)
    }

    /// The latest day first, and within a day by tenant. `after` is the day and tenant of the page before.
    pub async fn usage(
        &self,
        filter: &UsageFilter<'_>,
        after: Option<(NaiveDate, String)>,
        limit: i64,
    ) -> Result<Vec<Usage>> {
        let (last_day, last_tenant) = after.filter(|(day, _)| *day <= filter.until).unzip();
        let query = sqlx::query_as(match filter.tenant {
            Some(_) => latest_first!("tenant = $6"),
            None => latest_first!("$6::text IS NULL"),
        });
        let query = query.bind(filter.since).bind(last_day.unwrap_or(filter.until)).bind(last_tenant);
        let query = query.bind(filter.with_withheld).bind(limit).bind(filter.tenant.map(TenantId::as_str));
        self.fetch_in_index_order(query).await
    }

    /// For each tenant, what counts toward its `bytes_per_day`. It is not behind, as the usage is.
    pub async fn bytes_today(&self, tenants: &[&TenantId]) -> Result<Vec<i64>> {
        let query = sqlx::query_scalar(
            "SELECT bytes_today(tenant) FROM unnest($1::text[]) WITH ORDINALITY t (tenant, place) ORDER BY place",
        );
        Ok(query
            .bind(column(tenants, |tenant| tenant.as_str()))
            .fetch_all(&mut *self.connect().await?)
            .await?)
    }

    /// Deletes a chunk of the older days. Returns whether there may be more.
    pub async fn prune_usage(&self, kept_for: Duration) -> Result<bool> {
        let query = sqlx::query(delete_chunk("usage", "day < (hub_now() - make_interval(secs => $1))::date"));
        Ok(self.execute(query.bind(kept_for.as_secs_f64())).await? > 0)
    }
}

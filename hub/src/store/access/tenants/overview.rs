//! How every tenant is doing. Nothing here reads the jobs behind a cursor.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use sqlx::Connection;

use crate::{
    store::{Result, Store, lanes::attempt::whole_error},
    subscription::{LaneId, Rules, TenantStatus},
    tenant::TenantId,
};

pub struct Overview {
    pub status: TenantStatus,
    pub rules: Rules,
    pub defaults: Rules,
    pub row: OverviewRow,
}

#[derive(sqlx::FromRow)]
pub struct OverviewRow {
    pub tenant: String,
    status: String,
    document: String,
    pub version: i64,
    pub subscriptions: i64,
    pub failing: i64,
    pub backlog: i64,
    pub oldest_age_ms: Option<i64>,
    pub bytes_today: i64,
    /// The most events that were stored in one second of the last minute.
    pub peak: i64,
    pub transform_error: Option<String>,
    sealed_error: Option<Vec<u8>>,
    pub transform_error_at: Option<DateTime<Utc>>,
}

/// A tenant's place in a list. In a list by name, both numbers are 0.
#[derive(Clone, Serialize, Deserialize, sqlx::FromRow)]
pub struct Rank {
    pub backlog: i64,
    pub failing: i64,
    pub tenant: String,
}

/// For a list by backlog. A tenant must fit both.
#[derive(Clone, Copy, Default)]
pub struct TenantFilter<'a> {
    /// Part of its id or its name, in any case.
    pub text: Option<&'a str>,
    /// Its status, or `failing` for one that has such a subscription.
    pub state: Option<&'a str>,
}

/// A row for each live subscription `s`.
macro_rules! lanes {
    () => {
        "SELECT s.tenant, backlog, oldest_at, is_failing FROM subscriptions s, backlog_of(s.lane), state_of(s.lane, NULL)
         WHERE s.status <> 'deleted' "
    };
}

/// Every tenant with a document, a live key or a subscription.
macro_rules! names {
    () => {
        "SELECT tenant FROM tenants WHERE tenant <> '' UNION ALL SELECT tenant FROM subscription_totals WHERE subscriptions > 0
         UNION ALL SELECT tenant FROM api_keys WHERE revoked_at IS NULL AND coalesce(expires_at > now(), true)"
    };
}

const BY_NAME: &str = concat!(
    "SELECT DISTINCT tenant, 0::bigint AS backlog, 0::bigint AS failing FROM (",
    names!(),
    ") n WHERE tenant > $1 ORDER BY tenant LIMIT $2"
);

const BY_BACKLOG: &str = concat!(
    "SELECT * FROM (
         SELECT tenant, sum(backlog)::bigint AS backlog, count(*) FILTER (WHERE is_failing) AS failing FROM (
             SELECT tenant, backlog, is_failing FROM (",
    lanes!(),
    ") l
             UNION ALL SELECT tenant, 0, false FROM (",
    names!(),
    ") n WHERE tenant IS NOT NULL) rows
         GROUP BY tenant) totals
     WHERE (-backlog, -failing, tenant) > (-$3::bigint, -$4::bigint, $1)
       AND ($5::text IS NULL OR strpos(lower(concat(tenant, ' ', (
               SELECT substring(document FROM '^\\{\"name\":\"([^\"]*)') FROM tenants WHERE tenant = totals.tenant
           )) COLLATE \"default\"), lower($5)) > 0)
       AND CASE WHEN $6::text IS NULL THEN true WHEN $6 = 'failing' THEN failing > 0
                ELSE $6 = coalesce((SELECT status FROM tenants WHERE tenant = totals.tenant), 'active') END
     ORDER BY backlog DESC, failing DESC, tenant LIMIT $2"
);

const OVERVIEWS: &str = concat!(
    "SELECT wanted AS tenant, coalesce(status, 'active') AS status, coalesce(document, '{}') AS document,
            coalesce(version, 0) AS version, transform_error, sealed_error, transform_error_at, totals.*,
            bytes_today(wanted) AS bytes_today, (
                SELECT coalesce(max(peak), 0) FROM usage
                WHERE tenant = wanted AND day >= hub_now()::date - 1 AND second > now() - interval '1 minute') AS peak
     FROM unnest($1::text[]) WITH ORDINALITY w (wanted, place) LEFT JOIN LATERAL (
         SELECT * FROM tenants WHERE tenant = wanted OFFSET 0) t ON true, LATERAL (
         SELECT count(*) AS subscriptions, count(*) FILTER (WHERE is_failing) AS failing,
                coalesce(sum(backlog), 0)::bigint AS backlog,
                (extract(epoch FROM hub_now() - min(oldest_at)) * 1000)::bigint AS oldest_age_ms
         FROM (",
    lanes!(),
    "AND s.tenant = wanted) l) totals
     WHERE EXISTS (SELECT FROM (",
    names!(),
    ") n WHERE tenant = wanted OFFSET 0) ORDER BY place"
);

macro_rules! subscriptions {
    ($whose:literal) => {
        concat!(
            "SELECT s.lane FROM subscriptions s WHERE s.status <> 'deleted' AND s.lane < $1
             AND (NOT $3 OR (SELECT is_failing FROM state_of(s.lane, NULL))) AND ",
            $whose,
            " ORDER BY s.lane DESC LIMIT $2"
        )
    };
}

const TROUBLED: &str = "
    SELECT count(*) FILTER (WHERE s.status = 'disabled'),
           count(*) FILTER (WHERE t.status IS DISTINCT FROM 'suspended' AND (SELECT hold FROM state_of(s.lane, NULL)) IS NOT NULL)
    FROM subscriptions s LEFT JOIN tenants t USING (tenant)
    WHERE s.lane = ANY (array(SELECT lane FROM lanes WHERE failing_since IS NOT NULL OR announced_at IS NOT NULL
                              UNION SELECT lane FROM lanes WHERE held_since IS NOT NULL))";

impl Store {
    /// How many subscriptions are disabled, and how many have held jobs. A suspended tenant's are held on purpose.
    pub async fn disabled_and_held(&self) -> Result<(i64, i64)> {
        Ok(sqlx::query_as(TROUBLED).fetch_one(&mut *self.connect().await?).await?)
    }

    /// The tenants after this one, by name or with the largest backlog first.
    pub async fn rank_tenants(
        &self,
        by_backlog: bool,
        filter: TenantFilter<'_>,
        after: Option<Rank>,
        limit: i64,
    ) -> Result<Vec<Rank>> {
        let after = after.unwrap_or(Rank { backlog: i64::MAX, failing: 0, tenant: String::new() });
        let mut query =
            sqlx::query_as(if by_backlog { BY_BACKLOG } else { BY_NAME }).bind(after.tenant).bind(limit);
        if by_backlog {
            query = query
                .bind(after.backlog)
                .bind(after.failing)
                .bind(filter.text.map(|text| self.charset.fit(text)))
                .bind(filter.state);
        }
        let mut db = self.connect().await?;
        let mut tx = db.begin().await?;
        // This reads every row by design.
        sqlx::query("SET LOCAL enable_seqscan = on").execute(&mut *tx).await?;
        let ranks = query.fetch_all(&mut *tx).await?;
        tx.commit().await?;
        Ok(ranks)
    }

    /// In the order given. A tenant with no document, live key or subscription is left out.
    pub async fn overviews(&self, tenants: &[&str]) -> Result<Vec<Overview>> {
        let rows: Vec<OverviewRow> =
            sqlx::query_as(OVERVIEWS).bind(tenants).fetch_all(&mut *self.connect().await?).await?;
        let defaults = self.stated(&TenantId::nobody()).await?.rules;
        let overview = |mut row: OverviewRow| {
            let owner = ["transform error", &row.tenant];
            row.transform_error =
                whole_error(self.vault(), &owner, row.transform_error, row.sealed_error.as_deref());
            let status = super::parse_status(&row.tenant, &row.status)?;
            let rules = super::sealed::parse_rules(&row.tenant, &row.document)?;
            Ok(Overview { status, rules, defaults: defaults.clone(), row })
        };
        rows.into_iter().map(overview).collect()
    }

    /// The lanes below `before`, of one tenant or of all, newest first.
    pub async fn lanes_of(
        &self,
        tenant: Option<&TenantId>,
        only_failing: bool,
        before: i64,
        limit: i64,
    ) -> Result<Vec<LaneId>> {
        let sql = if tenant.is_some() {
            subscriptions!("s.tenant = $4")
        } else {
            subscriptions!("$4::text IS NULL")
        };
        let query = sqlx::query_scalar(sql).bind(before).bind(limit).bind(only_failing);
        Ok(query.bind(tenant.map(TenantId::as_str)).fetch_all(&mut *self.connect().await?).await?)
    }
}

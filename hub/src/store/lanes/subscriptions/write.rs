//! Writing subscriptions. Every write locks the counter of revisions, so each is one statement.

use chrono::{DateTime, Utc};
use serde::Serialize;
use serde_json::json;
use sqlx::{PgConnection, types::Json};
use uuid::Uuid;

use super::{
    row::{Columns, Row, select},
    trace::Trace,
};
use crate::{
    config::Limits,
    store::{
        Error, Result, Store, Watermark, column,
        lanes::pull::idle_seconds,
        postgres::locks::{lock_lanes, lock_tails},
    },
    subscription::{
        Asks, Digest, Document, LaneId, Link, PluginName, Secrets, Snapshot, Status, Subscription,
    },
    tenant::TenantId,
};

/// Why a write changed nothing.
pub enum Refusal {
    TooMany,
    SelectorsTooLarge,
    FiltersTooCostly,
    /// It, or one of its plugins, was changed or deleted since it was read.
    Outdated,
}

/// The SQL type `subscription_write`, which is sent as a JSON object.
#[derive(Serialize)]
struct SubscriptionWrite<'a> {
    id: Uuid,
    tenant: &'a str,
    /// The one that it must still have. `None` creates it.
    revision: Option<i64>,
    #[serde(flatten)]
    columns: Columns,
    #[serde(flatten)]
    asks: Asks,
    is_pushed: bool,
    idle_seconds: Option<f64>,
    plugins: Vec<&'a PluginName>,
    digests: Vec<Option<&'a Digest>>,
    trace: Trace<'a>,
    most_subscriptions: Option<i64>,
    most_selector_bytes: Option<i64>,
    most_filter_cost: Option<i64>,
}

impl<'a> SubscriptionWrite<'a> {
    fn new(
        tenant: &'a TenantId,
        id: Uuid,
        document: &'a Document,
        columns: Columns,
        trace: Trace<'a>,
        limits: Option<&Limits>,
    ) -> Self {
        let links: Vec<&Link> = document.chains().into_iter().flat_map(|(_, links)| links).collect();
        let limit = |of: fn(&Limits) -> u128| limits.and_then(|limits| i64::try_from(of(limits)).ok());
        Self {
            id,
            tenant: tenant.as_str(),
            revision: None,
            columns,
            trace,
            asks: Asks::default(),
            is_pushed: !document.sink.is_pull(),
            idle_seconds: idle_seconds(document),
            plugins: links.iter().map(|link| &link.plugin).collect(),
            digests: links.iter().map(|link| link.digest.as_ref()).collect(),
            most_subscriptions: limit(|limits| limits.subscriptions.into()),
            most_selector_bytes: limit(|limits| limits.selector_bytes.into()),
            most_filter_cost: limit(|limits| limits.filter_time.as_nanos()),
        }
    }
}

const WRITE: &str = "
    SELECT refusal, coalesce(of_lane, 0) AS lane, coalesce(new_tail, 0) AS tail, coalesce(new_generation, 0) AS generation,
           coalesce(new_revision, 0) AS revision, now() AS at
    FROM write_subscription(jsonb_populate_record(NULL::subscription_write, $1))";

#[derive(sqlx::FromRow)]
struct Written {
    refusal: Option<String>,
    #[sqlx(flatten)]
    watermark: Watermark,
    revision: i64,
    at: DateTime<Utc>,
}

/// It is the same subscription afterwards, so it takes no revision. It still locks the counter, because it updates
/// its tenant's totals, which other writes reach in another order.
const REWRITE: &str = "
    WITH counter AS MATERIALIZED (SELECT FROM subscription_counter FOR UPDATE)
    UPDATE subscriptions s SET needs_rewriting = false,
        (document, secrets, filter_cost) = (SELECT document, secrets, filter_cost FROM jsonb_populate_record(s, $3))
    WHERE lane = $1 AND revision = $2 AND EXISTS (TABLE counter)";

const DELETE: &str =
    "SELECT * FROM delete_subscription($1, $2, $3, jsonb_populate_record(NULL::subscription_trace, $4))";

pub(in crate::store) async fn next_revision(db: &mut PgConnection) -> Result<i64> {
    Ok(sqlx::query_scalar("SELECT next_revision()").fetch_one(db).await?)
}

impl Store {
    pub async fn create_subscription(
        &self,
        actor: &str,
        limits: &Limits,
        tenant: &TenantId,
        id: Uuid,
        (document, secrets): (&Document, &Secrets),
    ) -> Result<std::result::Result<Subscription, Refusal>> {
        let columns = Columns::seal(self.vault(), tenant, id, document, secrets);
        let new = Snapshot { status: Status::Active, disabled_reason: None, document, secrets };
        let trace = Trace::of_creation(actor, tenant, id, new);
        let write = SubscriptionWrite::new(tenant, id, document, columns, trace, Some(limits));
        Ok(self.write_subscription(write).await?.map(|written| Subscription {
            lane: written.watermark.lane,
            id,
            tenant: tenant.clone(),
            status: Status::Active,
            disabled_reason: None,
            document: document.clone(),
            secrets: secrets.clone(),
            revision: written.revision,
            edition: 1,
            asks: Asks::default(),
            created_at: written.at,
            updated_at: written.at,
        }))
    }

    /// Stores a changed subscription, and makes its lane reload it. `limits` is for a changed document.
    pub async fn save_subscription(
        &self,
        actor: &str,
        limits: Option<&Limits>,
        old: &Subscription,
        changed: &mut Subscription,
    ) -> Result<std::result::Result<Watermark, Refusal>> {
        let Subscription { id, status, asks, revision, .. } = *changed;
        let Subscription { tenant, document, secrets, disabled_reason, .. } = &*changed;
        let sealed = Columns::seal(self.vault(), tenant, id, document, secrets);
        let columns = Columns { status, disabled_reason: disabled_reason.clone(), ..sealed };
        let trace = Trace::of_change(self.vault(), actor, old, changed);
        let edition = old.edition + i32::from(trace.sealed_edition.is_some());
        let write = SubscriptionWrite::new(tenant, id, document, columns, trace, limits);
        let written =
            self.write_subscription(SubscriptionWrite { revision: Some(revision), asks, ..write }).await?;

        Ok(written.map(|written| {
            changed.revision = written.revision;
            changed.edition = edition;
            changed.updated_at = written.at;
            changed.asks = Asks::default();
            written.watermark
        }))
    }

    async fn write_subscription(
        &self,
        write: SubscriptionWrite<'_>,
    ) -> Result<std::result::Result<Written, Refusal>> {
        // Postgres sends the row before it commits. Unlike `fetch_one`, `fetch_all` waits for the commit.
        let mut answer =
            sqlx::query_as(WRITE).bind(Json(write)).fetch_all(&mut *self.connect().await?).await?;
        let written: Written = answer.pop().ok_or(sqlx::Error::RowNotFound)?;
        Ok(Err(match written.refusal.as_deref() {
            None => return Ok(Ok(written)),
            Some("tenant_deleted") => return Err(Error::TenantDeleted),
            Some("too_many") => Refusal::TooMany,
            Some("selectors_too_large") => Refusal::SelectorsTooLarge,
            Some("filters_too_costly") => Refusal::FiltersTooCostly,
            Some(_) => Refusal::Outdated,
        }))
    }

    /// Does for a subscription that an earlier release stored what its migration could not: seals the values of its
    /// URL's query, and works out what its filters cost. Returns whether there may be more.
    pub async fn rewrite_older_subscription(&self) -> Result<bool> {
        let mut db = self.connect().await?;
        let marked = sqlx::query_as(select!("subscriptions WHERE needs_rewriting LIMIT 1"));
        let Some(row): Option<Row> = marked.fetch_optional(&mut *db).await? else { return Ok(false) };
        let rewrite = sqlx::query(REWRITE).bind(row.lane).bind(row.revision);
        // One that has been deleted since, or that cannot be read, stays as it is.
        let columns = row.open(self.vault()).map_or(json!({}), |it| {
            json!(Columns::seal(self.vault(), &it.tenant, it.id, &it.document, &it.secrets))
        });
        rewrite.bind(columns).execute(&mut *db).await?;
        Ok(true)
    }

    /// Returns the watermark to announce, so that the lane stops. `None` if there is no such subscription, or if
    /// its revision is no longer the one given.
    pub async fn delete_subscription(
        &self,
        actor: &str,
        tenant: &TenantId,
        id: Uuid,
        revision: Option<i64>,
    ) -> Result<Option<Watermark>> {
        // Each further round follows another write that has succeeded, and the caller's deadline ends them.
        loop {
            let old = match self.subscription(self.vault(), tenant, id).await {
                Ok(None) => return Ok(None),
                // One that this replica cannot read can still be deleted.
                Err(Error::Corrupt(_)) => None,
                old => old?,
            };

            let trace = Trace::of_deletion(self.vault(), actor, tenant, id, old.as_ref());
            let query = sqlx::query_as(DELETE).bind(tenant.as_str()).bind(id);
            let query = query.bind(revision.or(old.as_ref().map(|old| old.revision))).bind(Json(trace));
            let deleted = query.fetch_all(&mut *self.connect().await?).await?.pop();
            if deleted.is_some() || revision.is_some() {
                return Ok(deleted);
            }
        }
    }
}

/// For a tenant's deletion, which has its own entry in the audit trail and keeps no history.
/// The lanes and their tails are locked first, since one subscription after another would take them out of order.
pub(in crate::store) async fn delete_subscriptions(
    tx: &mut PgConnection,
    tenant: &TenantId,
    subscriptions: &[(Uuid, LaneId)],
) -> Result<()> {
    let lanes = column(subscriptions, |(_, lane)| *lane);
    sqlx::query("SELECT FROM subscription_counter FOR UPDATE").execute(&mut *tx).await?;
    lock_lanes(tx, &lanes).await?;
    lock_tails(tx, &lanes).await?;

    let delete =
        sqlx::query("SELECT count(*) FROM unnest($2::uuid[]) id, delete_subscription($1, id, NULL, NULL)");
    delete.bind(tenant.as_str()).bind(column(subscriptions, |(id, _)| *id)).execute(tx).await?;
    Ok(())
}

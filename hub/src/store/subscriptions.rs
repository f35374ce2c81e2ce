//! Subscriptions. Every write locks the counter, then the subscription, then its tail.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sqlx::{Connection, PgConnection};
use uuid::Uuid;

use super::{Error, Result, Store, notify::Watermark, plugins::pin, pull::idle_seconds};
use crate::{
    config::Limits,
    subscription::{Credentials, Document, LaneId, Secrets, Selection, Status, Subscription},
    tenant::{TenantId, vault::Vault},
};

/// Why a write changed nothing.
pub enum Refusal {
    TooMany,
    SelectorsTooLarge,
    /// It, or one of its plugins, was changed or deleted since it was read.
    Outdated,
}

/// A subscription as ingest needs it.
pub struct Indexed {
    pub lane: LaneId,
    pub tenant: TenantId,
    pub revision: i64,
    pub selects: Selects,
}

pub enum Selects {
    These(Selection),
    /// It has been deleted.
    Nothing,
    /// This replica cannot read the selectors or filters of the subscription with this id. A later
    /// release may have written them.
    Unknown(Uuid),
}

#[derive(Serialize, Deserialize)]
struct Confidential {
    secrets: Secrets,
    credentials: Credentials,
}

#[derive(sqlx::FromRow)]
struct Row {
    lane: LaneId,
    id: Uuid,
    tenant: String,
    revision: i64,
    status: String,
    disabled_reason: Option<String>,
    document: String,
    secrets: Vec<u8>,
    #[sqlx(rename = "wakes")]
    retry_requests: i64,
    resets: i64,
    created_at: DateTime<Utc>,
    updated_at: DateTime<Utc>,
}

/// Columns are named, since a prepared `*` fails once a migration adds one.
macro_rules! select {
    ($rest:literal) => {
        concat!(
            "SELECT lane, id, tenant, revision, status, disabled_reason, document, secrets, wakes, resets,
                    created_at, updated_at FROM subscriptions ",
            $rest
        )
    };
}

impl Row {
    fn open(self, vault: &Vault) -> Result<Subscription> {
        let corrupt = |part| Error::Corrupt(format!("the {part} of subscription {}", self.id));
        let plain = vault.open(&[&self.tenant, &self.id.to_string()], &self.secrets);
        let Confidential { secrets, credentials } =
            plain.and_then(|plain| serde_json::from_slice(&plain).ok()).ok_or_else(|| corrupt("secrets"))?;
        let mut document: Document = serde_json::from_str(&self.document).map_err(|_| corrupt("document"))?;
        document.sink.restore_credentials(credentials);
        Ok(Subscription {
            status: Status::try_from(self.status).map_err(|_| corrupt("status"))?,
            lane: self.lane,
            id: self.id,
            tenant: TenantId::stored(&self.tenant),
            disabled_reason: self.disabled_reason,
            document,
            secrets,
            revision: self.revision,
            retry_requests: self.retry_requests,
            resets: self.resets,
            created_at: self.created_at,
            updated_at: self.updated_at,
        })
    }
}

/// A document split for storage.
struct Sealed {
    document: String,
    secrets: Vec<u8>,
    selector_bytes: i32,
}

fn seal(vault: &Vault, tenant: &TenantId, id: Uuid, document: &Document, secrets: &Secrets) -> Sealed {
    fn json(value: &impl Serialize) -> String {
        serde_json::to_string(value).expect("string keys always serialize")
    }
    let mut document = document.clone();
    let secrets =
        json(&Confidential { secrets: secrets.clone(), credentials: document.sink.take_credentials() });
    Sealed {
        secrets: vault.seal(&[tenant.as_str(), &id.to_string()], secrets.as_bytes()),
        selector_bytes: json(&document.selection()).len() as i32,
        document: json(&document),
    }
}

/// The text of a stored document's sink, which has no credentials.
fn sink_of(document: &str) -> Option<&str> {
    let members: HashMap<&str, &RawValue> = serde_json::from_str(document).ok()?;
    members.get("sink").copied().map(RawValue::get)
}

/// What a save means for the lane: `$2` gives it a fresh start, `$3` says that it was just disabled, and
/// `$6` that it has another sink, of which the earlier attempts say nothing.
const FOLLOW: &str = "
    WITH notice AS (INSERT INTO notices (lane, state, reason) SELECT $1, 'disabled', $4 WHERE $3)
    UPDATE lanes SET failing_since = CASE WHEN NOT $2 THEN failing_since END,
        trusted_at = CASE WHEN $2 THEN hub_now() ELSE trusted_at END,
        announced_at = CASE WHEN $3 THEN hub_now() ELSE announced_at END,
        recent_attempts = CASE WHEN $6 THEN '' ELSE recent_attempts END,
        expires_at = now() + make_interval(secs => $5)
    WHERE lane = $1";

async fn next_revision(db: &mut PgConnection) -> Result<i64> {
    Ok(sqlx::query_scalar("UPDATE subscription_counter SET value = value + 1 RETURNING value")
        .fetch_one(db)
        .await?)
}

/// Call it with the counter locked. A tenant that is already over a lowered limit may still shrink.
async fn over_limit(
    db: &mut PgConnection,
    limits: &Limits,
    tenant: &TenantId,
    replaced: Option<LaneId>,
    bytes: i32,
) -> Result<Option<Refusal>> {
    let query = sqlx::query_as(
        "SELECT count(*), coalesce(sum(selector_bytes), 0), coalesce(sum(selector_bytes) FILTER (WHERE lane = $2), 0)
         FROM subscriptions WHERE tenant = $1 AND status <> 'deleted'",
    );
    let (count, total, old): (i64, i64, i64) =
        query.bind(tenant.as_str()).bind(replaced).fetch_one(db).await?;
    let growth = i64::from(bytes) - old;
    Ok(if replaced.is_none() && count as u64 >= limits.subscriptions {
        Some(Refusal::TooMany)
    } else {
        (growth > 0 && (total + growth) as u64 > limits.selector_bytes).then_some(Refusal::SelectorsTooLarge)
    })
}

impl Store {
    pub async fn create_subscription(
        &self,
        vault: &Vault,
        limits: &Limits,
        tenant: &TenantId,
        id: Uuid,
        document: &Document,
    ) -> Result<std::result::Result<Subscription, Refusal>> {
        let sealed = seal(vault, tenant, id, document, &Secrets::generate());
        let mut db = self.connect().await?;
        let mut tx = db.begin().await?;
        let revision = next_revision(&mut tx).await?;
        if let Some(refusal) = over_limit(&mut tx, limits, tenant, None, sealed.selector_bytes).await? {
            return Ok(Err(refusal));
        }
        let row: Row = sqlx::query_as(
            "WITH created AS (
                 INSERT INTO subscriptions (id, tenant, revision, status, document, secrets, selector_bytes)
                 VALUES ($1, $2, $3, 'active', $4, $5, $6) RETURNING *),
             tail AS (INSERT INTO lane_tails (lane, wanted) SELECT lane, $7 FROM created),
             cursor AS (INSERT INTO lanes (lane, expires_at) SELECT lane, now() + make_interval(secs => $8) FROM created)
             SELECT lane, id, tenant, revision, status, disabled_reason, document, secrets, wakes, resets,
                    created_at, updated_at FROM created",
        )
        .bind(id)
        .bind(tenant.as_str())
        .bind(revision)
        .bind(sealed.document)
        .bind(sealed.secrets)
        .bind(sealed.selector_bytes).bind(!document.sink.is_pull()).bind(idle_seconds(document)).fetch_one(&mut *tx)
        .await?;
        if !pin(&mut tx, row.lane, tenant, Some(document)).await? {
            return Ok(Err(Refusal::Outdated));
        }
        tx.commit().await?;
        row.open(vault).map(Ok)
    }

    /// Stores a changed subscription, and makes its lane reload it. `limits` is for a changed document.
    pub async fn save_subscription(
        &self,
        vault: &Vault,
        limits: Option<&Limits>,
        changed: &mut Subscription,
    ) -> Result<std::result::Result<Watermark, Refusal>> {
        let sealed = seal(vault, &changed.tenant, changed.id, &changed.document, &changed.secrets);
        let mut db = self.connect().await?;
        let mut tx = db.begin().await?;
        let revision = next_revision(&mut tx).await?;
        if let Some(limits) = limits
            && let Some(refusal) =
                over_limit(&mut tx, limits, &changed.tenant, Some(changed.lane), sealed.selector_bytes)
                    .await?
        {
            return Ok(Err(refusal));
        }
        let before = sqlx::query_as("SELECT status, resets, document FROM subscriptions WHERE lane = $1")
            .bind(changed.lane);
        let (status, resets, document): (String, i64, String) = before.fetch_one(&mut *tx).await?;
        let has_new_sink = sink_of(&document) != sink_of(&sealed.document);
        let saved: Option<(i64, i64, DateTime<Utc>)> = sqlx::query_as(
            "WITH saved AS (
                 UPDATE subscriptions SET revision = $3, status = $4, disabled_reason = $5, document = $6,
                        secrets = $7, selector_bytes = $8, wakes = $9, resets = $10, updated_at = now()
                 WHERE lane = $1 AND revision = $2 RETURNING lane)
             UPDATE lane_tails t SET signal = signal + 1, ready = true, wanted = ($4 = 'active' AND $11)
             FROM saved WHERE t.lane = saved.lane RETURNING tail, signal, now()",
        )
        .bind(changed.lane)
        .bind(changed.revision)
        .bind(revision)
        .bind(changed.status.to_string())
        .bind(&changed.disabled_reason)
        .bind(sealed.document)
        .bind(sealed.secrets)
        .bind(sealed.selector_bytes)
        .bind(changed.retry_requests)
        .bind(changed.resets)
        .bind(!changed.document.sink.is_pull())
        .fetch_optional(&mut *tx)
        .await?;
        let Some((tail, generation, now)) = saved else { return Ok(Err(Refusal::Outdated)) };
        let was_disabled = changed.status == Status::Disabled && status != "disabled";
        sqlx::query(FOLLOW)
            .bind(changed.lane)
            .bind(resets != changed.resets)
            .bind(was_disabled)
            .bind(&changed.disabled_reason)
            .bind(idle_seconds(&changed.document))
            .bind(has_new_sink)
            .execute(&mut *tx)
            .await?;
        if !pin(&mut tx, changed.lane, &changed.tenant, Some(&changed.document)).await? {
            return Ok(Err(Refusal::Outdated));
        }
        tx.commit().await?;
        (changed.revision, changed.updated_at) = (revision, now);
        Ok(Ok(Watermark { lane: changed.lane, tail, generation }))
    }

    /// Returns what tells the lane to stop, if the tenant had such a subscription.
    pub async fn delete_subscription(&self, tenant: &TenantId, id: Uuid) -> Result<Option<Watermark>> {
        let mut db = self.connect().await?;
        let mut tx = db.begin().await?;
        let revision = next_revision(&mut tx).await?;
        let watermark = sqlx::query_as(
            "WITH emptied AS (
                 UPDATE subscriptions SET revision = $3, status = 'deleted', document = '', secrets = '',
                        disabled_reason = NULL, updated_at = now()
                 WHERE tenant = $1 AND id = $2 AND status <> 'deleted' RETURNING lane),
             tail AS (DELETE FROM lane_tails t USING emptied WHERE t.lane = emptied.lane RETURNING t.*)
             DELETE FROM lanes l USING tail WHERE l.lane = tail.lane RETURNING l.lane, tail.tail, signal + 1 AS signal",
        );
        let watermark: Option<Watermark> =
            watermark.bind(tenant.as_str()).bind(id).bind(revision).fetch_optional(&mut *tx).await?;
        // The counter always equals some subscription's revision.
        if let Some(Watermark { lane, .. }) = watermark {
            pin(&mut tx, lane, tenant, None).await?;
            tx.commit().await?;
        }
        Ok(watermark)
    }

    pub async fn subscription(
        &self,
        vault: &Vault,
        tenant: &TenantId,
        id: Uuid,
    ) -> Result<Option<Subscription>> {
        let query = sqlx::query_as(select!("WHERE id = $2 AND tenant = $1 AND status <> 'deleted'"));
        let row: Option<Row> =
            query.bind(tenant.as_str()).bind(id).fetch_optional(&mut *self.connect().await?).await?;
        row.map(|row| row.open(vault)).transpose()
    }

    /// Newest first, beginning after the subscription `after`.
    pub async fn subscriptions(
        &self,
        vault: &Vault,
        tenant: &TenantId,
        after: Option<Uuid>,
        limit: i64,
    ) -> Result<Vec<Subscription>> {
        let query = sqlx::query_as(select!(
            "WHERE tenant = $1 AND status <> 'deleted' AND lane < CASE WHEN $2::uuid IS NULL THEN 9223372036854775807
                 ELSE (SELECT lane FROM subscriptions WHERE id = $2 AND tenant = $1) END
             ORDER BY lane DESC LIMIT $3"
        ));
        let rows: Vec<Row> = query
            .bind(tenant.as_str())
            .bind(after)
            .bind(limit)
            .fetch_all(&mut *self.connect().await?)
            .await?;
        rows.into_iter().map(|row| row.open(vault)).collect()
    }

    /// A lane's subscription, with a tail and generation that are no newer than it.
    pub async fn subscription_of(
        &self,
        vault: &Vault,
        lane: LaneId,
    ) -> Result<Option<(Subscription, Watermark)>> {
        let mut db = self.connect().await?;
        let watermark = sqlx::query_as("SELECT $1 AS lane, tail, signal FROM tail_of($1)");
        let watermark: Option<Watermark> = watermark.bind(lane).fetch_optional(&mut *db).await?;
        let row = sqlx::query_as(select!("WHERE lane = $1 AND status <> 'deleted'"));
        let row: Option<Row> = row.bind(lane).fetch_optional(&mut *db).await?;
        row.zip(watermark).map(|(row, watermark)| Ok((row.open(vault)?, watermark))).transpose()
    }

    /// `None` also if this replica cannot read it. Work on it is then left to one that can.
    pub async fn readable_subscription(&self, vault: &Vault, lane: LaneId) -> Result<Option<Subscription>> {
        match self.subscription_of(vault, lane).await {
            Err(Error::Corrupt(_)) => Ok(None),
            found => Ok(found?.map(|(subscription, _)| subscription)),
        }
    }

    /// Up to `limit` subscriptions that were written after `revision`, in the order of their writes.
    pub async fn subscriptions_since(&self, revision: i64, limit: i64) -> Result<Vec<Indexed>> {
        let query = sqlx::query_as(
            "SELECT lane, id, tenant, revision, document FROM subscriptions WHERE revision > $1 ORDER BY revision LIMIT $2",
        );
        let rows: Vec<(LaneId, Uuid, String, i64, String)> =
            query.bind(revision).bind(limit).fetch_all(&mut *self.connect().await?).await?;
        let indexed = rows.into_iter().map(|(lane, id, tenant, revision, document)| {
            let selects = match document.is_empty() {
                true => Selects::Nothing,
                false => serde_json::from_str(&document).map_or(Selects::Unknown(id), Selects::These),
            };
            Indexed { lane, tenant: TenantId::stored(&tenant), revision, selects }
        });
        Ok(indexed.collect())
    }
}

//! Portals: one tenant's pages, opened by a link that works once. Tokens are stored as hashes.

use std::time::Duration;

use chrono::{DateTime, Utc};
use sqlx::{Connection, PgConnection};
use uuid::Uuid;

use super::api_keys::KeyHash;
use crate::{
    store::{Entry, Result, Store},
    tenant::TenantId,
};

/// Beyond this many, a tenant's portals that would end first end at once.
const PER_TENANT: i64 = 1000;

/// One that has ended is kept for a day, so that its pages can say why.
const CREATE: &str = "
    WITH ended AS (
        DELETE FROM portals WHERE id = ANY (array(
            (SELECT id FROM portals WHERE expires_at < now() - interval '1 day' ORDER BY expires_at LIMIT 100)
            UNION ALL (SELECT id FROM portals WHERE tenant = $2 ORDER BY expires_at DESC OFFSET $6 - 1))))
    INSERT INTO portals (id, tenant, read_only, token, open_by, expires_at, actor)
    VALUES ($1, $2, $3, $4, now() + interval '10 minutes', now() + make_interval(secs => $5), $7)
    RETURNING expires_at";

#[derive(sqlx::FromRow)]
pub struct Portal {
    pub tenant: String,
    pub read_only: bool,
    pub actor: Option<String>,
    pub was_suspended: bool,
    pub has_ended: bool,
    /// Its link has been used, so `token` is its cookie's.
    pub is_open: bool,
    pub token: KeyHash,
}

impl Store {
    /// Returns its id, and when it ends.
    pub async fn create_portal(
        &self,
        actor: &str,
        tenant: &TenantId,
        (read_only, user): (bool, Option<&str>),
        link: KeyHash,
        lifetime: Duration,
    ) -> Result<(Uuid, DateTime<Utc>)> {
        let (id, mut db) = (Uuid::new_v4(), self.connect().await?);
        let mut tx = db.begin().await?;
        super::tenants::deleted::require_not_deleted(&mut tx, tenant.as_str()).await?;
        let query = sqlx::query_scalar(CREATE).bind(id).bind(tenant.as_str()).bind(read_only).bind(link);
        let expires_at =
            query.bind(lifetime.as_secs_f64()).bind(PER_TENANT).bind(user).fetch_one(&mut *tx).await?;
        let values = serde_json::json!({"read_only": read_only, "expires_at": expires_at, "actor": user});
        Entry::new(actor, "portal.created", id).shown_to(tenant).with_values(&values).write(&mut tx).await?;
        tx.commit().await?;
        Ok((id, expires_at))
    }

    /// Spends the link, and lets the cookie in from now on. False if the link is spent, too old or unknown.
    pub async fn open_portal(&self, id: Uuid, link: KeyHash, cookie: KeyHash) -> Result<bool> {
        let query = sqlx::query(
            "UPDATE portals SET token = $3, open_by = NULL WHERE id = $1 AND token = $2 AND open_by > now() AND expires_at > now()",
        );
        Ok(self.execute(query.bind(id).bind(link).bind(cookie)).await? > 0)
    }

    pub async fn portal(&self, id: Uuid) -> Result<Option<Portal>> {
        let query = sqlx::query_as(
            "SELECT tenant, read_only, actor, was_suspended, least(open_by, expires_at) <= now() AS has_ended,
                    open_by IS NULL AS is_open, token
             FROM portals WHERE id = $1",
        );
        Ok(query.bind(id).fetch_optional(&mut *self.connect().await?).await?)
    }
}

pub(in crate::store) async fn suspend_portals_of(db: &mut PgConnection, tenant: &TenantId) -> Result<()> {
    let query = sqlx::query(
        "UPDATE portals SET expires_at = now() - interval '1 minute', was_suspended = true WHERE tenant = $1 AND expires_at > now()",
    );
    query.bind(tenant.as_str()).execute(db).await?;
    Ok(())
}

pub(in crate::store) async fn end_portals_of(db: &mut PgConnection, tenant: &TenantId) -> Result<()> {
    sqlx::query("DELETE FROM portals WHERE tenant = $1").bind(tenant.as_str()).execute(db).await?;
    Ok(())
}

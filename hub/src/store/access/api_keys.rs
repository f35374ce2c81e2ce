//! API keys, stored as hashes.

use std::time::Duration;

use chrono::{DateTime, Utc};
use ring::digest::{SHA256, digest};
use sqlx::{Connection, PgConnection};

use crate::{
    store::{Entry, Result, Store},
    tenant::{TenantId, access::Scope, vault::random},
};

/// A key is `shk_<id>_<secret>`. The id is public: it names the key in lists and in the audit log.
pub const KEY_PREFIX: &str = "shk_";

pub type KeyHash = [u8; 32];

pub fn hash(key: &str) -> KeyHash {
    digest(&SHA256, key.as_bytes()).as_ref().try_into().expect("SHA-256 gives 32 bytes")
}

/// The id in a key, or an id as it was typed.
pub fn id_of(text: &str) -> String {
    let text = text.trim().to_ascii_lowercase();
    text.trim_start_matches(KEY_PREFIX).split('_').next().unwrap_or_default().to_owned()
}

#[derive(Default)]
pub struct NewKey<'a> {
    /// `None` is every tenant.
    pub tenant: Option<&'a TenantId>,
    pub scopes: Vec<String>,
    pub source: Option<&'a str>,
    pub name: Option<&'a str>,
    pub lifetime: Option<Duration>,
    pub from_api: bool,
}

#[derive(serde::Serialize, sqlx::FromRow, utoipa::ToSchema)]
#[schema(as = Key)]
pub struct ApiKey {
    pub id: String,
    pub tenant: Option<String>,
    pub scopes: Vec<String>,
    /// The only source that it may publish as.
    pub source: Option<String>,
    pub name: Option<String>,
    pub created_at: DateTime<Utc>,
    pub expires_at: Option<DateTime<Utc>>,
    pub revoked_at: Option<DateTime<Utc>>,
    #[serde(skip)]
    pub from_api: bool,
}

macro_rules! columns {
    () => {
        "id, tenant, scopes, source, name, created_at, expires_at, revoked_at, from_api"
    };
}

/// The key serves one tenant, and gives no right over the hub.
macro_rules! is_a_tenants {
    () => {
        " tenant IS NOT NULL AND NOT scopes && '{admin,manage}' "
    };
}

/// Their sign-ins go with them.
pub(in crate::store) async fn delete_keys_of(tx: &mut PgConnection, tenant: &TenantId) -> Result<()> {
    let query = sqlx::query(concat!(
        "WITH deleted AS (DELETE FROM api_keys WHERE tenant = $1 AND",
        is_a_tenants!(),
        "RETURNING hash) DELETE FROM sign_ins WHERE key = ANY (array(TABLE deleted))"
    ));
    query.bind(tenant.as_str()).execute(tx).await?;
    Ok(())
}

impl Store {
    /// Returns the key, which cannot be had again, and its row.
    pub async fn create_key(&self, actor: &str, new: NewKey<'_>) -> Result<(String, ApiKey)> {
        let id = hex::encode(random::<6>());
        let (key, mut db) =
            (format!("{KEY_PREFIX}{id}_{}", hex::encode(random::<24>())), self.connect().await?);
        let query = sqlx::query_as(concat!(
            "INSERT INTO api_keys (id, hash, tenant, scopes, source, name, from_api, expires_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7, now() + make_interval(secs => $8)) RETURNING ",
            columns!()
        ));
        let query = query.bind(id).bind(hash(&key)).bind(new.tenant.map(TenantId::as_str)).bind(new.scopes);
        let query = query.bind(new.source).bind(new.name).bind(new.from_api);
        let mut tx = db.begin().await?;
        let row: ApiKey = query.bind(new.lifetime.map(|time| time.as_secs_f64())).fetch_one(&mut *tx).await?;
        let values = serde_json::json!({"scopes": row.scopes, "source": row.source, "name": row.name, "expires_at": row.expires_at});
        row.write_entry(&mut tx, Entry::new(actor, "key.created", &row.id).with_values(&values)).await?;
        tx.commit().await?;
        Ok((key, row))
    }

    /// The key with this hash, unless it is revoked or has expired.
    pub async fn live_key(&self, hash: KeyHash) -> Result<Option<ApiKey>> {
        let query = sqlx::query_as(concat!(
            "SELECT ",
            columns!(),
            " FROM api_keys WHERE hash = $1 AND revoked_at IS NULL AND coalesce(expires_at > now(), true)"
        ));
        Ok(query.bind(hash).fetch_optional(&mut *self.connect().await?).await?)
    }

    pub async fn keys(&self) -> Result<Vec<ApiKey>> {
        let query = sqlx::query_as(concat!("SELECT ", columns!(), " FROM api_keys ORDER BY created_at"));
        Ok(query.fetch_all(&mut *self.connect().await?).await?)
    }

    /// The keys of one tenant or of all, by id, without the operator's own.
    pub async fn tenants_keys(
        &self,
        tenant: Option<&TenantId>,
        after: &str,
        limit: i64,
    ) -> Result<Vec<ApiKey>> {
        macro_rules! page {
            ($whose:literal) => {
                concat!(
                    "SELECT ",
                    columns!(),
                    " FROM api_keys WHERE",
                    is_a_tenants!(),
                    $whose,
                    " AND id > $2 ORDER BY id LIMIT $3"
                )
            };
        }
        let sql = if tenant.is_some() { page!("AND tenant = $1") } else { page!("AND $1::text IS NULL") };
        let query = sqlx::query_as(sql).bind(tenant.map(TenantId::as_str)).bind(after).bind(limit);
        Ok(query.fetch_all(&mut *self.connect().await?).await?)
    }

    /// Returns whether there is such a key. The operator's own count only with `any_key`.
    pub async fn revoke_key(&self, actor: &str, id: &str, any_key: bool) -> Result<bool> {
        let mut db = self.connect().await?;
        let mut tx = db.begin().await?;
        let find = sqlx::query_as(concat!(
            "SELECT ",
            columns!(),
            " FROM api_keys WHERE id = $1 AND ($2 OR",
            is_a_tenants!(),
            ") FOR UPDATE"
        ));
        let found: Option<ApiKey> = find.bind(id).bind(any_key).fetch_optional(&mut *tx).await?;

        if let Some(key) = found.as_ref().filter(|key| key.revoked_at.is_none()) {
            sqlx::query("UPDATE api_keys SET revoked_at = now() WHERE id = $1")
                .bind(id)
                .execute(&mut *tx)
                .await?;
            key.write_entry(&mut tx, Entry::new(actor, "key.revoked", id)).await?;
        }
        tx.commit().await?;
        Ok(found.is_some())
    }
}

impl ApiKey {
    /// A tenant reads the entries of its own keys, and not those of the operator's.
    async fn write_entry(&self, tx: &mut PgConnection, entry: Entry<'_>) -> Result<()> {
        let is_operators = self.scopes.iter().any(|scope| scope.parse().is_ok_and(Scope::is_operators));
        match self.tenant.as_deref().filter(|_| !is_operators).map(TenantId::stored) {
            Some(tenant) => entry.shown_to(&tenant).write(tx).await,
            None => entry.write(tx).await,
        }
    }
}

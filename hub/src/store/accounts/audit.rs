//! The audit trail. A change writes its entry in its own transaction, so neither commits without the other.

use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use sqlx::{
    Connection, PgConnection, Postgres, QueryBuilder, postgres::PgArguments, query::Query, types::Json,
};
use uuid::Uuid;

use crate::{
    store::{CHUNK, Result, Store},
    subscription::{FieldChange, differences},
    tenant::TenantId,
};

/// The actor of what the hub does by itself.
pub const HUB: &str = "hub";
/// The actor of a command, whose user has the database's own credentials.
pub const COMMAND: &str = "command";

/// An entry that is about to be written. Its fields are the table's columns.
#[derive(Serialize)]
pub struct Entry<'a> {
    actor: &'a str,
    tenant: Option<&'a str>,
    action: &'static str,
    target: String,
    changes: String,
    is_private: bool,
}

impl<'a> Entry<'a> {
    /// One that only the operator reads, and that is about no tenant.
    pub fn new(actor: &'a str, action: &'static str, target: impl ToString) -> Self {
        Self {
            actor,
            tenant: None,
            action,
            target: target.to_string(),
            changes: "[]".into(),
            is_private: true,
        }
    }

    /// The operator finds it under this tenant.
    pub fn about(self, tenant: &'a TenantId) -> Self {
        Self { tenant: Some(tenant.as_str()), ..self }
    }

    /// The tenant reads it too.
    pub fn shown_to(self, tenant: &'a TenantId) -> Self {
        Self { is_private: false, ..self.about(tenant) }
    }

    pub fn with_changes(self, changes: &[FieldChange]) -> Self {
        Self { changes: serde_json::to_string(changes).expect("string keys always serialize"), ..self }
    }

    /// Its changes are the members in which these two objects differ.
    pub fn between(self, old: &impl Serialize, new: &impl Serialize) -> Self {
        self.with_changes(&differences(old, new))
    }

    /// For something that is made, or begun, with the members of this object.
    pub fn with_values(self, new: &impl Serialize) -> Self {
        self.between(&(), new)
    }

    pub(in crate::store) async fn write(&self, tx: &mut PgConnection) -> Result<()> {
        sqlx::query("INSERT INTO audit (actor, tenant, action, target, changes, is_private) VALUES ($1, $2, $3, $4, $5, $6)")
            .bind(self.actor)
            .bind(self.tenant)
            .bind(self.action)
            .bind(&self.target)
            .bind(&self.changes)
            .bind(self.is_private)
            .execute(tx)
            .await?;
        Ok(())
    }
}

/// An entry's place in the trail.
#[derive(Clone, Copy, Serialize, Deserialize, sqlx::FromRow)]
pub struct AuditPlace {
    pub at: DateTime<Utc>,
    id: Uuid,
}

#[derive(sqlx::FromRow)]
pub struct AuditRow {
    #[sqlx(flatten)]
    pub place: AuditPlace,
    pub actor: String,
    pub tenant: Option<String>,
    pub action: String,
    pub target: String,
    pub changes: Json<Vec<FieldChange>>,
}

/// An entry must fit all that are given.
pub struct AuditFilter<'a> {
    pub tenant: Option<&'a TenantId>,
    pub target: Option<&'a str>,
    pub since: Option<DateTime<Utc>>,
    pub until: Option<DateTime<Utc>>,
    pub with_private: bool,
}

impl Store {
    /// Runs one statement, and writes the entry with it if it changed any row. Returns whether it did.
    pub(in crate::store) async fn execute_audited(
        &self,
        query: Query<'_, Postgres, PgArguments>,
        entry: Entry<'_>,
    ) -> Result<bool> {
        let mut db = self.connect().await?;
        let mut tx = db.begin().await?;
        let has_changed = query.execute(&mut *tx).await?.rows_affected() > 0;
        if has_changed {
            entry.write(&mut tx).await?;
        }
        tx.commit().await?;
        Ok(has_changed)
    }

    /// Newest first, beginning after a place.
    pub async fn audit(
        &self,
        filter: &AuditFilter<'_>,
        after: Option<AuditPlace>,
        limit: i64,
    ) -> Result<Vec<AuditRow>> {
        let mut query = QueryBuilder::new(
            "SELECT at, id, actor, tenant, action, target, changes::json FROM audit WHERE (",
        );
        query.push_bind(filter.with_private).push(" OR NOT is_private)");
        if let Some(tenant) = filter.tenant {
            query.push(" AND tenant = ").push_bind(tenant.as_str());
        }
        if let Some(target) = filter.target {
            // A UUID may be typed in any of its forms. A tenant's is stored without hyphens.
            let uuid = Uuid::try_parse(target).ok();
            let forms = [uuid.map(|id| id.hyphenated().to_string()), uuid.map(|id| id.simple().to_string())];
            let [first, second] = forms.map(|form| form.unwrap_or(target.into()));
            query.push(" AND target = coalesce((SELECT target FROM audit WHERE target = ").push_bind(first);
            query.push(" LIMIT 1), ").push_bind(second).push(")");
        }
        if let Some(since) = filter.since {
            query.push(" AND at >= ").push_bind(since);
        }
        if let Some(until) = filter.until {
            query.push(" AND at <= ").push_bind(until);
        }
        if let Some(AuditPlace { at, id }) = after {
            query.push(" AND (at, id) < (").push_bind(at).push(", ").push_bind(id).push(")");
        }

        query.push(" ORDER BY at DESC, id DESC LIMIT ").push_bind(limit);
        self.fetch_in_index_order(query.build_query_as()).await
    }

    /// Deletes a chunk of the older entries. Returns whether there may be more.
    pub async fn prune_audit(&self, kept_for: Duration) -> Result<bool> {
        let query = sqlx::query_scalar("SELECT prune_audit(make_interval(secs => $1), $2)");
        let deleted: i64 =
            query.bind(kept_for.as_secs_f64()).bind(CHUNK).fetch_one(&mut *self.connect().await?).await?;
        Ok(deleted > 0)
    }
}

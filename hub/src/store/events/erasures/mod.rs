//! Erasures: of a subject's events, of one event, or of a whole tenant. `retention.rs` erases by age.
//!
//! An erasure goes on in short steps. Each is one transaction that also saves its position, so a crash loses
//! nothing, and any replica can take the next step.

mod events;
mod records;
pub mod retention;
mod running;
mod tenant;

use chrono::{DateTime, Utc};
use sqlx::{Connection, PgConnection};
use uuid::Uuid;

use self::running::{Running, lock_erasing};
use crate::{
    event::key_of,
    store::{
        Entry, Error, Result, Store,
        lanes::notify::{Reload, reload_lanes},
    },
    tenant::TenantId,
};

/// Erasures that one tenant may have running.
pub const MAX_ERASURES: i64 = 1000;

pub enum Target {
    Subject(String),
    Event { source: String, id: String },
}

#[derive(sqlx::FromRow)]
pub struct Erasure {
    pub number: i64,
    pub id: Uuid,
    pub erased: i64,
    pub requested_at: DateTime<Utc>,
    pub finished_at: Option<DateTime<Utc>>,
    pub unowned_records: i64,
    pub unowned_rejected: Vec<i64>,
    pub unowned_dead_letters: Vec<i64>,
}

const START: &str = "
    INSERT INTO erasures (id, tenant, sealed_subject, event_key, unowned_key) SELECT $1, $2, $3, $4, $6
    WHERE (SELECT count(*) FROM erasures WHERE tenant = $2 AND finished_at IS NULL) < $5 ON CONFLICT (id) DO NOTHING";

const TAKE: &str = "
    SELECT tenant, subject, sealed_subject, event_key, erased, requested_at, events_at, unowned_key FROM erasures
    WHERE number = $1 AND finished_at IS NULL AND not_before <= now() FOR UPDATE SKIP LOCKED";

/// `$4` makes it wait, so that it is not done before the lanes have reloaded.
const ADVANCE: &str = "
    UPDATE erasures SET erased = $2, events_at = $3, reloaded_at = CASE WHEN $4 THEN now() ELSE reloaded_at END
    WHERE number = $1";

const FINISH: &str = "
    UPDATE erasures SET subject = NULL, sealed_subject = NULL, event_key = NULL, unowned_key = NULL, finished_at = hub_now(),
        unowned_records = $2, unowned_rejected = $3, unowned_dead_letters = $4
    WHERE number = $1 AND coalesce(reloaded_at < now() - interval '1 second', true)";

macro_rules! select {
    ($rest:literal) => {
        concat!(
            "SELECT number, id, erased, requested_at, finished_at, unowned_records, unowned_rejected, unowned_dead_letters
             FROM erasures WHERE tenant = $1 AND ",
            $rest
        )
    };
}

impl Store {
    /// Returns `None` if the tenant has too many. Starting one with the same `id` again changes nothing.
    pub async fn start_erasure(
        &self,
        actor: &str,
        tenant: &TenantId,
        id: Uuid,
        target: &Target,
    ) -> Result<Option<Erasure>> {
        let (subject, [key, unowned_key]) = match target {
            Target::Subject(subject) => (
                Some(self.vault().seal_content(&["erasure", tenant.as_str()], subject.as_bytes())),
                [None, None],
            ),
            Target::Event { source, id } => {
                (None, [tenant.as_str(), ""].map(|owner| Some(key_of(owner, source, id))))
            }
        };
        let start = sqlx::query(START).bind(id).bind(tenant.as_str()).bind(subject).bind(key);
        // The entry must not name what is erased.
        let entry = Entry::new(actor, "erasure.started", id).about(tenant);
        self.execute_audited(start.bind(MAX_ERASURES).bind(unowned_key), entry).await?;
        self.erasure(tenant, id).await
    }

    pub async fn has_event(&self, key: Uuid) -> Result<bool> {
        let query = sqlx::query_scalar("SELECT EXISTS (SELECT FROM event_inbox WHERE key = $1)");
        Ok(query.bind(key).fetch_one(&mut *self.connect().await?).await?)
    }

    pub async fn erasure(&self, tenant: &TenantId, id: Uuid) -> Result<Option<Erasure>> {
        let query = sqlx::query_as(select!("id = $2")).bind(tenant.as_str()).bind(id);
        Ok(query.fetch_optional(&mut *self.connect().await?).await?)
    }

    /// Newest first.
    pub async fn erasures(&self, tenant: &TenantId, before: i64, limit: i64) -> Result<Vec<Erasure>> {
        let query = sqlx::query_as(select!("number < $2 ORDER BY number DESC LIMIT $3"));
        Ok(query
            .bind(tenant.as_str())
            .bind(before)
            .bind(limit)
            .fetch_all(&mut *self.connect().await?)
            .await?)
    }

    /// Each tenant's oldest erasure that has not finished.
    pub async fn erasures_to_step(&self) -> Result<Vec<i64>> {
        let query =
            sqlx::query_scalar("SELECT min(number) FROM erasures WHERE finished_at IS NULL GROUP BY tenant");
        Ok(query.fetch_all(&mut *self.connect().await?).await?)
    }

    /// Returns whether the erasure moved. A Kafka record that names no tenant belongs to `fallback`.
    pub async fn step_erasure(&self, number: i64, fallback: Option<&TenantId>) -> Result<bool> {
        let mut db = self.connect().await?;
        let mut tx = db.begin().await?;
        let taken: Option<Running> = sqlx::query_as(TAKE).bind(number).fetch_optional(&mut *tx).await?;
        let Some(mut erasure) = taken else { return Ok(false) };
        lock_erasing(&mut tx, &erasure.tenant).await?;
        if let Some(sealed) = &erasure.sealed_subject {
            let subject = self.vault().open_content(&["erasure", &erasure.tenant], sealed);
            let subject = subject.and_then(|subject| String::from_utf8(subject).ok());
            erasure.subject = Some(subject.ok_or_else(|| Error::Corrupt("an erasure's subject".into()))?);
        }
        erasure.is_fallback = fallback.is_some_and(|tenant| tenant.as_str() == erasure.tenant);

        let mut has_moved =
            self.label_older_records_in(&mut tx).await? || self.erase_chunk(&mut tx, &mut erasure).await?;
        if has_moved {
            let advance = sqlx::query(ADVANCE).bind(number).bind(erasure.erased).bind(erasure.events_at);
            advance.bind(!erasure.to_reload.is_empty()).execute(&mut *tx).await?;
        } else if erasure.is_of_whole_tenant() {
            tenant::finish(&mut tx, &TenantId::stored(&erasure.tenant)).await?;
        } else {
            has_moved = self.finish(&mut tx, number, &erasure).await?;
        }
        tx.commit().await?;
        // This comes after the commit, since ingest waits for the tails. If it is lost, the new epoch stops the lanes.
        if !erasure.to_reload.is_empty() {
            reload_lanes(&mut db, &erasure.to_reload, Reload::Only).await?;
        }
        Ok(has_moved)
    }

    /// Returns false if nothing was left.
    async fn erase_chunk(&self, tx: &mut PgConnection, erasure: &mut Running) -> Result<bool> {
        if erasure.is_of_whole_tenant() {
            return Ok(
                tenant::delete_chunk(tx, erasure).await? || records::delete_all(tx, erasure).await? > 0
            );
        }
        // A record that repeats the source and id of an erased event is a copy too, whatever subject it has.
        let mut keys = events::erase_chunk(tx, self, erasure).await?;
        let has_erased_events = !keys.is_empty();
        keys.extend([erasure.event_key, erasure.unowned_key].into_iter().flatten());
        let mut has_erased_records = self.erase_copies(tx, erasure, &keys).await?;
        // The next step will not know these events' keys.
        while has_erased_events && has_erased_records {
            has_erased_records = self.erase_copies(tx, erasure, &keys).await?;
        }
        Ok(has_erased_events || has_erased_records)
    }

    /// Returns false if it must still wait for lanes to reload.
    async fn finish(&self, tx: &mut PgConnection, number: i64, erasure: &Running) -> Result<bool> {
        let records::Unowned { count, listed: [rejected, dead_letters] } =
            self.unowned_records(tx, erasure).await?;
        let finish = sqlx::query(FINISH).bind(number).bind(count).bind(rejected).bind(dead_letters);
        let is_finished = finish.execute(&mut *tx).await?.rows_affected() > 0;
        let tenant = TenantId::stored(&erasure.tenant);
        if is_finished {
            crate::store::access::tenants::forget_quotes(tx, &tenant).await?;
        }
        Ok(is_finished)
    }
}

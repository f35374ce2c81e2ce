//! Kafka records that the hub could not use, and events that conflict with stored ones, kept whole.

use std::collections::HashSet;

use chrono::{DateTime, Utc};
use sqlx::Connection;

use super::records::{PREVIEW_BYTES, RecordRow, Table, open_part, preview_columns, seal_part};
use crate::{
    event::kafka::Record,
    store::{Entry, Result, Store, accounts::usage::Account},
    tenant::vault::Vault,
};

/// Why a record is rejected, and whose usage counts it.
pub struct Rejection {
    pub account: Account,
    pub reason: String,
}

pub struct Rejected {
    pub id: i64,
    pub received_at: DateTime<Utc>,
    pub reason: String,
    pub record: Record,
    /// The whole value's length, which `record` may not have.
    pub value_bytes: Option<i32>,
}

/// A record must fit all that are given.
#[derive(Clone, Copy, Default)]
pub struct RejectedFilter<'a> {
    /// Text that its reason contains, in any case.
    pub reason: &'a str,
    pub subject: Option<&'a str>,
}

/// A reason may quote its record, so it is sealed, unless an earlier release stored it.
#[derive(sqlx::FromRow)]
struct ReasonRow {
    id: i64,
    fingerprint: Vec<u8>,
    reason: Option<String>,
    sealed_reason: Option<Vec<u8>>,
}

impl ReasonRow {
    fn open(self, vault: &Vault) -> Result<String> {
        let Some(sealed) = self.sealed_reason else { return Ok(self.reason.unwrap_or_default()) };
        Ok(String::from_utf8_lossy(&open_part(vault, "reason", &self.fingerprint, &sealed)?).into_owned())
    }
}

#[derive(sqlx::FromRow)]
struct Row {
    received_at: DateTime<Utc>,
    #[sqlx(flatten)]
    reason: ReasonRow,
    #[sqlx(flatten)]
    record: RecordRow,
}

/// The `$2` reasons that follow the id `$1`.
macro_rules! reasons {
    ($which:literal) => {
        concat!(
            "SELECT id, fingerprint, reason, sealed_reason FROM rejected_records WHERE ",
            $which,
            " LIMIT $2"
        )
    };
}
const OLDER: &str = reasons!("id < $1 AND $3::bigint IS NULL ORDER BY id DESC");
const OLDER_WITH_SUBJECT: &str = reasons!("id < $1 AND subject_hash = $3 ORDER BY id DESC");
const NEWER: &str = reasons!("id > $1 AND $3::bigint IS NULL ORDER BY id");

const REASONS_AT_ONCE: i64 = 1000;

const WITH_IDS: &str = concat!(
    "SELECT received_at, reason, sealed_reason, ",
    preview_columns!(),
    " FROM rejected_records WHERE id = ANY ($1) ORDER BY id DESC LIMIT $2"
);

impl Store {
    pub async fn reject(&self, records: &[(&Record, Rejection)]) -> Result<()> {
        let rows = self.new_records(records);
        let mut insert = self
            .record_columns(&rows)
            .column("sealed_reason", |row| {
                seal_part(self.vault(), "reason", &row.fingerprint, row.more.reason.as_bytes())
            })
            .insert_unless_erased(Table::Rejected);

        let mut db = self.connect().await?;
        let mut tx = db.begin().await?;
        let added = insert.push(" RETURNING fingerprint").build_query_scalar().fetch_all(&mut *tx).await?;
        let mut added = HashSet::<Vec<u8>>::from_iter(added);
        let accounts = rows
            .iter()
            .filter(|row| added.remove(&row.fingerprint))
            .map(|row| (&row.more.account, row.record.size()));
        self.count_records(&mut tx, &Vec::from_iter(accounts), true).await?;
        Ok(tx.commit().await?)
    }

    /// Newest first, with the beginning of each value.
    pub async fn rejected(
        &self,
        filter: RejectedFilter<'_>,
        before: i64,
        limit: i64,
    ) -> Result<Vec<Rejected>> {
        let sql = if filter.subject.is_some() { OLDER_WITH_SUBJECT } else { OLDER };
        let ids = self.find_rejected(sql, filter, before, limit).await?;
        let query = sqlx::query_as(WITH_IDS).bind(ids).bind(limit).bind(PREVIEW_BYTES as i32);
        let rows: Vec<Row> = query.fetch_all(&mut *self.connect().await?).await?;

        let open = |Row { received_at, reason, record }| {
            let (id, (record, value_bytes)) = (reason.id, RecordRow::open(record, self.vault())?);
            Ok(Rejected { id, received_at, reason: reason.open(self.vault())?, record, value_bytes })
        };
        rows.into_iter().map(open).collect()
    }

    /// The id of the oldest record after `after` whose reason contains `reason`.
    pub async fn next_rejected(&self, reason: &str, after: i64) -> Result<Option<i64>> {
        Ok(self.find_rejected(NEWER, RejectedFilter { reason, subject: None }, after, 1).await?.pop())
    }

    /// Opens the reasons that `sql` lists, more at a time as it goes, until it has the ids of `limit` that fit.
    async fn find_rejected(
        &self,
        sql: &'static str,
        filter: RejectedFilter<'_>,
        mut last: i64,
        limit: i64,
    ) -> Result<Vec<i64>> {
        let subject_hash = filter.subject.map(|subject| self.record_subject_hash(subject));
        let (wanted, mut ids, mut chunk) = (filter.reason.to_lowercase(), Vec::new(), limit);
        loop {
            let query = sqlx::query_as(sql).bind(last).bind(chunk).bind(subject_hash);
            let rows: Vec<ReasonRow> = query.fetch_all(&mut *self.connect().await?).await?;
            let is_last_chunk = (rows.len() as i64) < chunk;
            for row in rows {
                last = row.id;
                ids.extend(row.open(self.vault())?.to_lowercase().contains(&wanted).then_some(last));
            }

            if is_last_chunk || ids.len() as i64 >= limit {
                ids.truncate(limit as usize);
                return Ok(ids);
            }
            chunk = REASONS_AT_ONCE.min(chunk * 4);
        }
    }

    pub async fn restate_rejection(&self, id: i64, reason: &str) -> Result<()> {
        let mut db = self.connect().await?;
        let find = sqlx::query_scalar("SELECT fingerprint FROM rejected_records WHERE id = $1").bind(id);
        let Some(fingerprint): Option<Vec<u8>> = find.fetch_optional(&mut *db).await? else { return Ok(()) };

        let update =
            sqlx::query("UPDATE rejected_records SET reason = NULL, sealed_reason = $2 WHERE id = $1");
        update
            .bind(id)
            .bind(seal_part(self.vault(), "reason", &fingerprint, reason.as_bytes()))
            .execute(&mut *db)
            .await?;
        Ok(())
    }

    /// For a record that has been taken in.
    pub async fn forget_rejected(&self, actor: &str, id: i64) -> Result<()> {
        let query = sqlx::query("DELETE FROM rejected_records WHERE id = $1").bind(id);
        self.execute_audited(query, Entry::new(actor, "rejected.reingested", id)).await.map(drop)
    }
}

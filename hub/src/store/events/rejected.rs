//! Kafka records that the hub could not use, and events that conflict with stored ones, kept whole.

use chrono::{DateTime, Utc};

use super::records::{PREVIEW_BYTES, RecordRow, Table};
use crate::{
    event::kafka::Record,
    store::{Result, Store},
};

#[derive(sqlx::FromRow)]
pub struct Rejected {
    pub id: i64,
    pub received_at: DateTime<Utc>,
    pub reason: String,
    #[sqlx(flatten, try_from = "RecordRow")]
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

macro_rules! newest_first {
    ($subject:literal) => {
        concat!(
            r#"SELECT id, received_at, reason, topic, partition, "offset", key, headers,
                      substr(value, 1, $3) AS value, length(value) AS value_bytes
               FROM rejected_records WHERE id < $1 AND strpos(lower(reason), lower($4)) > 0 AND "#,
            $subject,
            " ORDER BY id DESC LIMIT $2"
        )
    };
}

impl Store {
    pub async fn reject(&self, records: &[(&Record, String)]) -> Result<()> {
        let rows = self.new_records(records);
        let insert = self.record_columns(&rows).column("reason", |row| self.charset.fit(row.more));
        self.execute(insert.insert_unless_erased(Table::Rejected).build()).await.map(drop)
    }

    /// Newest first, with the beginning of each value.
    pub async fn rejected(
        &self,
        filter: RejectedFilter<'_>,
        before: i64,
        limit: i64,
    ) -> Result<Vec<Rejected>> {
        let subject_hash = filter.subject.map(|subject| self.record_subject_hash(subject));
        let query = sqlx::query_as(match subject_hash {
            Some(_) => newest_first!("subject_hash = $5"),
            None => newest_first!("$5::bigint IS NULL"),
        });
        let query = query.bind(before).bind(limit).bind(PREVIEW_BYTES).bind(filter.reason).bind(subject_hash);
        Ok(query.fetch_all(&mut *self.connect().await?).await?)
    }

    /// The id of the oldest record after `after` whose reason contains `reason`.
    pub async fn next_rejected(&self, reason: &str, after: i64) -> Result<Option<i64>> {
        let query = sqlx::query_scalar(
            "SELECT id FROM rejected_records WHERE id > $1 AND strpos(lower(reason), lower($2)) > 0 ORDER BY id LIMIT 1",
        );
        Ok(query.bind(after).bind(reason).fetch_optional(&mut *self.connect().await?).await?)
    }

    pub async fn rejected_record(&self, id: i64) -> Result<Option<Record>> {
        let query = sqlx::query_as(
            r#"SELECT topic, partition, "offset", key, headers, value FROM rejected_records WHERE id = $1"#,
        );
        let row: Option<RecordRow> = query.bind(id).fetch_optional(&mut *self.connect().await?).await?;
        row.map(Record::try_from).transpose()
    }

    pub async fn restate_rejection(&self, id: i64, reason: &str) -> Result<()> {
        let query = sqlx::query("UPDATE rejected_records SET reason = $2 WHERE id = $1");
        self.execute(query.bind(id).bind(self.charset.fit(reason))).await.map(drop)
    }

    pub async fn forget_rejected(&self, id: i64) -> Result<()> {
        let query = sqlx::query("DELETE FROM rejected_records WHERE id = $1");
        self.execute(query.bind(id)).await.map(drop)
    }
}

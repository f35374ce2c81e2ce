//! The records that producers and consumers gave up on, kept for operators to read.

use std::time::Duration;

use chrono::{DateTime, Utc};

use super::records::{PREVIEW_BYTES, RecordRow, Table, preview_columns};
use crate::{
    event::kafka::Record,
    store::{Result, Store, delete_chunk},
    tenant::TenantId,
};

/// What a dead letter can be found by.
#[derive(sqlx::FromRow)]
pub struct Labels {
    pub tenant: Option<String>,
    pub source_topic: Option<String>,
    pub error_class: Option<String>,
}

pub struct DeadLetter {
    pub id: i64,
    pub received_at: DateTime<Utc>,
    pub labels: Labels,
    /// With the beginning of its value.
    pub record: Record,
    pub value_bytes: Option<i32>,
}

#[derive(sqlx::FromRow)]
struct Row {
    received_at: DateTime<Utc>,
    #[sqlx(flatten)]
    labels: Labels,
    #[sqlx(flatten)]
    record: RecordRow,
}

#[derive(Default)]
pub struct Filter {
    pub tenant: Option<TenantId>,
    /// The topic that it is on, or the one that it was meant for.
    pub topic: Option<String>,
    pub error_class: Option<String>,
    pub subject: Option<String>,
    pub since: Option<DateTime<Utc>>,
    pub until: Option<DateTime<Utc>>,
}

impl Store {
    /// Returns how many were new.
    pub async fn add_dead_letters(&self, letters: &[(&Record, Labels)]) -> Result<u64> {
        let fit = |label: &Option<String>| label.as_deref().map(|text| self.charset.fit(text).into_owned());
        let rows = self.new_records(letters);
        let insert = self
            .record_columns(&rows)
            .column("tenant", |row| fit(&row.more.tenant))
            .column("source_topic", |row| fit(&row.more.source_topic))
            .column("error_class", |row| fit(&row.more.error_class));
        self.execute(insert.insert_unless_erased(Table::DeadLetters).build()).await
    }

    /// Newest first.
    pub async fn dead_letters(&self, filter: &Filter, before: i64, limit: i64) -> Result<Vec<DeadLetter>> {
        let query = sqlx::query_as(concat!(
            "SELECT received_at, tenant, source_topic, error_class, ",
            preview_columns!(),
            " FROM dead_letters
               WHERE id < $1 AND ($4::text IS NULL OR tenant = $4) AND ($5::text IS NULL OR $5 IN (topic, source_topic))
                 AND ($6::text IS NULL OR lower(error_class) = lower($6))
                 AND ($7::timestamptz IS NULL OR received_at >= $7) AND ($8::timestamptz IS NULL OR received_at <= $8)
                 AND ($9::bigint IS NULL OR subject_hash = $9)
               ORDER BY id DESC LIMIT $2",
        ));
        let Filter { tenant, topic, error_class, subject, since, until } = filter;
        let subject_hash = subject.as_deref().map(|subject| self.record_subject_hash(subject));
        let query = query.bind(before).bind(limit).bind(PREVIEW_BYTES as i32);
        let query = query.bind(tenant.as_ref().map(TenantId::as_str)).bind(topic).bind(error_class);
        let query = query.bind(since).bind(until).bind(subject_hash);
        let rows: Vec<Row> = query.fetch_all(&mut *self.connect().await?).await?;

        let open = |Row { received_at, labels, record }| {
            let (id, (record, value_bytes)) = (record.id, record.open(self.vault())?);
            Ok(DeadLetter { id, received_at, labels, record, value_bytes })
        };
        rows.into_iter().map(open).collect()
    }

    /// Deletes a chunk of those older than `retention`. Returns whether there may be more.
    pub async fn prune_dead_letters(&self, retention: Duration) -> Result<bool> {
        let query =
            sqlx::query(delete_chunk("dead_letters", "received_at < hub_now() - make_interval(secs => $1)"));
        Ok(self.execute(query.bind(retention.as_secs_f64())).await? > 0)
    }
}

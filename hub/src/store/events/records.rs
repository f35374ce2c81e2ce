//! What rejected records and dead letters share: their columns, and the labels that an erasure finds them by.

use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::TryStreamExt;
use ring::digest;
use sqlx::{AssertSqlSafe, Connection, PgConnection, Postgres, QueryBuilder};
use uuid::Uuid;

use crate::{
    event::{kafka::Record, key_of},
    store::{Bulk, Error, Result, Store, column},
};

/// How much of a value a list shows.
pub const PREVIEW_BYTES: i32 = 16 * 1024;

const LABELLED_AT_ONCE: i64 = 100;

#[derive(Clone, Copy)]
pub enum Table {
    Rejected,
    DeadLetters,
}

impl Table {
    pub(in crate::store) const BOTH: [Self; 2] = [Self::Rejected, Self::DeadLetters];

    pub(in crate::store) fn name(self) -> &'static str {
        match self {
            Self::Rejected => "rejected_records",
            Self::DeadLetters => "dead_letters",
        }
    }

    /// Deletes the records that `condition` selects, and keeps Kafka from bringing them back. It returns a row for each.
    pub(in crate::store) fn erase_where(self, condition: &str) -> AssertSqlSafe<String> {
        AssertSqlSafe(format!(
            "WITH gone AS (DELETE FROM {} WHERE {condition} RETURNING fingerprint, received_at),
             noted AS (
                 INSERT INTO erased_keys SELECT encode(substr(fingerprint, 1, 16), 'hex')::uuid, week_of(received_at)
                 FROM gone ON CONFLICT DO NOTHING)
             SELECT FROM gone",
            self.name()
        ))
    }
}

#[derive(sqlx::FromRow)]
pub(in crate::store) struct RecordRow {
    topic: String,
    partition: i32,
    offset: i64,
    key: Option<Vec<u8>>,
    headers: String,
    value: Option<Vec<u8>>,
}

impl TryFrom<RecordRow> for Record {
    type Error = Error;

    fn try_from(RecordRow { topic, partition, offset, key, headers, value }: RecordRow) -> Result<Self> {
        let (key, value) = (key.map(Into::into), value.map(Into::into));
        Ok(Self { topic, partition, offset, key, headers: decode_headers(&headers)?, value })
    }
}

#[derive(sqlx::FromRow)]
struct Unlabelled {
    id: i64,
    #[sqlx(flatten, try_from = "RecordRow")]
    record: Record,
}

/// The migration that adds these columns says what each means.
pub(in crate::store) struct ErasureLabels {
    owner: Option<String>,
    subject_hash: Option<i64>,
    event_key: Option<Uuid>,
}

/// A record to be stored, and what its table keeps beside it.
pub(in crate::store) struct NewRecord<'a, T> {
    record: &'a Record,
    labels: ErasureLabels,
    pub more: &'a T,
}

impl<'a, T> Bulk<'a, NewRecord<'a, T>> {
    /// Ends the insert. It leaves out a record that is stored already, was erased, or repeats an erased event.
    pub(in crate::store) fn insert_unless_erased(self, table: Table) -> QueryBuilder<Postgres> {
        let mut insert = self.insert_into(table.name());
        insert.push(
            " WHERE NOT EXISTS (SELECT FROM erased_keys e
                                WHERE e.key IN (encode(substr(fingerprint, 1, 16), 'hex')::uuid, event_key) OFFSET 0)
              ON CONFLICT DO NOTHING",
        );
        insert
    }
}

fn encode_headers(record: &Record) -> String {
    let pairs =
        column(&record.headers, |(name, value)| (name, value.as_ref().map(|v| BASE64_STANDARD.encode(v))));
    serde_json::to_string(&pairs).expect("strings always serialize")
}

fn decode_headers(json: &str) -> Result<Vec<(String, Option<Vec<u8>>)>> {
    let corrupt = || Error::Corrupt("a record's headers".into());
    let pairs: Vec<(String, Option<String>)> = serde_json::from_str(json).map_err(|_| corrupt())?;
    let decode =
        |value: Option<String>| value.map(|v| BASE64_STANDARD.decode(v).map_err(|_| corrupt())).transpose();
    pairs.into_iter().map(|(name, value)| Ok((name, decode(value)?))).collect()
}

/// Identifies a record that is read twice. It covers the content, since a recreated topic reuses offsets.
fn fingerprint(record: &Record) -> Vec<u8> {
    let mut context = digest::Context::new(&digest::SHA256);
    let Record { topic, partition, offset, value, .. } = record;
    context.update(format!("{topic} {partition} {offset} {}", encode_headers(record)).as_bytes());
    context.update(value.as_deref().unwrap_or_default());
    context.finish().as_ref().to_vec()
}

impl Store {
    /// Stands for a subject among the records of every tenant, and those of none.
    pub(in crate::store) fn record_subject_hash(&self, subject: &str) -> i64 {
        self.vault().hash(&["record", subject])
    }

    fn labels_of(&self, record: &Record) -> ErasureLabels {
        let claims = record.claims();
        let owner = claims.owner();
        let key_owner = owner.as_ref().map_or("", |owner| owner.as_str());
        ErasureLabels {
            subject_hash: claims.subject.map(|subject| self.record_subject_hash(&subject)),
            event_key: claims.source.zip(claims.id).map(|(source, id)| key_of(key_owner, &source, &id)),
            owner: owner.map(|owner| self.charset.fit(owner.as_str()).into_owned()),
        }
    }

    pub(in crate::store) fn new_records<'a, T>(
        &self,
        records: &'a [(&'a Record, T)],
    ) -> Vec<NewRecord<'a, T>> {
        column(records, |(record, more)| NewRecord { record, labels: self.labels_of(record), more })
    }

    /// Starts an insert with the columns that both tables have.
    pub(in crate::store) fn record_columns<'a, T>(
        &self,
        rows: &'a [NewRecord<'a, T>],
    ) -> Bulk<'a, NewRecord<'a, T>> {
        Bulk::with("given", rows)
            .column("fingerprint", |row| fingerprint(row.record))
            .column("topic", |row| row.record.topic.as_str())
            .column("partition", |row| row.record.partition)
            .column("offset", |row| row.record.offset)
            .column("key", |row| row.record.key.as_deref())
            .column("headers", |row| self.charset.fit(&encode_headers(row.record)).into_owned())
            .column("value", |row| row.record.value.as_deref())
            .column("owner", |row| row.labels.owner.as_deref())
            .column("subject_hash", |row| row.labels.subject_hash)
            .column("event_key", |row| row.labels.event_key)
    }

    /// Returns whether there was such a record.
    pub async fn erase_record(&self, table: Table, id: i64) -> Result<bool> {
        Ok(self.execute(sqlx::query(table.erase_where("id = $1")).bind(id)).await? > 0)
    }

    /// Labels some of the records that an earlier release stored. Returns whether there may be more.
    pub async fn label_older_records(&self) -> Result<bool> {
        let mut db = self.connect().await?;
        let mut tx = db.begin().await?;
        let has_labelled = self.label_older_records_in(&mut tx).await?;
        tx.commit().await?;
        Ok(has_labelled)
    }

    pub(in crate::store) async fn label_older_records_in(&self, tx: &mut PgConnection) -> Result<bool> {
        for table in Table::BOTH.map(Table::name) {
            let read = AssertSqlSafe(format!(
                r#"SELECT id, topic, partition, "offset", key, headers, value FROM {table}
                   WHERE NOT is_labelled ORDER BY id LIMIT {LABELLED_AT_ONCE} FOR UPDATE"#
            ));
            // A record may be large, so they are read one at a time.
            let rows = sqlx::query_as(read).fetch(&mut *tx);
            let labelled: Vec<_> =
                rows.map_ok(|Unlabelled { id, record }| (id, self.labels_of(&record))).try_collect().await?;
            if labelled.is_empty() {
                continue;
            }
            let update = sqlx::query(AssertSqlSafe(format!(
                "UPDATE {table} r SET is_labelled = true, owner = l.owner, subject_hash = l.subject_hash, event_key = l.event_key
                 FROM unnest($1::bigint[], $2::text[], $3::bigint[], $4::uuid[]) l (id, owner, subject_hash, event_key)
                 WHERE r.id = l.id AND r.id = ANY ($1)"
            )));
            update
                .bind(column(&labelled, |(id, _)| *id))
                .bind(column(&labelled, |(_, labels)| labels.owner.as_deref()))
                .bind(column(&labelled, |(_, labels)| labels.subject_hash))
                .bind(column(&labelled, |(_, labels)| labels.event_key))
                .execute(tx)
                .await?;
            return Ok(true);
        }
        Ok(false)
    }
}

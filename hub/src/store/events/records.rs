//! What rejected records and dead letters share: their columns, and the labels that an erasure finds them by.

use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::TryStreamExt;
use ring::digest;
use serde::{Deserialize, Serialize};
use sqlx::{AssertSqlSafe, Connection, PgConnection, Postgres, QueryBuilder};
use uuid::Uuid;

use crate::{
    event::{kafka::Record, key_of},
    store::{Bulk, Entry, Error, Result, Store, column},
    tenant::vault::Vault,
};

/// How much of a value a list shows.
pub const PREVIEW_BYTES: usize = 16 * 1024;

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

/// The columns of a [`RecordRow`] that has only the beginning of its value. `$3` is [`PREVIEW_BYTES`].
macro_rules! preview_columns {
    () => {
        r#"id, fingerprint, topic, partition, "offset", sealed, key, headers,
           substr(value, 1, $3) AS value, length(value) AS value_bytes"#
    };
}
pub(super) use preview_columns;

const WHOLE_COLUMNS: &str =
    r#"id, fingerprint, topic, partition, "offset", sealed, key, headers, value, sealed_value"#;

/// A row that an earlier release stored has `key`, `headers` and `value`. Any other is sealed.
#[derive(sqlx::FromRow)]
pub(in crate::store) struct RecordRow {
    pub id: i64,
    fingerprint: Vec<u8>,
    topic: String,
    partition: i32,
    offset: i64,
    key: Option<Vec<u8>>,
    headers: Option<String>,
    value: Option<Vec<u8>>,
    #[sqlx(default)]
    value_bytes: Option<i32>,
    sealed: Option<Vec<u8>>,
    #[sqlx(default)]
    sealed_value: Option<Vec<u8>>,
}

/// The plaintext of the column `sealed`. Its bytes are in base64.
#[derive(Serialize, Deserialize)]
struct Preview {
    key: Option<String>,
    headers: String,
    value: Option<String>,
    value_bytes: Option<i32>,
}

pub(super) fn seal_part(vault: &Vault, part: &str, fingerprint: &[u8], plain: &[u8]) -> Vec<u8> {
    vault.seal_content(&["record", part, &hex::encode(fingerprint)], plain)
}

pub(super) fn open_part(vault: &Vault, part: &str, fingerprint: &[u8], sealed: &[u8]) -> Result<Vec<u8>> {
    vault.open_content(&["record", part, &hex::encode(fingerprint)], sealed).ok_or_else(corrupt)
}

fn corrupt() -> Error {
    Error::Corrupt("a record".into())
}

fn from_base64(text: Option<String>) -> Result<Option<Vec<u8>>> {
    text.map(|text| BASE64_STANDARD.decode(text).map_err(|_| corrupt())).transpose()
}

impl RecordRow {
    /// Also returns the whole value's length, if only its beginning was read.
    pub fn open(mut self, vault: &Vault) -> Result<(Record, Option<i32>)> {
        if let Some(sealed) = &self.sealed {
            let json = open_part(vault, "preview", &self.fingerprint, sealed)?;
            let Preview { key, headers, value, value_bytes } =
                serde_json::from_slice(&json).map_err(|_| corrupt())?;
            (self.key, self.headers, self.value_bytes) = (from_base64(key)?, Some(headers), value_bytes);
            self.value = match &self.sealed_value {
                Some(sealed) => Some(open_part(vault, "value", &self.fingerprint, sealed)?),
                None => from_base64(value)?,
            };
        }

        let Self { topic, partition, offset, key, headers, value, value_bytes, .. } = self;
        let headers = decode_headers(&headers.unwrap_or_default())?;
        let (key, value) = (key.map(Into::into), value.map(Into::into));
        Ok((Record { topic, partition, offset, key, headers, value }, value_bytes))
    }
}

/// The migration that adds these columns says what each means.
pub(in crate::store) struct ErasureLabels {
    owner: Option<String>,
    subject_hash: Option<i64>,
    event_key: Option<Uuid>,
}

/// A record to be stored, and what its table keeps beside it.
pub(in crate::store) struct NewRecord<'a, T> {
    pub record: &'a Record,
    pub fingerprint: Vec<u8>,
    labels: ErasureLabels,
    pub more: &'a T,
}

impl<T> NewRecord<'_, T> {
    fn sealed_preview(&self, vault: &Vault) -> Vec<u8> {
        let Record { key, value, .. } = self.record;
        let preview = Preview {
            key: key.as_ref().map(|key| BASE64_STANDARD.encode(key)),
            headers: encode_headers(self.record),
            value: value
                .as_ref()
                .map(|value| BASE64_STANDARD.encode(&value[..value.len().min(PREVIEW_BYTES)])),
            value_bytes: value.as_ref().map(|value| value.len() as i32),
        };
        seal_part(vault, "preview", &self.fingerprint, &serde_json::to_vec(&preview).expect("plain data"))
    }

    fn sealed_value(&self, vault: &Vault) -> Option<Vec<u8>> {
        let value = self.record.value.as_ref().filter(|value| value.len() > PREVIEW_BYTES)?;
        Some(seal_part(vault, "value", &self.fingerprint, value))
    }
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
    let pairs: Vec<(String, Option<String>)> = serde_json::from_str(json).map_err(|_| corrupt())?;
    pairs.into_iter().map(|(name, value)| Ok((name, from_base64(value)?))).collect()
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
        column(records, |(record, more)| NewRecord {
            record,
            fingerprint: fingerprint(record),
            labels: self.labels_of(record),
            more,
        })
    }

    /// Starts an insert with the columns that both tables have.
    pub(in crate::store) fn record_columns<'a, T>(
        &self,
        rows: &'a [NewRecord<'a, T>],
    ) -> Bulk<'a, NewRecord<'a, T>> {
        Bulk::with("given", rows)
            .column("fingerprint", |row| &row.fingerprint[..])
            .column("topic", |row| row.record.topic.as_str())
            .column("partition", |row| row.record.partition)
            .column("offset", |row| row.record.offset)
            .column("sealed", |row| row.sealed_preview(self.vault()))
            .column("sealed_value", |row| row.sealed_value(self.vault()))
            .column("owner", |row| row.labels.owner.as_deref())
            .column("subject_hash", |row| row.labels.subject_hash)
            .column("event_key", |row| row.labels.event_key)
    }

    pub async fn whole_record(&self, table: Table, id: i64) -> Result<Option<Record>> {
        let query = sqlx::query_as(AssertSqlSafe(format!(
            "SELECT {WHOLE_COLUMNS} FROM {} WHERE id = $1",
            table.name()
        )));
        let row: Option<RecordRow> = query.bind(id).fetch_optional(&mut *self.connect().await?).await?;
        row.map(|row| Ok(row.open(self.vault())?.0)).transpose()
    }

    /// Returns whether there was such a record.
    pub async fn erase_record(&self, actor: &str, table: Table, id: i64) -> Result<bool> {
        let action = match table {
            Table::Rejected => "rejected.deleted",
            Table::DeadLetters => "dead_letter.deleted",
        };
        self.execute_audited(
            sqlx::query(table.erase_where("id = $1")).bind(id),
            Entry::new(actor, action, id),
        )
        .await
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
                "SELECT {WHOLE_COLUMNS} FROM {table} WHERE NOT is_labelled ORDER BY id LIMIT {LABELLED_AT_ONCE} FOR UPDATE"
            ));
            // A record may be large, so they are read one at a time.
            let label =
                async |row: RecordRow| Ok::<_, Error>((row.id, self.labels_of(&row.open(self.vault())?.0)));
            let rows = sqlx::query_as(read).fetch(&mut *tx);
            let labelled: Vec<_> = rows.err_into().and_then(label).try_collect().await?;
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

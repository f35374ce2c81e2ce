//! Kafka records that the hub could not use, and events that conflict with stored ones, kept whole.

use base64::{Engine, prelude::BASE64_STANDARD};
use chrono::{DateTime, Utc};
use ring::digest;

use super::{Bulk, Error, Result, Store, column, text::Charset};
use crate::event::kafka::Record;

/// How much of a value a list shows.
pub const PREVIEW_BYTES: i32 = 16 * 1024;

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

/// The columns that hold a record, here and among the dead letters.
#[derive(sqlx::FromRow)]
pub(super) struct RecordRow {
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

/// Starts an insert with the columns that rejected records and dead letters share.
pub(super) fn insert_records<'a, T>(
    charset: Charset,
    rows: &'a [(&'a Record, T)],
) -> Bulk<'a, (&'a Record, T)> {
    Bulk::with("given", rows)
        .column("fingerprint", |(record, _)| fingerprint(record))
        .column("topic", |(record, _)| record.topic.as_str())
        .column("partition", |(record, _)| record.partition)
        .column("offset", |(record, _)| record.offset)
        .column("key", |(record, _)| record.key.as_deref())
        .column("headers", |(record, _)| charset.fit(&encode_headers(record)).into_owned())
        .column("value", |(record, _)| record.value.as_deref())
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
    pub async fn reject(&self, records: &[(&Record, String)]) -> Result<()> {
        let insert =
            insert_records(self.charset, records).column("reason", |(_, reason)| self.charset.fit(reason));
        let mut insert = insert.insert_into("rejected_records");
        self.execute(insert.push(" ON CONFLICT DO NOTHING").build()).await.map(drop)
    }

    /// Newest first, with the beginning of each value. Their reasons contain `reason`, in any case.
    pub async fn rejected(&self, reason: &str, before: i64, limit: i64) -> Result<Vec<Rejected>> {
        let query = sqlx::query_as(
            r#"SELECT id, received_at, reason, topic, partition, "offset", key, headers,
                      substr(value, 1, $3) AS value, length(value) AS value_bytes
               FROM rejected_records WHERE id < $1 AND strpos(lower(reason), lower($4)) > 0 ORDER BY id DESC LIMIT $2"#,
        );
        let query = query.bind(before).bind(limit).bind(PREVIEW_BYTES).bind(reason);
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

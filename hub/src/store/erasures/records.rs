//! Erases the copies of events that are among the rejected records and the dead letters.

use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, PgConnection};
use uuid::Uuid;

use super::Running;
use crate::{
    event::{kafka::Record, key_of},
    store::{Result, rejected::RecordRow},
    tenant::TenantId,
};

const RECORDS_PER_STEP: i64 = 100;

#[derive(sqlx::FromRow)]
struct Row {
    id: i64,
    #[sqlx(flatten, try_from = "RecordRow")]
    record: Record,
}

/// Reads the next records of one of the two tables. Returns false if it has read both to their end.
pub(super) async fn erase_chunk(
    tx: &mut PgConnection,
    erasure: &mut Running,
    fallback: Option<&TenantId>,
) -> Result<bool> {
    if let Some(last) = erase_after(tx, erasure, fallback, "rejected_records", erasure.rejected_after).await?
    {
        erasure.rejected_after = last;
    } else if let Some(last) = erase_after(tx, erasure, fallback, "dead_letters", erasure.dead_after).await? {
        erasure.dead_after = last;
    } else {
        return Ok(false);
    }
    Ok(true)
}

/// Returns the id of the last record that it read.
async fn erase_after(
    tx: &mut PgConnection,
    erasure: &Running,
    fallback: Option<&TenantId>,
    table: &str,
    after: i64,
) -> Result<Option<i64>> {
    // Records that keep coming must not keep an erasure from ending. Those of a deleted tenant are not stored.
    let read = AssertSqlSafe(format!(
        r#"SELECT id, topic, partition, "offset", key, headers, value FROM {table}
           WHERE id > $1 AND (received_at <= $2 + interval '3 seconds') IS TRUE ORDER BY id LIMIT {RECORDS_PER_STEP}"#
    ));
    let mut rows = sqlx::query_as(read).bind(after).bind(erasure.requested_at).fetch(&mut *tx);
    let (mut last, mut ids, mut is_named, mut keys) =
        (None, Vec::new(), Vec::new(), Vec::<Option<Uuid>>::new());
    while let Some(Row { id, record }) = rows.try_next().await? {
        let claims = record.claims();
        if claims.tenant(fallback).is_some_and(|tenant| tenant.as_str() == erasure.tenant) {
            let key = claims.source.zip(claims.id).map(|(source, id)| key_of(&erasure.tenant, &source, &id));
            let has_subject = claims.subject.is_some() && claims.subject == erasure.subject;
            is_named.push(
                erasure.is_of_whole_tenant() || has_subject || (key.is_some() && key == erasure.event_key),
            );
            ids.push(id);
            keys.push(key);
        }
        last = Some(id);
        tokio::task::yield_now().await;
    }
    drop(rows);
    // A record that repeats the source and id of an erased event is a copy too, whatever subject it has.
    let delete = AssertSqlSafe(format!(
        "DELETE FROM {table} WHERE id = ANY (array(
             SELECT id FROM unnest($1::bigint[], $2::bool[], $3::uuid[]) r (id, is_named, key) WHERE is_named
                OR (SELECT is_erased(attributes) FROM event_inbox WHERE key = r.key ORDER BY week DESC LIMIT 1)))"
    ));
    if !ids.is_empty() {
        sqlx::query(delete).bind(ids).bind(is_named).bind(keys).execute(tx).await?;
    }
    Ok(last)
}

//! Erases the copies of events that are among the rejected records and the dead letters.

use sqlx::{AssertSqlSafe, PgConnection};
use uuid::Uuid;

use super::running::Running;
use crate::store::{Result, Store, events::records::Table, postgres::bulk::delete_chunk};

const RECORDS_PER_STEP: i64 = 100;

/// An erasure lists this many of the records that it had to keep, from each table.
const MOST_LISTED: i64 = 100;

/// The records of `$1`, which are the tenant's names, that have the subject `$2` or one of the keys `$3`.
const COPIES: &str = "(subject_hash = $2 OR event_key = ANY ($3)) AND (owner = ANY ($1)) IS TRUE";

/// Records that name no tenant, and so may be anyone's.
const UNOWNED: &str = "(subject_hash = $1 OR event_key = $2) AND coalesce(owner, '') = ''";

/// The ids of the first such records in each table, and how many there are in both.
#[derive(Default)]
pub(super) struct Unowned {
    pub listed: [Vec<i64>; 2],
    pub count: i64,
}

impl Store {
    /// Deletes some of the records that have the erasure's subject or one of these keys. Returns whether there may
    /// be more.
    pub(super) async fn erase_copies(
        &self,
        tx: &mut PgConnection,
        erasure: &Running,
        keys: &[Uuid],
    ) -> Result<bool> {
        let subject_hash = erasure.subject.as_deref().map(|subject| self.record_subject_hash(subject));
        let mut deleted = 0;
        for table in Table::BOTH {
            // Records that keep coming must not keep an erasure from ending.
            let chunk = format!(
                "id = ANY (array(SELECT id FROM {} WHERE {COPIES}
                                 AND (received_at <= $4 + interval '3 seconds') IS TRUE LIMIT {RECORDS_PER_STEP}))",
                table.name()
            );
            let erase = sqlx::query(table.erase_where(&chunk)).bind(erasure.owners()).bind(subject_hash);
            deleted += erase.bind(keys).bind(erasure.requested_at).execute(&mut *tx).await?.rows_affected();
        }
        Ok(deleted > 0)
    }

    pub(super) async fn unowned_records(&self, tx: &mut PgConnection, erasure: &Running) -> Result<Unowned> {
        let subject_hash = erasure.subject.as_deref().map(|subject| self.record_subject_hash(subject));
        let mut unowned = Unowned::default();
        for (table, listed) in Table::BOTH.into_iter().zip(&mut unowned.listed) {
            let query = sqlx::query_as(AssertSqlSafe(format!(
                "SELECT id, count(*) OVER () FROM {} WHERE {UNOWNED} ORDER BY id LIMIT {MOST_LISTED}",
                table.name()
            )));
            let rows: Vec<(i64, i64)> =
                query.bind(subject_hash).bind(erasure.unowned_key).fetch_all(&mut *tx).await?;
            unowned.count += rows.first().map_or(0, |(_, count)| *count);
            listed.extend(rows.into_iter().map(|(id, _)| id));
        }
        Ok(unowned)
    }
}

/// Deletes a chunk of a deleted tenant's records, and returns how many.
pub(super) async fn delete_all(tx: &mut PgConnection, erasure: &Running) -> Result<u64> {
    let mut deleted = 0;
    for table in Table::BOTH {
        let delete = sqlx::query(delete_chunk(table.name(), "owner = ANY ($1)"));
        deleted += delete.bind(erasure.owners()).execute(&mut *tx).await?.rows_affected();
    }
    Ok(deleted)
}

//! Builds the index on subjects for the weeks that were stored before it existed.

use sqlx::{AssertSqlSafe, PgConnection};

/// For each such week, the statements that drop a half-built index, build it and attach it.
const MISSING: &str = "
    SELECT ARRAY[
        format('DROP INDEX CONCURRENTLY IF EXISTS %I', name),
        format('CREATE INDEX CONCURRENTLY %I ON %I (subject_key(tenant, subject_of(attributes)), received_at)', name, relname),
        format('ALTER INDEX event_subjects ATTACH PARTITION %I', name)]
    FROM pg_inherits w JOIN pg_class c ON c.oid = w.inhrelid, concat(relname, '_subjects') name
    WHERE w.inhparent = 'event_inbox'::regclass AND NOT EXISTS (
        SELECT FROM pg_inherits p JOIN pg_index i ON i.indexrelid = p.inhrelid
        WHERE p.inhparent = 'event_subjects'::regclass AND i.indrelid = c.oid)
    ORDER BY relname DESC";

/// Hubs go on storing events meanwhile. If it is interrupted, the next call goes on where it stopped.
pub(in crate::store) async fn complete(db: &mut PgConnection) -> sqlx::Result<()> {
    let weeks: Vec<Vec<String>> = sqlx::query_scalar(MISSING).fetch_all(&mut *db).await?;
    for statement in weeks.into_iter().flatten() {
        sqlx::raw_sql(AssertSqlSafe(statement)).execute(&mut *db).await?;
    }
    Ok(())
}

//! Statements that write many rows at once.

use sqlx::{AssertSqlSafe, Encode, Postgres, QueryBuilder, Type};

/// How many rows one statement of upkeep may change, so that it holds its locks only briefly.
pub const CHUNK: i64 = 10_000;

/// One field of every row, as the array that `unnest` takes.
pub fn column<'a, R, T>(rows: &'a [R], field: impl FnMut(&'a R) -> T) -> Vec<T> {
    rows.iter().map(field).collect()
}

pub fn delete_chunk(table: &str, condition: &str) -> AssertSqlSafe<String> {
    AssertSqlSafe(format!(
        "DELETE FROM {table} WHERE ctid = ANY (array(
             SELECT ctid FROM {table} WHERE {condition} LIMIT {CHUNK} FOR UPDATE SKIP LOCKED))"
    ))
}

/// An `INSERT` of many rows in one statement, which names each column beside its value.
pub struct Insert<'a, R> {
    rows: &'a [R],
    names: Vec<&'static str>,
    query: QueryBuilder<Postgres>,
}

impl<'a, R> Insert<'a, R> {
    pub fn rows(rows: &'a [R]) -> Self {
        Self { rows, names: Vec::new(), query: QueryBuilder::new("WITH given AS (SELECT * FROM unnest(") }
    }

    pub fn set<T>(mut self, name: &'static str, field: impl FnMut(&'a R) -> T) -> Self
    where
        Vec<T>: Encode<'a, Postgres> + Type<Postgres>,
    {
        self.query.push(if self.names.is_empty() { "" } else { ", " }).push_bind(column(self.rows, field));
        self.names.push(name);
        self
    }

    pub fn into_table(mut self, table: &'static str) -> QueryBuilder<Postgres> {
        self.query.push(format!(r#")) INSERT INTO {table} ("{}") TABLE given"#, self.names.join(r#"", ""#)));
        self.query
    }
}

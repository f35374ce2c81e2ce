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

/// Builds `WITH name AS (SELECT * FROM unnest($1, …) t (column, …))`, so that a column is named once, beside its value.
pub struct Bulk<'a, R> {
    query: QueryBuilder<Postgres>,
    name: &'static str,
    rows: &'a [R],
    columns: Vec<String>,
}

impl<'a, R> Bulk<'a, R> {
    pub fn with(name: &'static str, rows: &'a [R]) -> Self {
        Self::open(QueryBuilder::new("WITH "), name, rows)
    }

    /// Begins another set of rows.
    pub fn and<'b, S>(self, name: &'static str, rows: &'b [S]) -> Bulk<'b, S> {
        Bulk::open(self.close(", "), name, rows)
    }

    pub fn column<T>(mut self, name: &'static str, value: impl FnMut(&'a R) -> T) -> Self
    where
        Vec<T>: Encode<'a, Postgres> + Type<Postgres>,
    {
        self.query.push(if self.columns.is_empty() { "" } else { ", " }).push_bind(column(self.rows, value));
        self.columns.push(format!(r#""{name}""#));
        self
    }

    /// Ends with an `INSERT` of the rows into the columns of the same names.
    pub fn insert_into(self, table: &'static str) -> QueryBuilder<Postgres> {
        let insert =
            format!(" INSERT INTO {table} ({}) SELECT * FROM {}", self.columns.join(", "), self.name);
        self.close(&insert)
    }

    fn open(mut query: QueryBuilder<Postgres>, name: &'static str, rows: &'a [R]) -> Self {
        query.push(name).push(" AS NOT MATERIALIZED (SELECT * FROM unnest(");
        Self { query, name, rows, columns: Vec::new() }
    }

    /// `next` is the statement, or a comma and more of the `WITH` clause.
    pub fn close(mut self, next: &str) -> QueryBuilder<Postgres> {
        self.query.push(") t (").push(self.columns.join(", ")).push("))").push(next);
        self.query
    }
}

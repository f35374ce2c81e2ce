//! Migrations, and whether this binary may use the schema that it finds.

use std::{
    sync::LazyLock,
    time::{Duration, Instant},
};

use sqlx::{AssertSqlSafe, Connection, PgConnection, migrate::Migrator};

use super::server::{Server, Unreachable};
use crate::{config::Database, store::Error};

/// `server_version_num` of PostgreSQL 15.
const OLDEST_SERVER: i32 = 150_000;

const WAIT_FOR_MIGRATION: Duration = Duration::from_secs(600);

pub(in crate::store) const CREATE_WEEKS: &str =
    "SELECT create_week(week_of(hub_now()) + 7 * ahead) FROM generate_series(0, $1) ahead";

#[derive(Debug, thiserror::Error)]
pub enum SchemaError {
    #[error(transparent)]
    Connect(#[from] Unreachable),
    #[error("PostgreSQL 15 or later is needed")]
    OldServer,
    #[error(
        "the database's schema is at version {found} and this hub needs {needed}: run `streaming-hub migrate`"
    )]
    Behind { found: i64, needed: i64 },
    #[error(
        "the database's schema needs a hub that knows version {needed}, and this one knows {known}: upgrade it"
    )]
    Ahead { needed: i64, known: i64 },
    #[error(
        "this role may not use the hub's tables: as their owner, run `streaming-hub migrate --grant ROLE`"
    )]
    NotGranted,
    #[error(
        "the database's encoding is {0}, which cannot hold every event: create one with `createdb --encoding=UTF8 --template=template0`"
    )]
    Encoding(String),
    #[error("another `migrate` has been running for ten minutes")]
    Busy,
    #[error("a migration failed: {0}")]
    Migration(sqlx::migrate::MigrateError),
    #[error(transparent)]
    Store(Error),
}

impl From<sqlx::Error> for SchemaError {
    fn from(error: sqlx::Error) -> Self {
        Self::Store(error.into())
    }
}

fn migrator() -> Migrator {
    let mut migrator = sqlx::migrate!("./migrations");
    // A later release's migrations may leave this one working. `migrate` checks whether they do.
    migrator.set_ignore_missing(true);
    migrator
}

pub fn known_version() -> i64 {
    static KNOWN: LazyLock<i64> =
        LazyLock::new(|| migrator().iter().map(|it| it.version).max().unwrap_or_default());
    *KNOWN
}

/// The schema's version, which is 0 in a new database. It is an error if only later hubs can use it.
async fn version(db: &mut PgConnection) -> Result<i64, SchemaError> {
    let versions = sqlx::query_as("SELECT version, compatible_from FROM schema_version").fetch_one(db);
    let (found, needed) = match crate::store::bounded(async { Ok(versions.await?) }).await {
        Ok(versions) => versions,
        Err(error) => match error.state().as_ref().map(|(code, _)| code.as_str()) {
            Some("42P01") => (0, 0),
            Some("42501") => return Err(SchemaError::NotGranted),
            _ => return Err(SchemaError::Store(error)),
        },
    };
    match known_version() {
        known if known < needed => Err(SchemaError::Ahead { needed, known }),
        _ => Ok(found),
    }
}

pub(in crate::store) async fn check(mut db: PgConnection) -> Result<(), SchemaError> {
    let found = version(&mut db).await?;
    db.close().await?;
    let needed = known_version();
    if found < needed { Err(SchemaError::Behind { found, needed }) } else { Ok(()) }
}

pub async fn migrate(database: &Database, future_weeks: u32, grant: Option<&str>) -> Result<(), SchemaError> {
    // A connection of its own, since the pool's sessions have timeouts.
    let (server, mut db) = Server::find(database).await?;
    let server_version = sqlx::query_scalar("SELECT current_setting('server_version_num')::int");
    if OLDEST_SERVER > server_version.fetch_one(&mut db).await? {
        return Err(SchemaError::OldServer);
    }
    sqlx::raw_sql("SET lock_timeout = '10min'").execute(&mut db).await?;
    lock(&mut db).await?;
    if version(&mut db).await? == 0 && server.identity.encoding != "UTF8" {
        return Err(SchemaError::Encoding(server.identity.encoding));
    }
    migrator().run(&mut db).await.map_err(SchemaError::Migration)?;
    sqlx::query(CREATE_WEEKS).bind(future_weeks as i32).execute(&mut db).await?;
    // The grants come first, since hubs may start as soon as the version has risen.
    let earlier: Vec<String> = sqlx::query_scalar(GRANTED_ROLES).fetch_all(&mut db).await?;
    for role in earlier.iter().map(String::as_str).chain(grant) {
        let statements: String = sqlx::query_scalar(GRANTS).bind(role).fetch_one(&mut db).await?;
        sqlx::raw_sql(AssertSqlSafe(statements)).execute(&mut db).await?;
    }
    super::subject_index::complete(&mut db).await?;
    Ok(db.close().await?)
}

/// Held to the end, since two grants at once conflict too. It asks again and again, because building an index
/// concurrently waits for every statement under way, and would deadlock with one that waits for this lock.
async fn lock(db: &mut PgConnection) -> Result<(), SchemaError> {
    let (query, started) = ("SELECT pg_try_advisory_lock(hashtext('streaming-hub migrate'))", Instant::now());
    while !sqlx::query_scalar(query).fetch_one(&mut *db).await? {
        if started.elapsed() > WAIT_FOR_MIGRATION {
            return Err(SchemaError::Busy);
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Ok(())
}

/// The roles of earlier grants. They need a new release's tables too.
const GRANTED_ROLES: &str = "
    SELECT r.rolname::text FROM pg_proc p, aclexplode(p.proacl) a JOIN pg_roles r ON r.oid = a.grantee
    WHERE p.oid = 'create_week'::regproc AND a.grantee <> p.proowner";

/// Makes the statements, with every name quoted by Postgres. Events, jobs and the audit trail can be
/// added to, but not changed. A pull that hands out a job takes back an earlier note that it was skipped.
const GRANTS: &str = "
    SELECT format('GRANT USAGE ON SCHEMA %1$I TO %2$I;
                   GRANT EXECUTE ON FUNCTION create_week, drop_week, prune_logs,
                       erase_events, erase_attempts, delete_events, prune_audit, empty_audit TO %2$I;', current_schema(), $1::text)
        || string_agg(format('GRANT %s ON %I TO %I;',
               CASE WHEN relname IN ('schema_version', '_sqlx_migrations') THEN 'SELECT'
                    WHEN relname = 'delivery_attempts' THEN 'SELECT, INSERT, DELETE'
                    WHEN relkind = 'p' OR relname = 'audit' THEN 'SELECT, INSERT'
                    ELSE 'SELECT, INSERT, UPDATE, DELETE' END, relname, $1::text), '')
    FROM pg_class
    WHERE relnamespace = quote_ident(current_schema())::regnamespace AND relkind IN ('r', 'p')
      AND NOT relispartition AND pg_has_role(relowner, 'USAGE')";

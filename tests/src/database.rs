use std::{
    cell::RefCell,
    collections::HashMap,
    os::unix::{fs::MetadataExt, process::CommandExt},
    process::{Child, Command, Stdio},
    sync::{
        LazyLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
};

use base64::{Engine, prelude::BASE64_STANDARD};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use ring::{digest, hmac, pbkdf2};
use sqlx::{AssertSqlSafe, Connection, PgConnection};

use crate::{
    postgres::{Postgres, programs},
    scratch,
};

pub const PASSWORD: &str = "database-password";

/// A Postgres server.
pub struct Cluster {
    server: Option<Postgres>,
    port: u16,
    settings: Vec<String>,
    dir: tempfile::TempDir,
    has_quick_login: AtomicBool,
}

/// A base backup of a whole server.
pub struct Backup(tempfile::TempDir);

impl Cluster {
    pub fn start(settings: &[&str]) -> Self {
        Self::start_in(scratch(), settings)
    }

    fn start_in(dir: tempfile::TempDir, settings: &[&str]) -> Self {
        let server = Postgres::start(dir.path(), PASSWORD, None, settings).unwrap();
        let settings = settings.iter().map(ToString::to_string).collect();
        Self { port: server.port, server: Some(server), settings, dir, has_quick_login: false.into() }
    }

    /// The folder of its tables and its WAL.
    pub fn files(&self) -> std::path::PathBuf {
        self.dir.path().join("data")
    }

    pub fn pid(&self) -> i32 {
        let file = std::fs::read_to_string(self.dir.path().join("data/postmaster.pid")).unwrap();
        file.lines().next().unwrap().parse().unwrap()
    }

    /// What the server has logged since it started.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.dir.path().join("log")).unwrap()).into_owned()
    }

    /// Stops it without a checkpoint, so that the next start must recover.
    pub fn crash(&mut self) {
        kill(Pid::from_raw(self.pid()), Signal::SIGQUIT).unwrap();
        self.server = None;
    }

    pub fn restart(&mut self) {
        self.server = None;
        let settings: Vec<&str> = self.settings.iter().map(String::as_str).collect();
        self.server = Some(Postgres::start(self.dir.path(), PASSWORD, Some(self.port), &settings).unwrap());
    }

    pub fn backup(&self) -> Backup {
        self.backup_with(&[])
    }

    fn backup_with(&self, options: &[&str]) -> Backup {
        let (dir, owner) = (scratch(), self.dir.path().metadata().unwrap());
        std::os::unix::fs::chown(dir.path(), Some(owner.uid()), Some(owner.gid())).unwrap();
        let mut command = Command::new(programs().unwrap().join("pg_basebackup"));
        command.args([
            "--checkpoint=fast",
            "--no-sync",
            "--no-manifest",
            "-d",
            &self.server.as_ref().unwrap().dsn("postgres"),
        ]);
        command.args(options).arg("-D").arg(dir.path().join("data")).env_clear().current_dir("/");
        let output = command.uid(owner.uid()).gid(owner.gid()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Backup(dir)
    }

    /// Crashes the server and starts the backup in its place, so every commit since the backup is lost.
    pub fn restore(&mut self, Backup(dir): Backup) {
        if self.server.is_some() {
            self.crash();
        }
        self.dir = dir;
        self.restart();
    }

    /// A read-only server on another port that follows this one, asynchronously.
    pub fn standby(&self) -> Self {
        let settings: Vec<&str> = self.settings.iter().map(String::as_str).collect();
        Self::start_in(self.backup_with(&["--write-recovery-conf"]).0, &settings)
    }

    /// A database that exists already, such as a standby's copy.
    pub fn existing(&self, name: &str) -> Database {
        Database {
            dsn: self.server.as_ref().unwrap().dsn(name),
            name: name.to_owned(),
            port: self.port,
            default_key: None,
        }
    }

    pub async fn database(&self) -> Database {
        self.copy_of("template1").await
    }

    async fn copy_of(&self, template: &str) -> Database {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let name = format!("test{}", COUNT.fetch_add(1, SeqCst));
        if cfg!(debug_assertions) && !self.has_quick_login.swap(true, SeqCst) {
            self.existing("postgres")
                .execute(&format!("ALTER ROLE CURRENT_USER PASSWORD '{}'", quick_verifier()))
                .await;
        }
        self.existing("postgres").execute(&format!("CREATE DATABASE {name} TEMPLATE {template}")).await;
        self.existing(&name)
    }
}

/// The password as SCRAM stores it, with one round of hashing. The usual 4,096 would be a large
/// part of all that a debug build does in a test.
fn quick_verifier() -> String {
    let (salt, mut salted) = (b"sixteen byte salt", [0; 32]);
    pbkdf2::derive(
        pbkdf2::PBKDF2_HMAC_SHA256,
        std::num::NonZero::<u32>::MIN,
        salt,
        PASSWORD.as_bytes(),
        &mut salted,
    );
    let key = |name: &[u8]| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &salted), name);
    let (stored, server) = (digest::digest(&digest::SHA256, key(b"Client Key").as_ref()), key(b"Server Key"));
    let [salt, stored, server] =
        [&salt[..], stored.as_ref(), server.as_ref()].map(|bytes| BASE64_STANDARD.encode(bytes));
    format!("SCRAM-SHA-256$1:{salt}${stored}:{server}")
}

/// One server for all the tests that do not stop it. A static is never dropped, so a shell waits for
/// this process to end and then removes the folder.
static SHARED: LazyLock<(Cluster, Child)> = LazyLock::new(|| {
    let cluster =
        Cluster::start(&["fsync=off", "full_page_writes=off", "max_wal_size=4GB", "max_connections=400"]);
    let script = r#"read -r _; while [ -f "$0/data/postmaster.pid" ] && [ $((n += 1)) -lt 30 ]; do sleep 1; done; rm -rf "$0""#;
    let mut janitor = Command::new("sh");
    janitor.args(["-c", script]).arg(cluster.dir.path()).stdout(Stdio::null()).stderr(Stdio::null());
    (cluster, janitor.stdin(Stdio::piped()).spawn().unwrap())
});

thread_local! {
    /// One test's connections, by their DSN. Tests repeat a query while they wait, and a new connection costs
    /// Postgres far more than the query does.
    static KEPT: RefCell<HashMap<String, PgConnection>> = RefCell::default();
}

#[derive(Clone)]
pub struct Database {
    pub dsn: String,
    pub name: String,
    pub port: u16,
    /// A key of the tenant `default`, if the database came with one.
    pub default_key: Option<String>,
}

impl Database {
    pub async fn new() -> Self {
        SHARED.0.database().await
    }

    /// A copy of a migrated database of the shared server, to which nobody may be connected. It gets ids of its own.
    pub async fn copy(&self) -> Self {
        let copy = SHARED.0.copy_of(&self.name).await;
        copy.execute(
            "UPDATE database_id SET id = gen_random_uuid(); UPDATE aws_seed SET seed = gen_random_uuid()",
        )
        .await;
        Self { default_key: self.default_key.clone(), ..copy }
    }

    pub async fn connect(&self) -> PgConnection {
        PgConnection::connect(&self.dsn).await.unwrap()
    }

    pub async fn execute(&self, sql: &str) {
        sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut self.connect().await).await.unwrap();
    }

    /// The first column of the first row, as text.
    pub async fn text(&self, sql: &str) -> String {
        let mut connection = self.kept_connection().await;
        let query = sqlx::query_scalar(AssertSqlSafe(format!("SELECT coalesce(({sql})::text, '')")));
        let text = query.persistent(false).fetch_one(&mut connection).await.unwrap();
        KEPT.with_borrow_mut(|kept| kept.insert(self.dsn.clone(), connection));
        text
    }

    /// The connection of the last query, unless the test has restarted the server or ended its sessions since.
    async fn kept_connection(&self) -> PgConnection {
        if let Some(mut kept) = KEPT.with_borrow_mut(|kept| kept.remove(&self.dsn))
            && kept.ping().await.is_ok()
        {
            return kept;
        }
        self.connect().await
    }

    /// Of `rows`: a table, and perhaps a WHERE clause.
    pub async fn count(&self, rows: &str) -> i64 {
        self.text(&format!("SELECT count(*) FROM {rows}")).await.parse().unwrap()
    }

    /// Stops the clock that chooses partitions, at this moment.
    pub async fn set_clock(&self, moment: &str) {
        self.execute(&format!(
            "CREATE TABLE IF NOT EXISTS clock (now timestamptz); GRANT SELECT ON clock TO PUBLIC;
             DELETE FROM clock; INSERT INTO clock VALUES ('{moment}');
             CREATE OR REPLACE FUNCTION hub_now() RETURNS timestamptz LANGUAGE sql STABLE RETURN (SELECT now FROM clock)"
        ))
        .await;
    }

    /// Waits until some session here is waiting for a lock.
    pub async fn is_held_up(&self) {
        let waiting = "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
        crate::until("a query waits for a lock", async || self.count(waiting).await > 0).await;
    }

    /// Holds what `sql` locks until the connection is dropped.
    pub async fn lock(&self, sql: &str) -> PgConnection {
        let mut connection = self.connect().await;
        sqlx::raw_sql(AssertSqlSafe(format!("BEGIN; {sql}"))).execute(&mut connection).await.unwrap();
        connection
    }
}

/// The condition that a row of `event_inbox` has the id which this SQL gives. The row is sealed, but its key begins
/// with a hash of its tenant and its id.
pub fn has_id(id: &str) -> String {
    let part = |text: &str| format!("int8send(octet_length({text})) || convert_to({text}, 'UTF8')");
    format!("substr(uuid_send(key), 1, 6) = substr(sha256({} || {}), 1, 6)", part("tenant"), part(id))
}

//! The folder in which one release is recorded.

use std::{fs, path::PathBuf};

use hub_tests::*;

pub struct Fixture {
    pub dir: PathBuf,
}

impl Fixture {
    pub fn of(revision: &str) -> Self {
        Self { dir: repository().join("tests/release").join(revision) }
    }

    pub fn all() -> Vec<Self> {
        let entries = fs::read_dir(repository().join("tests/release")).unwrap();
        let dirs = entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir());
        let all: Vec<Self> = dirs.map(|dir| Self { dir }).collect();
        assert!(!all.is_empty(), "no release is recorded");
        all
    }

    pub fn text(&self, file: &str) -> String {
        fs::read_to_string(self.dir.join(file)).unwrap()
    }

    pub fn json(&self, file: &str) -> Value {
        serde_json::from_str(&self.text(file)).unwrap()
    }

    pub fn write(&self, file: &str, text: &str) {
        fs::write(self.dir.join(file), text).unwrap();
    }

    pub fn write_json(&self, file: &str, value: &Value) {
        self.write(file, &format!("{value:#}\n"));
    }

    pub async fn dump(&self, database: &Database) {
        let mut dump = postgres_tool("pg_dump");
        dump.args(["--format=custom", "--compress=9", "--dbname", &database.dsn, "--file"]);
        dump.arg(self.dir.join("database.dump"));
        run(dump).await.unwrap();
    }

    /// A copy of the release's database. The clock that chooses partitions and ages data is still stopped
    /// where the recording left it. What follows the real clock is put in the same state on any date:
    /// retries are due, and sign-ins have not run out.
    pub async fn restore(&self) -> Database {
        let (database, mut restore) = (Database::new().await, postgres_tool("pg_restore"));
        restore.args(["--no-owner", "--single-transaction", "--dbname", &database.dsn]);
        restore.arg(self.dir.join("database.dump"));
        run(restore).await.unwrap();
        let timeless = "
            UPDATE delivery_retries SET due = '2020-01-01Z' WHERE due IS NOT NULL;
            UPDATE lanes SET wake_at = '2020-01-01Z' WHERE wake_at IS NOT NULL;
            UPDATE sign_ins SET expires_at = now() + interval '1 hour'";
        database.execute(timeless).await;
        database
    }

    #[track_caller]
    pub fn assert_none(&self, what: &str, faults: &[String]) {
        assert!(faults.is_empty(), "{}: {what}:\n  {}", self.dir.display(), faults.join("\n  "));
    }
}

/// A list's items. What is absent has none.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// An object's members. What is absent has none.
pub fn members(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

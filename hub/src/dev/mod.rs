//! What `dev` runs beside the hub.

pub mod demo;
pub mod ledger;
pub mod postgres;

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};

/// The folder of one `dev`, locked for as long as that runs.
pub struct DataDir {
    pub path: PathBuf,
    _lock: File,
}

impl DataDir {
    pub fn open(given: Option<PathBuf>) -> Result<Self> {
        let path = match given {
            Some(path) => std::path::absolute(path)?,
            // Postgres will run as another user, who cannot enter root's home.
            None if nix::unistd::geteuid().is_root() => "/var/lib/streaming-hub".into(),
            None => std::env::home_dir()
                .context("HOME is not set: give --data-dir")?
                .join(".local/share/streaming-hub"),
        };
        let lock = fs::create_dir_all(&path).and_then(|()| File::create(path.join("lock")));
        let lock =
            lock.with_context(|| format!("cannot write to {}: give another --data-dir", path.display()))?;
        ensure!(
            lock.try_lock().is_ok(),
            "another `dev` is using {}: stop it, or give another --data-dir",
            path.display()
        );
        Ok(Self { path, _lock: lock })
    }

    /// The secret in the file `name`, which `make` fills the first time.
    pub fn remember(&self, name: &str, make: impl FnOnce() -> String) -> Result<String> {
        let path = self.path.join(name);
        if !path.exists() {
            self.write(name, &make())?;
        }
        let secret = fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(secret.trim().to_owned())
    }

    pub fn write(&self, name: &str, secret: &str) -> Result<()> {
        let path = self.path.join(name);
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
        Ok(writeln!(file, "{secret}")?)
    }
}

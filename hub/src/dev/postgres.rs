//! A private PostgreSQL server that cannot outlive the process that started it.
//!
//! The end-to-end tests compile this file too, so it uses nothing else of the hub.

use std::{
    fs::{self, File},
    net::TcpListener,
    os::unix::{fs::chown, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::{User, geteuid};

const START_TIMEOUT: Duration = Duration::from_secs(120);

/// Runs the server and stops it when standard input closes, as it does however the parent ends.
const SUPERVISOR: &str = r#"exec 3<&0; "$@" & server=$!; (read -r _ <&3; kill -INT $server) & wait $server"#;

pub struct Postgres {
    supervisor: Child,
    password: String,
    pub port: u16,
}

impl Postgres {
    /// Creates the cluster in `dir` the first time. `settings` are `name=value`.
    pub fn start(dir: &Path, password: &str, port: Option<u16>, settings: &[&str]) -> Result<Self> {
        let (programs, data, log_path) = (programs()?, dir.join("data"), dir.join("log"));
        // Postgres refuses to run as root.
        let user = match geteuid().is_root() {
            true => Some(
                User::from_name("postgres")?.or(User::from_name("nobody")?).context("no `nobody` user")?,
            ),
            false => None,
        };
        let command = |program: &Path| {
            let mut command = Command::new(program);
            // In a group of its own, Ctrl-C reaches the hub first, and the hub finishes before Postgres goes.
            command.current_dir("/").env_clear().env("LC_ALL", "C").process_group(0);
            if let Some(user) = &user {
                command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
            }
            command
        };
        fs::create_dir_all(dir)?;
        if let Some(user) = &user {
            chown(dir, Some(user.uid.as_raw()), Some(user.gid.as_raw()))?;
            ensure!(
                command(Path::new("/bin/sh")).args(["-c", r#"test -w "$0""#]).arg(dir).status()?.success(),
                "Postgres cannot run as root, and the user `{}` cannot reach {}: choose a folder that it can",
                user.name,
                dir.display()
            );
        }

        if !data.exists() {
            // Made aside and then renamed, so that an interrupted start leaves no half-made cluster.
            let draft = dir.join("new");
            let _ = fs::remove_dir_all(&draft);
            let script = r#"echo "$PASSWORD" > "$1.pw" && "$0" -D "$1" -U hub -E UTF8 -A scram-sha-256 --pwfile "$1.pw" -N"#;
            let mut initdb = command(Path::new("/bin/sh"));
            initdb.args(["-c", &format!("umask 077; {script}")]).arg(programs.join("initdb")).arg(&draft);
            let output = initdb.env("PASSWORD", password).output()?;
            let _ = fs::remove_file(dir.join("new.pw"));
            ensure!(output.status.success(), "initdb failed: {}", String::from_utf8_lossy(&output.stderr));
            fs::rename(draft, &data)?;
        }

        let port = match port {
            Some(port) => port,
            None => TcpListener::bind("127.0.0.1:0")?.local_addr()?.port(),
        };
        let mut server = command(Path::new("/bin/sh"));
        server.args(["-c", SUPERVISOR, "sh"]).arg(programs.join("postgres")).arg("-D").arg(&data);
        server.args(["-h", "127.0.0.1", "-k", "", "-p", &port.to_string()]);
        server.args(settings.iter().flat_map(|setting| ["-c", setting]));
        let supervisor =
            server.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(File::create(&log_path)?).spawn()?;
        let mut postgres = Self { supervisor, password: password.to_owned(), port };

        let started = Instant::now();
        loop {
            let log = String::from_utf8_lossy(&fs::read(&log_path)?).into_owned();
            if log.contains("ready to accept") {
                return Ok(postgres);
            }
            if postgres.supervisor.try_wait()?.is_some() || started.elapsed() > START_TIMEOUT {
                bail!("Postgres did not start:\n{log}");
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    pub fn dsn(&self, database: &str) -> String {
        format!("postgres://hub:{}@127.0.0.1:{}/{database}", self.password, self.port)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Waiting closes its standard input first.
        let _ = self.supervisor.wait();
    }
}

/// The folder of the server's programs: on the `PATH`, or where Debian, Red Hat or Homebrew put them.
pub fn programs() -> Result<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let packaged = (15..30).rev().flat_map(|version| {
        ["/usr/lib/postgresql/@/bin", "/usr/pgsql-@/bin", "/opt/homebrew/opt/postgresql@@/bin"]
            .map(|dir| PathBuf::from(dir.replace("@/", &format!("{version}/"))))
    });
    let mut candidates = packaged.chain(std::env::split_paths(&path));
    candidates.find(|dir| dir.join("initdb").is_file() && dir.join("postgres").is_file()).context(
        "PostgreSQL 15 or later is not installed: install its server package, or put `initdb` on the PATH",
    )
}

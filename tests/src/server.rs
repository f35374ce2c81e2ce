//! Servers that the set-up scripts install, run so that they cannot outlive the tests.

use std::{
    fs::{self, File},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{
        LazyLock,
        atomic::{AtomicU16, Ordering},
    },
};

use crate::patiently;

/// Kills its whole process group when the server ends or standard input closes, as it does however
/// the tests end.
const SUPERVISOR: &str = r#"exec 3<&0; (read -r _ <&3; kill -KILL 0) & "$@" </dev/null; kill -KILL 0"#;

pub fn installed(path: &str) -> PathBuf {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let cache = variable("XDG_CACHE_HOME").unwrap_or_else(|| variable("HOME").unwrap().join(".cache"));
    let path = cache.join("streaming-hub").join(path);
    assert!(path.exists(), "{} is missing: run `make setup`", path.display());
    path
}

/// One that is on the path, or where Debian puts servers.
pub fn system_program(name: &str) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain([Path::new("/usr/sbin").to_owned()]);
    let found = folders.map(|folder| folder.join(name)).find(|program| program.is_file());
    found.unwrap_or_else(|| panic!("{name} is missing: run `make setup`"))
}

/// For a server that cannot be asked to pick its own. It is below the ports that the kernel hands out, so
/// no other socket takes it while the server starts.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| fastrand::u16(10_000..30_000).into());
    let mut ports = std::iter::repeat_with(|| NEXT.fetch_add(1, Ordering::Relaxed));
    ports.find(|port| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

/// It is killed when dropped.
pub struct Server {
    supervisor: Child,
    log: PathBuf,
}

impl Server {
    /// Runs `program` in `dir`, which is also its home. `prepare` adds its arguments and variables.
    pub fn start(program: &Path, dir: &Path, prepare: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        let log = dir.join(program.file_name().unwrap()).with_extension("log");
        let output = File::create(&log).unwrap();
        let mut command = Command::new("/bin/sh");
        command.args(["-c", SUPERVISOR, "sh"]).arg(program).process_group(0);
        command.current_dir(dir).env_clear().env("HOME", dir).env("LC_ALL", "C.UTF-8");
        command.stdin(Stdio::piped()).stdout(output.try_clone().unwrap()).stderr(output);
        Self { supervisor: prepare(&mut command).spawn().unwrap(), log }
    }

    /// Waits for a whole line that has this text, and returns what follows it.
    pub async fn printed(&mut self, text: &str) -> String {
        patiently(&format!("`{text}` is in {}", self.log.display()), async || {
            let log = String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into_owned();
            assert!(self.supervisor.try_wait().unwrap().is_none(), "the server exited:\n{log}");
            Some(log.split_once(text)?.1.split_once('\n')?.0.trim().to_owned())
        })
        .await
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Waiting closes its standard input first.
        let _ = self.supervisor.wait();
    }
}

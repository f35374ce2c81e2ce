use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, Read},
    ops::Deref,
    path::PathBuf,
    process::{Child, Command, ExitStatus, Stdio},
    sync::Arc,
};

use nix::{
    sys::signal::{Signal, kill},
    sys::wait::{WaitPidFlag, waitpid},
    unistd::Pid,
};
use parking_lot::Mutex;
use serde_json::Value;

use crate::{Client, Database, Kafka, eventually};

pub const KEK: &str = "6b656b2d666f722d74657374732d6f6e6c792d33322d62797465732d6c6f6e67";

/// The hub's binary, from the same profile as the running test or benchmark.
pub fn binary() -> PathBuf {
    let own = std::env::current_exe().unwrap();
    let found = own.ancestors().map(|dir| dir.join("streaming-hub")).find(|path| path.is_file());
    found.expect("the hub is not built: run `cargo build`")
}

/// Runs a command to its end. Returns its standard output, or on failure that and its standard error.
pub async fn run(command: Command) -> Result<String, String> {
    let output = tokio::process::Command::from(command)
        .kill_on_drop(true)
        .stdin(Stdio::null())
        .output()
        .await
        .unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    if output.status.success() { Ok(out) } else { Err(out + &err) }
}

/// A debug build that shares its cores with other tests can need longer than the default.
pub const SLOW_COMPILER: (&str, &str) = ("STREAMING_HUB_PLUGIN_COMPILE_TIMEOUT", "60s");

/// A database and an environment, from which any number of replicas can start.
#[derive(Clone)]
pub struct Setup {
    pub database: Database,
    pub env: BTreeMap<String, String>,
}

impl Setup {
    pub async fn new() -> Self {
        Self::on(Database::new().await).migrated().await
    }

    /// A production hub whose sinks may use loopback.
    pub fn on(database: Database) -> Self {
        let dsn = database.dsn.clone();
        Self { database, env: BTreeMap::new() }
            .with("POSTGRES_DSN", dsn)
            .with("KEK_REF", "HUB_KEK")
            .with_plain("HUB_KEK", KEK)
            .with("HTTP_LISTEN_ADDR", "127.0.0.1:0")
            .with("KAFKA_ENABLED", "false")
            .with("SINK_ALLOW_CIDRS", "127.0.0.0/8,::1")
            .with("PRE_STOP_DRAIN_TIMEOUT", "0")
            .with_plain(SLOW_COMPILER.0, SLOW_COMPILER.1)
    }

    pub async fn migrated(self) -> Self {
        self.run(&["migrate"]).await.unwrap();
        self
    }

    /// Sets `STREAMING_HUB_<name>`.
    pub fn with(self, name: &str, value: impl ToString) -> Self {
        self.with_plain(&format!("STREAMING_HUB_{name}"), value)
    }

    pub fn with_plain(mut self, name: &str, value: impl ToString) -> Self {
        self.env.insert(name.to_owned(), value.to_string());
        self
    }

    pub fn multi_tenant(self) -> Self {
        self.with_plain("MULTI_TENANT_ENABLED", true)
    }

    pub fn with_kafka(self, kafka: &Kafka) -> Self {
        self.with("ENV", "local")
            .with("KAFKA_ENABLED", true)
            .with("KAFKA_BROKERS", &kafka.brokers)
            .with("ALLOW_INSECURE_KAFKA", true)
            .with("KAFKA_DISCOVERY_INTERVAL", "200ms")
            .with("KAFKA_OPTIONS", "session.timeout.ms=6000; heartbeat.interval.ms=500; fetch.wait.max.ms=20")
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(binary());
        command.args(arguments).env_clear().envs(&self.env);
        command
    }

    pub async fn run(&self, arguments: &[&str]) -> Result<String, String> {
        run(self.command(arguments)).await
    }

    pub async fn key(&self, arguments: &[&str]) -> String {
        self.run(&[&["keys", "create"], arguments].concat()).await.unwrap().trim_end().to_owned()
    }

    /// Starts a replica. Its client has a key with every scope.
    pub async fn start(&self) -> Hub {
        let key = self.key(&["--scope", "tenant,producer,admin"]).await;
        let mut process = Process::start(self.command(&["serve"]));
        let address = eventually("the hub listens", async || {
            assert!(process.child.try_wait().unwrap().is_none(), "the hub exited");
            process
                .logged("listening")
                .pop()
                .map(|line| line["address"].as_str().unwrap().replace("0.0.0.0", "127.0.0.1"))
        });
        Hub { client: Client::new(&format!("http://{}", address.await), &key), process, setup: self.clone() }
    }
}

/// A child process and all that it has printed. It is killed when dropped.
pub struct Process {
    child: Child,
    lines: Arc<Mutex<Vec<String>>>,
}

impl Process {
    pub fn start(mut command: Command) -> Self {
        let mut child =
            command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let lines = Arc::<Mutex<Vec<String>>>::default();
        let pipes: [Box<dyn Read + Send>; 2] =
            [Box::new(child.stdout.take().unwrap()), Box::new(child.stderr.take().unwrap())];
        for pipe in pipes {
            let lines = lines.clone();
            std::thread::spawn(move || {
                BufReader::new(pipe).lines().map_while(Result::ok).for_each(|line| lines.lock().push(line))
            });
        }
        Self { child, lines }
    }

    pub fn pid(&self) -> i32 {
        self.child.id() as i32
    }

    pub fn signal(&self, signal: Signal) {
        let pid = Pid::from_raw(self.pid());
        kill(pid, signal).unwrap();
        if signal == Signal::SIGSTOP {
            // Its threads go on until each has met the signal.
            waitpid(pid, Some(WaitPidFlag::WUNTRACED)).unwrap();
        }
    }

    pub async fn exit(&mut self) -> ExitStatus {
        eventually("the process exits", async || self.child.try_wait().unwrap()).await
    }

    pub fn output(&self) -> String {
        self.lines.lock().join("\n")
    }

    /// The JSON log lines whose message has this text.
    pub fn logged(&self, text: &str) -> Vec<Value> {
        let lines = self.lines.lock();
        let lines = lines
            .iter()
            .filter(|line| line.contains(text))
            .filter_map(|line| serde_json::from_str::<Value>(line).ok());
        lines.filter(|line| line["message"].as_str().is_some_and(|message| message.contains(text))).collect()
    }

    /// Waits for a line that has this text, and returns what follows it.
    pub async fn printed(&self, text: &str) -> String {
        let find =
            || self.lines.lock().iter().find_map(|line| Some(line.split_once(text)?.1.trim().to_owned()));
        eventually(&format!("`{text}` is printed"), async || find()).await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let lines = self.lines.lock();
            eprintln!(
                "--- process {} printed:\n{}",
                self.pid(),
                lines[lines.len().saturating_sub(40)..].join("\n")
            );
        }
    }
}

pub struct Hub {
    pub client: Client,
    pub process: Process,
    pub setup: Setup,
}

impl Hub {
    /// On a database of its own, with HTTP ingest only.
    pub async fn start() -> Self {
        Setup::new().await.start().await
    }

    /// A tenant and producer of its own.
    pub async fn tenant(&self, name: &str) -> Client {
        self.client.with_key(&self.setup.key(&["--scope", "tenant,producer", "--tenant", name]).await)
    }

    /// A producer that may speak for this source.
    pub async fn producer(&self, source: &str) -> Client {
        self.client.with_key(&self.setup.key(&["--scope", "producer", "--source", source]).await)
    }

    pub async fn stop(&mut self) {
        self.process.signal(Signal::SIGTERM);
        assert!(self.process.exit().await.success());
    }

    /// Waits until `/readyz` gives this check this status, and returns the answer.
    pub async fn check_is(&self, check: &str, status: &str) -> crate::Reply {
        eventually(&format!("the {check} check is {status}"), async || {
            Some(self.get("/readyz").await).filter(|reply| reply.body["checks"][check]["status"] == status)
        })
        .await
    }
}

impl Deref for Hub {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

use std::{
    collections::BTreeMap,
    ops::Deref,
    path::{Path, PathBuf},
    process::Command,
};

use nix::sys::signal::Signal;
use tokio::sync::OnceCell;

use crate::{
    Client, Database, KafkaClient, Process, Subscription, eventually, patiently, plugins, repository, run,
    until,
};

pub const KEK: &str = "6b656b2d666f722d74657374732d6f6e6c792d33322d62797465732d6c6f6e67";

/// The hub's binary, from the same profile as the running test or benchmark.
pub fn binary() -> PathBuf {
    let own = std::env::current_exe().unwrap();
    let found = own.ancestors().map(|dir| dir.join("streaming-hub")).find(|path| path.is_file());
    found.expect("the hub is not built: run `cargo build`")
}

/// A debug build that shares its cores with other tests can need longer than the default.
pub const SLOW_COMPILER: (&str, &str) = ("STREAMING_HUB_PLUGIN_COMPILE_TIMEOUT", "60s");

/// Compiled plugins, which the tests share so that each is compiled once.
pub fn code_dir() -> PathBuf {
    repository().join("target/test-code")
}

/// A database and an environment, from which any number of replicas can start.
#[derive(Clone)]
pub struct Setup {
    pub database: Database,
    pub env: BTreeMap<String, String>,
}

const USUAL_SCOPES: [&str; 2] = ["--scope", "tenant,producer,admin"];

impl Setup {
    /// On a copy of a database that is migrated and given a key once for all tests.
    pub async fn new() -> Self {
        static TEMPLATE: OnceCell<Database> = OnceCell::const_new();
        let make_template = async || {
            let setup = Self::on(Database::new().await).migrated().await;
            let default_key = Some(setup.key(&USUAL_SCOPES).await);
            Database { default_key, ..setup.database }
        };
        let template = TEMPLATE.get_or_init(make_template).await;
        let setup = Self::on(template.copy().await).with("PLUGIN_CODE_DIR", code_dir().display());
        // On a busy machine, a good call can wait a second for a core.
        setup.with("PLUGIN_TIMEOUT", "30s")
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

    pub fn with_javascript(self) -> Self {
        self.with("PLUGIN_DIR", plugins::engine_dir().display())
    }

    pub fn with_kafka(self, kafka: &KafkaClient) -> Self {
        self.with("ENV", "local")
            .with("KAFKA_ENABLED", true)
            .with("KAFKA_BROKERS", &kafka.brokers)
            .with("ALLOW_INSECURE_KAFKA", true)
            .with("KAFKA_DISCOVERY_INTERVAL", "200ms")
            .with("KAFKA_OPTIONS", "session.timeout.ms=6000; heartbeat.interval.ms=500; fetch.wait.max.ms=20")
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        self.command_of(&binary(), arguments)
    }

    /// For another build of the hub, such as an earlier release.
    pub fn command_of(&self, program: &Path, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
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
        let key = match &self.database.default_key {
            Some(key) if !self.env.contains_key("STREAMING_HUB_TENANT_ID") => key.clone(),
            _ => self.key(&USUAL_SCOPES).await,
        };
        self.start_program(&binary(), &key).await
    }

    /// Starts a replica of this build. Its client has this key.
    pub async fn start_program(&self, program: &Path, key: &str) -> Hub {
        let process = Process::start(self.command_of(program, &["serve"])).watched();
        // It compiles the operator's plugins first.
        let address = patiently("the hub listens", async || {
            process
                .logged("listening")
                .pop()
                .map(|line| line["address"].as_str().unwrap().replace("0.0.0.0", "127.0.0.1"))
        });
        let client = Client::new(&format!("http://{}", address.await), key);
        Hub { client, process, setup: self.clone(), program: program.to_owned() }
    }
}

pub struct Hub {
    pub client: Client,
    pub process: Process,
    pub setup: Setup,
    program: PathBuf,
}

impl Hub {
    /// On a database of its own, with HTTP ingest only.
    pub async fn start() -> Self {
        Setup::new().await.start().await
    }

    /// A client with a new key. The hub's own build makes that, since another may not know its schema.
    pub async fn with_new_key(&self, arguments: &[&str]) -> Client {
        let command = self.setup.command_of(&self.program, &[&["keys", "create"], arguments].concat());
        self.client.with_key(run(command).await.unwrap().trim_end())
    }

    /// A tenant and producer of its own.
    pub async fn tenant(&self, name: &str) -> Client {
        self.with_new_key(&["--scope", "tenant,producer", "--tenant", name]).await
    }

    /// A producer that may speak for this source.
    pub async fn producer(&self, source: &str) -> Client {
        self.with_new_key(&["--scope", "producer", "--source", source]).await
    }

    pub async fn stop(&mut self) {
        self.process.signal(Signal::SIGTERM);
        assert!(self.process.exit().await.success());
    }

    /// Waits until the subscription's lane has seen every job and change so far, and has no owner. An owner
    /// lets go only when nothing is in flight and nothing may be sent, so no request can still be on its way.
    pub async fn lane_rests(&self, subscription: &Subscription) {
        let id = subscription.path.rsplit('/').next().unwrap();
        let resting = format!(
            "subscriptions JOIN lanes USING (lane) JOIN lane_tails USING (lane)
             WHERE id = '{id}' AND owner IS NULL AND NOT ready"
        );
        until("the lane rests", async || self.setup.database.count(&resting).await == 1).await;
    }

    /// How often a running lane has loaded a changed subscription. It needs `LOG_LEVEL=debug`.
    pub fn reloads(&self) -> usize {
        self.process.logged("a lane has loaded its changed subscription").len()
    }

    /// From the first drift check that the broker answers in time.
    pub async fn retention_breaches(&self) -> crate::Value {
        eventually("the broker answers the drift check", async || {
            let breaches = self.get("/admin/drift").await.expect(200)["retention_breaches"].take();
            breaches.as_array()?.iter().all(|breach| breach["status"] != "unknown").then_some(breaches)
        })
        .await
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

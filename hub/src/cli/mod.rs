//! The command line. `serve` is the hub itself; the others are tools for operators and authors.

mod apply;
mod database;
mod dev;
mod filter;
mod input;
mod keys;
mod listen;
mod plugin;
mod remote;
mod serve;
mod wiring;
mod workers;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::plugin::compile;

/// Takes CloudEvents from Kafka and HTTP, stores them in PostgreSQL and delivers them to subscriptions.
///
/// Settings come from the environment. To try it with nothing set up, run `streaming-hub dev --demo`.
#[derive(Parser)]
#[command(name = "streaming-hub", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Run the hub (the default). It never migrates
    Serve,
    /// Apply the migrations and create the first partitions. Safe to repeat
    Migrate {
        /// Let this role, which need own nothing, serve and maintain partitions
        #[arg(long, value_name = "ROLE")]
        grant: Option<String>,
    },
    /// Run on loopback with a private Postgres and an in-process Kafka broker
    Dev {
        /// Add a producer, a subscription and a receiver that verifies and prints what it gets
        #[arg(long)]
        demo: bool,
        /// Where the data lives [default: ~/.local/share/streaming-hub, or for root /var/lib/streaming-hub]
        #[arg(long, value_name = "DIR")]
        data_dir: Option<PathBuf>,
    },
    /// Create, list and revoke API keys
    #[command(subcommand)]
    Keys(keys::Command),
    /// Manage the key-encryption key
    #[command(subcommand)]
    Kek(KekCommand),
    /// Write, build and try plugins
    #[command(subcommand)]
    Plugin(plugin::Command),
    /// Evaluate a CloudEvents SQL expression on an event
    Filter {
        /// Such as "subject LIKE 'br-%' AND amount > 100"
        #[arg(allow_hyphen_values = true)]
        expression: String,
        /// A CloudEvent in JSON, or - for standard input
        #[arg(long, value_name = "FILE")]
        event: PathBuf,
    },
    /// Follow a hub's events, and forward them to a local server
    ///
    /// The key is in STREAMING_HUB_API_KEY. Events go to standard output, as JSON lines unless that is a terminal.
    Listen(listen::Options),
    /// Print a tenant's subscriptions as YAML that `apply` takes, without secrets
    ///
    /// The key is in STREAMING_HUB_API_KEY.
    Export {
        /// Such as https://hub.example.com
        #[arg(long, value_name = "URL", value_parser = remote::address)]
        hub: url::Url,
    },
    /// Make a tenant's plugins and subscriptions match a file
    ///
    /// The key is in STREAMING_HUB_API_KEY. The whole file is checked before the first change.
    Apply(apply::Options),
    #[command(hide = true, name = compile::COMMAND)]
    CompilePlugin { memory_bytes: u64, seconds: u64 },
}

#[derive(Subcommand)]
enum KekCommand {
    /// Rewrap the data keys under the current KEK
    Rotate,
}

impl Cli {
    pub fn run(self) -> Result<()> {
        match self.command.unwrap_or(Command::Serve) {
            Command::Serve => block_on(serve::run()),
            Command::Migrate { grant } => block_on(database::migrate(grant.as_deref().map(str::trim))),
            Command::Dev { demo, data_dir } => block_on(dev::run(demo, data_dir)),
            Command::Plugin(command) => block_on(plugin::run(command)),
            Command::Filter { expression, event } => filter::run(&expression, &event),
            Command::CompilePlugin { memory_bytes, seconds } => compile::child(memory_bytes, seconds),
            Command::Listen(options) => block_on(listen::run(options)),
            Command::Export { hub } => block_on(apply::export(&hub)),
            Command::Apply(options) => block_on(apply::run(options)),
            Command::Keys(command) => block_on(keys::run(command)),
            Command::Kek(KekCommand::Rotate) => block_on(database::rotate_kek()),
        }
    }
}

fn block_on(command: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(command);
    // Dropping it would wait for blocking calls, such as a name lookup that hangs.
    runtime.shutdown_background();
    result
}

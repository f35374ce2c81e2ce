//! `plugin`: everything an author needs, with no server.

mod build;
mod new;
mod run;

use std::path::PathBuf;

use anyhow::Result;
use clap::Subcommand;

use crate::subscription::Hook;

#[derive(Subcommand)]
pub enum Command {
    /// Scaffold a plugin in Rust, with a copy of the SDK
    New {
        dir: PathBuf,
        /// match, transform or validate
        #[arg(long)]
        hook: Hook,
    },
    /// Build a plugin, and print the path of its .wasm
    Build {
        #[arg(default_value = ".")]
        dir: PathBuf,
    },
    /// Run a plugin once in the hub's own sandbox, and print what it did as JSON
    Run(run::RunArgs),
    /// Call a plugin many times, each in a fresh instance, and print what a call costs
    Bench {
        #[command(flatten)]
        args: run::RunArgs,
        #[arg(long, default_value_t = 20_000, value_parser = clap::value_parser!(u32).range(1..))]
        calls: u32,
    },
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::New { dir, hook } => new::scaffold(&dir, hook),
        Command::Build { dir } => build::build(&dir).map(|path| println!("{}", path.display())),
        Command::Run(args) => args.run().await,
        Command::Bench { args, calls } => args.bench(calls).await,
    }
}

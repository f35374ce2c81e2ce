//! `plugin`: everything an author needs, with no server.

mod build;
mod defaults;
mod new;
mod run;

use std::path::PathBuf;

use anyhow::Result;
use clap::Subcommand;
pub use defaults::set_plugin_defaults;

use crate::subscription::Hook;

#[derive(Subcommand)]
pub enum Command {
    /// Scaffold a plugin with a test, in Rust or in JavaScript
    New {
        dir: PathBuf,
        /// match, transform, request, response or validate
        #[arg(long)]
        hook: Hook,
        #[arg(long, default_value = "rust", ignore_case = true)]
        language: new::Language,
    },
    /// Build a plugin in Rust, and print the path of its .wasm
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
        Command::New { dir, hook, language } => new::scaffold(&dir, hook, language),
        Command::Build { dir } => build::build(&dir).map(|path| println!("{}", path.display())),
        Command::Run(args) => args.run().await,
        Command::Bench { args, calls } => args.bench(calls).await,
    }
}

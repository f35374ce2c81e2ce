//! Streaming Hub. `docs/architecture.md` explains the parts; `cli/serve.rs` lists what runs.

mod access;
mod api;
mod aws;
mod catalog;
mod cli;
mod config;
mod console;
mod dev;
mod dispatch;
mod duration;
mod event;
mod ingest;
mod manifest;
mod moment;
mod ops;
mod parts;
mod platform;
mod plugin;
mod readers;
mod share;
mod sink;
mod store;
mod subscription;
#[cfg(test)]
mod testing;
mod vault;
mod wake;

use std::process::ExitCode;

use clap::Parser;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const REVISION: &str = env!("BUILD_REVISION");

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but is what every client here can share"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    match cli::Cli::parse().run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

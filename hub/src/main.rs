//! Streaming Hub. `docs/architecture.md` explains the parts; `cli/workers.rs` lists what runs.

mod api;
mod catalog;
mod cli;
mod config;
mod console;
mod dev;
mod dispatch;
mod event;
mod ingest;
mod kafka;
mod manifest;
mod memory;
mod net;
mod ops;
mod parts;
mod periodic;
mod platform;
mod plugin;
mod service;
mod sink;
mod store;
mod subscription;
mod telemetry;
mod tenant;
mod time;
mod wakeups;

use std::process::ExitCode;

use clap::Parser;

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

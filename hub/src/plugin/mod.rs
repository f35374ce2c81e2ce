//! WebAssembly plugins. This is the only code that names wasmtime.
//!
//! Every hook takes the same path:
//! 1. On upload, [`Host::examine`] compiles the file and starts it once.
//! 2. When the plugin is put to use, [`Host::check_config`] lets it refuse its config.
//! 3. For each use, [`Host::module`] finds the compiled code, and [`Sandbox::call`] runs it in a new instance.
//!
//! A script takes that path too, as bytecode that an instance of the JavaScript engine loads: see `script.rs`.
//!
//! What differs between the hooks is in `hooks.rs`. To add one, declare it in the WIT and in
//! `subscription::Hook`. The compiler then names each `match` that needs an arm.

mod about;
mod chain;
mod code_cache;
pub mod compile;
mod converters;
mod engine;
mod exchange;
mod hooks;
mod host;
mod javascript;
mod limits;
mod preinitialize;
mod registry;
mod run;
mod sandbox;
mod script;
mod snapshots;
mod threads;
mod webhook;
mod wit;
mod withholding;

pub use about::About;
pub use chain::{Chain, Decision, Drafts, Occasion, Processed, Provenance, Visible};
pub use compile::LoadError;
pub use exchange::{Exchange, ExchangeTrace};
pub use hooks::Guest;
pub use host::{Host, Location};
pub use javascript::is_engine;
pub use preinitialize::preinitialize;
pub use registry::PinError;
pub use sandbox::{Call, Module, Sandbox};
pub use script::ENGINE_FILE;
pub use threads::Payer;
pub use webhook::{Outgoing, ReceiverAnswer, Ruling};

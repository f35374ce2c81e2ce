//! Write Streaming Hub plugins as plain Rust functions.
//!
//! ```
//! use serde::Deserialize;
//! use streaming_hub_sdk::{Decimal, Event, Result};
//!
//! #[derive(Deserialize)]
//! struct Config { minimum: Decimal }
//!
//! #[derive(Deserialize)]
//! struct Transfer { amount: Decimal }
//!
//! fn large(event: &Event, config: &Config) -> Result<bool> {
//!     Ok(event.json::<Transfer>()?.amount >= config.minimum)
//! }
//!
//! streaming_hub_sdk::export_match!(large);
//!
//! // A test calls the function: it needs no hub and no WebAssembly.
//! # fn main() -> Result<()> {
//! let event = Event::builder("transaction.posted").json(r#"{"amount": "1000.01"}"#).build();
//! assert!(large(&event, &Config { minimum: "1000".parse()? })?);
//! # Ok(()) }
//! ```
//!
//! # Hooks
//!
//! | macro | function |
//! |---|---|
//! | [`export_match!`] | `fn(&Event, &Config) -> Result<bool>` |
//! | [`export_transform!`] | `fn(Event, &Config) -> Result<Event>` |
//! | [`export_request!`] | `fn(&Event, &Config, &Delivery) -> Result<Request>` |
//! | [`export_response!`] | `fn(&Response, &Event, &Config) -> Result<Option<Verdict>>` |
//! | [`export_validate!`] | `fn(&Manifest, Option<&Manifest>, &Config) -> Result<Vec<Finding>>` |
//!
//! [`export_about!`] describes the plugin to those who might use it.
//!
//! A crate may use each macro once. Build it as a `cdylib` for `wasm32-unknown-unknown`.
//!
//! `Config` is any type that serde can deserialise, or [`NoConfig`]. The hub refuses a config
//! that does not deserialise, so `#[serde(deny_unknown_fields)]` and `#[serde(try_from = "…")]`
//! catch mistakes when a subscription is saved. An absent config arrives as `{}`.
//!
//! Every call runs in a fresh instance, with no clock, network or files. An error or a panic sends
//! nothing, and its message appears in the delivery's attempts.
//!
//! The default `allocator` feature installs a global allocator that suits such short lives. Turn it
//! off to bring your own.

#[cfg(any(test, all(target_arch = "wasm32", feature = "allocator")))]
mod arena;
mod config;
mod decimal;
mod event;
mod export;
mod finding;
mod json;
mod log;
mod manifest;
#[cfg(target_arch = "wasm32")]
mod wasm;
mod webhook;

pub use anyhow::{Context, Error, Result, anyhow, bail, ensure};
pub use serde_json;

pub use config::{NoConfig, parse_config};
pub use decimal::{Decimal, ParseDecimalError, Rounding, TooManyDigits};
pub use event::{Event, EventBuilder};
pub use finding::{Finding, Severity};
pub use manifest::{Entry, Manifest};
pub use webhook::{Delivery, Method, Request, Response, Verdict, escape};

/// What the macros expand to. Not part of the API.
#[doc(hidden)]
pub mod __private {
    pub use crate::export::*;
    pub use crate::log::write_line;
    #[cfg(target_arch = "wasm32")]
    pub use crate::wasm::{bindings, calls};
}

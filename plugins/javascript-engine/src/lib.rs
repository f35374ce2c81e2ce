//! The engine that runs scripts. It is a guest like any other plugin, so scripts get the same sandbox.
//!
//! It knows nothing of events or hooks. It calls one export of a module with JSON arguments, and returns
//! the result as JSON. `plugin build` starts it once and keeps a snapshot, from which every call begins.
//!
//! An instance is thrown away after one call. So what must last for the call is leaked, and is `'static`.
#![cfg_attr(not(target_arch = "wasm32"), allow(dead_code, reason = "only the tests use a native build"))]

mod engine;
#[cfg(target_arch = "wasm32")]
mod exports;
mod globals;
mod hub;
mod members;
mod read;
#[cfg(test)]
mod tests;
mod write;

type Ctx = rquickjs::Ctx<'static>;
type Json = json_walk::Json<'static>;
type Object = rquickjs::Object<'static>;
type Value = rquickjs::Value<'static>;

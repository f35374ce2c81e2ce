//! The build script of the plugins that run on every delivery.
//!
//! The host resets a plugin's memory after each call, and the stack comes first in it. With a small
//! stack in place of the default 1 MiB, all that a typical call touches is in the first 128 KiB.
//! These plugins recurse only as deep as their configs nest, which is limited. An overflow would
//! run below address zero and trap.

fn main() {
    println!("cargo::rerun-if-changed=../small-stack.rs");
    if std::env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|arch| arch == "wasm32") {
        println!("cargo::rustc-link-arg-cdylib=-zstack-size=65536");
    }
}

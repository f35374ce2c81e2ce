//! `plugin build`: Cargo makes a core module, and this makes that a component.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use wit_component::ComponentEncoder;

use super::defaults::cache_dir;
use crate::plugin::{is_engine, preinitialize};

const TARGET: &str = "wasm32-unknown-unknown";

/// The part of Cargo's JSON messages that says what was built.
#[derive(Deserialize)]
struct Artifact {
    filenames: Vec<PathBuf>,
}

pub fn build(dir: &Path) -> Result<PathBuf> {
    ensure!(
        dir.join("Cargo.toml").is_file(),
        "{} has no Cargo.toml: `streaming-hub plugin new` makes one, and a script needs no build",
        dir.display()
    );
    let mut cargo = cargo(dir)?;
    cargo.args(["build", "--release", "--target", TARGET, "--message-format", "json-render-diagnostics"]);
    let output = cargo.current_dir(dir).stderr(Stdio::inherit()).output().context("cannot run cargo")?;
    ensure!(output.status.success(), "the plugin did not compile");

    let lines = output.stdout.split(|byte| *byte == b'\n');
    let artifacts = lines.filter_map(|line| serde_json::from_slice::<Artifact>(line).ok());
    let modules: Vec<PathBuf> = artifacts
        .flat_map(|built| built.filenames)
        .filter(|file| file.extension().is_some_and(|e| e == "wasm"))
        .collect();
    ensure!(modules.len() < 2, "this workspace has several plugins: give the folder of one");
    let module = modules
        .first()
        .context(r#"no .wasm was built: Cargo.toml needs `crate-type = ["cdylib"]` under [lib]"#)?;
    let started = preinitialize(fs::read(module)?)?;
    // The JavaScript engine is no plugin, and the hub takes it as a core module.
    let built = if is_engine(&started) { started } else { component(&started)? };
    let path = module.with_extension("plugin.wasm");
    fs::write(&path, built)?;
    Ok(path)
}

fn component(module: &[u8]) -> Result<Vec<u8>> {
    let component =
        ComponentEncoder::default().validate(true).module(module).and_then(|mut encoder| encoder.encode());
    component.context("the module cannot be made a component; a plugin may import only the hub's log")
}

/// The usual Cargo if it can build for WebAssembly, or else the one that `make plugins` installs.
fn cargo(dir: &Path) -> Result<Command> {
    let libraries = Command::new("rustc")
        .args(["--print", "target-libdir", "--target", TARGET])
        .current_dir(dir)
        .output();
    if libraries.is_ok_and(|output| Path::new(String::from_utf8_lossy(&output.stdout).trim()).is_dir()) {
        return Ok(Command::new("cargo"));
    }
    let programs = cache_dir().map(|cache| cache.join("wasm-toolchain/bin")).filter(|bin| bin.is_dir());
    let programs = programs
        .with_context(|| format!("Rust cannot build for WebAssembly: run `rustup target add {TARGET}`"))?;
    let mut cargo = Command::new(programs.join("cargo"));
    cargo.env("RUSTC", programs.join("rustc"));
    Ok(cargo)
}

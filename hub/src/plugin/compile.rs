//! Compiles a plugin in a child process, where a hostile file can waste only bounded time and memory.

use std::{
    io::{Read, Write},
    path::PathBuf,
    process::Stdio,
    sync::Arc,
};

use nix::sys::resource::{Resource, setrlimit};
use tokio::{io::AsyncWriteExt, process::Command};
use wasmparser::{Parser, Payload};
use wasmtime::{Engine, Module, component::Component};

use super::{code_cache, engine::compiler_config};
use crate::{config::Plugins, manifest::one_line, memory, store, time::duration::Span};

/// The hidden command that [`child`] implements.
pub const COMMAND: &str = "compile-plugin";

const ALLOWED_IMPORTS: [&str; 2] = ["streaming-hub:plugin/types@1.", "streaming-hub:plugin/log@1."];

/// The child's exit code for a file that is not a valid component.
const INVALID: i32 = 3;

#[derive(Clone, Debug, thiserror::Error)]
pub enum LoadError {
    /// Says what is wrong with the file, and what to do.
    #[error("{0}")]
    Invalid(String),
    /// The hub cannot load it for the moment, through no fault of the file.
    #[error("{0}")]
    Internal(String),
    #[error(transparent)]
    Store(Arc<store::Error>),
}

impl From<store::Error> for LoadError {
    fn from(error: store::Error) -> Self {
        Self::Store(error.into())
    }
}

/// Refuses a file that is no component or has a forbidden import, and says how to mend it.
fn inspect(wasm: &[u8]) -> Result<(), String> {
    if Parser::is_core_wasm(wasm) {
        return Err("this is a core WebAssembly module, and a plugin is a component: build it with \
                    `streaming-hub plugin build`, or convert it with `wasm-tools component new`"
            .into());
    }
    if !Parser::is_component(wasm) {
        return Err(
            "the component is damaged: send the file's bytes, as `curl --data-binary @FILE` does".into()
        );
    }
    let (broken, mut depth) = (|error| format!("the component is damaged: {error}"), 0);
    for payload in Parser::new(0).parse_all(wasm) {
        match payload.map_err(broken)? {
            Payload::Version { .. } => depth += 1,
            Payload::End(_) => depth -= 1,
            Payload::ComponentImportSection(imports) if depth == 1 => {
                for import in imports {
                    let name = import.map_err(broken)?.name.name;
                    if !ALLOWED_IMPORTS.iter().any(|allowed| name.starts_with(allowed)) {
                        return Err(format!(
                            "it imports `{}`, and a plugin has no WASI, clock, network or files: build it for \
                             wasm32-unknown-unknown, against version 1 of the hub's WIT",
                            one_line(name)
                        ));
                    }
                }
            }
            _ => {}
        }
    }
    Ok(())
}

pub async fn component(engine: &Engine, settings: &Plugins, wasm: &[u8]) -> Result<Component, LoadError> {
    inspect(wasm).map_err(LoadError::Invalid)?;
    #[allow(unsafe_code)]
    // SAFETY: see `compile`.
    compile(engine, settings, wasm, |code| unsafe { Component::deserialize(engine, code) }).await
}

/// Only the JavaScript engine is one.
pub async fn core_module(engine: &Engine, settings: &Plugins, wasm: &[u8]) -> Result<Module, LoadError> {
    #[allow(unsafe_code)]
    // SAFETY: see `compile`.
    compile(engine, settings, wasm, |code| unsafe { Module::deserialize(engine, code) }).await
}

/// `deserialize` gets code that comes from this program's own compiler, with the same configuration, at once or
/// through a folder that only the hub may write to.
async fn compile<T>(
    engine: &Engine,
    settings: &Plugins,
    wasm: &[u8],
    deserialize: impl Fn(&[u8]) -> wasmtime::Result<T>,
) -> Result<T, LoadError> {
    let load = |code: &[u8]| {
        deserialize(code)
            .map_err(|error| LoadError::Invalid(format!("it exceeds a limit of the sandbox: {error:#}")))
    };
    let cached = settings.code_dir.as_ref().map(|dir| code_cache::path(dir, engine, wasm));
    if let Some(path) = &cached
        && let Ok(code) = tokio::fs::read(path).await
        && let Ok(loaded) = load(&code)
    {
        return Ok(loaded);
    }
    let code = run_compiler(settings, wasm).await?;
    let loaded = load(&code)?;
    if let Some(path) = cached
        && let Ok(Err(error)) = tokio::task::spawn_blocking(move || code_cache::store(&path, &code)).await
    {
        tracing::warn!(%error, "cannot keep a compiled plugin in STREAMING_HUB_PLUGIN_CODE_DIR");
    }
    Ok(loaded)
}

async fn run_compiler(settings: &Plugins, wasm: &[u8]) -> Result<Vec<u8>, LoadError> {
    let invalid = |why| Err(LoadError::Invalid(why));
    let unable = |error| LoadError::Internal(format!("the compiler could not be run: {error}"));
    // `/proc/self/exe` is the running program, even if an upgrade has replaced its file.
    let program =
        if cfg!(target_os = "linux") { Ok(PathBuf::from("/proc/self/exe")) } else { std::env::current_exe() };
    let mut command = Command::new(program.map_err(unable)?);
    let (bytes, seconds) = (settings.compile_bytes, settings.compile_time.as_secs());
    command.args([COMMAND, &bytes.to_string(), &seconds.to_string()]);
    // The allocator reserves a gigabyte at start, which would count against the limit.
    command.env_clear().env("MIMALLOC_ARENA_RESERVE", "32MiB").kill_on_drop(true).process_group(0);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().map_err(unable)?;

    let _counted = memory::count_child(child.id());
    let finish = async {
        if let Some(mut input) = child.stdin.take() {
            // If the child has gone, its status says why.
            let _ = input.write_all(wasm).await;
        }
        child.wait_with_output().await
    };
    const ADVICE: &str = "build it in release mode, or make it smaller";
    let output = tokio::select! {
        output = tokio::time::timeout(settings.compile_time, finish) => output,
        () = memory::shortage() => return Err(LoadError::Internal(memory::SHORT.into())),
    };
    let Ok(output) = output else {
        return invalid(format!("it takes over {} to compile: {ADVICE}", Span(settings.compile_time)));
    };
    let output = output.map_err(unable)?;
    match output.status.code() {
        Some(0) => Ok(output.stdout),
        Some(INVALID) => invalid(one_line(String::from_utf8_lossy(&output.stderr).trim())),
        _ => invalid(format!("it needs over {bytes} bytes to compile: {ADVICE}")),
    }
}

/// Reads a component or a module on standard input, and writes its machine code on standard output.
pub fn child(memory_bytes: u64, seconds: u64) -> anyhow::Result<()> {
    // The parent enforces the timeout. This limit ends a child whose parent has died.
    setrlimit(Resource::RLIMIT_CPU, seconds + 2, seconds + 2)?;
    setrlimit(Resource::RLIMIT_CORE, 0, 0)?;
    if cfg!(target_os = "linux") {
        setrlimit(Resource::RLIMIT_DATA, memory_bytes, memory_bytes)?;
        // Should the container run out of memory first, the kernel kills this process and not the hub.
        let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    }
    let mut wasm = Vec::new();
    std::io::stdin().read_to_end(&mut wasm)?;
    let engine = Engine::new(&compiler_config()).map_err(|error| anyhow::anyhow!("{error:#}"))?;
    let compiled = if Parser::is_core_wasm(&wasm) {
        engine.precompile_module(&wasm)
    } else {
        engine.precompile_component(&wasm)
    };
    match compiled {
        Ok(compiled) => std::io::stdout().write_all(&compiled)?,
        Err(error) => {
            eprint!("the component is not valid: {error:#}");
            std::process::exit(INVALID)
        }
    }
    Ok(std::io::stdout().flush()?)
}

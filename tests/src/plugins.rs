//! Real plugins, built with the hub's own `plugin build`. Each function returns the `.wasm`'s path.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    process::Command,
    sync::OnceLock,
};

use parking_lot::Mutex;
use reqwest::Method;

use crate::{Client, Reply, SLOW_COMPILER, Value, binary, code_dir, repository};

pub fn bundled(name: &str) -> PathBuf {
    of_repository("plugins", name)
}

pub fn example(name: &str) -> PathBuf {
    of_repository("examples/plugins", name)
}

/// The text of a file in `examples`.
pub fn example_script(path: &str) -> String {
    std::fs::read_to_string(repository().join("examples").join(path)).unwrap()
}

/// A match and a transform that misbehave as the event's subject tells them to.
pub fn misbehaving() -> PathBuf {
    of_repository("tests/plugins", "misbehave")
}

/// A `PLUGIN_DIR` with nothing but the JavaScript engine. That is compiled once, into [`code_dir`].
pub fn engine_dir() -> &'static Path {
    static DIR: OnceLock<PathBuf> = OnceLock::new();
    DIR.get_or_init(|| {
        let (dir, samples) =
            (repository().join("target/test-engine"), repository().join("hub/assets/scaffolds"));
        std::fs::create_dir_all(&dir).unwrap();
        std::fs::copy(bundled("javascript-engine"), dir.join("javascript-engine.wasm")).unwrap();
        let mut command = Command::new(binary());
        command.args(["plugin", "run", "js/transform.js", "--event", "event.json"]).current_dir(samples);
        let output =
            command.env("STREAMING_HUB_PLUGIN_DIR", &dir).env("STREAMING_HUB_PLUGIN_CODE_DIR", code_dir());
        let output = output.output().unwrap();
        assert!(output.status.success(), "{output:?}");
        dir
    })
}

/// Runs `plugin run` in `dir`. Returns whether it succeeded, and its report.
pub fn trial(dir: &Path, file: &Path, arguments: &[&str]) -> (bool, Value) {
    trial_with(&[], dir, file, arguments)
}

/// As [`trial`], with these variables set.
pub fn trial_with(settings: &[(&str, &str)], dir: &Path, file: &Path, arguments: &[&str]) -> (bool, Value) {
    let mut command = Command::new(binary());
    command.envs(settings.iter().copied());
    command.envs([SLOW_COMPILER]).env("STREAMING_HUB_PLUGIN_CODE_DIR", code_dir());
    if file.extension().is_some_and(|extension| extension != "wasm") {
        command.env("STREAMING_HUB_PLUGIN_DIR", engine_dir());
    }
    let output = command.args(["plugin", "run"]).arg(file).args(arguments).current_dir(dir).output().unwrap();
    (output.status.success(), serde_json::from_slice(&output.stdout).unwrap())
}

/// `make test` builds these beforehand, into the folder that `HUB_TEST_PLUGINS` names. Under a plain
/// `cargo test`, the first test that needs one builds it.
fn of_repository(parent: &str, name: &str) -> PathBuf {
    let Some(dir) = std::env::var_os("HUB_TEST_PLUGINS") else {
        return built(&repository().join(parent).join(name));
    };
    let wasm = Path::new(&dir).join(format!("{name}.wasm"));
    assert!(wasm.is_file(), "{} is missing: add it to TEST_PLUGINS in the Makefile", wasm.display());
    wasm
}

/// Builds the crate in `dir`, once for the whole test run.
pub fn built(dir: &Path) -> PathBuf {
    static BUILT: Mutex<BTreeMap<PathBuf, PathBuf>> = Mutex::new(BTreeMap::new());
    let build = || {
        let mut command = Command::new(binary());
        command.args(["plugin", "build"]).arg(dir);
        let output =
            command.env("CARGO_TARGET_DIR", repository().join("target/guest-wasm")).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().lines().last().unwrap().into()
    };
    BUILT.lock().entry(dir.to_owned()).or_insert_with(build).clone()
}

impl Client {
    pub async fn put_wasm(&self, path: &str, wasm: &Path) -> Reply {
        self.send(Method::PUT, path, "application/wasm", std::fs::read(wasm).unwrap()).await
    }

    pub async fn put_script(&self, path: &str, script: &str) -> Reply {
        self.send(Method::PUT, path, "text/javascript", script.to_owned()).await
    }

    /// Uploads a plugin of the tenant's own, and returns its digest.
    pub async fn upload(&self, name: &str, wasm: &Path) -> String {
        let uploaded = self.put_wasm(&format!("/v1/plugins/{name}"), wasm).await.expect(200);
        uploaded["digest"].as_str().unwrap().to_owned()
    }
}

/// A script and the libraries that it imports from npm, as one minified file.
pub async fn bundle(source: &str) -> String {
    let dir = crate::scratch();
    std::fs::write(dir.path().join("script.js"), source).unwrap();
    let mut esbuild = crate::node_tool("esbuild");
    esbuild.args(["script.js", "--bundle", "--format=esm", "--minify", "--log-level=error"]);
    esbuild.env("NODE_PATH", repository().join("node_modules")).current_dir(dir.path());
    crate::run(esbuild).await.unwrap()
}

//! Real plugins, built with the hub's own `plugin build`. Each function returns the `.wasm`'s path.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    process::Command,
};

use parking_lot::Mutex;
use reqwest::Method;

use crate::{Client, Reply, binary, repository};

pub fn bundled(name: &str) -> PathBuf {
    of_repository("plugins", name)
}

pub fn example(name: &str) -> PathBuf {
    of_repository("examples/plugins", name)
}

/// A match and a transform that misbehave as the event's subject tells them to.
pub fn misbehaving() -> PathBuf {
    of_repository("tests/plugins", "misbehave")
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

    /// Uploads a plugin of the tenant's own, and returns its digest.
    pub async fn upload(&self, name: &str, wasm: &Path) -> String {
        let uploaded = self.put_wasm(&format!("/v1/plugins/{name}"), wasm).await.expect(200);
        uploaded["digest"].as_str().unwrap().to_owned()
    }
}

use std::{path::PathBuf, process::Command, sync::LazyLock};

use crate::repository;

static TOOLS: LazyLock<PathBuf> = LazyLock::new(|| {
    let output = Command::new(repository().join("scripts/setup-python")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().into()
});

/// A program of the Python environment that `scripts/setup-python` makes.
pub fn python_tool(name: &str) -> Command {
    let mut command = Command::new(TOOLS.join(name));
    let path = format!("{}:{}", TOOLS.display(), std::env::var("PATH").unwrap_or_default());
    command.env("PATH", path).env("NO_PROXY", "*").env("no_proxy", "*").env("PYTHONDONTWRITEBYTECODE", "1");
    command
}

/// A program that `scripts/setup node` installs.
pub fn node_tool(name: &str) -> Command {
    Command::new(repository().join("node_modules/.bin").join(name))
}

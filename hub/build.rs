//! Records which commit was built, and rebuilds when an embedded folder changes.

use std::process::Command;

fn main() {
    for embedded in ["migrations", "assets"] {
        println!("cargo::rerun-if-changed={embedded}");
    }
    println!("cargo::rerun-if-env-changed=BUILD_REVISION");
    let git = |arguments: &[&str]| {
        let output =
            Command::new("git").args(arguments).output().ok().filter(|output| output.status.success())?;
        Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    };
    // A debug build would otherwise be redone after every commit.
    let from_git = || {
        std::env::var("PROFILE").ok().filter(|profile| profile == "release")?;
        println!("cargo::rerun-if-changed={}", git(&["rev-parse", "--git-path", "logs/HEAD"])?);
        git(&["rev-parse", "--short=12", "HEAD"])
    };
    let revision = std::env::var("BUILD_REVISION").ok().filter(|given| !given.is_empty()).or_else(from_git);
    println!("cargo::rustc-env=BUILD_REVISION={}", revision.as_deref().unwrap_or("unknown"));
}

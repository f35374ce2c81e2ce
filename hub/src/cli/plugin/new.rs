//! `plugin new`. The SDK is in no registry, so each scaffold gets its own copy.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use include_dir::{Dir, include_dir};

use crate::subscription::Hook;

static SDK: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/assets/sdk");

macro_rules! scaffold {
    ($file:literal) => {
        include_str!(concat!("../../../assets/scaffolds/", $file))
    };
}

pub fn scaffold(dir: &Path, hook: Hook) -> Result<()> {
    let is_empty = fs::read_dir(dir).map_or(true, |mut entries| entries.next().is_none());
    ensure!(is_empty, "{} is not empty: give a new folder", dir.display());
    let (event, manifest) = (("event", scaffold!("event.json")), ("manifest", scaffold!("manifest.json")));
    let (source, (sample, content), options) = match hook {
        Hook::Match => (scaffold!("match.rs"), event, r#" --config '{"minimum": "1000.00"}'"#),
        Hook::Transform => (scaffold!("transform.rs"), event, ""),
        Hook::Validate => (scaffold!("validate.rs"), manifest, ""),
    };
    let write = || {
        fs::create_dir_all(dir.join("src"))?;
        let name = crate_name(&dir.canonicalize()?.file_name().unwrap_or_default().to_string_lossy());
        fs::write(dir.join("Cargo.toml"), scaffold!("Cargo.toml.in").replace("NAME", &name))?;
        fs::write(dir.join("src/lib.rs"), source)?;
        fs::write(dir.join(".gitignore"), "/target\n")?;
        fs::write(dir.join(format!("{sample}.json")), content)?;
        fs::create_dir(dir.join("sdk"))?;
        SDK.extract(dir.join("sdk"))?;
        // A package cannot hold another's Cargo.toml under that name.
        fs::rename(dir.join("sdk/Cargo.toml.in"), dir.join("sdk/Cargo.toml"))
    };
    write().with_context(|| format!("cannot write to {}", dir.display()))?;
    println!("Made a {hook} plugin in {}. Its code is src/lib.rs. In that folder:\n", dir.display());
    println!("  cargo test");
    println!(
        "  streaming-hub plugin run \"$(streaming-hub plugin build)\" --{sample} {sample}.json{options}"
    );
    Ok(())
}

/// Any folder name makes a package name that Cargo takes and that no dependency has.
fn crate_name(folder: &str) -> String {
    let words: Vec<&str> =
        folder.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    match words.join("-").to_ascii_lowercase() {
        name if name.starts_with(|c: char| c.is_ascii_alphabetic()) && words.len() > 1 => name,
        name => format!("plugin-{name}").trim_end_matches('-').to_owned(),
    }
}

//! `plugin new`. The SDK is in no registry, so each scaffold gets its own copy.

use std::{fs, io, path::Path};

use anyhow::{Context, Result, ensure};
use include_dir::{Dir, include_dir};

use crate::subscription::Hook;

static SDK: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/assets/sdk");

macro_rules! scaffold {
    ($file:literal) => {
        include_str!(concat!("../../../assets/scaffolds/", $file))
    };
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Language {
    Rust,
    #[value(alias = "javascript")]
    Js,
}

pub fn scaffold(dir: &Path, hook: Hook, language: Language) -> Result<()> {
    let is_empty = fs::read_dir(dir).map_or(true, |mut entries| entries.next().is_none());
    ensure!(is_empty, "{} is not empty: give a new folder", dir.display());
    let (event, manifest) = (("event", scaffold!("event.json")), ("manifest", scaffold!("manifest.json")));
    let ((sample, content), options) = match hook {
        Hook::Match => (event, r#" --config '{"minimum": "1000.00"}'"#),
        Hook::Transform | Hook::Request => (event, ""),
        Hook::Response => (event, " --response response.json"),
        Hook::Validate => (manifest, ""),
    };
    let (write_code, code, test, file): (fn(_, _) -> _, _, _, _) = match language {
        Language::Rust => (write_crate, "src/lib.rs", "cargo test", r#""$(streaming-hub plugin build)""#),
        Language::Js => (write_script, "plugin.js", "node --test", "plugin.js"),
    };
    let write = || {
        fs::create_dir_all(dir.join("sdk"))?;
        fs::write(dir.join(format!("{sample}.json")), content)?;
        if hook == Hook::Response {
            fs::write(dir.join("response.json"), scaffold!("response.json"))?;
        }
        write_code(dir, hook)
    };
    write().with_context(|| format!("cannot write to {}", dir.display()))?;
    println!("Made a {hook} plugin in {}. Its code is {code}. In that folder:\n", dir.display());
    println!("  {test}");
    println!("  streaming-hub plugin run {file} --{sample} {sample}.json{options}");
    Ok(())
}

fn write_crate(dir: &Path, hook: Hook) -> io::Result<()> {
    let source = match hook {
        Hook::Match => scaffold!("match.rs"),
        Hook::Transform => scaffold!("transform.rs"),
        Hook::Request => scaffold!("request.rs"),
        Hook::Response => scaffold!("response.rs"),
        Hook::Validate => scaffold!("validate.rs"),
    };
    let name = crate_name(&dir.canonicalize()?.file_name().unwrap_or_default().to_string_lossy());
    fs::create_dir(dir.join("src"))?;
    fs::write(dir.join("Cargo.toml"), scaffold!("Cargo.toml.in").replace("NAME", &name))?;
    fs::write(dir.join("src/lib.rs"), source)?;
    fs::write(dir.join(".gitignore"), "/target\n")?;
    SDK.extract(dir.join("sdk"))?;
    // A package cannot hold another's Cargo.toml under that name.
    fs::rename(dir.join("sdk/Cargo.toml.in"), dir.join("sdk/Cargo.toml"))
}

fn write_script(dir: &Path, hook: Hook) -> io::Result<()> {
    let (source, test) = match hook {
        Hook::Match => (scaffold!("js/match.js"), scaffold!("js/match.test.js")),
        Hook::Transform => (scaffold!("js/transform.js"), scaffold!("js/transform.test.js")),
        Hook::Request => (scaffold!("js/request.js"), scaffold!("js/request.test.js")),
        Hook::Response => (scaffold!("js/response.js"), scaffold!("js/response.test.js")),
        Hook::Validate => (scaffold!("js/validate.js"), scaffold!("js/validate.test.js")),
    };
    [
        ("plugin.js", source),
        ("plugin.test.js", test),
        ("package.json", r#"{"private": true, "type": "module"}"#),
        ("jsconfig.json", scaffold!("js/jsconfig.json")),
        ("sdk/clone.js", scaffold!("js/sdk/clone.js")),
        ("sdk/dates.js", scaffold!("js/sdk/dates.js")),
        ("sdk/decimal.js", scaffold!("js/sdk/decimal.js")),
        ("sdk/globals.js", scaffold!("js/sdk/globals.js")),
        ("sdk/locales.js", scaffold!("js/sdk/locales.js")),
        ("sdk/node.js", scaffold!("js/sdk/node.js")),
        ("sdk/hub.d.ts", scaffold!("js/sdk/hub.d.ts")),
    ]
    .iter()
    .try_for_each(|(name, content)| fs::write(dir.join(name), content))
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

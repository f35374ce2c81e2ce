//! `export` and `apply`: a tenant's plugins and subscriptions as a file.

mod current;
mod diff;
mod file;
mod links;
mod plan;
mod yaml;

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use current::{Current, call};
use http::{
    Method, StatusCode,
    header::{CONTENT_TYPE, IF_MATCH},
};
use plan::{Action, Step};
use serde_json::Value;
use url::Url;
use uuid::Uuid;
use yaml_rust2::Yaml;

use super::remote::{CallError, Remote, address, printable};

/// A dry run's exit status when something differs. Any error is 1, and a wrong option 2.
const DIFFERS: i32 = 3;

#[derive(clap::Args)]
pub struct Options {
    /// YAML or JSON with `plugins` and `subscriptions`; - is standard input
    file: PathBuf,
    /// Such as https://hub.example.com
    #[arg(long, value_name = "URL", value_parser = address)]
    hub: Url,
    /// Print what differs and change nothing. The exit status is 3 if anything differs
    #[arg(long)]
    dry_run: bool,
    /// Delete the subscriptions that the file does not have, except temporary ones
    #[arg(long)]
    prune: bool,
}

pub async fn export(hub: &Url) -> Result<()> {
    let (current, mut entries) = (Current::read(&Remote::new(hub)?).await?, Vec::new());
    for existing in current.subscriptions.iter().filter(|existing| !existing.is_temporary()) {
        ensure!(
            !existing.sink.query_hidden,
            "subscription {}: a `read` key does not see its URL's query, so export with a `tenant` key",
            printable(&existing.label())
        );
        // An id and a digest tie the file to this hub, so each is there only where it is needed.
        let mut entry = Yaml::Hash(Default::default());
        if existing.name.as_deref().is_none_or(|name| current.named(name).count() > 1) {
            yaml::set(&mut entry, "id", yaml::text(existing.id));
        }
        yaml::members(&existing.document)
            .for_each(|(name, value)| yaml::set(&mut entry, name, value.clone()));
        for hook in ["match", "transform"] {
            for link in yaml::member_mut(&mut entry, hook).and_then(Yaml::as_mut_vec).into_iter().flatten() {
                let latest = current.plugins.get(link["plugin"].as_str().unwrap_or_default());
                if latest.map(|latest| &*latest.digest) == link["digest"].as_str() {
                    yaml::remove(link, "digest");
                }
            }
        }
        entries.push(file::escape(&entry)?);
        if !existing.sink.header_names.is_empty() {
            let (label, names) = (existing.label(), existing.sink.header_names.join(", "));
            eprintln!(
                "Warning: {}",
                printable(&format!("subscription {label}: these headers are not exported: {names}"))
            );
        }
    }
    let file = [(yaml::text("subscriptions"), Yaml::Array(entries))];
    println!("{}", yaml::dump(&Yaml::Hash(file.into_iter().collect()))?);
    Ok(())
}

pub async fn run(Options { file, hub, dry_run, prune }: Options) -> Result<()> {
    let (wanted, remote) =
        (file::read(&file).with_context(|| file.display().to_string())?, Remote::new(&hub)?);
    let steps = plan::plan(&remote, wanted, prune).await?;
    if steps.is_empty() {
        println!("Nothing differs.");
        return Ok(());
    }
    for Step { title, details, action } in steps {
        println!("{}", printable(&title));
        details.iter().for_each(|line| println!("    {}", printable(line)));
        if !dry_run {
            take(&remote, action)
                .await
                .with_context(|| format!("stopped at `{}`; those before it are done", printable(&title)))?;
        }
    }
    if dry_run {
        std::process::exit(DIFFERS);
    }
    Ok(())
}

async fn take(remote: &Remote, action: Action) -> Result<()> {
    let (at, json) = (|id: &Uuid| format!("/subscriptions/{id}"), "application/json");
    let request = match &action {
        Action::Upload { name, file } => {
            remote.request(Method::PUT, &format!("/plugins/{name}")).body(file.clone())
        }
        // With the key, a try whose answer was lost gets that answer again, and so the secret.
        Action::Create { document, .. } => {
            let request = remote
                .request(Method::POST, "/subscriptions")
                .header("Idempotency-Key", Uuid::new_v4().to_string());
            request.header(CONTENT_TYPE, json).body(document.clone())
        }
        Action::Patch { id, etag, patch } => remote
            .request(Method::PATCH, &at(id))
            .header(IF_MATCH, etag)
            .header(CONTENT_TYPE, json)
            .body(patch.clone()),
        Action::Delete { id, etag } => remote.request(Method::DELETE, &at(id)).header(IF_MATCH, etag),
    };
    let answer = match call::<Saved>(remote, request).await {
        Err(CallError::Refused(StatusCode::PRECONDITION_FAILED, _)) => {
            bail!("someone has changed it meanwhile: apply again")
        }
        answer => answer?.1.unwrap_or_default(),
    };
    let text = |name| {
        answer.get(name).and_then(|json| serde_json::from_str::<Value>(json.get()).ok()).unwrap_or_default()
    };
    if let Action::Create { has_secret, .. } = action {
        let is_wanted = |name: &&str| *name != "secret" || (!has_secret && text("sink")["kind"] == "webhook");
        for name in ["id", "public_key", "secret"].into_iter().filter(is_wanted) {
            text(name).as_str().inspect(|value| println!("    {name}: {}", printable(value)));
        }
    }
    for warning in text("warnings").as_array().into_iter().flatten().filter_map(Value::as_str) {
        eprintln!("Warning: {}", printable(warning));
    }
    Ok(())
}

/// An answer's members, each as text, since a config may hold numbers that no float can.
type Saved = Option<std::collections::BTreeMap<String, Box<serde_json::value::RawValue>>>;

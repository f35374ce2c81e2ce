//! The file that `apply` takes.

use std::{collections::BTreeMap, path::Path, sync::LazyLock};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use regex::Regex;
use uuid::Uuid;
use yaml_rust2::Yaml;

use super::yaml::{self, items, members};
use crate::{
    cli::{input::read_file, remote::variable},
    event::json::without_bom,
    subscription::PluginName,
};

/// An escaped opening, a variable, or an opening that is never closed.
static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\$\{|\$\{(?:([^}]*)\})?").expect("a valid pattern"));

pub struct Wanted {
    /// Each one's file, by its name.
    pub plugins: BTreeMap<String, Bytes>,
    /// `None` if the file says nothing of them.
    pub subscriptions: Option<Vec<Entry>>,
}

pub struct Entry {
    /// How a message names it.
    pub label: String,
    pub id: Option<Uuid>,
    pub name: Option<String>,
    /// Without its `id`.
    pub document: Yaml,
}

pub fn read(path: &Path) -> Result<Wanted> {
    let bytes = read_file(path)?;
    let text = str::from_utf8(without_bom(&bytes)).ok().filter(|text| !text.contains('\0'));
    let documents = yaml::load(text.context("it is not UTF-8 text")?)?;
    let [root @ Yaml::Hash(_)] = &documents[..] else {
        bail!("it must be one object, with `plugins` and `subscriptions`")
    };
    yaml::to_json(root)?;
    let mut wanted = Wanted { plugins: BTreeMap::new(), subscriptions: None };
    for (section, value) in members(root) {
        match (section, value) {
            ("plugins" | "subscriptions", Yaml::Null) => {}
            ("plugins", Yaml::Hash(_)) => {
                for (name, file) in members(value) {
                    let name = expand_text(name).context("plugins")?;
                    let plugin: PluginName =
                        name.parse().map_err(|why| anyhow!("plugins: the name `{name}` {why}"))?;
                    let file =
                        file.as_str().with_context(|| format!("plugins: `{name}` must be a file's path"))?;
                    let file = expand_text(file).with_context(|| format!("plugins: `{name}`"))?;
                    let file = read_file(&path.parent().unwrap_or(path).join(file.trim()))?;
                    ensure!(
                        wanted.plugins.insert(plugin.to_string(), file.into()).is_none(),
                        "plugins: `{plugin}` is there twice"
                    );
                }
            }
            ("subscriptions", Yaml::Array(_)) => {
                let read = |(at, item)| entry(item).with_context(|| format!("subscription {}", at + 1));
                wanted.subscriptions =
                    Some(items(value).iter().enumerate().map(read).collect::<Result<_>>()?);
            }
            ("plugins", _) => bail!("`plugins` must give a path for each name"),
            ("subscriptions", _) => bail!("`subscriptions` must be a list"),
            _ => bail!("`{section}` is unknown: the file has `plugins` and `subscriptions`"),
        }
    }
    Ok(wanted)
}

fn entry(item: &Yaml) -> Result<Entry> {
    let mut document =
        map_texts(item, "", &|field, text| expand_text(text).with_context(|| field.to_owned()))?;
    let id = yaml::remove(&mut document, "id").map(|id| id.as_str().and_then(|id| id.trim().parse().ok()));
    let id: Option<Uuid> = id.map(|id| id.context("`id` must be a subscription's id")).transpose()?;
    let name = document["name"].as_str().map(str::trim).filter(|name| !name.is_empty()).map(String::from);
    let label =
        name.clone().or(id.map(|id| id.to_string())).context("it needs a `name` in text, or an `id`")?;
    let sink = &document["sink"];
    let is_webhook = sink["kind"].as_str().is_some_and(|kind| kind.trim().eq_ignore_ascii_case("webhook"));
    if is_webhook
        && sink["secret_url"] != Yaml::Boolean(true)
        && item["sink"]["url"]
            .as_str()
            .is_some_and(|url| VARIABLE.find_iter(url).any(|found| !found.as_str().starts_with("$$")))
    {
        bail!("sink.url has a variable, and would be shown: add `secret_url: true`");
    }
    Ok(Entry { label, id, name, document })
}

/// Writes an exported document so that none of it is taken for a variable.
pub fn escape(document: &Yaml) -> Result<Yaml> {
    map_texts(document, "", &|_, text| Ok(text.replace("${", "$${")))
}

/// Changes every string, the names of members included. `change` also gets the string's field.
fn map_texts(value: &Yaml, field: &str, change: &impl Fn(&str, &str) -> Result<String>) -> Result<Yaml> {
    Ok(match value {
        Yaml::String(text) => Yaml::String(change(field, text)?),
        Yaml::Array(items) => {
            let item = |(at, item)| map_texts(item, &format!("{field}[{at}]"), change);
            Yaml::Array(items.iter().enumerate().map(item).collect::<Result<_>>()?)
        }
        Yaml::Hash(_) => {
            let mut object = Yaml::Hash(Default::default());
            for (name, member) in members(value) {
                let field = format!("{field}.{name}");
                let field = field.trim_start_matches('.');
                let name = change(field, name)?;
                ensure!(object[&*name].is_badvalue(), "{field}: is there twice");
                yaml::set(&mut object, &name, map_texts(member, field, change)?);
            }
            object
        }
        other => other.clone(),
    })
}

fn expand_text(text: &str) -> Result<String> {
    let (mut expanded, mut done) = (String::new(), 0);
    for found in VARIABLE.captures_iter(text) {
        let whole = found.get_match();
        expanded.push_str(&text[done..whole.start()]);
        done = whole.end();
        match found.get(1).map(|name| name.as_str().trim()) {
            Some(name) => {
                expanded +=
                    &variable(name).with_context(|| format!("the variable {name} is not set, or is empty"))?
            }
            None if whole.as_str() == "$${" => expanded.push_str("${"),
            None => bail!("a `${{` is never closed: write `$${{` if it is plain text"),
        }
    }
    Ok(expanded + &text[done..])
}

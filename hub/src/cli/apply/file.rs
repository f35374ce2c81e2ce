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

/// Where `${NAME}` comes from the environment. A `*` is every member.
const SECRET_FIELDS: [&str; 8] = [
    "secret",
    "sink.url",
    "sink.headers.*",
    "sink.access_key_id",
    "sink.secret_access_key",
    "sink.oauth2.client_secret",
    "sink.tls.client_key",
    "sink.sasl.password",
];

static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$?\$\{([^}]*)\}").expect("a valid pattern"));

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
                    let plugin: PluginName =
                        name.parse().map_err(|why| anyhow!("plugins: the name `{name}` {why}"))?;
                    let file =
                        file.as_str().with_context(|| format!("plugins: `{name}` must be a file's path"))?;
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
    let mut document = item.clone();
    let id = yaml::remove(&mut document, "id").map(|id| id.as_str().and_then(|id| id.trim().parse().ok()));
    let id: Option<Uuid> = id.map(|id| id.context("`id` must be a subscription's id")).transpose()?;
    let name = item["name"].as_str().map(str::trim).filter(|name| !name.is_empty()).map(String::from);
    let label =
        name.clone().or(id.map(|id| id.to_string())).context("it needs a `name` in text, or an `id`")?;
    let sink = &item["sink"];
    let is_webhook = sink["kind"].as_str().is_some_and(|kind| kind.trim().eq_ignore_ascii_case("webhook"));
    if is_webhook
        && sink["secret_url"] != Yaml::Boolean(true)
        && sink["url"]
            .as_str()
            .is_some_and(|url| VARIABLE.find_iter(url).any(|found| !found.as_str().starts_with("$$")))
    {
        bail!("sink.url has a variable, and would be shown: add `secret_url: true`");
    }
    for field in SECRET_FIELDS {
        expand(&mut document, &Vec::from_iter(field.split('.'))).context(field)?;
    }
    Ok(Entry { label, id, name, document })
}

/// Writes an exported document so that none of it is taken for a variable.
pub fn escape(document: &mut Yaml) {
    let url = yaml::member_mut(document, "sink").and_then(|sink| yaml::member_mut(sink, "url"));
    if let Some(Yaml::String(url)) = url {
        *url = VARIABLE.replace_all(url, "$$$0").into_owned();
    }
}

fn expand(value: &mut Yaml, path: &[&str]) -> Result<()> {
    match (value, path) {
        (Yaml::Hash(members), [first, rest @ ..]) => {
            let mut named =
                members.iter_mut().filter(|(name, _)| *first == "*" || name.as_str() == Some(first));
            named.try_for_each(|(_, member)| expand(member, rest))
        }
        (Yaml::String(text), []) => {
            let mut missing = None;
            let expanded =
                VARIABLE.replace_all(text, |found: &regex::Captures| match found[0].strip_prefix("$$") {
                    Some(escaped) => format!("${escaped}"),
                    None => variable(found[1].trim())
                        .unwrap_or_else(|| missing.insert(found[1].to_owned()).clone()),
                });
            *text = expanded.into_owned();
            missing.map_or(Ok(()), |name| bail!("the variable {name} is not set, or is empty"))
        }
        _ => Ok(()),
    }
}

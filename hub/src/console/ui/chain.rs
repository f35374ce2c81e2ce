//! The controls for a hook's plugins, in a subscription or in a tenant's rules. Each entry has a row.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::value::RawValue;

use super::form::pairs;
use crate::{console::prelude::*, event::indent, subscription::Link};

/// Begins an error's field if the rest is a control's name. Rows may be empty, so a row's number is not its entry's.
pub const OWN: &str = "control ";

/// An entry as a document has it. Its config stays text, so that its numbers reach the plugin as they were typed.
#[derive(Default, Serialize)]
pub struct Entry<'a> {
    plugin: &'a str,
    digest: Option<&'a str>,
    config: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    secrets: Option<BTreeMap<&'a str, &'a str>>,
    pass_other_data: bool,
}

impl<'a> Entry<'a> {
    /// `chosen` is a name, or what [`pinned`] made.
    pub fn new(chosen: &'a str, config: Option<Box<RawValue>>) -> Self {
        let (plugin, digest) =
            chosen.split_once('@').map_or((chosen, None), |(name, digest)| (name, Some(digest)));
        Self { plugin, digest, config, ..Self::default() }
    }
}

/// Names the plugin in the version that the entry has.
pub fn pinned(link: &Link) -> String {
    format!("{}@{}", link.plugin, link.digest.as_ref().map(ToString::to_string).unwrap_or_default())
}

fn rows(hook: Hook) -> std::ops::Range<usize> {
    0..if hook.is_chain() { MAX_CHAIN } else { 1 }
}

fn control(hook: Hook, row: usize, part: &str) -> String {
    format!("{hook}[{row}].{part}")
}

fn used_rows(form: &Form, hook: Hook) -> impl Iterator<Item = usize> {
    rows(hook).filter(move |row| form.given(&control(hook, *row, "plugin")).is_some())
}

pub fn is_used(form: &Form, hook: Hook) -> bool {
    used_rows(form, hook).next().is_some()
}

pub fn show(form: &mut Form, hook: Hook, links: &[Link]) {
    for (row, link) in links.iter().enumerate() {
        let mut add = |part, value: String| form.add(&control(hook, row, part), value);
        add("plugin", pinned(link));
        add("config", link.config.as_ref().and_then(|raw| indent(raw.get())).unwrap_or_default());
        add("secret_names", link.secret_names.join(", "));
        add("pass_other_data", if link.pass_other_data { "on".into() } else { String::new() });
    }
}

pub fn has_changed(form: &Form, shown: &Form, hook: Hook) -> bool {
    let controls =
        |row| ["plugin", "config", "secrets", "pass_other_data"].map(|part| control(hook, row, part));
    rows(hook).flat_map(controls).any(|control| form.exact(&control) != shown.exact(&control))
}

pub fn read(form: &Form, hook: Hook) -> Result<Vec<Entry<'_>>> {
    let refuse = |control: &str, why: String| Error::invalid(&format!("{OWN}{control}"), why);
    let entry = |row| {
        let [plugin, config, secrets, pass] =
            ["plugin", "config", "secrets", "pass_other_data"].map(|part| control(hook, row, part));
        let raw = form.given(&config).map(|text| RawValue::from_string(text.into())).transpose();
        let typed = form.given(&secrets).map(pairs).transpose().map_err(|why| refuse(&secrets, why))?;
        Ok(Entry {
            secrets: typed.map(|pairs| pairs.into_iter().filter(|(_, value)| !value.is_empty()).collect()),
            pass_other_data: form.given(&pass).is_some(),
            ..Entry::new(
                form.get(&plugin),
                raw.map_err(|why| refuse(&config, format!("is not JSON: {why}")))?,
            )
        })
    };
    used_rows(form, hook).map(entry).collect()
}

/// The place in its chain of the entry that a document's field belongs to, such as 2 for `match[2].config`.
pub fn entry_of(field: &str) -> usize {
    field.split(['[', ']']).nth(1).and_then(|place| place.parse().ok()).unwrap_or_default()
}

/// The control for a field of one of the entries that [`read`] gave.
pub fn control_of(form: &Form, hook: Hook, entry: usize, field: &str) -> String {
    let part = field.split('.').nth(1).filter(|part| ["config", "secrets", "pass_other_data"].contains(part));
    control(hook, used_rows(form, hook).nth(entry).unwrap_or_default(), part.unwrap_or("plugin"))
}

/// `is_rule` says that the chain is a tenant's rule.
pub fn view(form: &Form, hook: Hook, label: &str, plugins: &[PluginView], is_rule: bool) -> Markup {
    let able = Vec::from_iter(plugins.iter().filter(|plugin| plugin.hooks.contains(&hook.to_string())));
    html! {
        @for row in rows(hook).filter(|_| !able.is_empty() || is_used(form, hook)) {
            @let name = |part| control(hook, row, part);
            @let chosen = form.get(&name("plugin"));
            @let kept = form.given(&name("secret_names")).map(|names| format!(" Saved: {names}. What you type replaces them all, and `none:` leaves none."));
            // A row shows once the one before it has a plugin.
            div data-row data-when=[(row > 0 && chosen.is_empty()).then(|| control(hook, row - 1, "plugin"))] {
                label {
                    span { @if row == 0 { (label) } @else { "And" } }
                    select name=(name("plugin")) { (options(chosen, &able)) }
                    small data-about {}
                }
                div.group data-when=(name("plugin")) {
                    (form.lines(&name("config"), "Its config, in JSON", "{}", ""))
                    (form.lines(&name("secrets"), "Its secrets", "", &format!("`name: value` on each line. They join its config, and are never shown.{}", kept.unwrap_or_default())))
                    @if is_rule { (form.tick(&name("pass_other_data"), "A script may leave data that is no JSON object or list as it is")) }
                }
            }
        }
    }
}

/// The script shows the chosen option's `about` below it, and its example in the empty config.
fn options(chosen: &str, plugins: &[&PluginView]) -> Markup {
    let option = |value: &str, text: &str, plugin: Option<&&PluginView>| {
        let about = plugin.and_then(|plugin| plugin.about.as_ref());
        let example = about.and_then(|about| about.example.as_deref()).map(RawValue::get);
        html! { option value=(value) selected[value == chosen] data-about=[about.map(|about| &about.description)] data-example=[example] { (text) } }
    };
    let (name, digest) = chosen.split_once('@').unwrap_or_default();
    html! {
        (option("", "No plugin", None))
        @if !name.is_empty() { (option(chosen, &format!("{name}, as saved"), plugins.iter().find(|plugin| plugin.name.to_string() == name))) }
        @for plugin in plugins {
            @let other = plugin.name.to_string();
            @if other != name { (option(&other, &other, Some(plugin))) }
            @else if plugin.digest.to_string() != digest { (option(&other, &format!("{other}, the newer version"), Some(plugin))) }
        }
    }
}

//! A document's entries for plugins. `match` and `transform` have a list of them, and `request` and `response` one.

use yaml_rust2::Yaml;

use super::yaml::{self, member_mut};
use crate::subscription::Hook;

pub const HOOKS: [Hook; 4] = [Hook::Match, Hook::Transform, Hook::Request, Hook::Response];

pub fn of(document: &Yaml, hook: Hook) -> &[Yaml] {
    match &document[hook.as_str()] {
        Yaml::Array(links) if hook.is_chain() => links,
        link @ Yaml::Hash(_) if !hook.is_chain() => std::slice::from_ref(link),
        _ => &[],
    }
}

pub fn of_mut(document: &mut Yaml, hook: Hook) -> &mut [Yaml] {
    match member_mut(document, hook.as_str()) {
        Some(links) if hook.is_chain() => links.as_mut_vec().map_or(&mut [], Vec::as_mut_slice),
        Some(link) if link.is_hash() => std::slice::from_mut(link),
        _ => &mut [],
    }
}

pub fn edit(document: &mut Yaml, hook: Hook, change: impl FnOnce(&mut Vec<Yaml>)) {
    let mut links = of(document, hook).to_vec();
    change(&mut links);
    let value = if hook.is_chain() { Yaml::Array(links) } else { links.pop().unwrap_or(Yaml::Null) };
    yaml::set(document, hook.as_str(), value);
}

pub fn plugin_of(link: &Yaml) -> String {
    link["plugin"].as_str().unwrap_or_default().trim().to_ascii_lowercase()
}

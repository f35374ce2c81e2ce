//! What differs between two documents.

use indexmap::IndexMap;
use yaml_rust2::Yaml;

use super::yaml::{self, member_mut, members};

/// The merge patch that makes `wanted` of `current`. Credentials are never in `current`, so none is removed.
pub fn patch(field: &str, current: &Yaml, mut wanted: Yaml) -> Yaml {
    for (name, value) in members(current) {
        // The hub keeps the names of headers in lower case.
        let is_given =
            field == "headers" && members(&wanted).any(|(given, _)| given.trim().eq_ignore_ascii_case(name));
        match member_mut(&mut wanted, name) {
            // The hub replaces such an entry whole.
            Some(_) if field.is_empty() && ["request", "response"].contains(&name) => {}
            Some(member) => *member = patch(name, value, member.clone()),
            None if !is_given => yaml::set(&mut wanted, name, Yaml::Null),
            None => {}
        }
    }
    wanted
}

/// One line for each field that differs.
pub fn lines(before: &Yaml, after: &Yaml) -> Vec<String> {
    let [before, after] = [before, after].map(|document| IndexMap::<_, _>::from_iter(fields("", document)));
    let changed =
        after.iter().filter(|(field, new)| before.get(*field) != Some(new)).map(|(field, new)| match before
            .get(field)
        {
            Some(old) => format!("{field}: {old} -> {new}"),
            None => format!("{field}: {new}"),
        });
    let removed = before.iter().filter(|(field, _)| !after.contains_key(*field));
    changed.chain(removed.map(|(field, old)| format!("{field}: {old} -> none"))).collect()
}

/// Each field's path and JSON. A chain is gone into, and any other list is one field, as a config is.
fn fields(path: &str, value: &Yaml) -> Vec<(String, String)> {
    match value {
        Yaml::Null => Vec::new(),
        Yaml::Hash(object) if !object.is_empty() && !path.ends_with(".config") => members(value)
            .flat_map(|(name, member)| fields(format!("{path}.{name}").trim_start_matches('.'), member))
            .collect(),
        Yaml::Array(links) if ["match", "transform"].contains(&path) => {
            links.iter().enumerate().flat_map(|(at, link)| fields(&format!("{path}[{at}]"), link)).collect()
        }
        _ => vec![(path.into(), yaml::to_json(value).unwrap_or_default())],
    }
}

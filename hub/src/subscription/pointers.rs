//! The places in an event's data that the bundled plugins' configs name.

use serde_json::Value;

use super::Link;

pub const JSON_FILTER: &str = "json-filter";
pub const REDACT: &str = "redact";

/// The pointers of a chain's `json-filter`s and `redact`s. After any other transform the data may have another shape,
/// so the list ends there.
pub fn pointers_in<'a>(matches: &'a [Link], transforms: &'a [Link]) -> Vec<(&'static str, String)> {
    let is = |name: &'static str| move |link: &&Link| link.plugin.to_string() == name;
    let config = |link: &Link| serde_json::from_str::<Value>(link.config()).unwrap_or_default();
    let (mut found, mut rules) =
        (Vec::new(), Vec::from_iter(matches.iter().filter(is(JSON_FILTER)).map(config)));
    while let Some(mut rule) = rules.pop().filter(Value::is_object) {
        found.extend(rule["pointer"].as_str().map(|pointer| (JSON_FILTER, pointer.into())));
        rules.extend(
            ["all", "any"].iter().flat_map(|name| rule[name].as_array().cloned().unwrap_or_default()),
        );
        rules.extend(rule.get_mut("not").map(Value::take));
    }
    for config in transforms.iter().take_while(is(REDACT)).map(config) {
        let pointers =
            ["remove", "mask", "keep"].into_iter().filter_map(|name| config[name].as_array()).flatten();
        found.extend(pointers.filter_map(Value::as_str).map(|pointer| (REDACT, pointer.into())));
    }
    found
}

/// Whether the data has something at the pointer, in which `*` stands for any element or member.
pub fn pointer_fits(data: &Value, pointer: &str) -> bool {
    let pointer = pointer.trim();
    let Some(rest) = pointer.strip_prefix('/') else { return pointer.is_empty() };
    let (segment, rest) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    match (segment, data) {
        ("*", Value::Array(elements)) => elements.iter().any(|one| pointer_fits(one, rest)),
        ("*", Value::Object(members)) => members.values().any(|one| pointer_fits(one, rest)),
        _ => data.pointer(&format!("/{segment}")).is_some_and(|within| pointer_fits(within, rest)),
    }
}

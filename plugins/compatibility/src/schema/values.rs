//! Keywords about a value itself: its type, its choices and its bounds.

use std::cmp::Ordering;

use serde_json::Value;
use streaming_hub_sdk::{Decimal, Finding};

use super::node::Node;
use super::{Findings, soften, unsure};

const TYPES: [&str; 6] = ["null", "boolean", "number", "string", "array", "object"];

/// The type it applies to, its keyword, its exclusive form, and which way is looser.
const BOUNDS: [(&str, &str, Option<&str>, Ordering); 8] = [
    ("number", "minimum", Some("exclusiveMinimum"), Ordering::Less),
    ("number", "maximum", Some("exclusiveMaximum"), Ordering::Greater),
    ("string", "minLength", None, Ordering::Less),
    ("string", "maxLength", None, Ordering::Greater),
    ("array", "minItems", None, Ordering::Less),
    ("array", "maxItems", None, Ordering::Greater),
    ("object", "minProperties", None, Ordering::Less),
    ("object", "maxProperties", None, Ordering::Greater),
];

/// The type it applies to, its keyword, and whether another value is sure to break a reader.
const PROMISES: [(&str, &str, bool); 5] = [
    ("string", "format", true),
    ("string", "contentEncoding", true),
    ("string", "pattern", false),
    ("number", "multipleOf", false),
    ("array", "uniqueItems", true),
];

pub fn compare(old: &Node<'_>, new: &Node<'_>) -> Findings {
    let mut findings = Findings::from_iter(widened_type(old, new));
    match (choices(old), choices(new)) {
        (Some(before), Some(after)) => {
            // Listed values are all that a reader meets, so bounds no longer matter.
            let added = after.iter().filter(|value| !before.iter().any(|known| same(known, value)));
            let pointer = new.pointer_to(if new.get("const").is_some() { "const" } else { "enum" });
            findings
                .extend(added.map(|value| Finding::error(pointer, format!("{value} is a new enum value"))));
        }
        (Some(_), None) => {
            findings.insert(Finding::error(new.pointer(), "values are no longer limited to a list"));
        }
        (None, Some(_)) => findings.extend(soften(loosened(old, new))),
        (None, None) => findings.extend(loosened(old, new)),
    }
    findings
}

pub fn widened_type(old: &Node<'_>, new: &Node<'_>) -> Option<Finding> {
    let (before, after) = (types(old), types(new));
    let covered = |kind: &&str| before.contains(kind) || (*kind == "integer" && before.contains(&"number"));
    let name = |types: &[&str]| if types == TYPES { "anything".to_owned() } else { types.join(" or ") };
    // Where the old values are listed and have no `type`, the list is what gets compared.
    (old.get("type").is_some() && !after.iter().all(covered)).then(|| {
        let message = format!("the type changed from {} to {}", name(&before), name(&after));
        Finding::error(new.pointer_to("type"), message)
    })
}

pub fn may_be(node: &Node<'_>, kind: &str) -> bool {
    types(node).iter().any(|known| *known == kind || (*known == "integer" && kind == "number"))
}

/// Whether the schema names several types or values, which different alternatives could cover.
pub fn is_divisible(node: &Node<'_>) -> bool {
    ["type", "enum"].iter().filter_map(|keyword| node.value(keyword)?.as_array()).any(|list| list.len() > 1)
}

fn types<'a>(node: &Node<'a>) -> Vec<&'a str> {
    let mut types: Vec<&str> = match (node.value("type"), choices(node)) {
        (Some(Value::String(kind)), _) => vec![kind],
        (Some(Value::Array(kinds)), _) => kinds.iter().filter_map(Value::as_str).collect(),
        (_, Some(values)) => values.iter().map(type_of).collect(),
        _ => TYPES.to_vec(),
    };
    types.dedup();
    types
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.as_f64().is_some_and(|n| n.fract() == 0.0) => "integer",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

fn choices<'a>(node: &Node<'a>) -> Option<&'a [Value]> {
    let listed = || Some(node.value("enum")?.as_array()?.as_slice());
    node.value("const").map(std::slice::from_ref).or_else(listed)
}

fn decimal(value: &Value) -> Option<Decimal> {
    value.as_number()?.as_str().parse().ok()
}

fn same(a: &Value, b: &Value) -> bool {
    a == b || decimal(a).is_some_and(|a| Some(a) == decimal(b))
}

fn loosened(old: &Node<'_>, new: &Node<'_>) -> Findings {
    let mut findings = Findings::new();
    let applies = |kind| may_be(old, kind) && may_be(new, kind);
    for (kind, keyword, exclusive, looser) in BOUNDS {
        let Some(before) = bound(old, keyword, exclusive, looser).filter(|_| applies(kind)) else { continue };
        let message = match bound(new, keyword, exclusive, looser) {
            // No count is below zero.
            None if exclusive.is_none() && looser.is_lt() && old.value(keyword).is_some_and(|n| n == 0) => {
                continue;
            }
            None => format!("`{}` {} was removed", before.keyword, before.limit),
            Some(after) if after.is_looser(&before, looser) => format!(
                "`{}` {} was loosened to `{}` {}",
                before.keyword, before.limit, after.keyword, after.limit
            ),
            Some(_) => continue,
        };
        findings.insert(Finding::error(new.pointer_to(keyword), message));
    }
    for (kind, keyword, certain) in PROMISES {
        let Some(before) = old.value(keyword).filter(|value| **value != false && applies(kind)) else {
            continue;
        };
        let pointer = new.pointer_to(keyword);
        findings.insert(match new.value(keyword) {
            None => Finding::error(pointer, format!("`{keyword}` was removed")),
            Some(after) if same(before, after) => continue,
            Some(after) if certain => {
                Finding::error(pointer, format!("`{keyword}` changed from {before} to {after}"))
            }
            Some(_) => unsure(pointer, &format!("`{keyword}` changed")),
        });
    }
    findings
}

struct Bound {
    keyword: &'static str,
    limit: Decimal,
    exclusive: bool,
}

impl Bound {
    fn is_looser(&self, other: &Self, looser: Ordering) -> bool {
        let side = self.limit.cmp(&other.limit);
        side == looser || (side.is_eq() && other.exclusive && !self.exclusive)
    }
}

/// The tighter of a bound and its exclusive form, which draft 4 spells as a flag.
fn bound(
    node: &Node<'_>,
    keyword: &'static str,
    exclusive: Option<&'static str>,
    looser: Ordering,
) -> Option<Bound> {
    let read = |keyword, exclusive| Some(Bound { keyword, limit: decimal(node.value(keyword)?)?, exclusive });
    let flagged = exclusive.and_then(|keyword| node.value(keyword)).is_some_and(|flag| flag == true);
    match (read(keyword, flagged), exclusive.and_then(|keyword| read(keyword, true))) {
        (Some(a), Some(b)) => Some(if a.is_looser(&b, looser) { b } else { a }),
        (a, b) => a.or(b),
    }
}

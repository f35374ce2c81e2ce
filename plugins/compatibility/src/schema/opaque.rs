//! Keywords whose changes are noticed but not judged.

use std::collections::BTreeSet;

use serde_json::Value;

use super::node::{Located, Node};

const JUDGED: [&str; 24] = [
    "type",
    "enum",
    "const",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "pattern",
    "format",
    "minItems",
    "maxItems",
    "uniqueItems",
    "items",
    "prefixItems",
    "additionalItems",
    "minProperties",
    "maxProperties",
    "properties",
    "required",
    "additionalProperties",
    "contentEncoding",
];

/// These apply other schemas to the same value, so they can say anything.
const IN_PLACE: [&str; 9] =
    ["$ref", "$dynamicRef", "$recursiveRef", "allOf", "anyOf", "oneOf", "if", "then", "else"];

const OTHERS: [&str; 11] = [
    "not",
    "contains",
    "minContains",
    "maxContains",
    "patternProperties",
    "propertyNames",
    "dependencies",
    "dependentRequired",
    "dependentSchemas",
    "unevaluatedItems",
    "unevaluatedProperties",
];

/// Anything else is an annotation, such as `description`.
pub fn is_constraint(keyword: &str) -> bool {
    JUDGED.contains(&keyword) || IN_PLACE.contains(&keyword) || OTHERS.contains(&keyword)
}

pub fn may_hold_constraints(keyword: &str, new: &Node<'_>) -> bool {
    IN_PLACE.contains(&keyword) && new.get(keyword).is_some()
}

/// The keywords that differ, in themselves or in what they refer to.
pub fn changed(old: &Node<'_>, new: &Node<'_>, old_root: &Value, new_root: &Value) -> Vec<&'static str> {
    let differs = |keyword: &&str| match (old.value(keyword), new.value(keyword)) {
        (None, None) => false,
        (Some(before), Some(after)) if before == after => {
            let start = if keyword.starts_with('$') { vec![before] } else { references(before) };
            !same_targets(start, old_root, new_root)
        }
        _ => true,
    };
    IN_PLACE.into_iter().chain(OTHERS).filter(differs).collect()
}

fn same_targets<'a>(mut pending: Vec<&'a Value>, old_root: &'a Value, new_root: &Value) -> bool {
    let mut seen = BTreeSet::new();
    while let Some(reference) = pending.pop() {
        let Some(uri) = reference.as_str().filter(|uri| seen.insert(*uri)) else { continue };
        match (Located::follow(reference, old_root), Located::follow(reference, new_root)) {
            (Some(before), Some(after)) if before.value == after.value => {
                pending.extend(references(before.value));
            }
            // Another document, which is taken not to change while its URI does not.
            (None, None) if !uri.starts_with('#') && uri.contains([':', '/', '.']) => {}
            // An anchor, which could be in any definition.
            (None, None) if ["$defs", "definitions"].iter().all(|k| old_root.get(k) == new_root.get(k)) => {}
            _ => return false,
        }
    }
    true
}

fn references(schema: &Value) -> Vec<&Value> {
    let (mut found, mut pending) = (Vec::new(), vec![schema]);
    while let Some(value) = pending.pop() {
        match value {
            Value::Array(elements) => pending.extend(elements),
            Value::Object(members) => {
                found.extend(members.get("$ref"));
                pending.extend(members.values());
            }
            _ => {}
        }
    }
    found
}

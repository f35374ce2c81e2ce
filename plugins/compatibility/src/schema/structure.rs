//! Keywords about an object's properties and an array's items.

use std::collections::BTreeSet;

use serde_json::Value;
use streaming_hub_sdk::Finding;

use super::node::{Located, Node};
use super::{Comparison, Findings, unsure};

impl<'a> Comparison<'a> {
    pub(super) fn objects(&mut self, old: &Node<'a>, new: &Node<'a>) -> Findings {
        let mut findings = Findings::new();
        let (before, after) = (old.subschema("properties"), new.subschema("properties"));
        let mut removed = BTreeSet::new();
        for (name, property) in before.members() {
            match after.member(name).filter(|kept| kept.value != false || property.value == false) {
                Some(kept) => findings.extend(self.schemas(&property, &kept)),
                None if property.value == false && new.subschema("additionalProperties").value == false => {}
                None => {
                    removed.insert(name);
                    findings.insert(Finding::error(&after.pointer, format!("property `{name}` was removed")));
                }
            }
        }
        for name in required(old).difference(&required(new)).filter(|name| !removed.contains(*name)) {
            let message = format!("property `{name}` is no longer required");
            findings.insert(Finding::error(new.pointer_to("required"), message));
        }

        let Some(others) = old.get("additionalProperties") else { return findings };
        for (name, added) in after.members().filter(|(name, _)| before.value.get(name).is_none()) {
            if old.get("patternProperties").is_some() {
                let reason = format!("property `{name}` was added beside `patternProperties`");
                findings.insert(unsure(&added.pointer, &reason));
            } else if others.value == false && added.value != false {
                let message = format!("property `{name}` was added where no others were allowed");
                findings.insert(Finding::error(&added.pointer, message));
            } else {
                findings.extend(self.schemas(others, &added));
            }
        }
        let now = new.subschema("additionalProperties");
        if others.value == false && now.value != false {
            findings.insert(Finding::error(&now.pointer, "additional properties are now allowed"));
        } else {
            findings.extend(self.schemas(others, &now));
        }
        findings
    }

    pub(super) fn arrays(&mut self, old: &Node<'a>, new: &Node<'a>) -> Findings {
        let mut findings = Findings::new();
        if old.get("items").or(old.get("prefixItems")).is_none() {
            return findings;
        }
        let ((old_first, old_rest), (new_first, new_rest)) = (items(old), items(new));
        let most = new.value("maxItems").and_then(Value::as_u64).unwrap_or(u64::MAX);
        // One position past both tuples stands for all the rest.
        for (index, _) in (0..=old_first.len().max(new_first.len())).zip(0..most) {
            let before = old_first.get(index).unwrap_or(&old_rest);
            findings.extend(self.schemas(before, new_first.get(index).unwrap_or(&new_rest)));
        }
        findings
    }
}

fn required<'a>(node: &Node<'a>) -> BTreeSet<&'a str> {
    let names = node.value("required").and_then(Value::as_array);
    names.into_iter().flatten().filter_map(Value::as_str).collect()
}

/// The schemas of the leading items, and of the rest, in either draft's spelling.
fn items<'a>(node: &Node<'a>) -> (Vec<Located<'a>>, Located<'a>) {
    let items = node.subschema("items");
    if items.value.is_array() {
        (items.elements(), node.subschema("additionalItems"))
    } else {
        (node.subschema("prefixItems").elements(), items)
    }
}

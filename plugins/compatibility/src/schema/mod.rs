//! Whether a reader of the old JSON Schema can read all that the new one allows.
//!
//! A reader ignores properties that it does not know, unless its schema forbids them.

mod node;
mod opaque;
mod structure;
#[cfg(test)]
mod tests;
mod values;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use streaming_hub_sdk::{Finding, Severity};

use node::{Located, Node};

const MAX_DEPTH: usize = 64;
const MAX_COMPARISONS: usize = 20_000;
const MAX_FINDINGS: usize = 50;

/// Errors sort first, so they survive the cut to `MAX_FINDINGS`.
type Findings = BTreeSet<Finding>;

/// `pointer` is where the new schema is in its manifest.
pub fn compare(old: &Value, new: &Value, pointer: &str) -> Vec<Finding> {
    let mut comparison = Comparison { old_root: old, new_root: new, known: BTreeMap::new(), depth: 0 };
    let findings = comparison.schemas(&Located::root(old), &Located::root(new));
    let rebase = |mut finding: Finding| {
        finding.pointer.insert_str(0, pointer);
        finding
    };
    findings.into_iter().map(rebase).collect()
}

struct Comparison<'a> {
    old_root: &'a Value,
    new_root: &'a Value,
    /// Each pair is compared once. One in progress has no findings, which ends a cycle of `$ref`s.
    known: BTreeMap<(*const Value, *const Value), Findings>,
    depth: usize,
}

impl<'a> Comparison<'a> {
    fn schemas(&mut self, old: &Located<'a>, new: &Located<'a>) -> Findings {
        let (old, new) = (Node::resolve(old, self.old_root), Node::resolve(new, self.new_root));
        if new.allows_nothing() {
            return Findings::new();
        }
        let pair = (std::ptr::from_ref(old.origin.value), std::ptr::from_ref(new.origin.value));
        if let Some(findings) = self.known.get(&pair) {
            return findings.clone();
        }
        if self.depth == MAX_DEPTH || self.known.len() >= MAX_COMPARISONS {
            return [unsure("", "the schema is too large or too deep to compare")].into();
        }

        self.known.insert(pair, Findings::new());
        self.depth += 1;
        let findings: Findings = self.nodes(&old, &new).into_iter().take(MAX_FINDINGS).collect();
        self.depth -= 1;
        if new.is_implied() {
            // It stands for every absent subschema, so its findings belong to this place alone.
            self.known.remove(&pair);
        } else {
            self.known.insert(pair, findings.clone());
        }
        findings
    }

    fn nodes(&mut self, old: &Node<'a>, new: &Node<'a>) -> Findings {
        if old.allows_nothing() {
            return [Finding::error(new.pointer(), "values are allowed where none were")].into();
        }
        match (old.alternatives(), new.alternatives()) {
            (_, Some(branches)) if old.alternatives().is_some() || !old.has_union() => {
                branches.iter().flat_map(|branch| self.schemas(&old.origin, branch)).collect()
            }
            (Some(branches), None) if !new.has_union() => self.best_alternative(&branches, new),
            _ => self.keywords(old, new),
        }
    }

    /// Compares `new` with the old alternative that it is closest to.
    fn best_alternative(&mut self, branches: &[Located<'a>], new: &Node<'a>) -> Findings {
        let root = self.old_root;
        let attempts = branches.iter().map(|branch| {
            let findings = self.schemas(branch, &new.origin);
            let errors = findings.iter().filter(|f| f.severity == Severity::Error).count();
            let other_type = values::widened_type(&Node::resolve(branch, root), new).is_some();
            ((errors > 0 && other_type, errors, findings.len()), findings)
        });
        let best = attempts.min_by_key(|(distance, _)| *distance).map(|(_, findings)| findings);
        let best = best.unwrap_or_default();
        // Several alternatives together may cover what no one of them does.
        if branches.len() > 1 && values::is_divisible(new) { soften(best) } else { best }
    }

    fn keywords(&mut self, old: &Node<'a>, new: &Node<'a>) -> Findings {
        let mut findings = values::compare(old, new);
        if values::may_be(new, "object") {
            findings.extend(self.objects(old, new));
        }
        if values::may_be(new, "array") {
            findings.extend(self.arrays(old, new));
        }
        let changed = opaque::changed(old, new, self.old_root, self.new_root);
        // What seems to be lost may have moved into a keyword that is not understood.
        if changed.iter().any(|keyword| opaque::may_hold_constraints(keyword, new)) {
            findings = soften(findings);
        }
        findings.extend(changed.iter().map(|keyword| unsure(new.pointer(), &format!("`{keyword}` changed"))));
        findings
    }
}

fn unsure(pointer: &str, reason: &str) -> Finding {
    Finding::warning(pointer, format!("cannot tell whether this breaks a reader: {reason}"))
}

fn soften(findings: Findings) -> Findings {
    let soften = |finding: Finding| match finding.severity {
        Severity::Error => unsure(&finding.pointer, &finding.message),
        Severity::Warning => finding,
    };
    findings.into_iter().map(soften).collect()
}

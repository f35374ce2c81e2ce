//! Refuses a manifest that would break the subscribers of the previous one.

mod entry;
mod schema;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use streaming_hub_sdk::{Entry, Finding, Manifest, NoConfig, Result};

type Catalog<'a> = BTreeMap<(&'a str, u32), &'a Entry>;

fn check(manifest: &Manifest, previous: Option<&Manifest>, _: &NoConfig) -> Result<Vec<Finding>> {
    let Some(previous) = previous else { return Ok(Vec::new()) };
    let (before, after) = (catalog(previous), catalog(manifest));
    let mut findings = Vec::new();
    for (id, old) in &before {
        let found = match after.get(id) {
            Some(new) => entry::compare(old, new),
            None => Vec::from_iter(removal(old, &before, &after)),
        };
        findings.extend(found.into_iter().map(|mut finding| {
            finding.message = format!("{}@{}: {}", old.event_key, old.major, finding.message);
            finding
        }));
    }
    Ok(findings)
}

/// Entries by key and major. Of several, the highest version stands for them all.
fn catalog(manifest: &Manifest) -> Catalog<'_> {
    let mut entries = Vec::from_iter(&manifest.events);
    entries.sort_by_cached_key(|entry| entry::version(entry));
    let mut catalog = Catalog::new();
    for entry in entries {
        catalog.insert((&entry.event_key, entry.major), entry);
    }
    catalog
}

fn removal(old: &Entry, before: &Catalog<'_>, after: &Catalog<'_>) -> Option<Finding> {
    let key = old.event_key.as_str();
    match after.range((key, 0)..=(key, u32::MAX)).next_back() {
        Some((id, newest)) if newest.major < old.major && !before.contains_key(id) => {
            Some(entry::lowered(old, newest))
        }
        _ if old.deprecated => None,
        _ => Some(Finding::error(
            "/events",
            "the event was removed: keep it, and mark it `deprecated` before you remove it",
        )),
    }
}

streaming_hub_sdk::export_validate!(check);
streaming_hub_sdk::export_about!("Refuses a manifest that would break subscribers.");

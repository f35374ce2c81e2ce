//! A validate plugin: refuses a manifest that drops an event or one of its required fields, and
//! warns of events that have no description.

use streaming_hub_sdk::serde_json::Value;
use streaming_hub_sdk::{Entry, Finding, Manifest, NoConfig, Result};

fn check(manifest: &Manifest, previous: Option<&Manifest>, _: &NoConfig) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for old in previous.iter().flat_map(|previous| &previous.events) {
        let name = format!("{}@{}", old.event_key, old.major);
        let Some(new) = manifest.find(&old.event_key, old.major) else {
            findings.push(Finding::error("/events", format!("{name} is gone")));
            continue;
        };
        let kept = required(new)?;
        for field in required(old)?.iter().filter(|field| !kept.contains(field)) {
            let message = format!("{name} no longer requires {field}");
            findings.push(Finding::error(&new.pointer, message));
        }
    }
    for entry in &manifest.events {
        if entry.description.as_deref().is_none_or(str::is_empty) {
            let message = format!("{} has no description", entry.event_key);
            findings.push(Finding::warning(&entry.pointer, message));
        }
    }
    Ok(findings)
}

fn required(entry: &Entry) -> Result<Vec<Value>> {
    let schema: Value = entry.schema_json()?.unwrap_or_default();
    Ok(schema["required"].as_array().cloned().unwrap_or_default())
}

streaming_hub_sdk::export_validate!(check);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reports_what_was_lost() -> Result<()> {
        let previous = Manifest::from_json(
            r#"{"events": [
                {"resourceType": "card", "eventType": "issued", "schema": {"required": ["id"]}},
                {"resourceType": "card", "eventType": "blocked"}
            ]}"#,
        )?;
        let manifest = Manifest::from_json(
            r#"{"events": [{"resourceType": "card", "eventType": "issued", "schema": {}}]}"#,
        )?;
        assert_eq!(
            check(&manifest, Some(&previous), &NoConfig)?,
            [
                Finding::error("/events/0", r#"card.issued@1 no longer requires "id""#),
                Finding::error("/events", "card.blocked@1 is gone"),
                Finding::warning("/events/0", "card.issued has no description"),
            ]
        );
        Ok(())
    }
}

use serde_json::{Value, json};
use streaming_hub_sdk::{Finding, Manifest, NoConfig, Result, Severity};

use crate::check;

/// A manifest of `card.issued` entries with these further fields.
fn manifest(mut entries: Value) -> Result<Manifest> {
    for entry in entries.as_array_mut().into_iter().flatten() {
        entry["resourceType"] = "card".into();
        entry["eventType"] = "issued".into();
    }
    Manifest::from_json(json!({"events": entries}))
}

fn run(old: Value, new: Value) -> Result<Vec<Finding>> {
    check(&manifest(new)?, Some(&manifest(old)?), &NoConfig)
}

#[test]
fn accepts_what_breaks_nobody() -> Result<()> {
    assert_eq!(check(&manifest(json!([{}]))?, None, &NoConfig)?, []);
    let cases = [
        (json!([{"deprecated": true}]), json!([])),
        (json!([{}, {"schemaVersion": "2", "deprecated": true}]), json!([{}])),
        (json!([{"schemaVersion": "1.9.0"}]), json!([{"schemaVersion": "v1.10"}])),
        (json!([{}]), json!([{"schemaVersion": "v1", "dataContentType": "application/json; charset=utf-8"}])),
        (json!([{}]), json!([{"schema": {"type": "object"}}])),
        (json!([{"schema": false}]), json!([{"schemaVersion": "2", "schema": {}}, {"schema": false}])),
    ];
    for (old, new) in cases {
        assert_eq!(run(old, new)?, []);
    }
    Ok(())
}

#[test]
fn refuses_with_the_place_and_the_reason() -> Result<()> {
    let version = "/events/0/schemaVersion";
    let cases = [
        (json!([{}]), json!([]), "/events", "card.issued@1: the event was removed"),
        (json!([{}]), json!([{"schemaVersion": "2"}]), "/events", "@1: the event was removed"),
        (
            json!([{"schemaVersion": "1.10.0"}]),
            json!([{"schemaVersion": "1.9.0"}]),
            version,
            "lowered from 1.10.0 to 1.9.0",
        ),
        (json!([{"schemaVersion": "2", "deprecated": true}]), json!([{}]), version, "lowered"),
        (json!([{}]), json!([{"class": "command"}]), "/events/0", "became a command"),
        (json!([{}]), json!([{"dataContentType": "text/xml"}]), "/events/0", "content type"),
        (json!([{"schema": {}}]), json!([{}]), "/events/0", "the schema was removed"),
        (
            json!([{"schema": {"required": ["id"]}}]),
            json!([{"schemaVersion": "2"}, {"schema": {"required": []}}]),
            "/events/1/schema/required",
            "card.issued@1: property `id` is no longer required",
        ),
    ];
    for (old, new, pointer, message) in cases {
        let findings = run(old, new)?;
        let [finding] = &findings[..] else { panic!("{message}: {findings:?}") };
        assert_eq!((finding.severity, finding.pointer.as_str()), (Severity::Error, pointer));
        assert!(finding.message.contains(message), "{finding:?}");
    }
    Ok(())
}

#[test]
fn warns_of_a_schema_that_it_cannot_see() -> Result<()> {
    let findings = run(json!([{"dataSchema": "urn:a"}]), json!([{"dataSchema": "urn:b"}]))?;
    assert_eq!(Vec::from_iter(findings.iter().map(|finding| finding.severity)), [Severity::Warning]);
    Ok(())
}

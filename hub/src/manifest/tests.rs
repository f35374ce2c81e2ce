use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::event::testing::seeded;

fn with_events(events: Value) -> Value {
    json!({"version": "1.0.0", "publisher": {"source": "ledger"}, "events": events})
}

#[test]
fn a_manifest_as_people_and_go_write_it_reads_like_the_clean_one() {
    let typed = json!({"version": "v1", "publisher": {"source": "", "sourceBase": " ledger "}, "events": [
        {"resourceType": " card", "eventType": "issued ", "class": "FACT", "schemaVersion": "", "schema": null},
    ]});
    let manifest = Manifest::parse(format!("\u{feff}{typed}\n").as_bytes()).unwrap();
    let entry = &manifest.entries[0];
    assert_eq!((&*manifest.source, &*entry.event_key, entry.major), ("ledger", "card.issued", 1));
    assert!(entry.schema.is_none() && !entry.is_command);
    assert!(Manifest::parse(with_events(Value::Null).to_string().as_bytes()).unwrap().entries.is_empty());
}

#[test]
fn a_fault_has_its_pointer() {
    let event = |name: &str, value: &str| json!({"resourceType": "a", "eventType": "b", name: value});
    for (document, pointer) in [
        (json!([]), ""),
        (json!({"version": "2.0.0", "publisher": {"source": "s"}, "events": []}), "/version"),
        (json!({"version": "1", "publisher": {}, "events": []}), "/publisher"),
        (with_events(json!([event("eventType", " ")])), "/events/0/eventType"),
        (with_events(json!([event("description", "\0")])), "/events/0/description"),
        (with_events(json!([event("schemaVersion", "latest")])), "/events/0/schemaVersion"),
        (with_events(json!([event("class", "query")])), "/events/0/class"),
        (with_events(json!([event("schemaVersion", "1"), event("schemaVersion", "1.2.0")])), "/events/1"),
        (with_events(json!(vec![0; MAX_EVENTS + 1])), "/events"),
        (json!(vec![json!({}); MAX_OBJECTS + 1]), ""),
    ] {
        let findings = Manifest::parse(document.to_string().as_bytes()).err().unwrap();
        assert_eq!(Vec::from_iter(findings.iter().map(|finding| &finding.pointer)), [pointer]);
    }
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn a_damaged_manifest_is_read_or_refused_with_an_error(at in 0..400_usize, cut in 0..12_usize, put in "[\\[\\]{}\",:0-9a-z\\\\]{0,3}") {
        let mut text = with_events(json!([{"resourceType": "a", "eventType": "b", "schemaVersion": "2", "schema": {}}])).to_string();
        let at = at % text.len();
        text.replace_range(at..text.len().min(at + cut), &put);
        match Manifest::parse(text.as_bytes()) {
            Ok(manifest) => prop_assert!(!manifest.source.is_empty() && manifest.json == text),
            Err(findings) => prop_assert!(!findings.is_empty() && findings.iter().all(Finding::is_error)),
        }
    }
}

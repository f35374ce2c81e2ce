use serde_json::{Value, json};
use streaming_hub_sdk::{Finding, Severity};

use super::compare;

#[track_caller]
fn fine(old: Value, new: Value) {
    assert_eq!(compare(&old, &new, ""), []);
}

#[track_caller]
fn breaks(old: Value, new: Value, pointer: &str, message: &str) {
    assert_eq!(compare(&old, &new, ""), [Finding::error(pointer, message)]);
}

#[track_caller]
fn unsure(old: Value, new: Value) {
    let findings = compare(&old, &new, "");
    assert!(!findings.is_empty());
    assert!(findings.iter().all(|finding| finding.severity == Severity::Warning), "{findings:?}");
}

#[test]
fn properties() {
    let old = || json!({"properties": {"a": {}}, "required": ["a"]});
    fine(old(), json!({"properties": {"a": {"title": "A"}, "b": {}}, "required": ["b", "a"]}));
    breaks(old(), json!({"properties": {}}), "/properties", "property `a` was removed");
    breaks(old(), json!({"properties": {"a": {}}}), "", "property `a` is no longer required");

    let closed = || json!({"additionalProperties": false});
    fine(json!({}), closed());
    breaks(closed(), json!({}), "", "additional properties are now allowed");
    breaks(
        closed(),
        json!({"properties": {"a/b": {}}, "additionalProperties": false}),
        "/properties/a~1b",
        "property `a/b` was added where no others were allowed",
    );
}

#[test]
fn types_and_choices() {
    fine(json!({"type": ["number", "null"]}), json!({"type": "integer"}));
    fine(json!({"type": "string"}), json!({"enum": ["a"]}));
    fine(json!({"enum": [1, 2]}), json!({"const": 1.0}));
    breaks(
        json!({"type": "integer"}),
        json!({"type": "number"}),
        "/type",
        "the type changed from integer to number",
    );
    breaks(json!({"type": "string"}), json!({}), "", "the type changed from string to anything");
    breaks(json!({"enum": ["a"]}), json!({"enum": ["a", "b"]}), "/enum", r#""b" is a new enum value"#);
    breaks(json!({"const": "a"}), json!({}), "", "values are no longer limited to a list");
}

#[test]
fn bounds_and_formats() {
    fine(
        json!({"minimum": 0, "maxLength": 5, "minItems": 0}),
        json!({"exclusiveMinimum": 0, "maxLength": 4}),
    );
    fine(json!({"type": ["string", "null"], "maxLength": 5}), json!({"type": "null"}));
    breaks(
        json!({"maximum": 9007199254740992_u64}),
        json!({"maximum": 9007199254740993_u64}),
        "/maximum",
        "`maximum` 9007199254740992 was loosened to `maximum` 9007199254740993",
    );
    breaks(
        json!({"exclusiveMinimum": 0}),
        json!({"minimum": 0}),
        "/minimum",
        "`exclusiveMinimum` 0 was loosened to `minimum` 0",
    );
    breaks(json!({"minItems": 1}), json!({}), "", "`minItems` 1 was removed");
    breaks(json!({"format": "uuid"}), json!({}), "", "`format` was removed");
    unsure(json!({"pattern": "^a"}), json!({"pattern": "^ab"}));
}

#[test]
fn items() {
    let list = |kind| json!({"items": {"properties": {"a": {"type": kind}}}});
    breaks(list("string"), list("null"), "/items/properties/a/type", "the type changed from string to null");
    fine(json!({"items": [{"type": "string"}]}), json!({"prefixItems": [{"type": "string"}, {}]}));
    breaks(json!({"items": {"required": ["a"]}}), json!({}), "", "property `a` is no longer required");
}

#[test]
fn local_references_and_cycles() {
    let tree = |kind| {
        let properties = json!({"value": {"type": kind}, "next": {"$ref": "#/$defs/a%20node"}});
        json!({"$ref": "#/$defs/a%20node", "$defs": {"a node": {"properties": properties}}})
    };
    fine(tree("number"), tree("integer"));
    breaks(
        tree("integer"),
        tree("number"),
        "/$defs/a node/properties/value/type",
        "the type changed from integer to number",
    );
    fine(
        json!({"type": "string", "maxLength": 3}),
        json!({"allOf": [{"$ref": "#/$defs/s"}], "maxLength": 3, "$defs": {"s": {"type": "string"}}}),
    );
    unsure(json!({"type": "string"}), json!({"$ref": "#"}));
    unsure(json!({"type": "string"}), json!({"$ref": "https://example.com/s.json"}));
}

#[test]
fn alternatives() {
    let nullable = |schema| json!({"anyOf": [{"type": "null"}, schema]});
    let text = || json!({"type": "string"});
    fine(nullable(text()), json!({"oneOf": [text(), {"type": "null"}]}));
    fine(nullable(text()), text());
    fine(json!({"type": ["string", "null"]}), nullable(text()));
    breaks(text(), nullable(text()), "/anyOf/0/type", "the type changed from string to null");
    breaks(
        nullable(json!({"type": "object", "required": ["a"]})),
        nullable(json!({"type": "object"})),
        "/anyOf/1",
        "property `a` is no longer required",
    );
    unsure(nullable(text()), json!({"type": ["string", "null"]}));
}

#[test]
fn warns_of_what_it_does_not_understand() {
    let negated = |kind| json!({"not": {"$ref": "#/$defs/x"}, "$defs": {"x": {"type": kind}}});
    fine(negated("null"), negated("null"));
    unsure(negated("null"), negated("string"));
    unsure(json!({"required": ["a"]}), json!({"allOf": [{"required": ["a"]}, {"required": ["b"]}]}));
}

#[test]
fn shared_and_endless_references_cost_little() {
    let chain = |length: usize, kind| {
        let link = |index: usize| {
            let next = json!({"$ref": format!("#/$defs/{}", index + 1)});
            json!({"properties": {"left": next, "right": next}})
        };
        let definitions = (0..length).map(link).chain([json!({"type": kind})]);
        json!({"$ref": "#/$defs/0", "$defs": Value::from_iter(definitions)})
    };
    breaks(chain(50, "null"), chain(50, "string"), "/$defs/50/type", "the type changed from null to string");
    unsure(chain(500, "null"), chain(500, "string"));
}

use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::event::testing::seeded;

fn compile(schema: Value) -> Result<Schema, Fault> {
    let compiled = Compiler::on_own_thread(move |compiler| compiler.compile(&schema.to_string()));
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(compiled).unwrap()
}

fn check(schema: Value, data: &Value) -> Result<(), Fault> {
    compile(schema).unwrap().check(Some(data.to_string().as_bytes()))
}

/// `length` definitions that each lead to the next through `link`, and then `last`.
fn chain(length: usize, link: impl Fn(Value) -> Value, last: Value) -> Value {
    let links =
        (0..length).map(|at| (format!("d{at}"), link(json!({"$ref": format!("#/$defs/d{}", at + 1)}))));
    let definitions: serde_json::Map<_, _> = links.chain([(format!("d{length}"), last)]).collect();
    json!({"$ref": "#/$defs/d0", "$defs": definitions})
}

#[test]
fn a_fault_has_its_pointer_and_not_the_value() {
    let schema = json!({"type": "object", "required": ["id"], "properties": {
        "legs": {"items": {"properties": {"amount": {"type": "string", "pattern": r"^\d+\.\d{2}$"}}}},
        "kind": {"enum": ["a", "b"]},
    }});
    assert_eq!(check(schema.clone(), &json!({"id": 1, "legs": [{"amount": "1.00"}]})), Ok(()));
    for (data, pointer) in [
        (json!({"kind": "a"}), "/id"),
        (json!({"id": 1, "kind": "secret"}), "/kind"),
        (json!({"id": 1, "legs": [{}, {"amount": "secret"}]}), "/legs/1/amount"),
        // `\d` is ASCII in a schema's patterns.
        (json!({"id": 1, "legs": [{"amount": "١.00"}]}), "/legs/0/amount"),
        (json!("secret"), ""),
    ] {
        let fault = check(schema.clone(), &data).unwrap_err();
        assert_eq!(fault.pointer, pointer);
        assert!(!fault.message.contains("secret"), "{}", fault.message);
    }
    let schema = compile(schema).unwrap();
    assert!(schema.check(Some(b"<xml/>")).unwrap_err().message.contains("not JSON"));
    assert!(schema.check(None).unwrap_err().message.contains("object"));
}

#[test]
fn a_schema_beyond_the_limits_is_refused_with_the_cause() {
    let many = |count: usize| Value::from_iter((0..count).map(|at| (at.to_string(), json!({}))));
    let patterns = (0..900).map(|at| (at.to_string(), json!({"pattern": format!("a+{at}")})));
    for (schema, cause) in [
        (json!({"type": "text"}), "not valid"),
        (json!({"$ref": "other.json"}), "none is fetched"),
        (json!({"$ref": "#/$defs/missing"}), "none is fetched"),
        (json!({"$dynamicRef": "#node"}), "$dynamicRef"),
        (json!({"pattern": "^(?!a)"}), "look-around"),
        (json!({"patternProperties": {r"(a)\1": {}}}), "back-reference"),
        (json!({"pattern": "((a{100}){100}){100}"}), "maxLength"),
        (json!({"properties": Value::from_iter(patterns)}), "in all"),
        (json!({"anyOf": vec![false; 1001]}), "1000 references and branches"),
        (json!({"properties": many(20_000)}), "at most"),
        (json!({"properties": {"n".repeat(100_000): {"properties": many(100)}}}), "at most"),
    ] {
        let fault = compile(schema).err().unwrap();
        assert!(fault.message.contains(cause), "`{cause}` is not in: {}", fault.message);
    }
}

#[test]
fn a_costly_check_is_stopped() {
    let letters = json!("ab".repeat(50_000));
    let nested = (0..120).fold(json!(1), |inner, _| json!([inner]));
    for (schema, data) in [
        (json!({"pattern": "[ab]*a[ab]{900}c"}), letters.clone()),
        (json!({"items": {"type": "string", "pattern": "[ab]*a[ab]{900}c"}}), json!([letters])),
        (json!({"patternProperties": {"[ab]*a[ab]{900}c": false}}), json!({"ab".repeat(50_000): 1})),
        (json!({"allOf": vec![json!({"uniqueItems": true}); 900]}), Value::from_iter(0..10_000)),
        (json!({"items": {"allOf": vec![json!({"minimum": 0}); 900]}}), json!(vec![1; 10_000])),
        (chain(400, |next| json!({"allOf": [next], "minItems": 0}), json!({"items": {"$ref": "#"}})), nested),
    ] {
        let fault = check(schema, &data).unwrap_err();
        assert!(fault.message.contains("was stopped"), "{}", fault.message);
    }
}

/// Followed naively, each of these takes 2^100 steps or overflows the stack.
#[test]
fn tangled_references_come_to_an_end() {
    for last in [json!(true), json!(false), json!({"type": "string"}), json!({"$ref": "#"})] {
        for schema in [
            chain(100, |next| json!({"allOf": [next, next]}), last.clone()),
            chain(100, |next| json!({"anyOf": [next, next]}), last.clone()),
            chain(100, |next| json!({"oneOf": [next, next]}), last.clone()),
            chain(100, |next| json!({"if": next, "then": next, "else": next}), last.clone()),
            chain(100, |next| json!({"allOf": [next, next], "unevaluatedProperties": false}), last.clone()),
            chain(100, |next| json!({"anyOf": [next, next], "unevaluatedItems": false}), last.clone()),
            chain(490, |next| json!({"not": next}), last.clone()),
            chain(990, |next| next, last.clone()),
        ] {
            let schema =
                compile(json!({"allOf": [{"$ref": "#/$defs/d0"}, false], "$defs": schema["$defs"]})).unwrap();
            for data in ["1", r#"{"a": 1}"#, "[1]"] {
                assert!(schema.check(Some(data.as_bytes())).is_err());
            }
        }
    }
    let nested = (0..55).fold(
        json!({"type": "string"}),
        |inner, _| json!({"allOf": [inner], "unevaluatedProperties": false}),
    );
    assert!(check(nested, &json!({"a": 1})).is_err());
}

#[test]
fn large_ordinary_data_is_within_the_limit() {
    let schema = json!({"properties": {
        "file": {"type": "string", "maxLength": 2_000_000, "pattern": "^[A-Za-z0-9+/]*={0,2}$"},
        "note": {"pattern": "^.{0,500}$"},
        "mail": {"pattern": r"^[\w.+-]{1,64}@[\w.-]{1,255}$"},
        "ids": {"uniqueItems": true, "items": {"pattern": "^[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{12}$"}},
    }});
    let ids = Value::from_iter((0..5000).map(|at| format!("{at:08x}-0000-{at:012x}")));
    let small = json!({"note": "é".repeat(500), "mail": "payer0@example.com"});
    for data in [json!({"file": "QUJD".repeat(100_000)}), json!({"ids": ids}), small] {
        assert_eq!(check(schema.clone(), &data), Ok(()));
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn the_meter_changes_no_verdict(data in prop_oneof![
        Just(json!(null)), any::<bool>().prop_map(Value::from), (0..9).prop_map(Value::from), "[ab1é]{0,3}".prop_map(Value::from),
    ].prop_recursive(3, 12, 3, |inner| prop_oneof![
        prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
        prop::collection::btree_map("[abx]{1,2}", inner, 0..3).prop_map(Value::from_iter),
    ])) {
        static SCHEMAS: std::sync::LazyLock<(Schema, Validator)> = std::sync::LazyLock::new(|| {
            let schema = json!({"oneOf": [
                {"type": "string", "pattern": r"^\w+$", "maxLength": 2},
                {"enum": [null, true, 3, [], "é"]},
                {"type": "integer", "minimum": 3, "multipleOf": 2},
                {"type": "array", "minItems": 1, "uniqueItems": true, "items": {"$ref": "#"}},
                {"type": "object", "propertyNames": {"pattern": "^[ax]"}, "properties": {"a": {"$ref": "#"}},
                 "patternProperties": {"^x": {"type": "string"}}, "additionalProperties": {"not": {"const": 1}}},
            ]});
            (compile(schema.clone()).unwrap(), jsonschema::validator_for(&schema).unwrap())
        });
        prop_assert_eq!(SCHEMAS.0.check(Some(data.to_string().as_bytes())).is_ok(), SCHEMAS.1.is_valid(&data));
    }
}

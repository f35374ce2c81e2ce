//! Finds what a release had and this build lacks. Additions are no fault.

use std::collections::BTreeSet;

use hub_tests::*;

use super::fixture::{items, members, text};

/// Each place where `new` does not have what `old` has.
pub fn differences(at: &str, old: &Value, new: &Value) -> Vec<String> {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            let of_member = |(name, old): (&String, &Value)| match new.get(name) {
                Some(new) => differences(&format!("{at}/{name}"), old, new),
                None => vec![format!("{at}/{name} is gone")],
            };
            old.iter().flat_map(of_member).collect()
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            let pairs = old.iter().zip(new).enumerate();
            pairs.flat_map(|(index, (old, new))| differences(&format!("{at}/{index}"), old, new)).collect()
        }
        _ if old == new => Vec::new(),
        _ => vec![format!("{at} was {old}, and is {new}")],
    }
}

/// An OpenAPI document or a JSON Schema as a flat list, so that renaming or splitting a component changes nothing.
#[derive(Default)]
pub struct Offer {
    /// Routes, parameters, fields, and their types and values.
    facts: BTreeSet<String>,
    /// What a caller must send, each with the place in which it must.
    demands: BTreeSet<(String, String)>,
}

impl Offer {
    pub fn of_api(document: &Value) -> Self {
        let mut offer = Self::default();
        for (path, operations) in members(&document["paths"]) {
            for (method, operation) in members(operations) {
                offer.add_operation(document, format!("{method} {path}"), operation);
            }
        }
        offer
    }

    pub fn of_schema(schema: &Value) -> Self {
        let mut offer = Self::default();
        offer.add_schema(schema, "values", schema, true, &[]);
        offer
    }

    /// What a caller that was written for `self` can no longer do with `new`.
    pub fn withdrawn_in(&self, new: &Self) -> Vec<String> {
        let gone = self.facts.difference(&new.facts).map(|fact| format!("{fact} is gone"));
        let demanded = new.demands.difference(&self.demands).filter(|(place, _)| self.facts.contains(place));
        gone.chain(demanded.map(|(place, name)| format!("{place} now requires {name}"))).collect()
    }

    fn add_operation(&mut self, document: &Value, route: String, operation: &Value) {
        // Generated clients name their functions after it.
        self.facts.insert(format!("{route} named {}", operation["operationId"]));
        for parameter in items(&operation["parameters"]) {
            let parameter = resolved(document, parameter);
            let name = format!("{} {}", text(&parameter["in"]), text(&parameter["name"]));
            self.add_schema(document, &format!("{route} {name}"), &parameter["schema"], true, &[]);
            if parameter["required"] == true {
                self.demands.insert((route.clone(), name));
            }
        }
        let responses = members(&operation["responses"]).map(|(status, response)| (&**status, response));
        for (part, body) in responses.chain([("request", &operation["requestBody"])]) {
            self.facts.insert(format!("{route} {part}"));
            for (media_type, content) in members(&resolved(document, body)["content"]) {
                // An upload takes any type, and client generators know only the general one.
                let media_type = media_type.replace("application/wasm", "application/octet-stream");
                let at = format!("{route} {part} {media_type} ");
                self.add_schema(document, &at, &content["schema"], part == "request", &[]);
            }
        }
        // Release 8485c9e described a body that may be left out as `null`, which it refused.
        self.facts.remove(&format!("{route} request application/json  of type \"null\""));
        self.facts.insert(route);
    }

    /// `open` has the references that are being followed, since a filter may hold filters.
    fn add_schema(&mut self, root: &Value, at: &str, schema: &Value, is_input: bool, open: &[&str]) {
        self.facts.insert(at.to_owned());
        if let Some(reference) = schema["$ref"].as_str().filter(|reference| !open.contains(reference)) {
            self.add_schema(root, at, resolved(root, schema), is_input, &[open, &[reference]].concat());
        }
        for keyword in ["type", "enum", "const"] {
            let values = schema.get(keyword).map_or(&[][..], |value| match value {
                Value::Array(values) => values,
                value => std::slice::from_ref(value),
            });
            let word = if keyword == "type" { "of type" } else { "with the value" };
            self.facts.extend(values.iter().map(|value| format!("{at} {word} {value}")));
        }
        if is_input {
            self.demands.extend(items(&schema["required"]).iter().map(|name| (at.into(), name.to_string())));
        }
        for (name, property) in members(&schema["properties"]) {
            self.add_schema(root, &format!("{at}.{name}"), property, is_input, open);
        }
        for (keyword, step) in [("items", "[]"), ("additionalProperties", ".*")] {
            if schema[keyword].is_object() {
                self.add_schema(root, &format!("{at}{step}"), &schema[keyword], is_input, open);
            }
        }
        for part in items(&schema["allOf"]) {
            self.add_schema(root, at, part, is_input, open);
        }
        // A new choice may require what it likes, so each has a place of its own.
        for choice in ["oneOf", "anyOf"].iter().flat_map(|keyword| items(&schema[keyword])) {
            let at = label(root, choice).map_or(at.to_owned(), |label| format!("{at}({label})"));
            self.add_schema(root, &at, choice, is_input, open);
        }
    }
}

fn resolved<'a>(root: &'a Value, value: &'a Value) -> &'a Value {
    value["$ref"].as_str().map_or(value, |reference| root.pointer(&reference[1..]).unwrap())
}

/// What tells a choice from the others: a sink's kind, or the only member of a filter.
fn label(root: &Value, choice: &Value) -> Option<String> {
    let choice = resolved(root, choice);
    let mut parts = items(&choice["allOf"]).iter().chain([choice]);
    let kind = parts.find_map(|part| resolved(root, part).pointer("/properties/kind/enum/0"));
    let only = match items(&choice["required"]) {
        [name] if members(&choice["properties"]).count() == 1 => Some(name),
        _ => None,
    };
    kind.or(only).map(|label| text(label).to_owned())
}

#[test]
fn a_removed_route_field_or_value_and_a_new_demand_are_found_but_additions_are_not() {
    let api = |body: Value| {
        let request = json!({"content": {"application/json": {"schema": {"$ref": "#/components/Body"}}}});
        Offer::of_api(
            &json!({"paths": {"/a": {"post": {"requestBody": request}}}, "components": {"Body": body}}),
        )
    };
    let old = api(json!({"properties": {"mode": {"enum": ["x"]}, "more": {"$ref": "#/components/Body"}}}));
    let withdrawn = |body| old.withdrawn_in(&api(body)).join("; ");
    let wider = json!({"mode": {"enum": ["x", "y"]}, "more": {}, "new": {"required": ["part"]}});
    assert_eq!(withdrawn(json!({"properties": wider})), "");
    assert_contains(withdrawn(json!({"properties": wider, "required": ["new"]})), r#"now requires "new""#);
    assert_contains(withdrawn(json!({"properties": {"mode": {"enum": ["y"]}}})), r#"value "x" is gone"#);
    assert_contains(withdrawn(json!({"properties": {"mode": {"enum": ["x"]}}})), ".more is gone");
    assert_contains(old.withdrawn_in(&Offer::default()).join("; "), "post /a is gone");

    let (old, new) = (json!({"a": [1], "b": null, "c": {"d": 1}}), json!({"a": [2], "c": {"d": 1, "e": 2}}));
    assert_eq!(differences("", &old, &new), ["/a/0 was 1, and is 2", "/b is gone"]);
}

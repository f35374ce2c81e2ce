//! The fields of an event's data, as a person would list them.

use indexmap::IndexMap;
use serde_json::Value;

/// A schema may refer to itself, and data may be large.
const MAX_FIELDS: usize = 300;
const MAX_DEPTH: usize = 8;
const MAX_STEPS: usize = 5000;

#[derive(Clone, Default)]
pub struct DataField {
    /// A JSON pointer, in which `*` stands for every element of a list.
    pub pointer: String,
    /// Such as `text` or `list`.
    pub kinds: Vec<&'static str>,
    pub is_required: bool,
    pub description: Option<String>,
    /// The only values that it may have, as JSON.
    pub choices: Vec<String>,
    /// As JSON, unless it is an object or a list.
    pub example: Option<String>,
}

impl DataField {
    /// Such as `operations[].amount`.
    pub fn name(&self) -> String {
        self.pointer
            .replace("/*", "[]")
            .trim_start_matches('/')
            .replace('/', ".")
            .replace("~1", "/")
            .replace("~0", "~")
    }
}

/// The schema's fields, and any others that the data has.
pub fn fields_of(schema: Option<&Value>, data: &[Value]) -> Vec<DataField> {
    let mut list = List { fields: IndexMap::new(), steps: 0 };
    schema.into_iter().for_each(|schema| list.add_schema(schema, schema, ""));
    data.iter().for_each(|data| list.add_data(data, ""));
    // The data itself, and a list's elements, are no fields of their own.
    list.fields.retain(|pointer, _| !pointer.is_empty() && !pointer.ends_with("/*"));
    list.fields.sort_by(|a, _, b, _| a.split('/').cmp(b.split('/')));
    list.fields.into_values().collect()
}

struct List {
    fields: IndexMap<String, DataField>,
    steps: usize,
}

fn child(pointer: &str, name: &str) -> String {
    format!("{pointer}/{}", name.replace('~', "~0").replace('/', "~1"))
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

impl List {
    /// `None` once a limit is reached.
    fn field(&mut self, pointer: &str) -> Option<&mut DataField> {
        self.steps += 1;
        let has_room = self.fields.len() < MAX_FIELDS || self.fields.contains_key(pointer);
        (has_room && self.steps < MAX_STEPS && pointer.matches('/').count() <= MAX_DEPTH).then(|| {
            self.fields
                .entry(pointer.into())
                .or_insert_with(|| DataField { pointer: pointer.into(), ..DataField::default() })
        })
    }

    fn add_schema(&mut self, root: &Value, schema: &Value, pointer: &str) {
        // What else describes the same value is added in a loop, since references may go in a circle.
        let mut parts = vec![(schema, true)];
        while let Some(((schema, is_certain), field)) = parts.pop().zip(self.field(pointer)) {
            let types = items(&schema["type"]).iter().chain([&schema["type"]]).filter_map(Value::as_str);
            types.map(kind_named).for_each(|kind| add_kind(field, kind));
            let text = schema["description"].as_str().or(schema["title"].as_str());
            field.description = field.description.take().or(text.map(Into::into));
            field.choices.extend(
                items(&schema["enum"]).iter().chain(schema.get("const")).take(20).map(Value::to_string),
            );

            for (name, member) in schema["properties"].as_object().into_iter().flatten() {
                self.add_schema(root, member, &child(pointer, name));
            }
            for name in items(&schema["required"]).iter().filter_map(Value::as_str).filter(|_| is_certain) {
                self.field(&child(pointer, name)).into_iter().for_each(|field| field.is_required = true);
            }
            if schema["items"].is_object() {
                self.add_schema(root, &schema["items"], &format!("{pointer}/*"));
            }
            let target = schema["$ref"].as_str().and_then(|uri| root.pointer(uri.strip_prefix('#')?));
            parts.extend(items(&schema["allOf"]).iter().chain(target).map(|part| (part, is_certain)));
            parts.extend(
                items(&schema["anyOf"]).iter().chain(items(&schema["oneOf"])).map(|part| (part, false)),
            );
        }
    }

    fn add_data(&mut self, value: &Value, pointer: &str) {
        let Some(field) = self.field(pointer) else { return };
        if field.kinds.is_empty() && !value.is_null() {
            add_kind(field, kind_of(value));
        }
        match value {
            Value::Object(members) => {
                members.iter().for_each(|(name, member)| self.add_data(member, &child(pointer, name)))
            }
            Value::Array(elements) => {
                elements.iter().take(3).for_each(|one| self.add_data(one, &format!("{pointer}/*")))
            }
            _ => _ = field.example.get_or_insert_with(|| value.to_string().chars().take(80).collect()),
        }
    }
}

fn add_kind(field: &mut DataField, kind: &'static str) {
    field.kinds.extend((!field.kinds.contains(&kind)).then_some(kind));
}

fn kind_named(name: &str) -> &'static str {
    match name {
        "string" => "text",
        "integer" => "whole number",
        "number" => "number",
        "boolean" => "true or false",
        "array" => "list",
        "object" => "object",
        _ => "null",
    }
}

fn kind_of(value: &Value) -> &'static str {
    kind_named(match value {
        Value::String(_) => "string",
        Value::Number(_) => "number",
        Value::Bool(_) => "boolean",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
        Value::Null => "null",
    })
}

#[test]
fn a_schema_and_its_examples_make_one_list_also_if_it_refers_to_itself() {
    let schema = serde_json::json!({
        "$defs": {"leg": {"type": "object", "properties": {"a/b": {"type": ["string", "null"], "description": "Why"}}}},
        "required": ["legs"], "properties": {"legs": {"type": "array", "items": {"$ref": "#/$defs/leg"}}},
    });
    let fields = fields_of(Some(&schema), &[serde_json::json!({"legs": [{"a/b": "x", "n": 1}]})]);
    let shown =
        fields.iter().map(|it| format!("{} {:?} {} {:?}", it.name(), it.kinds, it.is_required, it.example));
    assert_eq!(
        Vec::from_iter(shown),
        [
            r#"legs ["list"] true None"#,
            r#"legs[].a/b ["text", "null"] false Some("\"x\"")"#,
            r#"legs[].n ["number"] false Some("1")"#
        ]
    );
    let endless = serde_json::json!({"allOf": [{"$ref": "#"}], "properties": {"a": {"$ref": "#"}}});
    assert!(fields_of(Some(&endless), &[]).len() <= MAX_FIELDS);
}

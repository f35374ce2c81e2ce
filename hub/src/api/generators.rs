//! Spells the OpenAPI document so that client generators can read it. It still describes the same JSON.

use serde_json::{Value, json};

fn reference(name: &str) -> Value {
    json!({"$ref": format!("#/components/schemas/{name}")})
}

pub fn adapt(document: &mut Value) {
    open_objects(document);
    let schemas = &mut document["components"]["schemas"];
    name_sinks(schemas);
    name_filters(schemas);
    // A page's items have the same type as a single one.
    let names = Vec::from_iter(schemas.as_object().into_iter().flatten().map(|(name, _)| name.clone()));
    for (page, item) in names.iter().filter_map(|name| Some((name, name.strip_prefix("Page_")?))) {
        schemas[page]["properties"]["items"]["items"] = reference(item);
    }
    let paths = document["paths"].as_object_mut().into_iter().flatten();
    let operations = paths.filter_map(|(_, item)| item.as_object_mut()).flatten();
    let bodies = operations
        .filter_map(|(_, operation)| operation.pointer_mut("/requestBody/content")?.as_object_mut());
    for (kind, content) in bodies.flatten() {
        let schema = &mut content["schema"];
        // A body that may be left out may still not be `null`.
        if schema["oneOf"][0]["type"] == "null" {
            *schema = schema["oneOf"][1].take();
        }
        // For a bare list among several bodies, openapi-python-client writes code that fails on every call.
        if kind == crate::event::json::BATCH {
            *schema = json!({"allOf": [schema]});
        }
    }
}

/// openapi-typescript takes an object that says nothing of its members for one that has none.
fn open_objects(value: &mut Value) {
    let is_object = value.pointer("/type/0").or(value.get("type")).is_some_and(|kind| kind == "object");
    if is_object && ["properties", "additionalProperties", "oneOf"].iter().all(|key| value.get(key).is_none())
    {
        value["additionalProperties"] = true.into();
    }
    match value {
        Value::Object(members) => members.values_mut().for_each(open_objects),
        Value::Array(items) => items.iter_mut().for_each(open_objects),
        _ => {}
    }
}

/// Each kind gets a name, as in `WebhookSink`, and another with the fields of a response.
fn name_sinks(schemas: &mut Value) {
    let (mut view, mut requests, mut responses) =
        (schemas["SinkView"]["allOf"][1].take(), Vec::new(), Vec::new());
    for kind in schemas["Sink"]["oneOf"].take().as_array().into_iter().flatten() {
        let (settings, tag) = (&kind["allOf"][0], &kind["allOf"][1]);
        let name = settings["$ref"].as_str().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
        let (request, response) = (format!("{name}Sink"), format!("{name}SinkView"));
        (schemas[&request], schemas[&response]) = (kind.clone(), json!({"allOf": [settings, tag, view]}));
        requests.push(reference(&request));
        responses.push(reference(&response));
    }
    view["oneOf"] = responses.into();
    (schemas["Sink"]["oneOf"], schemas["SinkView"]) = (requests.into(), view);
}

/// Each dialect gets a name, as in `ExactFilter`.
fn name_filters(schemas: &mut Value) {
    let dialects = schemas["Filter"]["oneOf"].take();
    let named = dialects.as_array().into_iter().flatten().map(|dialect| {
        let (first, rest) = dialect["required"][0].as_str().expect("a filter has one member").split_at(1);
        let name = format!("{}{rest}Filter", first.to_uppercase());
        schemas[&name] = dialect.clone();
        reference(&name)
    });
    schemas["Filter"]["oneOf"] = named.collect();
}

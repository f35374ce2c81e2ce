//! The OpenAPI document: what the handlers declare, and what holds for every route.

use serde_json::{Value, json};
use utoipa::openapi::{Info, OpenApi};

use super::problem::Problem;
use crate::{config::VERSION, tenant::access::Scope};

const ABOUT: &str = "Every `/v1` and `/admin` request needs `Authorization: Bearer KEY`, with a key that has one of \
    the route's scopes. The tenant comes from the key alone. Errors are RFC 9457 problem documents that name the \
    `field` at fault, and a request refuses a field or parameter that it does not know. Responses may gain \
    fields in later releases.";

#[derive(utoipa::OpenApi)]
#[openapi(components(schemas(Problem)))]
struct Common;

/// From each group of routes, with the scopes of which it needs one.
pub fn document(groups: impl IntoIterator<Item = (&'static [Scope], OpenApi)>) -> Value {
    let mut whole = <Common as utoipa::OpenApi>::openapi();
    whole.info = Info::builder().title("Streaming Hub").version(VERSION).description(Some(ABOUT)).build();
    let mut paths = json!({});
    for (scopes, mut group) in groups {
        for (path, item) in std::mem::take(&mut group.paths.paths) {
            let Value::Object(operations) = json!(item) else { continue };
            for (method, mut operation) in operations {
                complete(&mut operation, &path, &method, scopes);
                paths[&path][method] = operation;
            }
        }
        whole.merge(group);
    }
    let mut document = json!(whole);
    document["paths"] = paths;
    document["components"]["securitySchemes"] = json!({"key": {"type": "http", "scheme": "bearer"}});
    allow_new_fields(&mut document);
    super::generators::adapt(&mut document);
    document
}

fn complete(operation: &mut Value, path: &str, method: &str, scopes: &[Scope]) {
    operation["tags"] = json!([scopes.first().map_or("public".into(), Scope::to_string)]);
    for (status, response) in operation["responses"].as_object_mut().into_iter().flatten() {
        if response["description"] == "" {
            response["description"] =
                json!(status.parse::<http::StatusCode>().ok().and_then(|code| code.canonical_reason()));
        }
    }
    let mut id = camel_case(operation["operationId"].as_str().unwrap_or_default());
    // The same handlers serve a tenant's plugins and the operator's.
    if path.starts_with("/admin/plugins") {
        id = id.replace("Plugin", "OperatorPlugin");
    }
    operation["operationId"] = id.into();
    if scopes.is_empty() {
        return;
    }
    operation["security"] = scopes.iter().map(|scope| json!({"key": [scope.to_string()]})).collect();
    let problem = json!({"application/problem+json": {"schema": {"$ref": "#/components/schemas/Problem"}}});
    operation["responses"]["4XX"] =
        json!({"description": "The request is at fault. A 429 has `Retry-After`.", "content": problem});
    operation["responses"]["503"] =
        json!({"description": "Try again after `Retry-After`.", "content": problem});

    let segments = path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
    let mut parameters: Vec<Value> = segments
        .map(|name| {
            let schema = match name {
                "id" if ["/v1/", "/erasures/", "/recover/"].iter().any(|part| path.contains(part)) => {
                    json!({"type": "string", "format": "uuid"})
                }
                "id" | "sequence" | "major" if !path.starts_with("/admin/keys") => {
                    json!({"type": "integer", "format": "int64", "minimum": 1})
                }
                _ => json!({"type": "string", "minLength": 1}),
            };
            json!({"name": name, "in": "path", "required": true, "schema": schema})
        })
        .collect();
    parameters.extend(operation["parameters"].as_array().into_iter().flatten().cloned());
    if method == "post" {
        parameters.push(json!({
            "name": "Idempotency-Key", "in": "header", "schema": {"type": "string", "maxLength": 255},
            "description": "A repeat with the same key and body gets the first successful answer again.",
        }));
    }
    operation["parameters"] = parameters.into();
}

fn camel_case(name: &str) -> String {
    let mut words = name.split('_');
    let first = words.next().unwrap_or_default().to_owned();
    words.fold(first, |text, word| text + &word[..1].to_uppercase() + &word[1..])
}

/// The types that refuse an unknown field in a request also describe responses, which may gain some.
fn allow_new_fields(value: &mut Value) {
    match value {
        Value::Object(members) => {
            members.retain(|name, value| name != "additionalProperties" || *value != false);
            members.values_mut().for_each(allow_new_fields);
        }
        Value::Array(items) => items.iter_mut().for_each(allow_new_fields),
        _ => {}
    }
}

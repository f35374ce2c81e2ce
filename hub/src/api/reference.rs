//! The API reference page, drawn from the OpenAPI document. It loads nothing and runs no script.

use maud::{DOCTYPE, Markup, PreEscaped, html};
use serde_json::Value;

pub const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'";

const STYLE: &str = "
    :root { color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif }
    body { max-width: 60rem; margin: auto; padding: 1rem; overflow-wrap: anywhere }
    section { border-top: 1px solid #8885; padding: .25rem 0 1rem }
    table { border-collapse: collapse; width: 100% }
    th, td { text-align: left; vertical-align: top; padding: .25rem 1rem .25rem 0 }
    th { width: 25%; font-weight: normal } th + td { width: 30% }
    small { opacity: .75 }";

pub fn page(document: &Value) -> Markup {
    let operations = members(&document["paths"]).flat_map(|(path, item)| {
        members(item).map(move |(method, operation)| (format!("{} {path}", method.to_uppercase()), operation))
    });
    let operations: Vec<_> = operations.collect();
    let scopes = ["tenant", "producer", "admin", "manage", "public"];
    let of_scope =
        |scope: &'static str| operations.iter().filter(move |(_, operation)| operation["tags"][0] == scope);
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "Streaming Hub API" }
                style { (PreEscaped(STYLE)) }
            }
            body {
                h1 { "Streaming Hub API " small { (text(&document["info"]["version"])) } }
                p { (prose(text(&document["info"]["description"]))) " The same as " a href="/openapi.json" { "OpenAPI 3.1" } "." }
                nav {
                    @for scope in scopes {
                        h2 { "Scope: " (scope) }
                        ul {
                            @for (route, operation) in of_scope(scope) {
                                li {
                                    a href={ "#" (text(&operation["operationId"])) } { code { (route) } }
                                    " " (prose(text(&operation["summary"])))
                                }
                            }
                        }
                    }
                }
                h2 { "Routes" }
                @for (route, operation) in scopes.into_iter().flat_map(of_scope) { (describe(route, operation)) }
                h2 { "Types" }
                @for (name, schema) in members(&document["components"]["schemas"]) {
                    section id=(name) { h3 { (name) } p { (prose(text(&schema["description"]))) } (definition(schema)) }
                }
            }
        }
    }
}

fn describe(route: &str, operation: &Value) -> Markup {
    let bodies = |part: &Value| {
        html! {
            @for (kind, body) in members(&part["content"]) { div { (shape(&body["schema"])) " " small { (kind) } } }
        }
    };
    html! {
        section id=(text(&operation["operationId"])) {
            h3 { code { (route) } }
            p { strong { (prose(text(&operation["summary"]))) "." } " " (prose(text(&operation["description"]))) }
            @if let Some(other) = operation["security"][1]["key"][0].as_str() { p { "The scope " code { (other) } " is enough too." } }
            table {
                @for parameter in items(&operation["parameters"]) {
                    tr {
                        th {
                            code { (text(&parameter["name"])) } " "
                            small { (text(&parameter["in"])) @if parameter["required"] == true { ", required" } }
                        }
                        td { (shape(&parameter["schema"])) }
                        td { (prose(text(&parameter["description"]))) }
                    }
                }
                @if let Some(body) = operation.get("requestBody") {
                    tr { th { "Body" } td colspan="2" { (bodies(body)) } }
                }
                @for (status, response) in members(&operation["responses"]) {
                    tr { th { (status) } td { (bodies(response)) } td { (prose(text(&response["description"]))) } }
                }
            }
        }
    }
}

/// A named type in full.
fn definition(schema: &Value) -> Markup {
    html! {
        @for part in items(&schema["allOf"]) { (definition(part)) }
        @for choice in items(&schema["oneOf"]) { p { small { "One form:" } } (definition(choice)) }
        @if schema["properties"].is_object() {
            table {
                @for (name, field) in members(&schema["properties"]) {
                    @let notes = [field].into_iter().chain(items(&field["oneOf"]));
                    tr {
                        th {
                            code { (name) }
                            @if items(&schema["required"]).any(|required| required == name) { " " small { "required" } }
                        }
                        td { (shape(field)) }
                        td { @for note in notes { (prose(text(&note["description"]))) } }
                    }
                }
            }
        } @else if schema.get("allOf").or(schema.get("oneOf")).is_none() {
            p { (shape(schema)) }
        }
    }
}

/// A type in a few words.
fn shape(schema: &Value) -> Markup {
    let kinds = items(&schema["type"]).chain([&schema["type"]]).filter_map(Value::as_str);
    let kinds: Vec<&str> = kinds.collect();
    html! {
        @if let Some(name) = text(&schema["$ref"]).strip_prefix("#/components/schemas/") {
            a href={ "#" (name) } { (name) }
        } @else if schema["oneOf"].is_array() {
            @for (at, choice) in items(&schema["oneOf"]).enumerate() { @if at > 0 { " or " } (shape(choice)) }
        } @else if schema["enum"].is_array() {
            @for (at, word) in items(&schema["enum"]).enumerate() { @if at > 0 { ", " } code { (text(word)) } }
        } @else if kinds.contains(&"array") {
            "list of " (shape(&schema["items"]))
        } @else if schema["properties"].is_object() {
            (definition(schema))
        } @else if kinds.is_empty() {
            "any JSON"
        } @else {
            (kinds.join(" or "))
        }
        @if let Some(default) = schema.get("default") { " " small { "default " (default.to_string()) } }
    }
}

/// Text with `code` in backticks.
pub fn prose(text: &str) -> Markup {
    html! { @for (at, part) in text.split('`').enumerate() { @if at % 2 == 1 { code { (part) } } @else { (part) } } }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn members(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

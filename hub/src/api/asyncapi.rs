//! A tenant's catalog as an AsyncAPI 3 document. Each type is a channel, whose message is a structured event.

use std::collections::BTreeMap;

use axum::response::Response;
use serde::Serialize;
use serde_json::{Value, json, value::RawValue};

use super::body;
use crate::{
    config::VERSION,
    event::json::STRUCTURED,
    service::{Caller, CatalogEntry, Result, Services},
};

/// The keywords whose value is a schema or a list of schemas, and those that have a schema under each of several names.
const WITH_SCHEMAS: &str = "items prefixItems additionalItems unevaluatedItems contains additionalProperties \
    unevaluatedProperties propertyNames allOf anyOf oneOf not if then else contentSchema";
const WITH_NAMED_SCHEMAS: &str =
    "properties patternProperties $defs definitions dependentSchemas dependencies";
/// They would mean something else within the document, or to AsyncAPI. It checks a schema's `examples` and `default`.
const LEFT_OUT: [&str; 8] =
    ["$schema", "$id", "id", "$anchor", "discriminator", "externalDocs", "examples", "default"];

#[derive(Default, Serialize)]
struct Document {
    asyncapi: &'static str,
    info: Value,
    channels: BTreeMap<String, Value>,
    operations: BTreeMap<String, Value>,
    components: Components,
}

#[derive(Default, Serialize)]
struct Components {
    messages: BTreeMap<String, Message>,
    schemas: BTreeMap<String, Value>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Message {
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    description: Option<String>,
    content_type: &'static str,
    payload: Value,
    /// Their numbers keep every digit.
    examples: Vec<BTreeMap<&'static str, Box<RawValue>>>,
}

pub async fn of_catalog(app: &Services, caller: &Caller) -> Result<Response> {
    let (entries, share) = app.catalog.all(caller).await?;
    Ok(tokio::task::block_in_place(|| body::respond((document(&app.config.portal.title, &entries), share))))
}

fn document(title: &str, entries: &[CatalogEntry]) -> Document {
    let info =
        json!({"title": title, "version": VERSION, "description": "The events that you can subscribe to."});
    let mut document = Document { asyncapi: "3.0.0", info, ..Document::default() };
    for entry in entries {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || ".-_".contains(c);
        let mut id =
            format!("{}.{}.v{}", entry.source, entry.event_key, entry.major).replace(|c| !is_plain(c), "_");
        while document.channels.contains_key(&id) {
            id.push('_');
        }
        let (place, name) = (format!("#/components/schemas/{id}"), entry.selector());
        let mut data =
            entry.schema.as_ref().and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or(json!({}));
        embed(&mut data, &place);
        let text = json!({"type": "string"});
        let message = Message {
            description: entry.description.clone(),
            content_type: STRUCTURED,
            payload: json!({
                "type": "object", "deprecated": entry.deprecated, "required": ["specversion", "id", "source", "type"],
                "properties": {
                    "specversion": text, "id": text, "source": text, "type": text, "subject": text,
                    "time": {"type": "string", "format": "date-time"}, "data": {"$ref": place},
                },
            }),
            examples: entry.example_events.iter().map(|event| [("payload", event.to_raw())].into()).collect(),
            name: name.clone(),
        };
        // Braces in an address would be a parameter.
        let address = Some(&name).filter(|name| !name.contains(['{', '}', '#', '?']));
        let messages = json!({"event": {"$ref": format!("#/components/messages/{id}")}});
        document.channels.insert(id.clone(), json!({"address": address, "title": format!("{name} from {}", entry.source), "messages": messages}));
        document
            .operations
            .insert(id.clone(), json!({"action": "send", "channel": {"$ref": format!("#/channels/{id}")}}));
        document.components.messages.insert(id.clone(), message);
        document.components.schemas.insert(id, data);
    }
    document
}

/// Makes a producer's schema fit to stand at `place`. AsyncAPI reads it as draft 7, and its references from the
/// document's root.
fn embed(schema: &mut Value, place: &str) {
    let members = match schema {
        Value::Array(list) => return list.iter_mut().for_each(|one| embed(one, place)),
        Value::Object(members) => members,
        _ => return,
    };
    members.retain(|keyword, _| !LEFT_OUT.contains(&keyword.as_str()));
    for (keyword, value) in members.iter_mut() {
        if WITH_SCHEMAS.split_whitespace().any(|known| known == keyword) {
            embed(value, place);
        } else if WITH_NAMED_SCHEMAS.split(' ').any(|known| known == keyword) {
            value
                .as_object_mut()
                .into_iter()
                .flat_map(|named| named.values_mut())
                .for_each(|one| embed(one, place));
        }
    }
    // A reference by an id or an anchor is left out, which only allows more.
    let reference = members.remove("$ref");
    let pointer = reference.as_ref().and_then(Value::as_str).and_then(|uri| uri.strip_prefix('#'));
    if let Some(pointer) = pointer.filter(|pointer| pointer.is_empty() || pointer.starts_with('/')) {
        // Draft 7 ignores whatever stands beside a reference.
        let reference = json!({"$ref": format!("{place}{}", pointer.replace("/prefixItems/", "/items/"))});
        members
            .entry("allOf")
            .or_insert(json!([]))
            .as_array_mut()
            .into_iter()
            .for_each(|all| all.push(reference.clone()));
    }
    if let Some(rest) = members.remove("prefixItems").and_then(|first| members.insert("items".into(), first))
    {
        members.insert("additionalItems".into(), rest);
    }
    // In draft 4 these two are flags.
    for (flag, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        if members.get(flag).is_some_and(Value::is_boolean) && members.remove(flag) == Some(true.into()) {
            members.remove(bound).and_then(|bound| members.insert(flag.into(), bound));
        }
    }
}

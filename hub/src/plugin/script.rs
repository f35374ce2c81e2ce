//! Plugins in JavaScript: how each hook's input and output cross to the engine, as JSON.
//!
//! The engine turns a script into bytecode, which is only ever kept in memory. Each call loads that into a fresh
//! instance, unless the script has a snapshot: see `snapshots.rs`.

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;
use serde_json::{Value, json};
use wasmtime::{Result, Store, bail, format_err};

use super::{
    javascript::{JavaScript, Request, Started},
    limits::CallState,
    snapshots::Candidate,
    webhook::{Outgoing, ReceiverAnswer, Ruling},
    wit,
};
use crate::{
    event::{Event, json},
    manifest::{Finding, Manifest, Severity},
    subscription::{Hook, RequestChanges, from_json},
};

/// In `PLUGIN_DIR`.
pub const ENGINE_FILE: &str = "javascript-engine.wasm";

pub const NO_ENGINE: &str = "what is not WebAssembly is taken as JavaScript, and this hub has no engine for that: \
    set STREAMING_HUB_PLUGIN_DIR to a folder with javascript-engine.wasm, which the image has and `make plugins` builds";

const CHECK_CONFIG: &str = "checkConfig";

pub struct Script {
    pub engine: Arc<JavaScript>,
    pub bytecode: Vec<u8>,
    /// The names of the functions that it exports.
    functions: Vec<String>,
    /// Set if its top level costs enough to be worth a snapshot.
    pub candidate: Option<Candidate>,
}

/// A script in a started instance of the engine.
pub struct Running<'a> {
    pub store: &'a mut Store<CallState>,
    pub instance: Started<'a>,
    pub script: &'a Script,
    /// The instance began from the script's snapshot.
    pub is_loaded: bool,
}

impl Script {
    /// `fuel` is what its top level used.
    pub fn new(
        engine: Arc<JavaScript>,
        bytecode: Vec<u8>,
        mut functions: Vec<String>,
        fuel: u64,
    ) -> Result<Self, &'static str> {
        functions.retain(|name| name == CHECK_CONFIG || Hook::ALL.iter().any(|hook| hook.as_str() == name));
        let script = Self { engine, bytecode, functions, candidate: Candidate::if_costly(fuel) };
        Some(script).filter(|script| !script.hooks().is_empty()).ok_or(
            "it exports no hook: write `export function match(event, config) {…}`, or `transform`, \
             `request`, `response` or `validate`, and send the file as it is, as `curl --data-binary @FILE` does",
        )
    }

    pub fn hooks(&self) -> Vec<Hook> {
        Hook::ALL.iter().copied().filter(|hook| self.exports(hook.as_str())).collect()
    }

    fn exports(&self, name: &str) -> bool {
        self.functions.iter().any(|function| function == name)
    }
}

impl Running<'_> {
    fn call(&mut self, name: &str, request: Request) -> Result<Vec<u8>> {
        let bytecode = if self.is_loaded { &[][..] } else { &self.script.bytecode };
        let rewrites = name == Hook::Transform.as_str();
        self.instance.call(self.store, &Request { bytecode, name, rewrites, ..request })
    }

    fn call_with(&mut self, name: &str, arguments: &[&[u8]]) -> Result<Vec<u8>> {
        self.call(name, Request { arguments, ..Request::default() })
    }

    fn call_with_event(&mut self, hook: Hook, event: &Event, config: &str) -> Result<Vec<u8>> {
        let (json, last_member_at) = event.to_structured_as_stored();
        self.call(
            hook.as_str(),
            Request { arguments: &[&json, config.as_bytes()], last_member_at, ..Request::default() },
        )
    }

    pub fn about(&mut self) -> Result<Vec<u8>> {
        self.call_with("about", &[b"null"])
    }

    pub fn check_config(&mut self, config: &str) -> Result<()> {
        if self.script.exports(CHECK_CONFIG)
            && self.call_with(CHECK_CONFIG, &[config.as_bytes()])? == b"false"
        {
            bail!("`{CHECK_CONFIG}` returned false");
        }
        Ok(())
    }

    pub fn matches(&mut self, event: &Event, config: &str) -> Result<bool> {
        match &self.call_with_event(Hook::Match, event, config)?[..] {
            b"true" => Ok(true),
            b"false" => Ok(false),
            other => bail!("`match` must return true or false, and returned {}", kind(other)),
        }
    }

    pub fn transform(&mut self, event: &Event, config: &str, max_data: usize) -> Result<Event> {
        let result = self.call_with_event(Hook::Transform, event, config)?;
        if !result.starts_with(b"{") {
            bail!("`transform` must return the event, and returned {}", kind(&result));
        }
        let new = json::parse(&result).and_then(|mut new| {
            new.keep_spaces_of(event);
            wit::finish_transformed(new, event, max_data)
        });
        new.map_err(|error| format_err!("its output was refused: {error}"))
    }

    pub fn request(&mut self, event: &Event, config: &str, outgoing: &Outgoing) -> Result<RequestChanges> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Returned {
            method: Option<String>,
            path: Option<String>,
            headers: Option<BTreeMap<String, Value>>,
        }

        let (json, last_member_at) = event.to_structured_as_stored();
        let arguments = &[&json, config.as_bytes(), &serde_json::to_vec(outgoing)?];
        let request = Request { arguments, last_member_at, body: Some(&outgoing.body), ..Request::default() };
        let Returned { method, path, headers } = match self.call(Hook::Request.as_str(), request)? {
            result if result == b"null" => return Ok(RequestChanges::default()),
            result if result.starts_with(b"{") => {
                from_json(&result).map_err(|why| format_err!("its output was refused: {why}"))?
            }
            other => bail!("`request` must return {{method, path, headers}}, and returned {}", kind(&other)),
        };
        let as_text = |(name, value)| match value {
            Value::Null => None,
            Value::String(text) => Some(Ok((name, text))),
            Value::Number(_) | Value::Bool(_) => Some(Ok((name, value.to_string()))),
            _ => {
                Some(Err(format_err!("headers.{name}: must be text; bytes have `toHex()` and `toBase64()`")))
            }
        };
        Ok(RequestChanges {
            method,
            path,
            headers: headers.into_iter().flatten().filter_map(as_text).collect::<Result<_>>()?,
        })
    }

    pub fn response(
        &mut self,
        answer: &ReceiverAnswer,
        event: &Event,
        config: &str,
    ) -> Result<Option<Ruling>> {
        let (answer, (event, _)) = (serde_json::to_vec(answer)?, event.to_structured_as_stored());
        let result = self.call_with(Hook::Response.as_str(), &[&answer, &event, config.as_bytes()])?;
        serde_json::from_slice(&result).map_err(|_| {
            format_err!(
                r#"`response` must return "delivered", "retry", "failed" or nothing, and returned {}"#,
                kind(&result)
            )
        })
    }

    pub fn validate(&mut self, new: &Manifest, old: Option<&Manifest>, config: &str) -> Result<Vec<Finding>> {
        #[derive(Deserialize)]
        struct Found {
            severity: Severity,
            pointer: Option<String>,
            message: String,
        }

        let (new, old) = (manifest_json(new), old.map_or("null".into(), manifest_json));
        let result =
            self.call_with(Hook::Validate.as_str(), &[new.as_bytes(), old.as_bytes(), config.as_bytes()])?;
        let found: Vec<Found> = serde_json::from_slice(&result).map_err(|error| {
            format_err!("`validate` must return a list of {{severity, pointer, message}}: {error}")
        })?;
        let finding = |Found { severity, pointer, message }| Finding {
            severity,
            ..Finding::error(pointer.unwrap_or_default().trim(), message.trim())
        };
        Ok(found.into_iter().map(finding).collect())
    }
}

/// Names a JSON value without quoting it, since it may hold an event's data.
fn kind(json: &[u8]) -> &'static str {
    match json.first() {
        Some(b'n') => "nothing",
        Some(b'"') => "a string",
        Some(b'{') => "an object",
        Some(b'[') => "a list",
        Some(b't' | b'f') => "a boolean",
        _ => "a number",
    }
}

/// The WIT's record, in camel case.
fn manifest_json(manifest: &Manifest) -> String {
    let wit::validate::Manifest { source, events, json } = manifest.into();
    let events = Vec::from_iter(events.into_iter().map(|entry| {
        json!({
            "pointer": entry.pointer, "eventKey": entry.event_key, "schemaVersion": entry.schema_version,
            "major": entry.major, "class": entry.class, "systemEvent": entry.system_event,
            "deprecated": entry.deprecated, "description": entry.description,
            "dataContentType": entry.data_content_type, "dataSchema": entry.data_schema, "schema": entry.schema,
        })
    }));
    json!({"source": source, "events": events, "json": json}).to_string()
}

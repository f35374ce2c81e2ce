//! Plugins in JavaScript: how each hook's input and output cross to the engine, as JSON.
//!
//! The engine is a guest, built from `plugins/javascript-engine`. It turns a script into bytecode, which is
//! only ever kept in memory, and each call loads that into a fresh instance.

use serde::Deserialize;
use serde_json::json;
use wasmtime::{Error, Result, Store, bail, component::Instance, format_err};

use super::{limits::CallState, wit};
use crate::{
    event::{Event, json},
    manifest::{Finding, Manifest, Severity},
    subscription::Hook,
};

/// In `PLUGIN_DIR`.
pub const ENGINE_FILE: &str = "javascript-engine.wasm";

pub const NO_ENGINE: &str = "what is not WebAssembly is taken as JavaScript, and this hub has no engine for that: \
    set STREAMING_HUB_PLUGIN_DIR to a folder with javascript-engine.wasm, which the image has and `make plugins` builds";

const CHECK_CONFIG: &str = "checkConfig";

#[derive(Default)]
pub struct Script {
    pub bytecode: Vec<u8>,
    /// The names of the functions that it exports.
    functions: Vec<String>,
}

/// A started instance of the engine.
pub struct Engine<'a> {
    pub store: &'a mut Store<CallState>,
    pub instance: Instance,
    pub script: &'a Script,
}

impl Script {
    pub fn hooks(&self) -> Vec<Hook> {
        Hook::ALL.iter().copied().filter(|hook| self.exports(hook.as_str())).collect()
    }

    fn exports(&self, name: &str) -> bool {
        self.functions.iter().any(|function| function == name)
    }
}

impl Engine<'_> {
    pub fn compile(&mut self, source: &str) -> Result<Script> {
        let compile = self.instance.get_typed_func(&mut *self.store, "compile")?;
        let (compiled,): (Result<_, String>,) = compile.call(&mut *self.store, (source,))?;
        let (bytecode, mut functions): (_, Vec<String>) = compiled.map_err(Error::msg)?;
        functions.retain(|name| name == CHECK_CONFIG || Hook::ALL.iter().any(|hook| hook.as_str() == name));
        let script = Script { bytecode, functions };
        if script.hooks().is_empty() {
            bail!(
                "it exports no hook: write `export function match(event, config) {{…}}`, or `transform` or \
                 `validate`, and send the file as it is, as `curl --data-binary @FILE` does"
            );
        }
        Ok(script)
    }

    fn call(&mut self, name: &str, arguments: &[&[u8]]) -> Result<String> {
        let call = self.instance.get_typed_func(&mut *self.store, "call")?;
        let input = (&self.script.bytecode[..], name, arguments, name == Hook::Transform.as_str());
        let (result,): (Result<String, String>,) = call.call(&mut *self.store, input)?;
        result.map_err(Error::msg)
    }

    pub fn check_config(&mut self, config: &str) -> Result<()> {
        if self.script.exports(CHECK_CONFIG) && self.call(CHECK_CONFIG, &[config.as_bytes()])? == "false" {
            bail!("`{CHECK_CONFIG}` returned false");
        }
        Ok(())
    }

    pub fn matches(&mut self, event: &Event, config: &str) -> Result<bool> {
        let result =
            self.call(Hook::Match.as_str(), &[&event.to_structured_as_stored(), config.as_bytes()])?;
        result
            .parse()
            .map_err(|_| format_err!("`match` must return true or false, and returned {}", kind(&result)))
    }

    pub fn transform(&mut self, event: &Event, config: &str, max_data: usize) -> Result<Event> {
        let given = event.to_structured_as_stored();
        let result = self.call(Hook::Transform.as_str(), &[&given, config.as_bytes()])?;
        if !result.starts_with('{') {
            bail!("`transform` must return the event, and returned {}", kind(&result));
        }
        let new = json::parse(result.as_bytes()).and_then(|mut new| {
            new.keep_spaces_of(event);
            wit::finish_transformed(new, event, max_data)
        });
        new.map_err(|error| format_err!("its output was refused: {error}"))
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
            self.call(Hook::Validate.as_str(), &[new.as_bytes(), old.as_bytes(), config.as_bytes()])?;
        let found: Vec<Found> = serde_json::from_str(&result).map_err(|error| {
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
fn kind(json: &str) -> &'static str {
    match json.as_bytes().first() {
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

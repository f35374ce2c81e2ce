//! JSON merge patches (RFC 7396) on a document.

use serde_json::{Map, Value, value::to_raw_value};

use super::{Document, InputError, MAX_DOCUMENT_BYTES, Members, Sink, from_json, too_deep};

/// The fields that only a response has. A patch may hold them, so that a response can be edited and sent back.
const READ_ONLY: &[&str] = &[
    "id",
    "status",
    "disabled_reason",
    "secret",
    "public_key",
    "previous_secret_expires_at",
    "created_at",
    "updated_at",
    "warnings",
];

impl Document {
    pub fn patched(&self, patch: &[u8]) -> Result<Self, InputError> {
        let broken = |error: serde_json::Error| InputError::Malformed(error.to_string());
        let mut members: Members = from_json(&serde_json::to_vec(self).map_err(broken)?)?;
        for (name, change) in from_json::<Members>(patch)? {
            if READ_ONLY.contains(&name.as_str()) {
                continue;
            }
            match members.remove(&name) {
                // An entry that names its plugin is a whole one, as in a chain. Any other changes the members that it has.
                Some(old) if ["request", "response"].contains(&&*name) && change.get().starts_with('{') => {
                    let mut entry: Members = serde_json::from_str(change.get()).map_err(broken)?;
                    if !entry.contains_key("plugin") {
                        let old: Members = serde_json::from_str(old.get()).map_err(broken)?;
                        entry = old.into_iter().chain(entry).collect();
                    }
                    members.insert(name, to_raw_value(&entry).map_err(broken)?);
                }
                Some(old) if old.get().starts_with('{') && change.get().starts_with('{') => {
                    let mut value: Value = serde_json::from_str(old.get()).map_err(broken)?;
                    let mut change: Value =
                        serde_json::from_str(change.get()).map_err(|error| match too_deep(&error) {
                            Some(problem) => InputError::invalid(&name, problem),
                            None => broken(error),
                        })?;
                    if let ("sink", Value::Object(old), Value::Object(change)) =
                        (&*name, &mut value, &mut change)
                    {
                        keep_hidden_queries(&self.sink, change)?;
                        self.sink.prepare_patch(old, change);
                    }
                    json_patch::merge(&mut value, &change);
                    members.insert(name, to_raw_value(&value).map_err(broken)?);
                }
                Some(_) if change.get() == "null" => {}
                _ => _ = members.insert(name, change),
            }
        }
        let merged = serde_json::to_vec(&members).map_err(broken)?;
        if merged.len() > MAX_DOCUMENT_BYTES {
            let limit = format!("a subscription's document may be {MAX_DOCUMENT_BYTES} bytes at most");
            return Err(InputError::invalid("", limit));
        }
        Self::parse(&merged)
    }
}

/// A `read` key's view of a sink lacks the values of its queries. Sending that view back must not empty them.
fn keep_hidden_queries(sink: &Sink, change: &mut Map<String, Value>) -> Result<(), InputError> {
    if change.get("query_hidden") != Some(&Value::Bool(true)) {
        return Ok(());
    }
    let mut hidden = sink.clone();
    hidden.take_query_values();
    let shown = serde_json::to_value(hidden).unwrap_or_default();
    let keep = |holder: &mut Map<String, Value>, name: &str, shown: &Value| match holder.remove(name) {
        Some(url) if url != *shown => Err(InputError::invalid(
            "sink.query_hidden",
            "says that the URL lacks its query's values: give the whole URL, and leave this field out",
        )),
        _ => Ok(()),
    };
    keep(change, "url", &shown["url"])?;
    match change.get_mut("oauth2") {
        Some(Value::Object(grant)) => keep(grant, "token_url", &shown["oauth2"]["token_url"]),
        _ => Ok(()),
    }
}

/// What a patch did that its sender may not have meant. `shown` is the subscription as a response showed it before.
pub fn patch_warnings(patch: &[u8], shown: &Value, old: &Sink, new: &Sink) -> Vec<String> {
    let members: Members = from_json(patch).unwrap_or_default();
    let given = |name: &str| members.get(name).and_then(|raw| serde_json::from_str::<Value>(raw.get()).ok());
    let sink = given("sink").unwrap_or_default();
    let own = READ_ONLY
        .iter()
        .filter(|name| **name != "warnings")
        .map(|name| (name.to_string(), given(name), &shown[name]));
    let sinks = Sink::READ_ONLY
        .iter()
        .map(|name| (format!("sink.{name}"), sink.get(name).cloned(), &shown["sink"][name]));
    let changed =
        own.chain(sinks).filter(|(_, given, shown)| given.as_ref().is_some_and(|given| given != *shown));
    let mut warnings = Vec::from_iter(changed.map(|(name, ..)| {
        let instead = match &*name {
            "status" => ": use …/pause or …/resume",
            "secret" => ": use …/rotate-secret",
            _ => "",
        };
        format!("`{name}` is read-only, and was ignored{instead}")
    }));

    let dropped = Vec::from_iter(dropped_credentials(patch, old, new).iter().map(|name| format!("`{name}`")));
    if !dropped.is_empty() {
        let names = dropped.join(", ");
        warnings.push(format!("the sink has changed, so these headers or credentials were dropped: {names}; send them again to keep them"));
    }
    warnings
}

/// Unlike a sink's own credentials, a `request` plugin's secrets stay when the sink moves.
pub fn moved_secrets(old: &Document, new: &Document) -> Option<String> {
    let (Sink::Webhook(from), Sink::Webhook(to)) = (&old.sink, &new.sink) else { return None };
    let secrets = |document: &Document| document.request.as_ref()?.secrets.clone();
    (from.url.origin() != to.url.origin() && secrets(new).is_some() && secrets(new) == secrets(old))
        .then(|| "the `request` plugin has kept its secrets, and now uses them at the new address".into())
}

/// The names of the headers and credentials that a patch drops without saying so, because it moves the sink.
pub fn dropped_credentials(patch: &[u8], old: &Sink, new: &Sink) -> Vec<String> {
    let members: Members = from_json(patch).unwrap_or_default();
    let sink = members.get("sink").and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default();
    let kept = new.clone().take_credentials();
    let dropped = old
        .clone()
        .take_credentials()
        .into_keys()
        .filter(|name| !kept.keys().any(|kept| kept.eq_ignore_ascii_case(name)));
    // A colon marks a credential that is no header. A URL that is no longer secret has not been dropped.
    let dropped =
        dropped.filter(|name| name != ":url").map(|name| name.trim_start_matches(':').to_ascii_lowercase());
    dropped.filter(|name| !removes(&sink, name)).collect()
}

/// Whether the patch of a sink sets this header or credential to null.
fn removes(sink: &Value, name: &str) -> bool {
    let is_null = |members: &Value| {
        let mut members = members.as_object().into_iter().flatten();
        members.any(|(typed, value)| value.is_null() && typed.trim().eq_ignore_ascii_case(name))
    };
    let holder = match name {
        "client_key" if sink["tls"].get("client_cert").is_some_and(Value::is_null) => return true,
        "client_key" => "tls",
        "client_secret" => "oauth2",
        "password" => "sasl",
        _ => "headers",
    };
    is_null(sink) || sink.get(holder).is_some_and(|members| members.is_null() || is_null(members))
}

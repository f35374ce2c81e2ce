//! Carries a call from the host to the author's function and back.

use serde::de::DeserializeOwned;

use super::bindings::matcher::streaming_hub::plugin::types::Event as WitEvent;
use super::bindings::requester::exports::streaming_hub::plugin::request as wit_request;
use super::bindings::responder::exports::streaming_hub::plugin::response as wit_response;
use super::bindings::validator::exports::streaming_hub::plugin::validate as wit;
use crate::export::{MatchFn, RequestFn, ResponseFn, TransformFn, ValidateFn};
use crate::{
    Delivery, Entry, Event, Finding, Manifest, Method, Request, Response, Result, Severity, Verdict,
    parse_config,
};

/// `match.check-config`.
pub fn check_match<C: DeserializeOwned>(_: MatchFn<C>, config: &str) -> Result<(), String> {
    call(config, |_: &C| Ok(()))
}

/// `transform.check-config`.
pub fn check_transform<C: DeserializeOwned>(_: TransformFn<C>, config: &str) -> Result<(), String> {
    call(config, |_: &C| Ok(()))
}

/// `request.check-config`.
pub fn check_request<C: DeserializeOwned>(_: RequestFn<C>, config: &str) -> Result<(), String> {
    call(config, |_: &C| Ok(()))
}

/// `response.check-config`.
pub fn check_response<C: DeserializeOwned>(_: ResponseFn<C>, config: &str) -> Result<(), String> {
    call(config, |_: &C| Ok(()))
}

/// `validate.check-config`.
pub fn check_validate<C: DeserializeOwned>(_: ValidateFn<C>, config: &str) -> Result<(), String> {
    call(config, |_: &C| Ok(()))
}

/// `match.matches`.
pub fn matches<C: DeserializeOwned>(hook: MatchFn<C>, event: WitEvent, config: &str) -> Result<bool, String> {
    call(config, |config| hook(&lift_event(event), config))
}

/// `transform.transform`.
pub fn transform<C: DeserializeOwned>(
    hook: TransformFn<C>,
    event: WitEvent,
    config: &str,
) -> Result<WitEvent, String> {
    let Event { attributes, data } = call(config, |config| hook(lift_event(event), config))?;
    Ok(WitEvent { attributes, data })
}

/// `request.request`.
pub fn request<C: DeserializeOwned>(
    hook: RequestFn<C>,
    event: WitEvent,
    config: &str,
    wit_request::Delivery { id, timestamp, body }: wit_request::Delivery,
) -> Result<wit_request::Changes, String> {
    let delivery = Delivery { id, timestamp, body };
    let Request { method, path, headers } =
        call(config, |config| hook(&lift_event(event), config, &delivery))?;
    let method = match method {
        Method::Post => "POST",
        Method::Put => "PUT",
        Method::Patch => "PATCH",
        Method::Delete => "DELETE",
    };
    Ok(wit_request::Changes { method: Some(method.into()), path: Some(path), headers })
}

/// `response.response`.
pub fn response<C: DeserializeOwned>(
    hook: ResponseFn<C>,
    wit_response::Answer { status, headers, body }: wit_response::Answer,
    event: WitEvent,
    config: &str,
) -> Result<Option<wit_response::Verdict>, String> {
    let verdict =
        call(config, |config| hook(&Response { status, headers, body }, &lift_event(event), config))?;
    Ok(verdict.map(|verdict| match verdict {
        Verdict::Delivered => wit_response::Verdict::Delivered,
        Verdict::Retry => wit_response::Verdict::Retry,
        Verdict::Failed => wit_response::Verdict::Failed,
    }))
}

/// `about.about`.
pub fn about(description: &str, example: &str) -> String {
    format!(r#"{{"description": {}, "example": {example}}}"#, serde_json::Value::from(description))
}

/// `validate.validate`.
pub fn validate<C: DeserializeOwned>(
    hook: ValidateFn<C>,
    manifest: wit::Manifest,
    previous: Option<wit::Manifest>,
    config: &str,
) -> Result<Vec<wit::Finding>, String> {
    let (manifest, previous) = (lift_manifest(manifest), previous.map(lift_manifest));
    let findings = call(config, |config| hook(&manifest, previous.as_ref(), config))?;
    Ok(findings.into_iter().map(lower_finding).collect())
}

fn call<C: DeserializeOwned, T>(config: &str, run: impl FnOnce(&C) -> Result<T>) -> Result<T, String> {
    // A panic reaches the host as a bare trap, so its message goes ahead through the log.
    std::panic::set_hook(Box::new(|panic| crate::log!("{panic}")));
    parse_config(config).and_then(|config| run(&config)).map_err(|error| format!("{error:#}"))
}

fn lift_event(WitEvent { attributes, data }: WitEvent) -> Event {
    Event { attributes, data }
}

fn lift_manifest(manifest: wit::Manifest) -> Manifest {
    let events = manifest.events.into_iter().map(|entry| Entry {
        pointer: entry.pointer,
        event_key: entry.event_key,
        schema_version: entry.schema_version,
        major: entry.major,
        class: entry.class,
        system_event: entry.system_event,
        deprecated: entry.deprecated,
        description: entry.description,
        data_content_type: entry.data_content_type,
        data_schema: entry.data_schema,
        schema: entry.schema,
    });
    Manifest { source: manifest.source, events: events.collect(), document: manifest.json }
}

fn lower_finding(finding: Finding) -> wit::Finding {
    let severity = match finding.severity {
        Severity::Error => wit::Severity::Error,
        Severity::Warning => wit::Severity::Warning,
    };
    wit::Finding { severity, pointer: finding.pointer, message: finding.message }
}

//! Between the editor's controls and a subscription's document. A control is named for its field.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::Serialize;
use serde_json::{Map, Value, json, value::RawValue};

use crate::{console::prelude::*, event::indent};

/// A kind's label, its plain fields and its secret ones. Their controls are `KIND.FIELD`. No page shows what
/// was typed into a secret one.
pub fn sink_form(kind: Kind) -> (&'static str, &'static [&'static str], &'static [&'static str]) {
    const AWS_KEYS: &[&str] = &["access_key_id", "secret_access_key"];
    match kind {
        Kind::Webhook => ("Webhook", &["url", "format", "signature"], &["headers"]),
        Kind::Pull => ("Pull API", &["expires_after_idle"], &[]),
        Kind::Sqs => ("SQS", &["queue_url", "region", "role_arn"], AWS_KEYS),
        Kind::EventBridge => ("EventBridge", &["event_bus", "region", "role_arn"], AWS_KEYS),
        Kind::RabbitMq => ("RabbitMQ", &["exchange", "routing_key"], &["url"]),
        Kind::Kafka => ("Kafka", &["topic"], &[]),
    }
}

/// Carries the secrets through a preview or a refusal, sealed in the control `kept`.
pub fn carry_secrets(app: &Services, caller: &Caller, form: &mut Form) -> Result<()> {
    let sealed = BASE64_URL_SAFE_NO_PAD.decode(form.get("kept")).unwrap_or_default();
    let opened = app.subscriptions.open_unsaved(caller, &sealed);
    let mut secrets: BTreeMap<String, String> =
        opened.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default();
    if form.given("forget").is_some() {
        secrets.clear();
    }
    let names = Kind::ALL
        .iter()
        .flat_map(|kind| sink_form(*kind).2.iter().map(move |field| format!("{kind}.{field}")));
    secrets.extend(names.filter_map(|name| Some((name.clone(), form.given(&name)?.into()))));
    secrets.iter().for_each(|(name, value)| form.set(name, value));
    let sealed = app.subscriptions.seal_unsaved(caller, json!(secrets).to_string().as_bytes())?;
    form.set("kept", if secrets.is_empty() { String::new() } else { BASE64_URL_SAFE_NO_PAD.encode(sealed) });
    Ok(())
}

pub fn show(document: &Document) -> Form {
    let mut form = Form::of(&[("name", document.name.as_deref()), ("source", document.source.as_deref())]);
    document.types.iter().for_each(|selector| form.add("type", selector));
    let mut filters = Vec::from_iter(document.filters.iter().map(|filter| json!(filter)));
    // A one-line control would drop an expression's line breaks.
    if let Some(sql) =
        filters.first().and_then(|first| first["sql"].as_str()).filter(|sql| !sql.contains('\n'))
    {
        form.add("sql", sql);
        filters.remove(0);
    }
    if !filters.is_empty() {
        form.add("filters", format!("{:#}", json!(filters)));
    }
    for (hook, links) in document.chains() {
        for (at, link) in links.iter().enumerate() {
            let digest = link.digest.as_ref().map(ToString::to_string).unwrap_or_default();
            form.add(&format!("{hook}[{at}].plugin"), format!("{}@{digest}", link.plugin));
            let config = link.config.as_ref().and_then(|raw| indent(raw.get())).unwrap_or_default();
            form.add(&format!("{hook}[{at}].config"), config);
        }
    }
    let kind = document.sink.kind();
    form.add("sink.kind", kind);
    let mut sink = json!(document.sink);
    match &document.sink {
        Sink::Webhook(webhook) if webhook.secret_url => sink["url"] = Value::Null,
        Sink::Kafka(kafka) => {
            form.add("kafka.brokers", kafka.broker_list());
            form.add("kafka.tls", if kafka.tls.is_some() { "on" } else { "off" });
        }
        _ => {}
    }
    for field in sink_form(kind).1 {
        sink[field].as_str().inspect(|text| form.add(&format!("{kind}.{field}"), text));
    }
    show_delivery(&mut form, &document.delivery);
    form
}

pub fn show_delivery(form: &mut Form, delivery: &Delivery) {
    form.add("delivery.ordering", delivery.ordering);
    form.add("delivery.max_in_flight", delivery.max_in_flight);
    form.add("delivery.rate_limit", delivery.rate_limit.map(|rate| rate.to_string()).unwrap_or_default());
    form.add("delivery.timeout", delivery.timeout);
    let delays = Vec::from_iter(delivery.retry_schedule.iter().map(ToString::to_string));
    form.add("delivery.retry_schedule", delays.join(", "));
}

/// The control to mark for a problem's field.
pub fn control(form: &Form, field: &str) -> String {
    match field.split(['[', '.']).next().unwrap_or_default() {
        "sink" => format!("{}.{}", form.get("sink.kind"), field.split('.').nth(1).unwrap_or_default()),
        "filters" if field.starts_with("filters[0]") && form.given("sql").is_some() => "sql".into(),
        "delivery" | "filters" | "types" => field.split('[').next().unwrap_or_default().into(),
        _ => field.into(),
    }
}

/// Configs stay text, so that their numbers reach the plugin as they were typed.
#[derive(Serialize)]
struct FormLink<'a> {
    plugin: &'a str,
    digest: Option<&'a str>,
    config: Option<Box<RawValue>>,
}

#[derive(Serialize)]
struct FormDocument<'a> {
    name: Option<&'a str>,
    types: Vec<&'a str>,
    source: Option<&'a str>,
    filters: Vec<Value>,
    r#match: Vec<FormLink<'a>>,
    transform: Vec<FormLink<'a>>,
    #[serde(flatten)]
    rest: Value,
}

fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split([',', '\n']).map(str::trim).filter(|item| !item.is_empty())
}

pub fn types(form: &Form) -> Vec<&str> {
    let mut seen = std::collections::HashSet::new();
    form.all("type").chain(list(form.get("types"))).filter(|selector| seen.insert(*selector)).collect()
}

/// Without the sink, which a preview does not need.
pub fn draft(form: &Form) -> Result<Vec<u8>> {
    write(form, json!({}))
}

/// A whole document; or, with `saved`, the patch that turns the saved one into it.
pub fn read(form: &Form, saved: Option<&Document>) -> Result<Vec<u8>> {
    let number = |name| form.given(name).map(|text| text.parse::<u64>().map_or(json!(text), Value::from));
    let mut delivery = json!({
        "ordering": form.given("delivery.ordering"),
        "max_in_flight": number("delivery.max_in_flight"),
        "rate_limit": number("delivery.rate_limit"),
        "timeout": form.given("delivery.timeout"),
        "retry_schedule": Vec::from_iter(list(form.get("delivery.retry_schedule"))),
    });
    let mut sink = sink(form, saved.map(|saved| &saved.sink))?;
    // In a patch, null restores the default. A new document leaves the field out instead.
    if saved.is_none() {
        for members in [&mut delivery, &mut sink].into_iter().filter_map(Value::as_object_mut) {
            members.retain(|_, value| !value.is_null());
        }
    }
    write(form, json!({"sink": sink, "delivery": delivery}))
}

fn sink(form: &Form, saved: Option<&Sink>) -> Result<Value> {
    let kind: Kind = form.get("sink.kind").parse().unwrap_or_default();
    let ((_, plain, secret), mut sink) = (sink_form(kind), json!({"kind": kind}));
    let given = |field: &str| form.given(&format!("{kind}.{field}"));
    // An empty secret stays as it is.
    for field in plain.iter().chain(secret.iter().filter(|field| given(field).is_some())) {
        sink[field] = json!(given(field));
    }
    // So does a secret URL, which the form does not show.
    if matches!(saved, Some(Sink::Webhook(webhook)) if webhook.secret_url)
        && kind == Kind::Webhook
        && sink["url"].is_null()
    {
        sink.as_object_mut().map(|members| members.remove("url"));
    }
    if kind == Kind::Kafka {
        sink["brokers"] = list(form.get("kafka.brokers")).collect();
        sink["tls"] = if form.get("kafka.tls") == "off" { Value::Null } else { json!({}) };
    }
    if let Some(lines) = given("headers").filter(|_| kind == Kind::Webhook) {
        let mut headers = Map::new();
        for line in lines.lines().filter(|line| !line.trim().is_empty()) {
            let malformed = || Error::invalid("sink.headers", "write each as `Name: value`");
            let (name, value) = line.split_once(':').ok_or_else(malformed)?;
            let is_removed = value.trim().is_empty() && saved.is_some();
            headers.insert(name.into(), if is_removed { Value::Null } else { value.into() });
        }
        sink["headers"] = headers.into();
    }
    Ok(sink)
}

fn write(form: &Form, rest: Value) -> Result<Vec<u8>> {
    let chain = |hook: Hook| {
        let mut links = Vec::new();
        for at in 0..MAX_CHAIN {
            let (plugin, config) = (format!("{hook}[{at}].plugin"), format!("{hook}[{at}].config"));
            let Some(plugin) = form.given(&plugin) else { continue };
            let (plugin, digest) =
                plugin.split_once('@').map_or((plugin, None), |(plugin, digest)| (plugin, Some(digest)));
            let raw =
                form.given(&config).map(|text| RawValue::from_string(text.replace('\r', ""))).transpose();
            let config = raw.map_err(|why| Error::invalid(&config, format!("is not JSON: {why}")))?;
            links.push(FormLink { plugin, digest, config });
        }
        Ok::<_, Error>(links)
    };
    let mut filters = Vec::from_iter(form.given("sql").map(|sql| json!({"sql": sql})));
    match form.given("filters").map(serde_json::from_str).transpose() {
        Ok(Some(Value::Array(more))) => filters.extend(more),
        Ok(one) => filters.extend(one),
        Err(why) => {
            let problem =
                crate::subscription::too_deep(&why).map_or(format!("is not JSON: {why}"), Into::into);
            return Err(Error::invalid("filters", problem));
        }
    }
    let (name, source, types) = (form.given("name"), form.given("source"), types(form));
    if types.is_empty() {
        return Err(Error::invalid("types", "tick at least one, or write `*` for every type"));
    }
    let (r#match, transform) = (chain(Hook::Match)?, chain(Hook::Transform)?);
    let written = FormDocument { name, types, source, filters, r#match, transform, rest };
    Ok(serde_json::to_vec(&written).expect("string keys always serialize"))
}

//! Finds every mistake in the editor's form, and says each at its control, in the form's words.

use super::{
    data,
    document::{self, Edit},
    fields::{self, DELIVERY, Field, Input},
};
use crate::{
    console::{
        prelude::*,
        ui::{
            chain,
            change::{Fault, Refusal},
            form::list,
        },
    },
    subscription::Secrets,
};

/// The controls of the chosen sink and of the delivery policy.
fn controls(form: &Form) -> Vec<(String, &'static Field)> {
    let kind = document::kind(form);
    let sink = fields::sink(kind).1.iter().flat_map(|group| group.controls(kind.as_str()));
    sink.chain(DELIVERY.iter().flat_map(|group| group.controls("delivery"))).collect()
}

pub async fn check(
    app: &Services,
    caller: &Caller,
    form: &Form,
    saved: Option<&Document>,
) -> Result<(), Refusal> {
    let (mut faults, mended) = in_document(form, saved)?;
    let (kind, mut errors) = (document::kind(form), Vec::new());
    if let (Kind::Webhook, Some(secret)) = (kind, form.given("secret")) {
        errors.extend(
            Secrets::new(form.get("webhook.signature").parse().unwrap_or_default(), Some(secret))
                .err()
                .map(Error::from),
        );
    }
    if let Some((document, has_typed_sink)) = mended {
        errors.extend(app.subscriptions.faults(caller, &document, saved, has_typed_sink).await?);
    }
    for fault in errors.into_iter().map(|error| at_control(form, error)) {
        if faults.iter().all(|known| known.control != fault.control) {
            faults.push(fault);
        }
    }
    Refusal::of_any(faults)
}

/// A document with good values in place of the wrong ones, and whether its sink is all as it was typed. A sink must
/// never be tried with values that nobody typed.
type Mended = (Document, bool);

/// Reading a document stops at its first fault. So this puts a good value in that control, and reads it again.
fn in_document(form: &Form, saved: Option<&Document>) -> Result<(Vec<Fault>, Option<Mended>)> {
    let (mut mended, mut faults, mut checks_sink) = (form.clone(), Vec::<Fault>::new(), true);
    let (shown, controls) = (document::show(saved), controls(form));
    let blank =
        Document::parse(br#"{"types": ["*"], "sink": {"kind": "webhook", "url": "https://example.com"}}"#)?;
    loop {
        let read = Edit::new(&mended, saved).patch().and_then(|patch| match (checks_sink, saved) {
            (true, None) => Ok(Document::parse(&patch.text())?),
            (true, Some(saved)) => Ok(saved.patched(&patch.text())?),
            (false, _) => Ok(saved.unwrap_or(&blank).patched(&patch.without("sink").text())?),
        });
        let fault = match read {
            Ok(document) => {
                let is_in_sink = |fault: &Fault| {
                    fault.control.as_ref().is_none_or(|name| name.starts_with(document::kind(form).as_str()))
                };
                let has_typed_sink = checks_sink && !faults.iter().any(is_in_sink);
                return Ok((faults, Some((document, has_typed_sink))));
            }
            Err(error) => at_control(form, error),
        };
        let is_new = faults.iter().all(|known| known.control != fault.control);
        let control = fault.control.clone().unwrap_or_default();
        faults.extend(is_new.then_some(fault));
        match controls.iter().find(|(name, _)| *name == control) {
            // The good values do not fit what else was typed, so there is no more to learn about the sink.
            _ if !is_new && checks_sink => checks_sink = false,
            _ if !is_new => return Ok((faults, None)),
            Some((_, field)) => mended.set(&control, field.example),
            None if ["type", "types"].contains(&&*control) => mended.set("types", "*"),
            None if control.ends_with(".value") => mended.set(&control, "1"),
            None => mended.set(&control, shown.exact(&control)),
        }
    }
}

pub fn refuse(form: &Form, error: Error) -> Refusal {
    Refusal::at(error.status, at_control(form, error))
}

fn at_control(form: &Form, error: Error) -> Fault {
    let (Fault { control: field, mut message }, controls) = (Fault::from(error), controls(form));
    for (_, Field { member, label, .. }) in controls.iter().filter(|(_, field)| field.member.contains('_')) {
        message = message.replace(&format!("`{member}`"), member).replace(member, &format!("“{label}”"));
    }
    let Some(field) = field else { return Fault { control: None, message } };
    let (control, item) = control_of(form, &field, &controls);
    Fault {
        control: Some(control),
        message: item.map(|item| format!("`{item}` {message}")).unwrap_or(message),
    }
}

/// The control for a document's field. If it holds several things, also the one that is meant.
fn control_of(form: &Form, field: &str, controls: &[(String, &Field)]) -> (String, Option<String>) {
    if let Some(control) = field.strip_prefix(chain::OWN) {
        return (control.into(), None);
    }
    let (first, rest) = field.split_at(field.find(['[', '.']).unwrap_or(field.len()));
    if let Some(hook) = document::HOOKS.into_iter().find(|hook| hook.as_str() == first) {
        let control = match (data::control_of(form, hook), chain::entry_of(field)) {
            (Some(control), 0) => control,
            (before, entry) => chain::control_of(form, hook, entry - before.iter().len(), field),
        };
        return (control, None);
    }
    match first {
        "filters" if rest.starts_with("[0]") && form.given("sql").is_some() => ("sql".into(), None),
        "filters" => (first.into(), None),
        "types" if document::types(form).is_empty() => ("type".into(), None),
        "types" => (
            first.into(),
            document::types(form).into_iter().nth(chain::entry_of(field)).filter(|_| !rest.is_empty()),
        ),
        _ => {
            let path = if first == "sink" && rest != ".kind" {
                format!("{}{rest}", document::kind(form))
            } else {
                field.into()
            };
            let within = |(control, field): &(String, &Field)| {
                let rest = path.strip_prefix(control).filter(|rest| rest.starts_with(['.', '[']))?;
                let is_list = [Input::List, Input::Durations].contains(&field.input);
                let item = list(form.get(control)).into_iter().nth(chain::entry_of(rest)).filter(|_| is_list);
                Some((control.clone(), rest.strip_prefix('.').map(String::from).or(item)))
            };
            controls.iter().find_map(within).unwrap_or((path.clone(), None))
        }
    }
}

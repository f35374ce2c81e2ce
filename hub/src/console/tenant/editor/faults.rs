//! Finds every mistake in the editor's form, and says each at its control, in the form's words.

use super::{
    document::{self, Edit},
    fields::{self, DELIVERY, Field},
};
use crate::console::{
    prelude::*,
    ui::change::{Fault, Refusal},
};

/// The controls of the chosen sink and of the delivery policy.
fn controls(form: &Form) -> Vec<(String, &'static Field)> {
    let kind = document::kind(form);
    let sink = fields::sink(kind).1.iter().flat_map(|group| group.controls(kind.as_str()));
    sink.chain(DELIVERY.iter().flat_map(|group| group.controls("delivery"))).collect()
}

/// Checking a document stops at its first fault. So this puts a good value in that control, and checks again.
/// It asks nothing of a sink or a plugin, which must never be tried with values that nobody typed.
pub fn check(form: &Form, saved: Option<&Document>) -> Result<(), Refusal> {
    let (mut mended, mut faults, mut checks_sink) = (form.clone(), Vec::<Fault>::new(), true);
    let (shown, controls) = (document::show(saved), controls(form));
    let blank =
        Document::parse(br#"{"types": ["*"], "sink": {"kind": "webhook", "url": "https://example.com"}}"#);
    let blank = blank.map_err(Error::from)?;
    while let Err(error) = Edit::new(&mended, saved).patch().and_then(|patch| match (checks_sink, saved) {
        (true, None) => Ok(Document::parse(&patch.text())?),
        (true, Some(saved)) => Ok(saved.patched(&patch.text())?),
        (false, _) => Ok(saved.unwrap_or(&blank).patched(&patch.without_sink().text())?),
    }) {
        let fault = at_control(form, error);
        let is_new = faults.iter().all(|known| known.control != fault.control);
        let control = fault.control.clone().unwrap_or_default();
        faults.extend(is_new.then_some(fault));
        match controls.iter().find(|(name, _)| *name == control) {
            // The good values do not fit what else was typed, so there is no more to learn about the sink.
            _ if !is_new && checks_sink => checks_sink = false,
            _ if !is_new => break,
            Some((_, field)) => mended.set(&control, field.example),
            None if control == "types" => mended.set("types", "*"),
            None => mended.set(&control, shown.exact(&control)),
        }
    }
    if faults.is_empty() { Ok(()) } else { Err(Refusal { status: StatusCode::UNPROCESSABLE_ENTITY, faults }) }
}

pub fn refuse(form: &Form, error: Error) -> Refusal {
    Refusal { status: error.status, faults: vec![at_control(form, error)] }
}

fn at_control(form: &Form, error: Error) -> Fault {
    let (Fault { control: field, mut message }, controls) = (Fault::from(error), controls(form));
    for (_, Field { member, label, .. }) in controls.iter().filter(|(_, field)| field.member.contains('_')) {
        message = message.replace(&format!("`{member}`"), member).replace(member, &format!("“{label}”"));
    }
    Fault { control: field.map(|field| control_of(form, &field, &controls)), message }
}

fn control_of(form: &Form, field: &str, controls: &[(String, &Field)]) -> String {
    let (first, rest) = field.split_at(field.find(['[', '.']).unwrap_or(field.len()));
    match first {
        "filters" if rest.starts_with("[0]") && form.given("sql").is_some() => "sql".into(),
        "filters" | "types" => first.into(),
        "match" | "transform" => {
            // The document has no entry for a row with no plugin.
            let mut rows = (0..MAX_CHAIN).filter(|at| form.given(&format!("{first}[{at}].plugin")).is_some());
            let (entry, part) = rest.trim_start_matches('[').split_once("].").unwrap_or_default();
            let row = entry.parse().ok().and_then(|entry| rows.nth(entry));
            row.map_or(field.into(), |row| {
                format!("{first}[{row}].{}", if part == "config" { part } else { "plugin" })
            })
        }
        _ => {
            let path = if first == "sink" && rest != ".kind" {
                format!("{}{rest}", document::kind(form))
            } else {
                field.into()
            };
            let is_within = |control: &&String| {
                path.strip_prefix(*control).is_some_and(|rest| rest.starts_with(['.', '[']))
            };
            controls.iter().map(|(control, _)| control).find(is_within).cloned().unwrap_or(path)
        }
    }
}

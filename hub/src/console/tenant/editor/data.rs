//! Conditions on an event's data, and fields to hide, chosen with no JSON.
//!
//! They are saved as a `json-filter` that comes first in `match`, and a `redact` that comes first in `transform`. An
//! entry is shown so only if these controls would give exactly its config back.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::value::to_raw_value;

use crate::{
    console::{
        prelude::*,
        ui::{
            chain::{Entry, pinned},
            form::list,
        },
    },
    subscription::{JSON_FILTER, Link, REDACT},
};

const CONDITIONS: usize = 4;
const MAX_FIELDS: usize = 500;
const HIDE: &str = "hide";
const TESTS: [(&str, &str); 10] = [
    ("eq", "is"),
    ("ne", "is not"),
    ("in", "is one of"),
    ("gte", "is at least"),
    ("gt", "is more than"),
    ("lte", "is at most"),
    ("lt", "is less than"),
    ("prefix", "begins with"),
    ("exists", "is there"),
    ("missing", "is missing"),
];

/// A condition's field, test and value.
fn controls(row: usize) -> [String; 3] {
    ["field", "test", "value"].map(|part| format!("when[{row}].{part}"))
}

fn rule(pointer: &str, test: &str, value: &str) -> Result<Value, &'static str> {
    // A person does not say whether `true` is text.
    let spellings = |text: &str| {
        text.parse::<bool>().map(Value::from).into_iter().chain([json!(text)]).collect::<Vec<_>>()
    };
    let is_number = value.parse::<f64>().is_ok()
        && value.bytes().all(|byte| byte.is_ascii_digit() || b"-.".contains(&byte));
    Ok(match test {
        "exists" | "missing" => json!({"pointer": pointer, "exists": test == "exists"}),
        _ if value.is_empty() => return Err("is required"),
        "ne" => json!({"not": rule(pointer, "eq", value)?}),
        "eq" if spellings(value).len() > 1 => json!({"pointer": pointer, "in": spellings(value)}),
        "in" => {
            json!({"pointer": pointer, "in": Vec::from_iter(list(value).iter().flat_map(|one| spellings(one)))})
        }
        "gte" | "gt" | "lte" | "lt" if !is_number => {
            return Err("must be a number with no other signs than a point, such as 1000.50");
        }
        _ => json!({"pointer": pointer, test: value}),
    })
}

/// The controls' values that give this rule.
fn condition(given: &Value) -> Option<[String; 3]> {
    let inner = given.get("not").unwrap_or(given);
    let (pointer, (_, operand)) =
        (inner["pointer"].as_str()?, inner.as_object()?.iter().find(|(name, _)| *name != "pointer")?);
    let texts = operand
        .as_array()
        .map_or(std::slice::from_ref(operand), Vec::as_slice)
        .iter()
        .filter_map(Value::as_str);
    let value = Vec::from_iter(texts).join(", ");
    let (test, _) =
        TESTS.iter().find(|(test, _)| rule(pointer, test, &value).is_ok_and(|made| made == *given))?;
    (is_plain(pointer) && (value.is_empty() || is_plain(&value)))
        .then(|| [pointer.into(), test.to_string(), value])
}

/// Whether a control gives this text back as it is.
fn is_plain(text: &str) -> bool {
    !text.is_empty() && text == text.trim() && !text.contains(char::is_control)
}

/// The plugin that stands behind a hook's controls, and the only member of its config.
fn behind(hook: Hook) -> Option<(&'static str, &'static str)> {
    match hook {
        Hook::Match => Some((JSON_FILTER, "all")),
        Hook::Transform => Some((REDACT, "remove")),
        _ => None,
    }
}

fn version_control(hook: Hook) -> String {
    format!("{hook}.first")
}

/// Shows the chain's first entry, if it can. Returns the rest.
pub fn show<'a>(form: &mut Form, hook: Hook, links: &'a [Link]) -> &'a [Link] {
    let fields = || {
        let ((plugin, member), link) = behind(hook).zip(links.first())?;
        let config: BTreeMap<String, Vec<Value>> = serde_json::from_str(link.config()).ok()?;
        let is_ours = link.plugin.to_string() == plugin && link.secret_names.is_empty() && config.len() == 1;
        let items = config.get(member).filter(|items| is_ours && !items.is_empty())?;
        let mut fields = vec![(version_control(hook), pinned(link))];
        for (row, item) in items.iter().enumerate() {
            match hook {
                Hook::Match => fields
                    .extend(controls(row).into_iter().zip(condition(item).filter(|_| row < CONDITIONS)?)),
                _ => fields.push((HIDE.into(), item.as_str().filter(|pointer| is_plain(pointer))?.into())),
            }
        }
        Some(fields)
    };
    fields().map_or(links, |fields| {
        form.fields.extend(fields);
        &links[1..]
    })
}

fn items(form: &Form, hook: Hook) -> Result<Vec<Value>> {
    let rows = (0..CONDITIONS).map(controls).filter(|[field, ..]| form.given(field).is_some());
    match hook {
        Hook::Match => rows
            .map(|[field, test, value]| {
                rule(form.get(&field), form.get(&test), form.get(&value))
                    .map_err(|why| Error::invalid(&value, why))
            })
            .collect(),
        Hook::Transform => Ok(BTreeSet::from_iter(form.all(HIDE)).into_iter().map(Value::from).collect()),
        _ => Ok(Vec::new()),
    }
}

pub fn has_changed(form: &Form, shown: &Form, hook: Hook) -> bool {
    items(form, hook).ok() != items(shown, hook).ok()
}

/// The entry that comes first in the chain, if the controls ask for one.
pub fn read(form: &Form, hook: Hook) -> Result<Option<Entry<'_>>> {
    let (items, chosen) = (items(form, hook)?, form.given(&version_control(hook)));
    let entry = |(plugin, member): (&'static str, &str)| {
        Entry::new(chosen.unwrap_or(plugin), to_raw_value(&json!({member: items})).ok())
    };
    Ok(behind(hook).filter(|_| !items.is_empty()).map(entry))
}

/// The control to blame for that entry, if there is one.
pub fn control_of(form: &Form, hook: Hook) -> Option<String> {
    match hook {
        Hook::Match => {
            (0..CONDITIONS).map(controls).map(|[field, ..]| field).find(|field| form.given(field).is_some())
        }
        Hook::Transform => form.given(HIDE).map(|_| HIDE.into()),
        _ => None,
    }
}

/// The fields to choose from, by their pointers, each with the types that have it.
#[derive(Default)]
pub struct Fields(BTreeMap<String, (DataField, BTreeSet<String>)>);

impl Fields {
    pub fn add(&mut self, selector: &str, fields: Vec<DataField>) {
        for field in fields.into_iter().filter(|field| is_plain(&field.pointer)) {
            if self.0.len() < MAX_FIELDS || self.0.contains_key(&field.pointer) {
                self.0
                    .entry(field.pointer.clone())
                    .or_insert((field, BTreeSet::new()))
                    .1
                    .insert(selector.into());
            }
        }
    }

    /// The two folded parts. The script leaves out each field that none of the ticked types has.
    pub fn view(mut self, form: &Form, plugins: &[PluginView]) -> Markup {
        let rows = Vec::from_iter((0..CONDITIONS).map(controls));
        for pointer in rows.iter().filter_map(|[field, ..]| form.given(field)).chain(form.all(HIDE)) {
            self.0.entry(pointer.into()).or_insert_with(|| {
                (DataField { pointer: pointer.into(), ..DataField::default() }, BTreeSet::new())
            });
        }
        let types = |of: &BTreeSet<String>| json!(of).to_string();
        let part = |hook, title, controls: Markup| {
            let is_used = form.given(&version_control(hook)).is_some();
            let is_offered = plugins
                .iter()
                .any(|plugin| behind(hook).is_some_and(|(name, _)| plugin.name.to_string() == name));
            let body = html! {
                (form.hidden(&version_control(hook)))
                @if self.0.is_empty() { p.quiet { "The fields show here once the catalog describes them, or an event has come." } } @else { (controls) }
            };
            html! { @if is_used || is_offered { (fold(title, is_used, body)) } }
        };
        let is_chosen = |pointer: &str| rows.iter().any(|[field, ..]| form.get(field) == pointer);
        // A test is of one value, or of any in a list of values.
        let testable = BTreeMap::from_iter(self.0.iter().filter_map(|(pointer, (field, of))| {
            let has_fields = self.0.keys().any(|other| {
                other.strip_prefix(pointer).is_some_and(|rest| rest.starts_with('/') && rest != "/*")
            });
            let (pointer, name) = match field.kinds.as_slice() {
                _ if is_chosen(pointer) => (pointer.clone(), field.name()),
                kinds if has_fields || kinds.contains(&"object") => return None,
                kinds if kinds.contains(&"list") => (format!("{pointer}/*"), format!("{}[]", field.name())),
                _ => (pointer.clone(), field.name()),
            };
            Some((
                pointer,
                (name.strip_suffix("[]").map_or(name.clone(), |list| format!("any of {list}")), of),
            ))
        }));
        let conditions = html! {
            @for (row, [field, test, value]) in rows.iter().enumerate() {
                @let choice = html! {
                    select name=(field) {
                        option value="" { "No condition" }
                        @for (pointer, (name, of)) in &testable {
                            option value=(pointer) selected[form.get(field) == pointer] data-types=(types(of)) { (name) }
                        }
                    }
                };
                div.row data-row data-when=[(row > 0).then(|| &rows[row - 1][0])] {
                    (labelled(if row == 0 { "The field" } else { "And the field" }, choice, ""))
                    div data-when=(field) { (form.choice(test, "Test", &TESTS)) }
                    div data-when=(field) { (form.text(value, "Value", "", "")) }
                }
            }
        };
        let hidden = html! {
            div.choices {
                @for (pointer, (field, of)) in &self.0 {
                    label data-types=(types(of)) {
                        input type="checkbox" name=(HIDE) value=(pointer) checked[form.all(HIDE).any(|it| it == pointer)];
                        span { code { (field.name()) } small { (field.description.as_deref().or(field.example.as_deref()).unwrap_or_default()) } }
                    }
                }
            }
        };
        html! { (part(Hook::Match, "Send only some of them", conditions)) (part(Hook::Transform, "Hide fields", hidden)) }
    }
}

#[test]
fn each_condition_is_shown_as_it_was_chosen() {
    for (test, value) in [
        ("eq", "BRL"),
        ("eq", "true"),
        ("ne", "false"),
        ("in", "a, true"),
        ("gte", "1000.50"),
        ("missing", ""),
    ] {
        assert_eq!(condition(&rule("/a", test, value).unwrap()).unwrap(), ["/a", test, value]);
    }
    assert!(rule("/a", "gt", "1.000,50").is_err());
    for other in [
        json!({"pointer": "/a", "gt": 5}),
        json!({"pointer": "/a", "ne": "x"}),
        json!({"pointer": "/a", "eq": " x"}),
    ] {
        assert_eq!(condition(&other), None);
    }
}

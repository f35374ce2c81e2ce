//! Between the editor's form and a subscription's document.
//!
//! A form is saved as a patch of only the controls that differ from what it showed. So whatever a control
//! cannot show exactly stays as it is until someone changes that control.

use std::collections::BTreeSet;

use super::{
    data,
    fields::{self, DELIVERY, Group, When},
};
use crate::{
    console::{
        prelude::*,
        ui::{chain, form::list, patch::Patch},
    },
    subscription::too_deep,
};

pub const HOOKS: [Hook; 4] = [Hook::Match, Hook::Transform, Hook::Request, Hook::Response];

pub fn kind(form: &Form) -> Kind {
    form.get("sink.kind").parse().unwrap_or_default()
}

/// With no document, the form for a new subscription.
pub fn show(document: Option<&Document>) -> Form {
    let mut form = Form::default();
    let delivery = document.map(|document| document.delivery.clone()).unwrap_or_default();
    show_groups(&mut form, "delivery", DELIVERY, &json!(delivery));
    form.add("sink.kind", document.map(|document| document.sink.kind()).unwrap_or_default());
    let Some(document) = document else {
        form.add("kafka.tls", "on");
        return form;
    };
    form.add("name", document.name.as_deref().unwrap_or_default());
    form.add("source", document.source.as_deref().unwrap_or_default());
    document.types.iter().for_each(|selector| form.add("type", selector));
    let mut filters = Vec::from_iter(document.filters.iter().map(|filter| json!(filter)));
    if let Some(sql) = filters.first().and_then(|first| first["sql"].as_str()) {
        form.add("sql", sql);
        filters.remove(0);
    }
    if !filters.is_empty() {
        form.add("filters", format!("{:#}", json!(filters)));
    }
    for (hook, links) in document.chains() {
        let rest = data::show(&mut form, hook, links);
        chain::show(&mut form, hook, rest);
    }
    let kind = document.sink.kind();
    show_groups(&mut form, kind.as_str(), fields::sink(kind).1, &without_secrets(&document.sink));
    form
}

fn without_secrets(sink: &Sink) -> Value {
    let mut sink = sink.clone();
    sink.take_credentials();
    let mut json = json!(sink);
    if json["secret_url"] == true {
        json["url"] = Value::Null;
    }
    json
}

fn object_of<'a>(group: &Group, whole: &'a Value) -> &'a Value {
    if group.member.is_empty() { whole } else { &whole[group.member] }
}

fn show_groups(form: &mut Form, part: &str, groups: &[Group], whole: &Value) {
    for group in groups.iter().filter(|group| object_of(group, whole).is_object()) {
        form.add(&group.control(part), "on");
        for (control, field) in group.controls(part) {
            form.add(&control, field.input.show(&object_of(group, whole)[field.member]));
        }
    }
}

/// The ticked types and the typed ones.
pub fn types(form: &Form) -> Vec<String> {
    let mut seen = BTreeSet::new();
    let all = form.all("type").map(String::from).chain(list(form.get("types")));
    all.filter(|selector| seen.insert(selector.clone())).collect()
}

/// A submitted form, and the document that it showed, if any. An error's field is a control's name.
pub struct Edit<'a> {
    form: &'a Form,
    saved: Option<&'a Document>,
    shown: Form,
}

impl<'a> Edit<'a> {
    pub fn new(form: &'a Form, saved: Option<&'a Document>) -> Self {
        Self { form, saved, shown: show(saved) }
    }

    fn has_changed(&self, control: &str) -> bool {
        self.form.exact(control) != self.shown.exact(control)
    }

    /// For a new subscription, this is its whole document.
    pub fn patch(&self) -> Result<Patch> {
        let (mut patch, kind) = (self.selection()?, kind(self.form));
        let saved_sink = self.saved.map(|saved| &saved.sink).filter(|sink| sink.kind() == kind);
        let saved_sink = saved_sink.map(without_secrets).unwrap_or_default();
        let mut sink = self.groups(kind.as_str(), fields::sink(kind).1, &saved_sink)?;
        if saved_sink.is_null() || sink != json!({}) {
            sink["kind"] = json!(kind);
            patch.set("sink", sink);
        }
        let delivery = self.groups("delivery", DELIVERY, &json!(self.saved.map(|saved| &saved.delivery)))?;
        if delivery != json!({}) {
            patch.set("delivery", delivery);
        }
        if let Some(secret) =
            self.form.given("secret").filter(|_| kind == Kind::Webhook && self.saved.is_none())
        {
            patch.set("secret", secret);
        }
        Ok(patch)
    }

    /// The name, the events and the plugins, which are all that a preview needs.
    pub fn selection(&self) -> Result<Patch> {
        let (form, mut patch, wanted) = (self.form, Patch::default(), types(self.form));
        for control in ["name", "source"].into_iter().filter(|control| self.has_changed(control)) {
            patch.set(control, form.given(control));
        }
        if wanted.is_empty() {
            return Err(Error::invalid("types", "choose at least one"));
        } else if BTreeSet::from_iter(&wanted) != BTreeSet::from_iter(&types(&self.shown)) {
            patch.set("types", wanted);
        }
        if self.has_changed("sql") || self.has_changed("filters") {
            patch.set("filters", self.filters()?);
        }
        for hook in HOOKS {
            if data::has_changed(form, &self.shown, hook) || chain::has_changed(form, &self.shown, hook) {
                let entries =
                    Vec::from_iter(data::read(form, hook)?.into_iter().chain(chain::read(form, hook)?));
                match hook.is_chain() {
                    true => patch.set(hook.as_str(), entries),
                    false => patch.set(hook.as_str(), entries.first()),
                }
            }
        }
        Ok(patch)
    }

    fn filters(&self) -> Result<Vec<Value>> {
        let mut filters = Vec::from_iter(self.form.given("sql").map(|sql| json!({"sql": sql})));
        match self.form.given("filters").map(serde_json::from_str).transpose() {
            Ok(Some(Value::Array(more))) => filters.extend(more),
            Ok(one) => filters.extend(one),
            Err(why) => {
                return Err(Error::invalid(
                    "filters",
                    too_deep(&why).map_or(format!("is not JSON: {why}"), Into::into),
                ));
            }
        }
        Ok(filters)
    }

    /// The patch of the object `saved`, or with null all of a new one.
    fn groups(&self, part: &str, groups: &[Group], saved: &Value) -> Result<Value> {
        let mut patch = json!({});
        for group in groups {
            let (old, mut members) = (object_of(group, saved), serde_json::Map::new());
            let is_wanted = match group.when {
                When::Always => true,
                When::Ticked(_) => self.form.given(&group.control(part)).is_some(),
                When::Is(member, value) => self.form.get(&format!("{part}.{member}")) == value,
            };
            let controls = group
                .controls(part)
                .filter(|(control, _)| is_wanted && (old.is_null() || self.has_changed(control)));
            for (control, field) in controls {
                let value = field.input.read(self.form.exact(&control), &old[field.member]);
                let mut value = value.map_err(|why| Error::invalid(&control, why))?;
                if let (Value::Null, Value::Object(pairs)) = (old, &mut value) {
                    pairs.retain(|_, value| !value.is_null());
                }
                // In a patch, null restores the default. A new object leaves the member out instead.
                if !(old.is_null() && value.is_null()) {
                    members.insert(field.member.into(), value);
                }
            }
            match (group.member, is_wanted, old.is_null()) {
                ("", ..) => members.into_iter().for_each(|(member, value)| patch[member] = value),
                (member, false, false) => patch[member] = Value::Null,
                (member, true, is_new) if is_new || !members.is_empty() => patch[member] = members.into(),
                _ => {}
            }
        }
        Ok(patch)
    }
}

//! How the editor looks. The script shows a part marked `data-when` only while that control has the value in
//! `data-is`, or any value if there is none.

use std::collections::BTreeMap;

use super::{
    data::Fields,
    document,
    fields::{self, DELIVERY, Field, Group, Input, When},
};
use crate::console::{
    prelude::*,
    tenant::preview,
    ui::{chain, change::target, form::show_list},
};

/// The most types and plugins that the form lists. Other types can still be typed in.
const OFFERED: i64 = 200;
/// It stands first, apart from the rest of its sink.
const URL: &str = "webhook.url";

/// `saved` is `None` for a new subscription.
pub async fn page(
    app: &Services,
    caller: &Caller,
    saved: Option<&Subscription>,
    mut form: Form,
) -> Result<HtmlPage> {
    let (mut offered, mut fields) = (BTreeMap::from([("*".to_owned(), None)]), Fields::default());
    for entry in app.catalog.list(caller, CatalogFilter::default(), Paging::first(OFFERED)).await?.items {
        fields.add(&entry.selector(), entry.fields());
        offered.insert(entry.selector(), entry.description);
    }
    app.samples.fields(caller).await?.into_iter().for_each(|(selector, seen)| fields.add(&selector, seen));
    let (chosen, has_catalog) = (document::types(&form), offered.len() > 1);
    form.set(
        "types",
        show_list(chosen.iter().filter(|selector| !offered.contains_key(*selector)).map(String::as_str)),
    );
    let plugins = app.plugins.list(caller, Paging::first(OFFERED)).await?.items;

    let title = if saved.is_some() { "Edit" } else { "New subscription" };
    let action = saved.map_or("subscriptions/new".into(), |saved| format!("{}/edit", path(saved)));
    let editor = Editor {
        form: &form,
        sink: saved.map(|saved| &saved.document.sink),
        trust: app.subscriptions.aws_trust(caller).ok(),
    };
    let typed = form.lines(
        "types",
        if has_catalog { "Other types" } else { "Types" },
        "",
        "One on each line, or between commas. `balance.*` is all that begin so.",
    );
    let narrowing = html! {
        @if has_catalog { (typed) }
        (form.text("source", "Only from this source", "", "The name of the system that sent it, as the catalog has it."))
        (form.text("sql", "Filter", "subject LIKE 'br-%'", "SQL on what stands beside an event's data, such as `subject` or `time`."))
        (form.lines("filters", "Filters in JSON", r#"[{"prefix": {"subject": "br-"}}]"#, "All must hold."))
    };
    let is_narrowed = ["source", "sql", "filters"]
        .into_iter()
        .chain(has_catalog.then_some("types"))
        .any(|name| form.given(name).is_some());
    let labels = ["Send only if", "Then change it with", "Shape the request with", "Judge the answer with"];
    let chains = html! {
        @for (hook, label) in document::HOOKS.into_iter().zip(labels) { (chain::view(&form, hook, label, &plugins, false)) }
        p.quiet { "A plugin is a small program that picks events, or changes what is sent. " a href="plugins" { "Add one" } "." }
    };
    let body = html! {
        @match saved {
            Some(saved) => (heading(saved, title)),
            None => { nav.trail aria-label="Breadcrumb" { a href=(SUBSCRIPTIONS) { "Subscriptions" } } h1 { (title) } }
        }
        div.pair.editor {
            form data-change method="post" action=(target(caller, &action)) {
                (form.hidden("seen")) (form.hidden("version")) (form.hidden("id"))
                div data-when="sink.kind" data-is="webhook" {
                    @for (control, field) in fields::sink(Kind::Webhook).1[0].controls("webhook").filter(|(control, _)| control == URL) {
                        (editor.control(&control, field))
                    }
                }
                fieldset.card {
                    legend { "Which events" }
                    div.choices {
                        @for (selector, description) in &offered {
                            label {
                                input type="checkbox" name="type" value=(selector) checked[chosen.contains(selector)];
                                span { @if selector == "*" { "All events" } @else { code { (selector) } } small { (description.as_deref().unwrap_or_default()) } }
                            }
                        }
                    }
                    @if !has_catalog { (typed) }
                }
                (fields.view(&form, &plugins))
                (fold("Headers and signature, or a queue in place of a URL", document::kind(&form) != Kind::Webhook, editor.sinks()))
                (fold("Other ways to pick events", is_narrowed, narrowing))
                (fold("Plugins", document::HOOKS.iter().any(|hook| chain::is_used(&form, *hook)), chains))
                (fold("Ordering, limits and retries", false, html! { div.row { (editor.groups("delivery", DELIVERY)) } }))
                (form.text("name", "Name", "Large transfers", "Optional."))
                (insist("drop", "Save without them"))
                div.actions {
                    // First, so that Enter previews and never saves.
                    button formaction="subscriptions/preview" { "Preview" }
                    button.primary { @if saved.is_some() { "Save" } @else { "Create" } }
                }
            }
            (preview::pane("Preview shows what you would get for recent events, or for the catalog's examples. It sends nothing."))
        }
    };
    Ok(HtmlPage::new(title, body))
}

struct Editor<'a> {
    form: &'a Form,
    /// As it is saved.
    sink: Option<&'a Sink>,
    trust: Option<AwsTrust>,
}

impl Editor<'_> {
    fn sinks(&self) -> Markup {
        let kinds = Vec::from_iter(
            Kind::ALL
                .iter()
                .filter(|kind| self.sink.is_none_or(|saved| saved.is_pull() == (**kind == Kind::Pull))),
        );
        html! {
            fieldset {
                legend { "Where to" }
                div.kinds {
                    @for kind in &kinds {
                        label { input type="radio" name="sink.kind" value=(kind) checked[document::kind(self.form) == **kind]; span { (fields::sink(**kind).0) } }
                    }
                }
                @for kind in kinds {
                    div data-when="sink.kind" data-is=(kind) {
                        (self.groups(kind.as_str(), fields::sink(*kind).1))
                        @if *kind == Kind::Webhook && self.sink.is_none_or(|saved| saved.kind() != *kind) {
                            (labelled("A signing secret of your own", password("secret", ""), "Leave it empty to have one made."))
                        }
                        @if let (Kind::Sqs | Kind::EventBridge, Some(trust)) = (kind, &self.trust) {
                            details { summary { "The role's trust policy" } (payload(trust.trust_policy.to_string().as_bytes())) }
                        }
                    }
                }
            }
        }
    }

    fn groups(&self, part: &str, groups: &[Group]) -> Markup {
        html! {
            @for group in groups {
                @let controls = html! { @for (control, field) in group.controls(part).filter(|(control, _)| control != URL) { (self.control(&control, field)) } };
                @match group.when {
                    When::Always => (controls),
                    When::Is(member, value) => div.group data-when={ (part) "." (member) } data-is=(value) { (controls) },
                    When::Ticked(label) => {
                        (self.form.tick(&group.control(part), label))
                        div.group data-when=(group.control(part)) { (controls) }
                    }
                }
            }
        }
    }

    fn control(&self, name: &str, Field { member, label, input, example, hint }: &Field) -> Markup {
        let form = self.form;
        let sink = self.sink.filter(|sink| name.starts_with(sink.kind().as_str()));
        let credentials = sink.cloned().map(|mut sink| sink.take_credentials()).unwrap_or_default();
        let is_saved = credentials.keys().any(|saved| saved.trim_start_matches(':') == *member);
        let kept = if is_saved { "Saved. Leave it empty to keep it." } else { "" };
        match input {
            Input::Tick => form.tick(name, label),
            Input::Choice(choices) => form.choice(name, label, choices),
            Input::Lines | Input::List | Input::Pairs => form.lines(name, label, example, hint),
            Input::Secret => labelled(label, password(name, kept), hint),
            Input::SecretLines => form.lines(name, label, kept, hint),
            Input::SecretPairs => {
                let names = Vec::from_iter(credentials.keys().filter(|name| !name.starts_with(':')).cloned())
                    .join(", ");
                let saved = if names.is_empty() {
                    "They are never shown.".into()
                } else {
                    format!("Saved: {names}. `Name:` alone removes one.")
                };
                form.lines(name, label, "Authorization: Bearer …", &format!("{hint} {saved}"))
            }
            _ => form.text(name, label, if is_saved { kept } else { example }, hint),
        }
    }
}

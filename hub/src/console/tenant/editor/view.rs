//! How the editor looks. The script shows a part marked `data-when` only while that control has the value in
//! `data-is`, or any value if there is none.

use std::collections::BTreeMap;

use super::{
    document,
    fields::{self, DELIVERY, Field, Group, Input, When},
    values::show_list,
};
use crate::console::{prelude::*, tenant::preview, ui::change::target};

/// The most types and plugins that the form lists. Other types can still be typed in.
const OFFERED: i64 = 200;

/// `saved` is `None` for a new subscription.
pub async fn page(
    app: &Services,
    caller: &Caller,
    saved: Option<&Subscription>,
    mut form: Form,
) -> Result<HtmlPage> {
    let entries = app.catalog.list(caller, None, Paging::first(OFFERED)).await?.items.into_iter();
    let offered = BTreeMap::from_iter(
        entries.map(|entry| (format!("{}@{}", entry.event_key, entry.major), entry.description)),
    );
    let chosen = document::types(&form);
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
    let body = html! {
        @match saved {
            Some(saved) => (heading(saved, title)),
            None => { nav.trail aria-label="Breadcrumb" { a href=(SUBSCRIPTIONS) { "Subscriptions" } } h1 { (title) } }
        }
        div.pair.editor {
            form data-change method="post" action=(target(caller, &action)) {
                (form.hidden("seen")) (form.hidden("version"))
                (form.text("name", "Name", "Large transfers", ""))
                fieldset.card {
                    legend { "Which events" }
                    div.choices {
                        @for (selector, description) in &offered {
                            label {
                                input type="checkbox" name="type" value=(selector) checked[chosen.contains(selector)];
                                span { code { (selector) } small { (description.as_deref().unwrap_or_default()) } }
                            }
                        }
                    }
                    (form.lines("types", if offered.is_empty() { "Types" } else { "Other types" }, "", "One on each line, or between commas. `balance.*` is all that begin so, and `*` is every type."))
                    (form.text("source", "Only from this source", "", ""))
                    (form.text("sql", "Filter", "subject LIKE 'br-%'", "CloudEvents SQL, on the attributes. To look at the data, use a match plugin."))
                    details open[form.given("filters").is_some()] {
                        summary { "More filters" }
                        (form.lines("filters", "Filters in JSON", r#"[{"prefix": {"subject": "br-"}}]"#, "In any dialect. All must hold."))
                    }
                }
                fieldset.card {
                    legend { "Plugins" }
                    @if plugins.is_empty() {
                        p.quiet { "There are none yet. " a href="plugins" { "Add one" } " to filter on the data or to change it." }
                    } @else {
                        (editor.chain(Hook::Match, "Send only if", &plugins))
                        (editor.chain(Hook::Transform, "Then change it with", &plugins))
                    }
                }
                (editor.sinks())
                details.card { summary { "Ordering, limits and retries" } div.row { (editor.groups("delivery", DELIVERY)) } }
                div hidden data-on-fault { (form.tick("drop", "Save without them")) }
                div.actions {
                    // First, so that Enter previews and never saves.
                    button formaction="subscriptions/preview" { "Preview" }
                    button.primary { @if saved.is_some() { "Save" } @else { "Create" } }
                }
            }
            (preview::pane("Preview runs these types, filters and plugins on recent events. It sends nothing."))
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
    fn chain(&self, hook: Hook, label: &str, plugins: &[PluginView]) -> Markup {
        let (form, control) = (self.form, |at, part| format!("{hook}[{at}].{part}"));
        let able = Vec::from_iter(plugins.iter().filter(|plugin| plugin.hooks.contains(&hook.to_string())));
        html! {
            @for at in 0..MAX_CHAIN {
                @let chosen = form.get(&control(at, "plugin"));
                @let (name, digest) = chosen.split_once('@').unwrap_or_default();
                @let pinned = (!name.is_empty()).then(|| (chosen.to_owned(), format!("{name}, as saved")));
                @let others = able.iter().filter(|plugin| plugin.name.to_string() != name || plugin.digest.to_string() != digest).map(|plugin| {
                    let other = plugin.name.to_string();
                    (other.clone(), if other == name { format!("{other}, the newer version") } else { other })
                });
                @let choices = Vec::from_iter([(String::new(), "No plugin".to_owned())].into_iter().chain(pinned).chain(others));
                // A row shows once the one before it has a plugin.
                div data-when=[(at > 0 && chosen.is_empty()).then(|| control(at - 1, "plugin"))] {
                    (form.choice(&control(at, "plugin"), if at == 0 { label } else { "And" }, &Vec::from_iter(choices.iter().map(|(value, text)| (&**value, &**text)))))
                    div data-when=(control(at, "plugin")) { (form.lines(&control(at, "config"), "Its config, in JSON", "{}", "")) }
                }
            }
        }
    }

    fn sinks(&self) -> Markup {
        let kinds = Vec::from_iter(
            Kind::ALL
                .iter()
                .filter(|kind| self.sink.is_none_or(|saved| saved.is_pull() == (**kind == Kind::Pull))),
        );
        html! {
            fieldset.card {
                legend { "Where to" }
                div.kinds {
                    @for kind in &kinds {
                        label { input type="radio" name="sink.kind" value=(kind) checked[document::kind(self.form) == **kind]; span { (fields::sink(**kind).0) } }
                    }
                }
                @for kind in kinds {
                    div data-when="sink.kind" data-is=(kind) {
                        (self.groups(kind.as_str(), fields::sink(*kind).1))
                        @if *kind == Kind::Webhook && self.sink.is_none() {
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
                @let controls = html! { @for (control, field) in group.controls(part) { (self.control(&control, field)) } };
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

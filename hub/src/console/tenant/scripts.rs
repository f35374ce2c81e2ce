//! The editor for plugins in JavaScript.

use serde_json::value::RawValue;

use super::{editor, plugins, preview};
use crate::{
    console::{
        prelude::*,
        ui::{change::target, form::list},
    },
    subscription::PluginName,
};

const EXAMPLE: &str = "export function match(event, config) {
  return new Decimal(event.data?.amount ?? 0).gte(\"1000.00\");
}

export function transform(event, config) {
  delete event.data.description;
  return event;
}
";

pub async fn new(caller: Caller) -> HtmlPage {
    page(&caller, &Form::of(&[("script", Some(EXAMPLE))]))
}

pub async fn edit(app: App, caller: Caller, params: Params) -> Result<HtmlPage> {
    let PluginView { name, digest, .. } = app.plugins.get(&caller, &params.path("name", "plugin")?).await?;
    let (script, mut form) = (app.plugins.source(&caller, &name, Some(&digest)).await?, Form::default());
    [("name", name.to_string()), ("script", script), ("seen", digest.to_string())]
        .into_iter()
        .for_each(|(control, value)| form.add(control, value));
    Ok(page(&caller, &form))
}

fn page(caller: &Caller, form: &Form) -> HtmlPage {
    let title = form.given("name").map_or("New script".into(), |name| format!("Edit {name}"));
    let body = html! {
        nav.trail aria-label="Breadcrumb" { a href=(plugins::PATH) { "Plugins" } }
        h1 { (title) }
        div.pair.editor {
            form data-change method="post" action=(target(caller, "scripts")) {
                @if form.given("seen").is_some() { (form.hidden("name")) (form.hidden("seen")) }
                @else { (form.text("name", "Name", "large-transfers", "")) }
                (form.lines("script", "Script", "", "An ES module that exports some of `match`, `transform`, `request` and `response`. Compute amounts with `Decimal`."))
                fieldset.card {
                    legend { "Try it on stored events" }
                    (form.text("types", "Of these types", "*", ""))
                    (form.lines("config", "With this config, in JSON", "{}", ""))
                }
                div.actions { button formaction="scripts/preview" { "Preview" } button.primary { "Save" } }
            }
            (preview::pane("Preview runs the script on recent events, or on the catalog's examples. It saves and sends nothing."))
        }
    };
    HtmlPage::new(title, body)
}

pub async fn preview(app: App, caller: Caller, form: Form) -> Result<Done> {
    let config = form.given("config").unwrap_or("{}");
    serde_json::from_str::<&RawValue>(config)
        .map_err(|why| Error::invalid("config", format!("is not JSON: {why}")))?;
    // The config stays text, so that its numbers reach the script as they were typed.
    let link = format!(r#"{{"script": {}, "config": {config}}}"#, json!(form.exact("script")));
    let hooks = app
        .plugins
        .hooks_in(&caller, form.exact("script").as_bytes())
        .await
        .map_err(|error| error.at("script"))?;
    let member = |hook: &Hook| {
        if hook.is_chain() { format!(r#", "{hook}": [{link}]"#) } else { format!(r#", "{hook}": {link}"#) }
    };
    let members = String::from_iter(hooks.iter().filter(|hook| **hook != Hook::Validate).map(member));
    if members.is_empty() {
        return Err(Error::invalid("script", "exports no hook that a subscription runs"));
    }
    let draft = format!(r#"{{"types": {}{members}}}"#, json!(list(form.given("types").unwrap_or("*"))));
    preview::run(&app, &caller, draft.as_bytes()).await.map_err(|error| {
        let control = ["script", "config", "types"]
            .into_iter()
            .find(|name| error.field.as_ref().is_some_and(|field| field.contains(name)));
        control.map_or(error.clone(), |control| {
            Error::invalid(control, crate::console::ui::change::Fault::from(error).message)
        })
    })
}

pub async fn save(app: App, caller: Caller, form: Form) -> Result<Done> {
    let name: PluginName = form.get("name").parse().map_err(|why| Error::invalid("name", why))?;
    match (form.given("seen"), plugins::current(&app, &caller, &name).await?) {
        (None, Some(_)) => return Err(Error::invalid("name", "is taken by another plugin")),
        (Some(seen), Some(current)) if seen != current.to_string() => return Err(editor::outdated("script")),
        (Some(_), Some(current)) => {
            let saved =
                Form::of(&[("script", Some(&app.plugins.source(&caller, &name, Some(&current)).await?))]);
            if saved.exact("script") == form.exact("script") {
                return Ok(Done::at(plugins::PATH).saying("Nothing was changed."));
            }
        }
        (_, None) => {}
    }
    let saved = app.plugins.put(&caller, &name.to_string(), form.exact("script").as_bytes()).await;
    saved
        .map(|_| Done::at(plugins::PATH).saying(format!("`{name}` is saved.")))
        .map_err(|error| error.at("script"))
}

//! The form that creates, changes and previews a subscription.

mod document;
mod faults;
mod fields;
mod values;
mod view;

pub use values::list;

use self::document::Edit;
use super::subscription_changes::show_secret;
use crate::{
    console::{prelude::*, ui::change::Refusal},
    subscription::dropped_credentials,
    tenant::vault::hash_parts,
};

pub async fn new(app: App, caller: Caller, mut params: Params) -> Result<HtmlPage> {
    let mut form = document::show(None);
    for control in ["type", "source"] {
        params.take::<String>(control)?.into_iter().for_each(|value| form.add(control, value));
    }
    view::page(&app, &caller, None, form).await
}

pub async fn edit(app: App, Owned(caller, saved): Owned) -> Result<HtmlPage> {
    let mut form = document::show(Some(&saved.document));
    form.add("seen", seen(&saved.document));
    form.add("version", saved.version());
    view::page(&app, &caller, Some(&saved), form).await
}

/// Names what the form shows of a document. Unlike the `ETag`, it stays through a pause or a new secret.
fn seen(document: &Document) -> String {
    let Form { fields } = document::show(Some(document));
    hex::encode(hash_parts(fields.iter().flat_map(|(name, value)| [name.as_bytes(), value.as_bytes()])))
}

pub fn outdated(what: &str) -> Error {
    Error::conflict(format!(
        "someone has changed this {what} since you opened it, so nothing was saved. \
         Open it in another tab to see how it is now, and make your change there"
    ))
}

pub async fn preview(app: App, caller: Caller, form: Form) -> Result<Done, Refusal> {
    let run = async { super::preview::run(&app, &caller, &Edit::new(&form, None).selection()?.text()).await };
    run.await.map_err(|error| faults::refuse(&form, error))
}

pub async fn create(app: App, caller: Caller, NewId(id): NewId, form: Form) -> Result<Done, Refusal> {
    faults::check(&form, None)?;
    let text = Edit::new(&form, None).patch()?.text();
    let created =
        app.subscriptions.create(&caller, id, &text).await.map_err(|error| faults::refuse(&form, error))?;
    Ok(match created.document.sink {
        Sink::Webhook(_) => show_secret(&created, "The subscription is created"),
        _ => Done::at(path(&created)),
    })
}

pub async fn save(app: App, Owned(caller, saved): Owned, form: Form) -> Result<Done, Refusal> {
    let old = &saved.document;
    if form.get("seen") != seen(old) {
        return Err(outdated("subscription").into());
    }
    faults::check(&form, Some(old))?;
    let patch = Edit::new(&form, Some(old)).patch()?;
    if patch.is_empty() {
        return Ok(Done::at(path(&saved)));
    }
    let text = patch.text();
    let sink = old.patched(&text).map_err(Error::from)?.sink;
    // The form shows no credential, so any change since it was opened may have been to one.
    if form.get("version") != saved.version().to_string()
        && old.sink.clone().take_credentials() != sink.clone().take_credentials()
    {
        return Err(outdated("subscription").into());
    }
    let dropped = dropped_credentials(&text, &old.sink, &sink);
    if !dropped.is_empty() && form.given("drop").is_none() {
        let names = dropped.join("`, `");
        let warning = format!(
            "these saved headers or credentials do not follow it to another place: `{names}`. Type them again, or tick this"
        );
        return Err(Error::conflict(warning).at("drop").into());
    }
    let unchanged = IfMatch(Some(etag(saved.version())));
    match app.subscriptions.change_if(&caller, saved.id, Change::Patch(&text), &unchanged).await {
        Ok(_) => Ok(Done::at(path(&saved))),
        Err(error) if error.status == StatusCode::PRECONDITION_FAILED => Err(outdated("subscription").into()),
        Err(error) => Err(faults::refuse(&form, error)),
    }
}

//! The form that creates, changes and previews a subscription.

mod data;
mod document;
mod faults;
mod fields;
mod values;
mod view;

use self::document::Edit;
use super::subscription_changes::show_secret;
use crate::{
    console::{
        prelude::*,
        ui::{chain, change::Refusal},
    },
    subscription::{dropped_credentials, moved_secrets},
    tenant::vault::hash_parts,
    time::duration::Span,
};

pub async fn new(app: App, caller: Caller, mut params: Params) -> Result<HtmlPage> {
    let mut form = document::show(None);
    params.take::<String>("type")?.into_iter().for_each(|selector| form.add("type", selector));
    view::page(&app, &caller, None, form).await
}

pub async fn edit(app: App, Owned(caller, saved): Owned) -> Result<HtmlPage> {
    let mut form = document::show(Some(&saved.document));
    form.add("seen", seen(&saved.document));
    form.add("id", saved.id);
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
    let run = async {
        let mut draft = Edit::new(&form, None).selection()?;
        // The saved subscription lends its plugins' secrets.
        draft.set("id", form.given("id"));
        if let Some(url) = form.given("webhook.url").filter(|_| chain::is_used(&form, Hook::Request)) {
            draft.set("sink", json!({"kind": "webhook", "url": url}));
        }
        super::preview::run(&app, &caller, &draft.text()).await
    };
    run.await.map_err(|error| faults::refuse(&form, error))
}

pub async fn create(app: App, caller: Caller, NewId(id): NewId, form: Form) -> Result<Done, Refusal> {
    faults::check(&app, &caller, &form, None).await?;
    let text = Edit::new(&form, None).patch()?.text();
    let created =
        app.subscriptions.create(&caller, id, &text).await.map_err(|error| faults::refuse(&form, error))?;
    Ok(match created.document.sink {
        Sink::Webhook(_) => show_secret(&created, "The subscription is created"),
        _ => Done::at(path(&created)).saying("The subscription is created."),
    })
}

pub async fn save(app: App, Owned(caller, saved): Owned, form: Form) -> Result<Done, Refusal> {
    let old = &saved.document;
    if form.get("seen") != seen(old) {
        return Err(outdated("subscription").into());
    }
    faults::check(&app, &caller, &form, Some(old)).await?;
    let patch = Edit::new(&form, Some(old)).patch()?;
    if patch.is_empty() {
        return Ok(Done::at(path(&saved)).saying("Nothing was changed."));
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
    if !dropped.is_empty() && sink.kind() == old.sink.kind() && form.given("drop").is_none() {
        let names = dropped.join("`, `");
        let warning = format!(
            "these saved headers or credentials do not follow it to another place: `{names}`. Type them again, or tick this"
        );
        return Err(Error::conflict(warning).at("drop").into());
    }
    let unchanged = IfMatch(Some(etag(saved.version())));
    match app.subscriptions.change_if(&caller, saved.id, Change::Patch(&text), &unchanged).await {
        // A queue's secret was never shown, and no stored secret is. So a new webhook gets a new one.
        Ok(_) if sink.kind() == Kind::Webhook && old.sink.kind() != Kind::Webhook => {
            let rotation = Change::RotateSecret(Span::seconds(0), form.given("secret"));
            Ok(show_secret(
                &app.subscriptions.change(&caller, saved.id, rotation).await?,
                "It is a webhook now",
            ))
        }
        Ok((_, new)) => Ok(Done::at(path(&saved)).saying(
            moved_secrets(old, &new.document)
                .map_or("Saved.".into(), |warning| format!("Saved. But {warning}.")),
        )),
        Err(error) if error.status == StatusCode::PRECONDITION_FAILED => Err(outdated("subscription").into()),
        Err(error) => Err(faults::refuse(&form, error)),
    }
}

//! What can be done to a subscription, beside editing and replaying it.

use std::collections::BTreeMap;

use super::deliveries;
use crate::{console::prelude::*, subscription::Digest};

pub async fn pause(app: App, Owned(caller, subscription): Owned) -> Result<Done> {
    Ok(Done::at(path(&app.subscriptions.change(&caller, subscription.id, Change::Pause).await?))
        .saying("Paused."))
}

pub async fn resume(app: App, Owned(caller, subscription): Owned) -> Result<Done> {
    Ok(Done::at(path(&app.subscriptions.change(&caller, subscription.id, Change::Resume).await?))
        .saying("Resumed."))
}

pub async fn ping(app: App, Owned(caller, subscription): Owned, form: Form) -> Result<Done> {
    send_ping(&app, &caller, &subscription, &form).await
}

/// The form may name one of the catalog's types as the `example`.
pub async fn send_ping(
    app: &Services,
    caller: &Caller,
    subscription: &Subscription,
    form: &Form,
) -> Result<Done> {
    let request = PingRequest { example: form.parsed("example")?, ..PingRequest::default() };
    let (attempt, here) = (app.pings.send(caller, subscription, request).await?, path(subscription));
    let again = html! { (form.hidden("example")) button { "Ping again" } };
    let body = html! {
        (heading(subscription, "Ping"))
        p { "A test event went to " code { (subscription.document.sink.label()) } "." }
        (deliveries::attempt(&attempt, false))
        div.actions { (change(caller, &format!("{here}/ping"), again)) a.button href=(here) { "Back to the subscription" } }
    };
    Ok(Done::at(here).showing(HtmlPage::new("Ping", body)))
}

/// Offers the uploads that have been made of its plugins since it was saved.
pub async fn offer_updates(app: &Services, caller: &Caller, of: &Subscription) -> Result<Markup> {
    let mut newer = BTreeMap::new();
    for link in of.document.chains().into_iter().flat_map(|(_, links)| links) {
        newer.extend(
            app.plugins.newer_version(caller, link).await?.map(|digest| (link.plugin.to_string(), digest)),
        );
    }
    let controls = html! { @for (name, digest) in &newer { input type="hidden" name=(name) value=(digest); } button { "Update" } };
    Ok(html! {
        @if !newer.is_empty() {
            div.notice.plain.offer {
                p { "There is a newer version of " @for name in newer.keys() { code { (name) } " " } }
                (change(caller, &format!("{}/update-plugins", path(of)), controls))
            }
        }
    })
}

/// The form has the version that was offered, under each plugin's name. Nothing else moves.
pub async fn update_plugins(app: App, Owned(caller, subscription): Owned, form: Form) -> Result<Done> {
    let mut document = subscription.document.clone();
    for link in document.chains_mut().into_iter().flat_map(|(_, links)| links) {
        link.digest = form.parsed::<Digest>(&link.plugin.to_string())?.or(link.digest.take());
    }
    let patch = serde_json::to_vec(&document).expect("string keys always serialize");
    let unchanged = IfMatch(Some(etag(subscription.version())));
    app.subscriptions.change_if(&caller, subscription.id, Change::Patch(&patch), &unchanged).await?;
    Ok(Done::at(path(&subscription)).saying("Updated."))
}

/// The one place where a secret is shown.
pub fn show_secret(subscription: &Subscription, title: &str) -> Done {
    let body = html! {
        (heading(subscription, title))
        section.card {
            @if let Some(key) = subscription.secrets.public_key() {
                (copyable("Public key", &key, "Your receiver verifies each request with it."))
            } @else {
                (copyable("Signing secret", subscription.secrets.to_show().unwrap_or_default(), "Your receiver verifies each request with it. Copy it now: it is not shown again."))
            }
            @if let Some(until) = subscription.secrets.overlap_end(chrono::Utc::now()) {
                p { "The earlier secret also signs until " (time(until)) "." }
            }
            a.button.primary href=(path(subscription)) { "Go to the subscription" }
        }
    };
    Done::at(path(subscription)).showing(HtmlPage::new(title, body))
}

pub async fn ask_to_rotate(Owned(caller, subscription): Owned) -> HtmlPage {
    let controls = html! {
        div.card {
            (Form::of(&[("overlap", Some("24h"))]).text("overlap", "Overlap", "", "Both secrets sign for this long. `0s` ends the old one at once."))
            (labelled("A secret of your own", password("secret", ""), "Leave it empty to have one made."))
            button.primary { "Make a new secret" }
        }
    };
    let form = change(&caller, &format!("{}/rotate-secret", path(&subscription)), controls);
    HtmlPage::new("Rotate the secret", html! { (heading(&subscription, "Rotate the secret")) (form) })
}

pub async fn rotate(app: App, Owned(caller, subscription): Owned, form: Form) -> Result<Done> {
    let overlap = form.duration("overlap")?.ok_or_else(|| Error::invalid("overlap", "is required"))?;
    let rotation = Change::RotateSecret(overlap, form.given("secret"));
    Ok(show_secret(
        &app.subscriptions.change(&caller, subscription.id, rotation).await?,
        "The secret is rotated",
    ))
}

pub async fn ask_to_delete(Owned(caller, subscription): Owned) -> HtmlPage {
    let effect = "The deliveries that it is still owed are cancelled. Each event still shows what was sent to it. To stop it for a while, pause it instead.";
    let here = path(&subscription);
    let form = change(&caller, &format!("{here}/delete"), confirmation(effect, "Delete it", &here));
    HtmlPage::new("Delete", html! { (heading(&subscription, "Delete this subscription?")) (form) })
}

pub async fn delete(app: App, caller: Caller, params: Params) -> Result<Done> {
    app.subscriptions.delete(&caller, params.subscription()?, &IfMatch::default()).await?;
    Ok(Done::at(SUBSCRIPTIONS).saying("The subscription is deleted."))
}

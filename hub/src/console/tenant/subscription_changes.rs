//! What can be done to a subscription, beside editing and replaying it.

use std::collections::BTreeSet;

use super::deliveries;
use crate::console::prelude::*;

pub async fn pause(app: App, Owned(caller, subscription): Owned) -> Result<Done> {
    Ok(Done::at(path(&app.subscriptions.change(&caller, subscription.id, Change::Pause).await?)))
}

pub async fn resume(app: App, Owned(caller, subscription): Owned) -> Result<Done> {
    Ok(Done::at(path(&app.subscriptions.change(&caller, subscription.id, Change::Resume).await?)))
}

pub async fn ping(app: App, Owned(caller, subscription): Owned) -> Result<Done> {
    let (attempt, here) =
        (app.pings.send(&caller, &subscription, PingRequest::default()).await?, path(&subscription));
    let body = html! {
        (heading(&subscription, "Ping"))
        p { "A test event went to " code { (destination(&subscription.document.sink)) } "." }
        (deliveries::attempt(&attempt, false))
        div.actions { (action(&caller, &format!("{here}/ping"), "Ping again")) a.button href=(here) { "Back to the subscription" } }
    };
    Ok(Done::at(here).showing(HtmlPage::new("Ping", body)))
}

/// The document's plugins that have been uploaded again since it was saved.
pub async fn newer_plugins(app: &Services, caller: &Caller, document: &Document) -> Result<BTreeSet<String>> {
    let mut newer = BTreeSet::new();
    for link in document.chains().into_iter().flat_map(|(_, links)| links) {
        if app.plugins.has_newer_version(caller, link).await? {
            newer.insert(link.plugin.to_string());
        }
    }
    Ok(newer)
}

pub async fn update_plugins(app: App, Owned(caller, subscription): Owned) -> Result<Done> {
    let mut document = subscription.document.clone();
    document.chains_mut().into_iter().flat_map(|(_, links)| links).for_each(|link| link.digest = None);
    let patch = serde_json::to_vec(&document).expect("string keys always serialize");
    let unchanged = IfMatch(Some(etag(subscription.version())));
    app.subscriptions.change_if(&caller, subscription.id, Change::Patch(&patch), &unchanged).await?;
    Ok(Done::at(path(&subscription)))
}

/// The one place where a secret is shown.
pub fn show_secret(subscription: &Subscription, title: &str) -> Done {
    let body = html! {
        (heading(subscription, title))
        section.card {
            @if let Some(key) = subscription.secrets.public_key() {
                label { span { "Public key" } input.secret readonly value=(key); small { "Your receiver verifies each request with it." } }
            } @else {
                label {
                    span { "Signing secret" }
                    input.secret readonly value=[subscription.secrets.to_show()];
                    small { "Your receiver verifies each request with it. Copy it now: it is not shown again." }
                }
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
    let effect = "Its history goes too, and so do the deliveries that it is still owed. To stop it for a while, pause it instead.";
    let here = path(&subscription);
    let form = change(&caller, &format!("{here}/delete"), confirmation(effect, "Delete it", &here));
    HtmlPage::new("Delete", html! { (heading(&subscription, "Delete this subscription?")) (form) })
}

pub async fn delete(app: App, caller: Caller, params: Params) -> Result<Done> {
    app.subscriptions.delete(&caller, params.subscription()?, &IfMatch::default()).await?;
    Ok(Done::at(SUBSCRIPTIONS))
}

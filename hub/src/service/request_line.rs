//! What a caller may see of a request: a webhook's method and URL, and a body that plugins made.

use super::prelude::*;
use crate::{
    event::Event,
    store::Attempt,
    subscription::{Masks, Sink, below},
};

/// `path` is what a `request` plugin appended. Of a secret URL, only the origin is shown.
pub fn shown_url(caller: &Caller, sink: &Sink, path: &str) -> Option<String> {
    let Sink::Webhook(webhook) = sink else { return None };
    if webhook.secret_url {
        return Some(webhook.url.origin().ascii_serialization());
    }
    let mut webhook = webhook.clone();
    webhook.url = below(&webhook.url, path).unwrap_or(webhook.url);
    if caller.scope() == Scope::Read {
        webhook.take_query_values();
    }
    Some(webhook.url.into())
}

/// Fills in the attempt's `method` and `url`. `sink` is the one that it used.
pub fn show_request(caller: &Caller, sink: &Sink, attempt: &mut Attempt) {
    let (method, path) = attempt.request.as_deref().and_then(|request| request.split_once(' ')).unzip();
    (attempt.method, attempt.url) =
        (method.map(Into::into), shown_url(caller, sink, path.unwrap_or_default()));
}

/// Whether a transform has put one of its secrets in this event, and the caller may only read.
pub fn shows_secret(caller: &Caller, document: &Document, event: &Event) -> bool {
    if caller.scope() != Scope::Read {
        return false;
    }
    let masks = Masks::of(&document.transform);
    let is_in_data = || event.data().is_some_and(|data| masks.is_in(&String::from_utf8_lossy(data)));
    masks.is_in(event.attributes_json()) || is_in_data()
}

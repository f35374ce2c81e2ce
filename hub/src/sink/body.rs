//! The bodies that sinks make of an event, so that one which was sent can be made again.

use bytes::Bytes;

use super::{
    message::{BodyHash, hash_body},
    sqs,
};
use crate::{
    event::json::STRUCTURED,
    plugin::Visible,
    subscription::{Format, Sink},
};

pub struct Body {
    pub content_type: Option<String>,
    pub bytes: Bytes,
}

/// The body with this hash, if the sink could have made it of the event. A sink that sends only the data falls back
/// on the structured form for some events and receivers, so both are tried.
pub fn body_with_hash(sink: &Sink, event: &Visible, wanted: BodyHash) -> Option<Body> {
    let data = Body { content_type: event.content_type(), bytes: event.data().cloned().unwrap_or_default() };
    let (content_type, structured) = match sink {
        Sink::Webhook(webhook) => (webhook.content_type.as_deref(), event.to_structured()),
        Sink::Sqs(_) => (None, sqs::body_of(event).into_bytes()),
        Sink::EventBridge(_) | Sink::RabbitMq(_) | Sink::Kafka(_) | Sink::Pull(_) => {
            (None, event.to_structured())
        }
    };

    let structured =
        Body { content_type: Some(content_type.unwrap_or(STRUCTURED).into()), bytes: structured.into() };
    [structured, data].into_iter().find(|body| hash_body(&body.bytes) == wanted)
}

/// What a webhook with this format first sends for one event.
pub fn webhook_body(format: Format, event: &Visible) -> Bytes {
    match format.for_event(event) {
        Format::Structured | Format::Batch => event.to_structured().into(),
        Format::Binary | Format::Data => event.data().cloned().unwrap_or_default(),
    }
}

//! The optional headers that carry a producer's text. One that a sink or a receiver might refuse is encoded
//! or left out, since the event itself has the whole value.

use crate::event::http::encode_value;

/// Twice what W3C asks to be passed on as `tracestate`. Servers allow 8 KiB for all headers together, and
/// an AMQP frame may be as small as 4 KiB.
const MAX_BYTES: usize = 1024;

pub type Header = (&'static str, String);

/// Whether an HTTP header, an SQS attribute and an AMQP header all carry this text unchanged.
fn is_plain(text: &str) -> bool {
    (1..=MAX_BYTES).contains(&text.len())
        && text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        && text.trim() == text
}

/// The trace context that can be sent. `traceparent` comes first, and `tracestate` has no meaning without it.
pub fn trace(context: &[Header]) -> impl Iterator<Item = Header> {
    context.iter().take_while(|(_, value)| is_plain(value)).cloned()
}

/// An event's type for `X-Webhook-Event`: as it is, or else percent-encoded like `ce-type`.
pub fn event_type(kind: &str) -> Option<String> {
    let text = if is_plain(kind) { kind.to_owned() } else { encode_value(kind) };
    is_plain(&text).then_some(text)
}

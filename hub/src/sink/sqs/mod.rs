//! An SQS queue, by `SendMessageBatch`.

use aws_sdk_sqs::types::{MessageAttributeValue, builders::SendMessageBatchRequestEntryBuilder};
use ring::digest::{SHA256, digest};

use super::{
    Message,
    aws::{Failure, Receipt, Service, Session},
    headers,
};
use crate::{event::Event, subscription::Sqs};

const ATTRIBUTE_TYPE: &str = "String";

pub struct Queue(pub Sqs);

impl Service for Queue {
    const NAME: &str = "SQS";
    const MAX_ENTRIES: usize = 10;
    const MAX_BYTES: usize = 1 << 20;
    type Entry = SendMessageBatchRequestEntryBuilder;

    fn entry(&self, Message { id, event, trace, .. }: &Message) -> (Self::Entry, usize) {
        let body = body_of(event);
        let mut bytes = body.len();
        let mut entry = Self::Entry::default().message_body(body);
        if self.0.is_fifo() {
            let group = group_id(event.get("subject").unwrap_or(event.source()));
            entry = entry.message_group_id(group).message_deduplication_id(id);
        }
        // The trace context counts toward the size limit, so it is left out if the event would then not fit.
        for (name, value) in headers::trace(trace) {
            let size = name.len() + ATTRIBUTE_TYPE.len() + value.len();
            let value =
                MessageAttributeValue::builder().data_type(ATTRIBUTE_TYPE).string_value(value).build();
            if let Some(value) = value.ok().filter(|_| bytes + size <= Self::MAX_BYTES) {
                (entry, bytes) = (entry.message_attributes(name, value), bytes + size);
            }
        }
        (entry, bytes)
    }

    fn body(entry: &Self::Entry) -> &str {
        entry.get_message_body().as_deref().unwrap_or_default()
    }

    async fn put(&self, session: &Session, entries: &[Self::Entry]) -> Result<Vec<Receipt>, Failure> {
        let ids: Vec<_> = (0..entries.len()).map(|index| index.to_string()).collect();
        let entries = entries.iter().zip(&ids).map(|(entry, id)| entry.clone().id(id).build());
        let entries = entries.collect::<Result<_, _>>().expect("each has an id and a body");
        let request =
            session.sqs().send_message_batch().queue_url(&self.0.queue_url).set_entries(Some(entries));
        let output = request.send().await.map_err(|error| Failure::of_call(Self::NAME, &error))?;
        let receipt = |id: &String| {
            if let Some(failed) = output.failed().iter().find(|failed| failed.id() == id) {
                return Err(Failure::answered(Self::NAME, failed.code(), failed.message()));
            }
            let sent = output.successful().iter().find(|sent| sent.id() == id);
            let sent = sent.ok_or_else(|| Failure::other("SQS did not answer for this event"))?;
            Ok(sent.message_id().to_owned())
        };
        Ok(ids.iter().map(receipt).collect())
    }
}

/// SQS takes the characters of XML. JSON allows two more, only inside strings, where an escape means
/// the same.
pub(super) fn body_of(event: &Event) -> String {
    let json = String::from_utf8(event.to_structured()).expect("a structured event is JSON");
    match json.contains('\u{fffe}') || json.contains('\u{ffff}') {
        true => json.replace('\u{fffe}', r"\ufffe").replace('\u{ffff}', r"\uffff"),
        false => json,
    }
}

/// The text itself where SQS allows it, and otherwise its SHA-256.
fn group_id(text: &str) -> String {
    match (1..=128).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic()) {
        true => text.to_owned(),
        false => hex::encode(digest(&SHA256, text.as_bytes())),
    }
}

//! An EventBridge bus, by `PutEvents`.

use std::sync::Arc;

use aws_sdk_eventbridge::types::{PutEventsRequestEntry, PutEventsResultEntry};

use super::{
    Message,
    aws::{Failure, Receipt, Service, Session},
};
use crate::subscription::EventBridge;

const DETAIL_TYPE_CHARS: usize = 128;

pub struct Bus(pub EventBridge);

impl Service for Bus {
    const NAME: &str = "EventBridge";
    const MAX_ENTRIES: usize = 10;
    const MAX_BYTES: usize = (1 << 20) - 1;
    type Entry = PutEventsRequestEntry;

    fn entry(&self, Message { event, .. }: &Message) -> (Self::Entry, usize) {
        let detail = String::from_utf8(event.to_structured()).expect("a structured event is JSON");
        let kind: String = event.kind().chars().take(DETAIL_TYPE_CHARS).collect();
        let bytes = event.source().len() + kind.len() + detail.len();
        let entry = PutEventsRequestEntry::builder().event_bus_name(&self.0.event_bus);
        (entry.source(event.source()).detail_type(kind).detail(detail).build(), bytes)
    }

    fn body(entry: &Self::Entry) -> &str {
        entry.detail().unwrap_or_default()
    }

    async fn put(&self, session: &Session, entries: &[Self::Entry]) -> Result<Vec<Receipt>, Failure> {
        let checked = session.buses.try_get_with_by_ref(&self.0.event_bus, Box::pin(self.check(session)));
        checked.await.map_err(Arc::unwrap_or_clone)?;
        let request = session.eventbridge().put_events().set_entries(Some(entries.to_vec()));
        let output = request.send().await.map_err(|error| Failure::of_call(Self::NAME, &error))?;
        // Only their order ties the results to the entries.
        if output.entries().len() != entries.len() {
            return Err(Failure::other("EventBridge did not answer for every event of the batch"));
        }
        let receipt = |result: &PutEventsResultEntry| match (result.error_code(), result.event_id()) {
            (Some(code), _) => Err(Failure::answered(Self::NAME, code, result.error_message())),
            (None, Some(id)) => Ok(id.to_owned()),
            (None, None) => Err(Failure::other("EventBridge did not answer for this event")),
        };
        Ok(output.entries().iter().map(receipt).collect())
    }
}

impl Bus {
    /// `PutEvents` reports success for a bus that does not exist, and drops the events.
    async fn check(&self, session: &Session) -> Result<(), Failure> {
        let described = session.eventbridge().describe_event_bus().name(&self.0.event_bus).send().await;
        let what = "the bus is not verified, which takes `events:DescribeEventBus`";
        described.map(drop).map_err(|error| Failure::of_call(Self::NAME, &error).unverified(what))
    }
}

//! A sink that is an Amazon EventBridge event bus.

use serde_json::{Map, Value};

use super::aws::{Arn, AwsAccess, aws_sink, is_name, is_region, typed};
use crate::subscription::InputError;

aws_sink!(
    /// An Amazon EventBridge event bus.
    EventBridge {
        /// Its name or ARN.
        event_bus
    }
);

impl EventBridge {
    pub(super) fn clean(&mut self) -> Result<(), InputError> {
        self.event_bus = self.event_bus.trim().to_owned();
        self.edit_access(AwsAccess::clean)?;
        let (name, region) = match Arn::parse(&self.event_bus) {
            Some(Arn { service: "events", region, resource, .. }) if is_region(region) => {
                (resource.strip_prefix("event-bus/").unwrap_or_default(), Some(region))
            }
            _ => (&*self.event_bus, None),
        };
        if !is_name(name, 256, "._/-") {
            let form = "must be a bus's name, or an ARN such as \
                arn:aws:events:sa-east-1:123456789012:event-bus/default";
            return Err(InputError::invalid("sink.event_bus", form));
        }
        self.access().check_region("event_bus", region)
    }

    pub(super) fn prepare_patch(&self, old: &mut Map<String, Value>, change: &Map<String, Value>) {
        let moves = typed(change, "event_bus").is_some_and(|bus| account(bus) != account(&self.event_bus));
        self.access().prepare_patch(moves, old, change);
    }
}

/// A bare name is a bus in the caller's own account.
fn account(bus: &str) -> Option<&str> {
    Arn::parse(bus).map(|arn| arn.account)
}

//! The events that the hub makes itself.

use chrono::{DateTime, SecondsFormat, Utc};
use uuid::Uuid;

use super::{Draft, Event, EventError, RESERVED_PREFIX, TenantId};

impl Event {
    /// An event of the type `hub.<kind>` about a subscription. `draft` has its data, and may name the type of that.
    pub fn of_hub(
        tenant: &TenantId,
        kind: &str,
        id: &str,
        subscription: Uuid,
        time: DateTime<Utc>,
        mut draft: Draft,
    ) -> Result<Self, EventError> {
        let data_type = draft.attributes.get("datacontenttype").unwrap_or("application/json").to_owned();
        for (name, value) in [
            ("specversion", "1.0"),
            ("id", id),
            ("source", "streaming-hub"),
            ("type", &format!("{RESERVED_PREFIX}{kind}")),
            ("subject", &subscription.to_string()),
            ("time", &time.to_rfc3339_opts(SecondsFormat::Millis, true)),
            ("datacontenttype", &data_type),
        ] {
            draft.attributes.set(name, value)?;
        }
        draft.finish(Some(tenant), usize::MAX)
    }
}

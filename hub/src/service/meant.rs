//! What someone means by an id or a subject that has spaces around it: that very text if an event has it, and
//! otherwise the text without them. So a slip does no harm, and two subjects are never taken for one.

use super::prelude::*;
use crate::{
    store::events::{arrivals::Place, search::Lookup},
    subscription::Rules,
};

/// How many of the latest events with that text are looked at.
const EXAMINED: usize = 1000;

pub(super) struct Meant<'a> {
    pub store: &'a Store,
    pub tenant: &'a TenantId,
    /// Events that these withhold do not count.
    pub rules: &'a Rules,
}

impl Meant<'_> {
    pub async fn id<'t>(&self, typed: Option<&'t str>) -> Result<Option<&'t str>> {
        let Some(typed) = typed else { return Ok(None) };
        self.text("id", typed, Lookup::Id(typed)).await.map(Some)
    }

    pub async fn subject<'t>(&self, typed: Option<&'t str>) -> Result<Option<&'t str>> {
        let Some(typed) = typed else { return Ok(None) };
        self.text("subject", typed, Lookup::Subject(typed)).await.map(Some)
    }

    async fn text<'t>(&self, attribute: &str, typed: &'t str, lookup: Lookup<'_>) -> Result<&'t str> {
        if typed == typed.trim() {
            return Ok(typed);
        }
        let ever = (DateTime::UNIX_EPOCH, Place::after(None));
        let events = self.store.find_events(self.tenant, lookup, ever, EXAMINED).await?;
        let has_it = |event: &Event| event.get(attribute) == Some(typed) && self.rules.allows(event);
        Ok(if events.iter().any(|(_, event)| has_it(event)) { typed } else { typed.trim() })
    }
}

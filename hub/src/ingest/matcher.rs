//! Selects each event's lanes and seals it, in the task of whoever submits it.
//!
//! A tenant's filters can take seconds for one event. Such filters run on the plugin threads, out of that
//! tenant's share of their time, so that only its own events wait.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::RwLock;

use super::{
    candidates::Matches,
    error::{IngestError, MAX_JOBS},
    index::Index,
};
use crate::{
    event::Event,
    memory,
    plugin::{Host, Payer},
    store::events::inbox::Incoming,
    subscription::cesql::FilterInput,
    tenant::vault::Vault,
};

/// Filters that may take longer for one event are costly. Storing an event takes about half of this.
const COSTLY: Duration = Duration::from_micros(250);

/// Finding an event's candidates is costly too if it takes more steps than this.
const SEARCH_STEPS: usize = 12_000;

/// Other work gets a turn after this long.
const SLICE: Duration = Duration::from_millis(1);

/// What to do with an event whose filters are costly.
#[derive(Clone, Copy, PartialEq)]
pub enum IfCostly {
    Wait,
    Refuse,
}

#[derive(Clone)]
pub struct Matcher {
    /// Only the loader changes it.
    pub index: Arc<RwLock<Index>>,
    pub plugins: Arc<Host>,
    pub vault: Arc<Vault>,
}

impl Matcher {
    pub async fn select(
        &self,
        events: &[Arc<Event>],
        if_costly: IfCostly,
    ) -> Result<Vec<Incoming>, IngestError> {
        let (mut selected, mut jobs, mut since) = (Vec::with_capacity(events.len()), 0, Instant::now());
        for (place, event) in events.iter().enumerate() {
            // Each event gets a sealed copy and a list of lanes, which a batch's share of the budget does not count.
            if place > 0 && memory::is_short() {
                return Err(IngestError::ShortOfMemory);
            }
            let Matches { lanes, converted, filter_errors } = match self.select_cheaply(event)? {
                Some(matches) => matches,
                None if if_costly == IfCostly::Wait => Box::pin(self.select_in_turn(event.clone())).await?,
                None => return Err(IngestError::Costly(place)),
            };
            jobs += lanes.len() + filter_errors.len();
            if jobs > MAX_JOBS && events.len() > 1 {
                return Err(IngestError::TooManyJobs);
            }
            let mut incoming = Incoming::new(&self.vault, event.clone());
            (incoming.lanes, incoming.converted, incoming.filter_errors) = (lanes, converted, filter_errors);
            (incoming.is_dropped, incoming.is_withheld) = {
                let index = self.index.read();
                (
                    index.is_deleted(event.tenant()),
                    incoming.lanes.is_empty() && index.withholds(event.tenant(), Some(event)),
                )
            };
            selected.push(incoming);

            if place + 1 < events.len() && since.elapsed() > SLICE {
                tokio::task::yield_now().await;
                since = Instant::now();
            }
        }
        Ok(selected)
    }

    /// `None` if the filters are costly.
    fn select_cheaply(&self, event: &Event) -> Result<Option<Matches>, IngestError> {
        let index = self.index.read();
        require_readable(&index, event)?;
        let cheap = index.candidates_within(event, SEARCH_STEPS).filter(|found| found.cost() <= COSTLY);
        Ok(cheap.map(|candidates| candidates.select()))
    }

    /// The candidates are copied only when the event's turn comes, so an event that waits holds none.
    async fn select_in_turn(&self, event: Arc<Event>) -> Result<Matches, IngestError> {
        let (index, payer) = (self.index.clone(), Payer::for_filters(event.tenant()));
        let (mut untried, mut matches) = (None, Matches::default());
        // A step whose publisher has hung up stays in the queue, and must not keep the event in memory.
        let event_if_wanted = Arc::downgrade(&event);
        let step = move || {
            let Some(event) = event_if_wanted.upgrade() else { return Some(Err(IngestError::Unavailable)) };
            let untried = untried.get_or_insert_with(|| {
                let index = index.read();
                require_readable(&index, &event).map(|()| {
                    let (without_withheld, found) = index.candidates(&event).into_owned();
                    (without_withheld, found.into_iter())
                })
            });
            let (without_withheld, untried) = match untried {
                Ok(untried) => untried,
                Err(error) => return Some(Err(error.clone())),
            };
            let (input, started) =
                (FilterInput::new(without_withheld.as_ref().unwrap_or(&event)), Instant::now());
            while started.elapsed() < SLICE {
                let Some((lane, selection)) = untried.next() else {
                    return Some(Ok(std::mem::take(&mut matches)));
                };
                matches.try_lane(lane, &selection, &input);
            }
            None
        };
        self.plugins.threads.run(payer, step).await.unwrap_or(Err(IngestError::Unavailable))
    }
}

fn require_readable(index: &Index, event: &Event) -> Result<(), IngestError> {
    index.can_match(event).then_some(()).ok_or_else(|| IngestError::Unmatchable(event.tenant().clone()))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::event::testing::event;

    #[test]
    fn filters_that_can_take_long_are_known_before_they_run() {
        let (long, joined) = ("a".repeat(60_000), ["subject"; 100].join(","));
        for (sql, subject, is_costly) in [
            ("subject LIKE '%x%' AND source = 's'".to_owned(), "account-1", false),
            ("subject LIKE 'x%'".to_owned(), &long[..], false),
            ("subject LIKE '%a_b%'".to_owned(), &long[..], true),
            ("LOWER(subject) = 'x'".to_owned(), &long[..], true),
            (format!("subject LIKE '%{}%'", "a_".repeat(4000)), "a", true),
            (format!("LOWER(LOWER(CONCAT({joined}))) = 'x'"), &long[..300], true),
            (format!("{}'{}'{} = 'x'", "UPPER(".repeat(20), &long[..5000], ")".repeat(20)), "a", true),
        ] {
            let event = event(&[("subject", subject)]);
            let selection = from_value(json!({"types": ["*"], "filters": [{"not": {"sql": sql}}]})).unwrap();
            let cost = Index::with(event.tenant(), selection, &Default::default(), Default::default())
                .candidates(&event)
                .cost();
            assert_eq!(cost > COSTLY, is_costly, "{cost:?} for {sql:.60}");
        }
    }
}

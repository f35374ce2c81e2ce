//! The subscriptions that the index has found for an event, and what their filters make of it.

use std::{borrow::Cow, sync::Arc, time::Duration};

use crate::{
    event::Event,
    subscription::{
        FilterError, LaneId, Selection,
        cesql::{Cost, FilterInput},
    },
};

/// A lane, and the lower major in which it would get an event.
#[derive(Clone, Copy)]
pub struct Target {
    pub lane: LaneId,
    pub major: Option<u32>,
}

/// What the filters made of one event.
#[derive(Default)]
pub struct Matches {
    pub lanes: Vec<LaneId>,
    /// Those of the lanes that get it in a lower major, in order.
    pub converted: Vec<(LaneId, u32)>,
    pub filter_errors: Vec<(LaneId, FilterError)>,
}

impl Matches {
    pub fn try_lane(&mut self, Target { lane, major }: Target, selection: &Selection, input: &FilterInput) {
        let (is_admitted, error) = selection.admits(input);
        self.lanes.extend(is_admitted.then_some(lane));
        self.converted.extend(major.filter(|_| is_admitted).map(|major| (lane, major)));
        self.filter_errors.extend(error.map(|error| (lane, error)));
    }
}

/// The subscriptions whose filters must run on one event.
pub struct Candidates<'a> {
    /// Without the attributes that are withheld from its tenant.
    pub(super) event: Cow<'a, Event>,
    pub(super) found: Vec<(Target, &'a Arc<Selection>, Cost)>,
}

impl Candidates<'_> {
    /// Roughly the longest that [`Self::select`] can take.
    pub fn cost(&self) -> Duration {
        let Cost { fixed, per_byte } = self.found.iter().map(|(.., cost)| *cost).sum();
        let lengths = self.event.attributes().iter().map(|(_, value)| value.len());
        let longest = if per_byte > 0.0 { lengths.max().unwrap_or(0) } else { 0 };
        Duration::from_nanos((fixed + per_byte * longest as f64) as u64)
    }

    pub fn select(&self) -> Matches {
        let (input, mut matches) = (FilterInput::new(&self.event), Matches::default());
        self.found.iter().for_each(|(lane, selection, _)| matches.try_lane(*lane, selection, &input));
        matches
    }

    /// A copy that does not borrow the index, with the event that the filters must see if that is another.
    pub fn into_owned(self) -> (Option<Event>, Vec<(Target, Arc<Selection>)>) {
        let found = self.found.iter().map(|(lane, selection, _)| (*lane, Arc::clone(selection))).collect();
        match self.event {
            Cow::Owned(event) => (Some(event), found),
            Cow::Borrowed(_) => (None, found),
        }
    }
}

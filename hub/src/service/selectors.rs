//! Tries the parts of one document's selection, each exactly as ingest would.

use super::prelude::*;
use crate::{
    ingest::Index,
    subscription::{Converters, Filter, Rules, Selection, cesql::FilterInput},
};

pub struct Selectors<'a> {
    pub tenant: &'a TenantId,
    pub rules: &'a Rules,
    pub document: &'a Document,
    pub converters: Converters,
}

impl Selectors<'_> {
    pub fn index(&self, selection: Selection) -> Index {
        Index::with(self.tenant, selection, self.rules, self.converters.outline())
    }

    pub fn only_types(&self) -> Selection {
        Selection { types: self.document.types.clone(), source: None, filters: Vec::new() }
    }

    /// Says which part of the selection leaves the event out, by trying each part alone.
    pub fn why_not(&self, event: &Event) -> String {
        let Self { rules, document, .. } = self;
        let takes = |selection| {
            !Index::with(event.tenant(), selection, rules, self.converters.outline()).select(event).is_empty()
        };
        let types = self.only_types();
        if event.is_system() {
            return "it is a system event, which is stored and never delivered".into();
        } else if !takes(types.clone()) {
            let is_named =
                document.types.iter().any(|it| it.major != event.major() && it.selects_as(event, it.major));
            return match event.major().filter(|_| is_named) {
                Some(major) => {
                    format!("no selector takes version {major} of `{}`, and no converter helps", event.kind())
                }
                None => format!("no selector takes its type, `{}`", event.kind()),
            };
        } else if !takes(Selection { source: document.source.clone(), ..types.clone() }) {
            return format!("it is from another source, `{}`", event.source());
        }
        if let (_, Some(error)) =
            Filter::all_hold(&document.filters, &FilterInput::new(&rules.without_withheld(event)))
        {
            return error.to_string();
        }
        let mut filters = document.filters.iter().enumerate();
        match filters
            .find(|(_, filter)| !takes(Selection { filters: vec![(*filter).clone()], ..types.clone() }))
        {
            Some((at, filter)) => format!("filter {} does not hold: `{filter:.200}`", at + 1),
            None => "the filters together take more work than one event may".into(),
        }
    }
}

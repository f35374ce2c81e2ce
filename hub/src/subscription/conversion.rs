//! Which lower major versions an event can be converted to.

use std::{
    collections::{BTreeMap, HashMap},
    ops::RangeInclusive,
};

use crate::event::Event;

/// A `T` for each converter, by its source, its event key and the major that it converts.
pub struct Converters<T = ()>(HashMap<String, HashMap<String, BTreeMap<u32, T>>>);

impl<T> Default for Converters<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T> Converters<T> {
    /// `None` removes it.
    pub fn set(&mut self, source: &str, key: &str, major: u32, converter: Option<T>) {
        let keys = self.0.entry(source.into()).or_default();
        let majors = keys.entry(key.into()).or_default();
        match converter {
            Some(converter) => _ = majors.insert(major, converter),
            None => _ = majors.remove(&major),
        }
        if majors.is_empty() {
            keys.remove(key);
        }
    }

    /// The one that converts this major of the event's type.
    pub fn get(&self, event: &Event, major: u32) -> Option<&T> {
        let keys = self.0.get(event.source())?;
        event.catalog_keys().find_map(|key| keys.get(&*key)?.get(&major))
    }

    /// The event's own major, and those below it that its converters lead to. `None` if it has no major.
    pub fn majors_of(&self, event: &Event) -> Option<RangeInclusive<u32>> {
        event.major().map(|major| down_from(major, |major| self.get(event, major).is_some()))
    }

    /// As [`Self::majors_of`], for an entry of the catalog.
    pub fn majors_from(&self, source: &str, key: &str, major: u32) -> RangeInclusive<u32> {
        let majors = self.0.get(source).and_then(|keys| keys.get(key));
        down_from(major, |major| majors.is_some_and(|majors| majors.contains_key(&major)))
    }

    /// The same converters, without what is known of each.
    pub fn outline(&self) -> Converters {
        let of_key = |(key, majors): (&String, &BTreeMap<u32, T>)| {
            (key.clone(), majors.keys().map(|major| (*major, ())).collect())
        };
        Converters(
            self.0.iter().map(|(source, keys)| (source.clone(), keys.iter().map(of_key).collect())).collect(),
        )
    }
}

fn down_from(major: u32, converts: impl Fn(u32) -> bool) -> RangeInclusive<u32> {
    (1..=major).rev().find(|major| !converts(*major)).unwrap_or(0)..=major
}

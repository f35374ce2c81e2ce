//! Splits a JSON list or object into its parts, unparsed, and keeps none if there are too many.
//!
//! A part of two bytes takes 16 or more in memory, so a bound on the text alone is not enough.

use std::{collections::BTreeMap, fmt};

use compact_str::CompactString;
use serde::{
    Deserializer,
    de::{IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

pub type Members<'a> = BTreeMap<CompactString, &'a RawValue>;

/// `None` if it has more than `most`.
pub fn items(json: &[u8], most: usize) -> serde_json::Result<Option<Vec<&RawValue>>> {
    let mut reader = serde_json::Deserializer::from_slice(json);
    let items = reader.deserialize_seq(ListOf(most))?;
    reader.end().map(|()| items)
}

/// `None` if it has more than `most` different names.
pub fn members(json: &[u8], most: usize) -> serde_json::Result<Option<Members<'_>>> {
    let mut reader = serde_json::Deserializer::from_slice(json);
    let members = reader.deserialize_map(ObjectOf(most))?;
    reader.end().map(|()| members)
}

struct ListOf(usize);

impl<'de> Visitor<'de> for ListOf {
    type Value = Option<Vec<&'de RawValue>>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element()? {
            if items.len() == self.0 {
                return IgnoredAny.visit_seq(list).map(|_| None);
            }
            items.push(item);
        }
        Ok(Some(items))
    }
}

struct ObjectOf(usize);

impl<'de> Visitor<'de> for ObjectOf {
    type Value = Option<Members<'de>>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        let mut members = Members::new();
        while let Some((name, value)) = object.next_entry()? {
            members.insert(name, value);
            if members.len() > self.0 {
                return IgnoredAny.visit_map(object).map(|_| None);
            }
        }
        Ok(Some(members))
    }
}

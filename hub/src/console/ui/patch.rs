//! The merge patch that a form is saved as.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

/// Members are kept as text, so that a config's numbers reach its plugin as they were typed.
#[derive(Default, Serialize)]
pub struct Patch(BTreeMap<&'static str, Box<RawValue>>);

impl Patch {
    pub fn set(&mut self, member: &'static str, value: impl Serialize) {
        self.0.insert(member, to_raw_value(&value).expect("string keys always serialize"));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A patch for each of its members.
    pub fn each(&self) -> impl Iterator<Item = Self> {
        self.0.iter().map(|(member, value)| Self([(*member, value.clone())].into()))
    }

    pub fn without(mut self, member: &str) -> Self {
        self.0.remove(member);
        self
    }

    pub fn text(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("string keys always serialize")
    }
}

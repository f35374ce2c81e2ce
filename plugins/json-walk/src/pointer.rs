//! JSON pointers, with `*` for every member or element.

use std::str::FromStr;

use serde::Deserialize;
use streaming_hub_sdk::{Context, Error, Result, ensure};

use crate::Key;

const MAX_SEGMENTS: usize = 32;

/// An RFC 6901 pointer in which a segment may be `*`.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Pointer(pub(crate) Vec<Segment>);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Segment {
    Every,
    /// A member's name, which may also be an array's index.
    Named {
        name: String,
        index: Option<usize>,
    },
}

impl Pointer {
    /// Whether it names the whole document.
    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has_wildcard(&self) -> bool {
        self.0.contains(&Segment::Every)
    }

    /// Whether all that `other` names is at or inside something that this names.
    pub fn covers(&self, other: &Self) -> bool {
        self.0.len() <= other.0.len()
            && self.0.iter().zip(&other.0).all(|(a, b)| *a == Segment::Every || a == b)
    }

    /// Whether one of the two can name a value at or inside a value that the other names.
    pub fn overlaps(&self, other: &Self) -> bool {
        let mut pairs = self.0.iter().zip(&other.0);
        pairs.all(|(a, b)| *a == Segment::Every || *b == Segment::Every || a == b)
    }

    /// The pointers to the values that hold this one, outermost first.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> {
        (0..self.0.len()).map(|depth| Self(self.0[..depth].to_vec()))
    }

    /// The number of segments.
    pub fn depth(&self) -> usize {
        self.0.len()
    }
}

impl Segment {
    pub(crate) fn matches(&self, key: &Key<'_>) -> bool {
        match (self, key) {
            (Self::Every, _) => true,
            (Self::Named { name, .. }, Key::Name { name: other, .. }) => name == other,
            (Self::Named { index, .. }, Key::Index(other)) => *index == Some(*other),
        }
    }
}

impl FromStr for Pointer {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let pointer = jsonptr::Pointer::parse(text).ok().with_context(|| {
            format!("`{text}` is not a JSON pointer: start it with `/`, and write `~` as `~0`")
        })?;
        let segments = pointer.tokens().map(|token| match token.encoded() {
            "*" => Segment::Every,
            name => Segment::Named { name: token.decoded().into_owned(), index: index(name) },
        });
        let segments: Vec<_> = segments.collect();
        ensure!(segments.len() <= MAX_SEGMENTS, "a pointer has at most {MAX_SEGMENTS} segments");
        Ok(Self(segments))
    }
}

/// An index has no sign and no leading zero.
fn index(name: &str) -> Option<usize> {
    name.parse().ok().filter(|_| name == "0" || !name.starts_with(['0', '+']))
}

impl TryFrom<String> for Pointer {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

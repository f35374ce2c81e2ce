//! A JSON value as a slice of its document.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserializer, Visitor};
use serde_json::value::RawValue;
use streaming_hub_sdk::Result;

use crate::scan::{self, MAX_NESTING};

/// The text of one valid JSON value, with no space around it.
#[derive(Debug, Clone, Copy)]
pub struct Json<'a>(&'a str);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Null,
    Bool,
    Number,
    String,
    Array,
    Object,
}

/// Where a value is in its parent.
#[derive(Debug)]
pub enum Key<'a> {
    /// An object's member: its name with escapes decoded, and as the document spells it.
    Name {
        name: Cow<'a, str>,
        spelling: &'a str,
    },
    Index(usize),
}

/// Why data cannot be read. It never quotes the data.
#[derive(Debug)]
pub enum ParseError {
    NotUtf8,
    Syntax(serde_json::Error),
    TooDeep,
}

impl<'a> Json<'a> {
    /// Checks the whole document.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, ParseError> {
        let text = str::from_utf8(bytes).map_err(|_| ParseError::NotUtf8)?;
        let start = scan::space(bytes);
        match scan::value(start, 0) {
            Some(end) if scan::space(end).is_empty() => Ok(Self(text).between(start, end)),
            _ => Err(ParseError::of(text)),
        }
    }

    /// As `parse`, but leaves the syntax of an object or array for `for_each` to check as it goes,
    /// which saves a pass. Trust nothing that it finds until that walk has succeeded.
    pub fn open(bytes: &'a [u8]) -> Result<Self, ParseError> {
        let text = str::from_utf8(bytes).map_err(|_| ParseError::NotUtf8)?;
        let root = Self(text.trim_matches([' ', '\t', '\n', '\r']));
        if root.is_container() { Ok(root) } else { Self::parse(bytes) }
    }

    /// Takes text that is known to be JSON, without a look at it.
    pub fn unchecked(text: &'a str) -> Self {
        Self(text.trim_ascii())
    }

    /// The value exactly as the document spells it.
    pub fn raw(self) -> &'a str {
        self.0
    }

    pub fn kind(self) -> Kind {
        match self.0.as_bytes().first() {
            Some(b'{') => Kind::Object,
            Some(b'[') => Kind::Array,
            Some(b'"') => Kind::String,
            Some(b't' | b'f') => Kind::Bool,
            Some(b'n') => Kind::Null,
            _ => Kind::Number,
        }
    }

    pub fn is_container(self) -> bool {
        matches!(self.kind(), Kind::Array | Kind::Object)
    }

    /// A string's contents, or any other value's JSON text. An unpaired surrogate, which JSON
    /// allows and UTF-8 does not, decodes to replacement characters.
    pub fn text(self) -> Cow<'a, str> {
        match self.0.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            None => Cow::Borrowed(self.0),
            Some(inner) if !inner.as_bytes().contains(&b'\\') => Cow::Borrowed(inner),
            Some(inner) => serde_json::Deserializer::from_str(self.0)
                .deserialize_bytes(Lossy)
                .map_or(Cow::Borrowed(inner), Cow::Owned),
        }
    }

    /// Visits each member or element in order, repeated names included. A scalar has none.
    pub fn for_each(self, mut visit: impl FnMut(Key<'a>, Json<'a>) -> Result<()>) -> Result<()> {
        let [bracket @ (b'{' | b'['), inside @ ..] = self.0.as_bytes() else { return Ok(()) };
        let (is_object, invalid) = (*bracket == b'{', || ParseError::of(self.0));
        let (mut rest, mut index) = (scan::space(inside), 0);
        while rest != [scan::closing(is_object)] {
            let (key, value, after) = self.child(rest, is_object, index).ok_or_else(invalid)?;
            visit(key, value)?;
            (rest, index) = (scan::space(after), index + 1);
        }
        Ok(())
    }

    /// Reads a member or element, with the comma before it unless it is the first.
    fn child(self, mut rest: &'a [u8], is_object: bool, index: usize) -> Option<(Key<'a>, Self, &'a [u8])> {
        if index > 0 {
            rest = scan::space(rest.strip_prefix(b",")?);
        }
        let mut key = Key::Index(index);
        if is_object {
            let after = scan::name(rest)?;
            let name = self.between(rest, after);
            (key, rest) = (Key::Name { name: name.text(), spelling: name.0 }, scan::colon(after)?);
        }
        let after = scan::value(rest, 1)?;
        Some((key, self.between(rest, after), after))
    }

    /// The part of the text that begins where `from` does and ends where `to` begins. Both are its tails.
    fn between(self, from: &[u8], to: &[u8]) -> Self {
        Self(&self.0[self.0.len() - from.len()..self.0.len() - to.len()])
    }
}

impl<'a> From<&'a RawValue> for Json<'a> {
    fn from(value: &'a RawValue) -> Self {
        Self(value.get())
    }
}

impl ParseError {
    /// Why the scanner refused `text`. serde_json says what and where, and has no limit on depth here.
    #[cold]
    fn of(text: &str) -> Self {
        serde_json::from_str::<&RawValue>(text).map_or_else(Self::Syntax, |_| Self::TooDeep)
    }
}

struct Lossy;

impl Visitor<'_> for Lossy {
    type Value = String;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
        Ok(String::from_utf8_lossy(bytes).into_owned())
    }
}

impl fmt::Display for ParseError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotUtf8 => write!(formatter, "the data is not JSON: it is not UTF-8"),
            Self::Syntax(error) => write!(formatter, "the data is not JSON: {error}"),
            Self::TooDeep => write!(formatter, "the data nests deeper than {MAX_NESTING} levels"),
        }
    }
}

impl std::error::Error for ParseError {}

//! A JSON value as a slice of its document.

use std::borrow::Cow;
use std::fmt;

use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use streaming_hub_sdk::{Error, Result};

const MAX_NESTING: usize = 128;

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
        let value: &RawValue = serde_json::from_str(text).map_err(ParseError::Syntax)?;
        if too_deep(bytes) {
            return Err(ParseError::TooDeep);
        }
        Ok(value.into())
    }

    /// As `parse`, but leaves the syntax of an object or array for `for_each` to check as it goes,
    /// which saves a pass. Trust nothing that it finds until that walk has succeeded.
    pub fn open(bytes: &'a [u8]) -> Result<Self, ParseError> {
        let text = str::from_utf8(bytes).map_err(|_| ParseError::NotUtf8)?;
        let root = Self(text.trim_matches([' ', '\t', '\n', '\r']));
        if root.is_container() && !too_deep(bytes) { Ok(root) } else { Self::parse(bytes) }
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
        self.for_each_dyn(&mut visit)
    }

    fn for_each_dyn(self, visit: &mut dyn FnMut(Key<'a>, Json<'a>) -> Result<()>) -> Result<()> {
        let mut failure = None;
        let children = Children { visit, failure: &mut failure };
        let mut deserializer = serde_json::Deserializer::from_str(self.0);
        let walked = match self.kind() {
            Kind::Object => deserializer.deserialize_map(children),
            Kind::Array => deserializer.deserialize_seq(children),
            _ => return Ok(()),
        };
        walked
            .and_then(|()| deserializer.end())
            .map_err(|error| failure.unwrap_or_else(|| ParseError::Syntax(error).into()))
    }
}

impl<'a> From<&'a RawValue> for Json<'a> {
    fn from(value: &'a RawValue) -> Self {
        Self(value.get())
    }
}

/// Whether the brackets outside strings nest beyond the limit.
fn too_deep(json: &[u8]) -> bool {
    // Most documents have too few brackets to need the slower, exact scan.
    if memchr::memchr2_iter(b'[', b'{', json).nth(MAX_NESTING).is_none() {
        return false;
    }
    let (mut depth, mut in_string) = (0_usize, false);
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => drop(bytes.next()),
            _ if in_string => {}
            b'[' | b'{' if depth == MAX_NESTING => return true,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    false
}

struct Children<'v, 'a> {
    visit: &'v mut dyn FnMut(Key<'a>, Json<'a>) -> Result<()>,
    /// Carries the caller's error past serde, which would flatten it to text.
    failure: &'v mut Option<Error>,
}

impl<'a> Children<'_, 'a> {
    fn child<E: de::Error>(&mut self, key: Key<'a>, value: &'a RawValue) -> Result<(), E> {
        (self.visit)(key, value.into()).map_err(|error| {
            *self.failure = Some(error);
            E::custom("stopped")
        })
    }
}

impl<'a> Visitor<'a> for Children<'_, 'a> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object or an array")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut members: A) -> Result<(), A::Error> {
        while let Some((name, value)) = members.next_entry::<&RawValue, &RawValue>()? {
            self.child(Key::Name { name: Json::from(name).text(), spelling: name.get() }, value)?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'a>>(mut self, mut elements: A) -> Result<(), A::Error> {
        let mut index = 0;
        while let Some(value) = elements.next_element()? {
            self.child(Key::Index(index), value)?;
            index += 1;
        }
        Ok(())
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

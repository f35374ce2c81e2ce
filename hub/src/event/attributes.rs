//! A draft's context attributes, checked one at a time as they are set.

use std::collections::BTreeMap;

use compact_str::CompactString;
use serde_json::value::RawValue;

use super::{
    EventError,
    packed::{Packed, Value},
};

pub const MAX_ATTRIBUTE_BYTES: usize = 64 * 1024;

/// The attributes that the specification defines. All of them are strings.
const CONTEXT: [&str; 8] =
    ["specversion", "id", "source", "type", "subject", "time", "datacontenttype", "dataschema"];

/// Whether an event is whole without the attribute of this name.
pub fn is_extension(name: &str) -> bool {
    name != "tenantid" && !CONTEXT.contains(&name)
}

/// A value keeps its JSON type, so an extension that came as `5` or `true` leaves that way.
#[derive(Clone, Debug)]
enum AttributeValue {
    Text(CompactString),
    Literal(CompactString),
}

impl AttributeValue {
    fn text(&self) -> &str {
        let (Self::Text(text) | Self::Literal(text)) = self;
        text
    }
}

#[derive(Clone, Debug, Default)]
pub struct Attributes {
    /// Most names and values are short enough to need no allocation.
    values: BTreeMap<CompactString, AttributeValue>,
    bytes: usize,
}

impl Attributes {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(AttributeValue::text)
    }

    /// Sets an attribute. A later value replaces an earlier one.
    pub fn set(&mut self, name: &str, text: impl Into<CompactString>) -> Result<(), EventError> {
        self.insert(name, AttributeValue::Text(text.into()))
    }

    /// Sets an attribute from a member of a structured event. `null` means absent.
    pub fn set_json(&mut self, name: &str, raw: &RawValue) -> Result<(), EventError> {
        match raw.get().as_bytes().first() {
            Some(b'n') => Ok(()),
            Some(b'"') => match serde_json::from_str::<CompactString>(raw.get()) {
                Ok(text) => self.set(name, text),
                Err(_) => Err(EventError::invalid(name, "is not valid Unicode")),
            },
            _ if CONTEXT.iter().any(|known| name.eq_ignore_ascii_case(known)) => {
                Err(EventError::invalid(name, "must be a string"))
            }
            Some(b'{' | b'[') => Err(EventError::invalid(name, "must be a string, a number or a boolean")),
            _ => self.insert(name, AttributeValue::Literal(raw.get().into())),
        }
    }

    /// As [`Self::set`], but if `model` has the same value as a number or a boolean, it stays one.
    pub fn set_like(&mut self, model: &Packed, name: &str, text: String) -> Result<(), EventError> {
        match model.value(name) {
            Some(Value::Literal(literal)) if literal == text => {
                self.insert(name, AttributeValue::Literal(text.into()))
            }
            _ => self.set(name, text),
        }
    }

    /// For the hub's own repairs, which may take an event past the limit on its attributes.
    pub(super) fn set_unchecked(&mut self, name: &str, text: &str) {
        self.remove(name);
        self.bytes += name.len() + text.len();
        self.values.insert(name.into(), AttributeValue::Text(text.into()));
    }

    pub fn remove(&mut self, name: &str) {
        if let Some(old) = self.values.remove(name) {
            self.bytes -= name.len() + old.text().len();
        }
    }

    fn insert(&mut self, name: &str, value: AttributeValue) -> Result<(), EventError> {
        let mut name = CompactString::new(name);
        name.make_ascii_lowercase();
        if name == "data" {
            let problem = "is reserved for the event's payload, and cannot be an attribute";
            return Err(EventError::invalid(&name, problem));
        }
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            return Err(EventError::invalid(&name, "is not an attribute name: use letters and digits only"));
        }
        if value.text().contains(char::is_control) {
            return Err(EventError::invalid(&name, "contains a control character"));
        }
        self.remove(&name);
        if value.text().is_empty() && !is_extension(&name) {
            return Ok(());
        }
        let bytes = self.bytes + name.len() + value.text().len();
        if bytes > MAX_ATTRIBUTE_BYTES {
            return Err(EventError::TooLarge { what: "attributes", limit: MAX_ATTRIBUTE_BYTES });
        }
        self.bytes = bytes;
        self.values.insert(name, value);
        Ok(())
    }

    pub(super) fn pack(&self) -> Packed {
        let values = self.values.iter().map(|(name, value)| match value {
            AttributeValue::Text(text) => (name.as_str(), Value::Text(text)),
            AttributeValue::Literal(literal) => (name.as_str(), Value::Literal(literal)),
        });
        Packed::new(values, self.bytes)
    }

    pub(super) fn unpack(packed: &Packed) -> Self {
        let values = packed.values().map(|(name, value)| match value {
            Value::Text(text) => (name.into(), AttributeValue::Text(text.into())),
            Value::Literal(literal) => (name.into(), AttributeValue::Literal(literal.into())),
        });
        Self {
            values: values.collect(),
            bytes: packed.iter().map(|(name, text)| name.len() + text.len()).sum(),
        }
    }

    /// Reads what [`Packed::json`] gave. It checks nothing, so that a new rule cannot refuse a stored event.
    pub(super) fn from_stored(json: &str) -> serde_json::Result<Self> {
        let mut attributes = Self::default();
        for (name, raw) in serde_json::from_str::<BTreeMap<CompactString, &RawValue>>(json)? {
            let value = match raw.get().starts_with('"') {
                true => AttributeValue::Text(serde_json::from_str(raw.get())?),
                false => AttributeValue::Literal(raw.get().into()),
            };
            attributes.bytes += name.len() + value.text().len();
            attributes.values.insert(name, value);
        }
        Ok(attributes)
    }
}

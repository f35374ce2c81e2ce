//! The values that conditions compare.

use std::borrow::Cow;

use json_walk::{Json, Kind};
use streaming_hub_sdk::{Context, Decimal, Result};

/// A JSON value, with its number if it is one or spells one.
pub struct Scalar<'a> {
    pub kind: Kind,
    pub text: Cow<'a, str>,
    pub number: Option<Decimal>,
}

impl<'a> Scalar<'a> {
    pub fn read(value: Json<'a>) -> Result<Self> {
        let (kind, text) = (value.kind(), value.text());
        let number = match kind {
            Kind::Number => Some(text.parse().ok().context("a number's exponent is out of range")?),
            Kind::String => text.parse().ok(),
            _ => None,
        };
        Ok(Self { kind, text, number })
    }

    pub fn into_owned(self) -> Scalar<'static> {
        Scalar { kind: self.kind, text: Cow::Owned(self.text.into_owned()), number: self.number }
    }

    pub fn equals(&self, other: &Scalar<'_>) -> bool {
        let same_kind = self.kind == other.kind;
        match (&self.number, &other.number) {
            (Some(a), Some(b)) if !(same_kind && (self.is_code() || other.is_code())) => a == b,
            _ => same_kind && self.text == other.text,
        }
    }

    /// Branch `"0001"` is not branch `"1"`, nor is phone `"+55"` the string `"55"`.
    fn is_code(&self) -> bool {
        matches!(self.text.as_bytes(), [b'+', ..] | [b'0', b'0'..=b'9', ..])
    }
}

//! Exact decimal numbers.

mod arithmetic;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::value::RawValue;

pub use arithmetic::{Rounding, TooManyDigits};

/// A decimal number of any length that compares exactly: `2.50` equals `2.5`, and
/// `9007199254740993` is more than `9007199254740992`.
///
/// It deserialises from a JSON number or a decimal string, displays as it was written, and
/// serialises as a string. Its exponent must fit an `i64`. Comparing never expands it, so
/// `1e999999999` costs no more than `1`. Arithmetic is exact, and takes 1,000 digits at most.
///
/// ```
/// # use streaming_hub_sdk::{Decimal, Rounding};
/// let fee = "1234.50".parse::<Decimal>()?.mul(&"0.015".parse()?)?;
/// assert_eq!(fee.round(2, Rounding::HalfEven)?.to_string(), "18.52");
/// # streaming_hub_sdk::Result::<()>::Ok(())
/// ```
///
/// A [`serde_json::Value`] holds a number as a 64-bit integer or float. So it makes `1.10` into
/// `1.1`, and rounds longer integers and fractions of over 15 digits, before a `Decimal` can be
/// read from it. Deserialise straight from the event, with [`Event::json`](crate::Event::json).
///
/// It reads the JSON text itself, so it cannot be inside `#[serde(flatten)]` or an untagged or
/// internally tagged enum, where serde has already made a float of it. There, take a `String`
/// and [`parse`](str::parse) it.
#[derive(Clone)]
pub struct Decimal {
    text: String,
    /// How the number compares with zero.
    sign: Ordering,
    /// The magnitude is `0.digits × 10^exponent`. No leading or trailing zeros; empty for zero.
    digits: Vec<u8>,
    exponent: i128,
    /// The decimal places as written, less the exponent as written.
    scale: i128,
}

/// The text is not a decimal number, or its exponent is out of range.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ParseDecimalError;

impl FromStr for Decimal {
    type Err = ParseDecimalError;

    /// Accepts a JSON number's syntax, and also leading zeros and a leading `+`.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (whole, rest) = split_digits(unsigned)?;
        let (fraction, rest) = rest.strip_prefix('.').map_or(Ok(("", rest)), split_digits)?;
        let power: i64 = match rest.strip_prefix(['e', 'E']) {
            Some(power) => power.parse().map_err(|_| ParseDecimalError)?,
            None if rest.is_empty() => 0,
            None => return Err(ParseDecimalError),
        };

        let mut digits = [whole.as_bytes(), fraction.as_bytes()].concat();
        digits.truncate(digits.iter().rposition(|&digit| digit != b'0').map_or(0, |last| last + 1));
        let zeros = digits.iter().take_while(|&&digit| digit == b'0').count();
        digits.drain(..zeros);

        let exponent = i128::from(power) + whole.len() as i128 - zeros as i128;
        let sign = match (digits.is_empty(), text.starts_with('-')) {
            (true, _) => Ordering::Equal,
            (false, true) => Ordering::Less,
            (false, false) => Ordering::Greater,
        };
        let scale = fraction.len() as i128 - i128::from(power);
        Ok(Self { text: text.to_owned(), sign, digits, exponent, scale })
    }
}

/// Splits off the leading digits, of which there must be some.
fn split_digits(text: &str) -> Result<(&str, &str), ParseDecimalError> {
    match text.bytes().take_while(u8::is_ascii_digit).count() {
        0 => Err(ParseDecimalError),
        count => Ok(text.split_at(count)),
    }
}

impl Ord for Decimal {
    fn cmp(&self, other: &Self) -> Ordering {
        let magnitude = || (self.exponent, &self.digits).cmp(&(other.exponent, &other.digits));
        self.sign.cmp(&other.sign).then_with(|| match self.sign {
            Ordering::Less => magnitude().reverse(),
            Ordering::Equal => Ordering::Equal,
            Ordering::Greater => magnitude(),
        })
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Decimal {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Decimal {}

impl fmt::Display for Decimal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

impl fmt::Debug for Decimal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl Serialize for Decimal {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text)
    }
}

impl<'de> Deserialize<'de> for Decimal {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        let parsed = if raw.get().starts_with('"') {
            serde_json::from_str::<String>(raw.get()).map_or(Err(ParseDecimalError), |s| s.parse())
        } else {
            raw.get().parse()
        };
        parsed.map_err(de::Error::custom)
    }
}

impl fmt::Display for ParseDecimalError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(r#"expected a decimal number, such as "1000.00""#)
    }
}

impl std::error::Error for ParseDecimalError {}

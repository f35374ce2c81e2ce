//! Values, the casts between them, and the ways an evaluation fails.

use std::{borrow::Cow, cmp::Ordering};

use serde::Serialize;

use super::number::Number;

/// Enough for any one `LIKE` on the largest attribute, or for sixteen passes over it.
const MAX_WORK_BYTES: usize = 1024 * 1024;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Value<'a> {
    Boolean(bool),
    Integer(i32),
    /// A number that is no 32-bit integer, as it was written. It can be compared, but not computed with.
    Number(&'a str),
    Text(Cow<'a, str>),
}

/// Spelled in JSON as the specification's test kit spells them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum ErrorKind {
    Parse,
    Math,
    Cast,
    MissingAttribute,
    MissingFunction,
    FunctionEvaluation,
    /// The budget ran out.
    Generic,
}

/// An error during evaluation. In CESQL an expression has a value even then.
#[derive(Debug, PartialEq)]
pub struct EvalError<'a> {
    pub kind: ErrorKind,
    /// Where the specification prescribes one. Otherwise it is the zero of the expression's type.
    pub value: Option<Value<'a>>,
}

impl From<ErrorKind> for EvalError<'_> {
    fn from(kind: ErrorKind) -> Self {
        Self { kind, value: None }
    }
}

/// How many more bytes of text may be scanned or built. Without it, the cost of a subscription would be
/// the size of its filters times the size of the attributes, and not their sum.
pub struct WorkBudget(Option<usize>);

impl Default for WorkBudget {
    fn default() -> Self {
        Self(Some(MAX_WORK_BYTES))
    }
}

impl WorkBudget {
    /// Call it before doing the work.
    pub(super) fn spend(&mut self, bytes: usize) -> Result<(), ErrorKind> {
        self.0 = self.0.and_then(|left| left.checked_sub(bytes));
        self.0.map(drop).ok_or(ErrorKind::Generic)
    }

    pub fn is_overdrawn(&self) -> bool {
        self.0.is_none()
    }
}

impl<'a> Value<'a> {
    pub(super) fn boolean(&self) -> Result<bool, ErrorKind> {
        match self {
            Self::Boolean(value) => Ok(*value),
            Self::Integer(value) => Ok(*value != 0),
            Self::Text(text) if text.eq_ignore_ascii_case("true") => Ok(true),
            Self::Text(text) if text.eq_ignore_ascii_case("false") => Ok(false),
            Self::Number(_) | Self::Text(_) => Err(ErrorKind::Cast),
        }
    }

    pub(super) fn integer(&self, budget: &mut WorkBudget) -> Result<i32, ErrorKind> {
        match self {
            Self::Boolean(value) => Ok(i32::from(*value)),
            Self::Integer(value) => Ok(*value),
            Self::Number(_) => Err(ErrorKind::Cast),
            Self::Text(text) => {
                // There may be any number of leading zeros.
                budget.spend(text.len())?;
                text.parse().map_err(|_| ErrorKind::Cast)
            }
        }
    }

    pub(super) fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Boolean(value) => if *value { "true" } else { "false" }.into(),
            Self::Integer(value) => value.to_string().into(),
            Self::Number(text) => Cow::Borrowed(text),
            Self::Text(text) => Cow::Borrowed(text),
        }
    }

    /// Compares the two as numbers, by their exact values.
    pub(super) fn compare(&self, other: &Self, budget: &mut WorkBudget) -> Result<Ordering, ErrorKind> {
        match (self.integer(budget), other.integer(budget)) {
            (Ok(left), Ok(right)) => Ok(left.cmp(&right)),
            _ => Ok(self.number(budget)?.cmp(&other.number(budget)?)),
        }
    }

    fn number(&self, budget: &mut WorkBudget) -> Result<Number, ErrorKind> {
        let text = match self {
            Self::Boolean(value) => if *value { "1" } else { "0" }.into(),
            _ => self.text(),
        };
        budget.spend(text.len())?;
        Number::parse(&text).ok_or(ErrorKind::Cast)
    }

    /// Whether `other`, cast to the type of this value, equals it. But where a number meets text, and one of
    /// the two is a number that is no 32-bit integer, their values count and not their spelling.
    pub(super) fn equals(&self, other: &Self, budget: &mut WorkBudget) -> Result<bool, ErrorKind> {
        let text = match self {
            Self::Boolean(value) => return Ok(*value == other.boolean()?),
            Self::Integer(_) | Self::Number(_) => return Ok(self.compare(other, budget)?.is_eq()),
            Self::Text(text) => text,
        };
        let by_value = match other {
            Self::Number(_) => true,
            Self::Integer(_) => self.integer(budget).is_err(),
            Self::Boolean(_) | Self::Text(_) => false,
        };
        if by_value && self.compare(other, budget).is_ok_and(Ordering::is_eq) {
            return Ok(true);
        }
        let other = other.text();
        budget.spend(text.len().min(other.len()))?;
        Ok(*text == other)
    }
}

impl ErrorKind {
    /// In words that quote nothing of the event.
    pub fn describe(self) -> &'static str {
        match self {
            Self::Parse => "it is no expression",
            Self::Math => "it divides by zero, or overflows a 32-bit integer",
            Self::Cast => {
                "a value is not of the type that it needs, such as a number, or a 32-bit integer to compute with"
            }
            Self::MissingAttribute => "the event lacks an attribute",
            Self::MissingFunction => "it calls a function that does not exist",
            Self::FunctionEvaluation => "a function was given a position or a length that is out of range",
            Self::Generic => "the filters take more work than one event may",
        }
    }
}

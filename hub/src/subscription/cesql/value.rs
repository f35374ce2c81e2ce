//! Values, the casts between them, and the ways an evaluation fails.

use std::borrow::Cow;

use serde::Serialize;

/// Enough for any one `LIKE` on the largest attribute, or for sixteen passes over it.
const MAX_WORK_BYTES: usize = 1024 * 1024;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Value<'a> {
    Boolean(bool),
    Integer(i32),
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
            Self::Text(_) => Err(ErrorKind::Cast),
        }
    }

    pub(super) fn integer(&self, budget: &mut WorkBudget) -> Result<i32, ErrorKind> {
        match self {
            Self::Boolean(value) => Ok(i32::from(*value)),
            Self::Integer(value) => Ok(*value),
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
            Self::Text(text) => Cow::Borrowed(text),
        }
    }

    /// Whether `other`, cast to the type of this value, equals it.
    pub(super) fn equals(&self, other: &Self, budget: &mut WorkBudget) -> Result<bool, ErrorKind> {
        Ok(match self {
            Self::Boolean(value) => *value == other.boolean()?,
            Self::Integer(value) => *value == other.integer(budget)?,
            Self::Text(text) => {
                let other = other.text();
                budget.spend(text.len().min(other.len()))?;
                *text == other
            }
        })
    }
}

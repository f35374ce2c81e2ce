//! The operators that test a value at a pointer.

use std::cmp::Ordering;

use json_walk::{Json, Kind};
use streaming_hub_sdk::{Context, Decimal, Result, bail, ensure};

use crate::scalar::Scalar;

/// Operators that one value must pass together. With none, any value passes.
#[derive(Default)]
pub struct Condition(Vec<Operator>);

enum Operator {
    /// `in`, and `eq` as a list of one.
    OneOf(Vec<Scalar<'static>>),
    Not(Scalar<'static>),
    Prefix(String),
    Bound(Bound),
}

struct Bound {
    limit: Decimal,
    /// The side of the limit that passes.
    side: Ordering,
    inclusive: bool,
}

impl Condition {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, name: &str, operand: Json<'_>) -> Result<()> {
        let bound = |side, inclusive| -> Result<Operator> {
            Ok(Operator::Bound(Bound { limit: operand.text().parse()?, side, inclusive }))
        };
        self.0.push(match name {
            "eq" => Operator::OneOf(vec![scalar(operand)?]),
            "ne" => Operator::Not(scalar(operand)?),
            "gt" => bound(Ordering::Greater, false)?,
            "gte" => bound(Ordering::Greater, true)?,
            "lt" => bound(Ordering::Less, false)?,
            "lte" => bound(Ordering::Less, true)?,
            "in" => Operator::OneOf(scalars(operand)?),
            "prefix" => {
                let prefix =
                    Some(operand.text()).filter(|text| operand.kind() == Kind::String && !text.is_empty());
                Operator::Prefix(prefix.context("expected a string that is not empty")?.into_owned())
            }
            _ => bail!(
                "unknown field, expected `all`, `any`, `not`, `pointer`, `eq`, `ne`, `gt`, `gte`, \
                 `lt`, `lte`, `in`, `prefix` or `exists`"
            ),
        });
        Ok(())
    }

    pub fn accepts(&self, value: Json<'_>) -> Result<bool> {
        Ok(self.is_empty() || self.passes(&Scalar::read(value)?))
    }

    /// Whether the operators plainly rule each other out.
    pub fn is_contradictory(&self) -> bool {
        self.0.len() > 1
            && self.0.iter().any(|operator| match operator {
                Operator::OneOf(values) => !values.iter().any(|value| self.passes(value)),
                Operator::Bound(bound) => self
                    .0
                    .iter()
                    .any(|other| matches!(other, Operator::Bound(other) if bound.excludes(other))),
                Operator::Not(_) | Operator::Prefix(_) => false,
            })
    }

    fn passes(&self, value: &Scalar<'_>) -> bool {
        self.0.iter().all(|operator| match operator {
            Operator::OneOf(values) => values.iter().any(|other| other.equals(value)),
            Operator::Not(other) => !other.equals(value),
            Operator::Prefix(prefix) => value.kind == Kind::String && value.text.starts_with(prefix),
            Operator::Bound(bound) => value.number.as_ref().is_some_and(|n| bound.admits(n)),
        })
    }
}

impl Bound {
    fn admits(&self, number: &Decimal) -> bool {
        let side = number.cmp(&self.limit);
        side == self.side || (side.is_eq() && self.inclusive)
    }

    fn excludes(&self, other: &Self) -> bool {
        self.side != other.side && !self.admits(&other.limit)
    }
}

fn scalar(operand: Json<'_>) -> Result<Scalar<'static>> {
    ensure!(!operand.is_container(), "expected a string, a number, a boolean or null");
    Ok(Scalar::read(operand)?.into_owned())
}

fn scalars(operand: Json<'_>) -> Result<Vec<Scalar<'static>>> {
    ensure!(operand.kind() == Kind::Array, "expected an array of values");
    let mut values = Vec::new();
    operand.for_each(|_, value| {
        values.push(scalar(value).with_context(|| format!("element {}", values.len()))?);
        Ok(())
    })?;
    ensure!(!values.is_empty(), "expected at least one value");
    Ok(values)
}

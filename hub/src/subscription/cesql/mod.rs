//! CloudEvents SQL 1.0.
//!
//! An expression becomes a flat list of steps for a stack machine, so only the parser recurses, and it
//! counts its depth. Evaluation stops at the first error, and the text that it reads counts against a [`WorkBudget`].

mod cost;
mod evaluate;
mod functions;
mod lexer;
mod like;
mod mixing;
mod number;
mod parser;
mod program;
#[cfg(test)]
mod tests;
mod value;

use std::{str::FromStr, sync::Arc};

pub use cost::Cost;
pub use evaluate::FilterInput;
pub use parser::{MAX_NESTING, SyntaxError};
use program::{Program, Step};
use serde::{Deserialize, Serialize, Serializer};
pub use value::{ErrorKind, EvalError, Value, WorkBudget};

/// In JSON, the text as its author wrote it.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Expression(Arc<(String, Program)>);

impl Expression {
    pub fn cost(&self) -> Cost {
        Cost::of(&self.0.1)
    }

    pub fn source(&self) -> &str {
        &self.0.0
    }

    /// The attributes that it reads, or asks about.
    pub fn attributes(&self) -> impl Iterator<Item = &str> {
        let program = &self.0.1;
        program.steps.iter().filter_map(|step| match step {
            Step::Attribute(name) | Step::Exists(name) => Some(program.text(*name)),
            _ => None,
        })
    }

    /// Says how to write it, if it mixes `AND`, `OR` and `XOR` without parentheses.
    pub fn ambiguity(&self) -> Option<String> {
        parser::ambiguity(self.source())
    }

    pub fn evaluate<'a>(
        &'a self,
        input: &'a FilterInput,
        budget: &mut WorkBudget,
    ) -> Result<Value<'a>, EvalError<'a>> {
        evaluate::run(&self.0.1, input, budget)
    }
}

impl FromStr for Expression {
    type Err = SyntaxError;

    fn from_str(source: &str) -> Result<Self, SyntaxError> {
        Ok(Self(Arc::new((source.to_owned(), parser::parse(source)?))))
    }
}

impl TryFrom<String> for Expression {
    type Error = SyntaxError;

    fn try_from(source: String) -> Result<Self, SyntaxError> {
        source.parse()
    }
}

impl Serialize for Expression {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0.0)
    }
}

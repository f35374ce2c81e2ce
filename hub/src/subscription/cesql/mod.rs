//! CloudEvents SQL 1.0.
//!
//! An expression becomes a flat list of steps for a stack machine, so only the parser recurses, and it
//! counts its depth. Evaluation stops at the first error, and pays from a [`Budget`] for the text it reads.

mod evaluate;
mod functions;
mod lexer;
mod like;
mod parser;
mod program;
#[cfg(test)]
mod tests;
mod value;

use std::{str::FromStr, sync::Arc};

pub use evaluate::Input;
use program::Program;
use serde::{Deserialize, Serialize, Serializer};
pub use value::{Budget, ErrorKind, Failure, Value};

pub const MAX_EXPRESSION_BYTES: usize = 8 * 1024;
/// For filters within filters, and apart from that for parentheses within an expression.
pub const MAX_NESTING: usize = 32;

/// Why a text is not an expression.
#[derive(Debug, thiserror::Error)]
#[error("at character {position}: {problem}")]
pub struct SyntaxError {
    pub kind: ErrorKind,
    /// Counted from 1.
    pub position: usize,
    pub problem: String,
}

impl SyntaxError {
    fn new(source: &str, offset: usize, problem: impl Into<String>) -> Self {
        let position = source.char_indices().take_while(|(at, _)| *at < offset).count() + 1;
        Self { kind: ErrorKind::Parse, position, problem: problem.into() }
    }
}

/// In JSON, the text as its author wrote it.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Expression(Arc<(String, Program)>);

impl Expression {
    pub fn evaluate<'a>(&'a self, input: &'a Input, budget: &mut Budget) -> Result<Value<'a>, Failure<'a>> {
        evaluate::run(&self.0.1, input, budget)
    }
}

impl FromStr for Expression {
    type Err = SyntaxError;

    fn from_str(source: &str) -> Result<Self, SyntaxError> {
        if source.len() > MAX_EXPRESSION_BYTES {
            let limit = format!("a CESQL expression may be {MAX_EXPRESSION_BYTES} bytes at most");
            return Err(SyntaxError::new(source, MAX_EXPRESSION_BYTES, limit));
        }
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

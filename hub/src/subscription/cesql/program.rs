//! A parsed expression: its steps in postfix order.

use super::{Value, functions::Function, like::LikePattern};

pub const MAX_EXPRESSION_BYTES: usize = 8 * 1024;

// Every index and count here is below the length of the source. Sixteen bits keep a step at eight bytes,
// which matters because each replica holds every tenant's filters in memory.
const _: () = assert!(MAX_EXPRESSION_BYTES <= u16::MAX as usize && size_of::<Step>() <= 8);

#[derive(Debug, Default, PartialEq)]
pub struct Program {
    pub steps: Vec<Step>,
    /// String literals and attribute names, end to end.
    texts: String,
    pub patterns: Vec<LikePattern>,
}

/// A part of [`Program::texts`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TextRange(u16, u16);

/// Each step takes its operands from the stack and leaves its result there.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Boolean(bool),
    Integer(i32),
    /// One that is no 32-bit integer.
    Number(TextRange),
    Text(TextRange),
    Attribute(TextRange),
    Exists(TextRange),
    Not,
    Negate,
    Binary(Operator),
    /// Follows the left side of `AND` or `OR`. If that side is `when`, it is the result: go on at step `to`.
    Shortcut {
        when: bool,
        to: u16,
    },
    Like {
        pattern: u16,
        negated: bool,
    },
    In {
        items: u16,
        negated: bool,
    },
    Call {
        function: Function,
        arguments: u16,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operator {
    And,
    Or,
    Xor,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Operator {
    /// Higher binds tighter. The specification puts `AND`, `OR` and `XOR` on one level.
    pub fn precedence(self) -> u8 {
        match self {
            Self::And | Self::Or | Self::Xor => 0,
            Self::Add | Self::Subtract => 2,
            Self::Multiply | Self::Divide | Self::Remainder => 3,
            _ => 1,
        }
    }
}

impl Program {
    pub fn keep(&mut self, text: &str) -> TextRange {
        let start = self.texts.len();
        self.texts.push_str(text);
        TextRange(start as u16, self.texts.len() as u16)
    }

    pub fn text(&self, TextRange(start, end): TextRange) -> &str {
        &self.texts[start.into()..end.into()]
    }

    pub fn text_bytes(&self) -> usize {
        self.texts.len()
    }

    /// The zero of the result's type, which is Boolean where it cannot be known.
    pub fn zero(&self) -> Value<'static> {
        match self.steps.last() {
            Some(Step::Negate) => Value::Integer(0),
            Some(Step::Binary(operator)) if operator.precedence() >= Operator::Add.precedence() => {
                Value::Integer(0)
            }
            Some(Step::Call { function, .. }) => function.zero(),
            _ => Value::Boolean(false),
        }
    }
}

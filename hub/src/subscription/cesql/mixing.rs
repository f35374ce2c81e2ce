//! Explains a chain that mixes `AND`, `OR` and `XOR`. CESQL reads it from left to right, and SQL does not.

use std::ops::Range;

use super::program::Operator;

/// Operands that logical operators join, with no parentheses between them.
#[derive(Default)]
pub struct Chain {
    /// Where each stands in the source. There is one more of them than of `operators`.
    pub operands: Vec<Range<usize>>,
    pub operators: Vec<Operator>,
}

impl Chain {
    /// `None` if all its operators are the same.
    pub fn advice(&self, source: &str) -> Option<String> {
        let has_changed = |at: &usize| self.operators[*at] != self.operators[at - 1];
        // The operands that stand between two different operators.
        let between =
            Vec::from_iter((1..self.operators.len()).filter(has_changed).map(|at| &self.operands[at]));
        if between.is_empty() {
            return None;
        }
        let (start, end) = (self.operands[0].start, self.operands[self.operators.len()].end);
        let (mut left_first, mut right_first) =
            (source[start..end].to_owned(), source[start..end].to_owned());
        for operand in between.iter().rev() {
            left_first.insert(operand.end - start, ')');
            right_first.insert(operand.start - start, '(');
        }
        let (open, close) = ("(".repeat(between.len()), ")".repeat(between.len()));
        Some(format!(
            "mixes `AND`, `OR` or `XOR`, which have no precedence over each other in CESQL: \
             write `{open}{left_first}` or `{right_first}{close}`"
        ))
    }
}

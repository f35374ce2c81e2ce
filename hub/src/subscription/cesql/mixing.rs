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
    /// Offers the chain as SQL reads it, and as CESQL does. `None` if all its operators are the same.
    pub fn advice(&self, source: &str) -> Option<String> {
        if self.operators.iter().all(|operator| *operator == self.operators[0]) {
            return None;
        }
        let whole = 0..self.operators.len();
        let as_sql = self.spell(source, whole.clone(), &|run| {
            let has = |operator: &Operator| run.contains(operator);
            [Operator::Or, Operator::Xor, Operator::And]
                .into_iter()
                .find(has)
                .expect("it is a logical operator")
        });
        let as_cesql = self.left_to_right(source);
        // Where the two agree, the other meaning binds the last operator first.
        let other = if as_sql == as_cesql { self.spell(source, whole, &|run| run[0]) } else { as_cesql };
        Some(format!(
            "mixes `AND`, `OR` or `XOR`, which have no precedence over each other in CESQL: write `{as_sql}` or `{other}`"
        ))
    }

    /// Writes the operands around these operators, with parentheses around each part that `loosest` leaves.
    fn spell(
        &self,
        source: &str,
        operators: Range<usize>,
        loosest: &dyn Fn(&[Operator]) -> Operator,
    ) -> String {
        if operators.is_empty() {
            return source[self.operands[operators.start].clone()].to_owned();
        }
        let splitting = loosest(&self.operators[operators.clone()]);
        let ends = operators.clone().filter(|at| self.operators[*at] == splitting).chain([operators.end]);
        let (mut text, mut start) = (String::new(), operators.start);
        for end in ends {
            let part = self.spell(source, start..end, loosest);
            text += &if start == end { part } else { format!("({part})") };
            if end < operators.end {
                text += &source[self.operands[end].end..self.operands[end + 1].start];
            }
            start = end + 1;
        }
        text
    }

    fn left_to_right(&self, source: &str) -> String {
        let start = self.operands[0].start;
        let mut text = source[start..self.operands[self.operators.len()].end].to_owned();
        let changes = Vec::from_iter(
            (1..self.operators.len()).filter(|at| self.operators[*at] != self.operators[at - 1]),
        );
        for at in changes.iter().rev() {
            text.insert(self.operands[*at].end - start, ')');
        }
        "(".repeat(changes.len()) + &text
    }
}

#[cfg(test)]
mod tests {
    use crate::subscription::cesql::Expression;

    #[test]
    fn the_advice_has_the_meaning_in_sql_and_one_other() {
        for (source, expected) in [
            ("a OR b AND c", "`a OR (b AND c)` or `(a OR b) AND c`"),
            ("a AND b or c", "`(a AND b) or c` or `a AND (b or c)`"),
            ("a AND b OR c AND d", "`(a AND b) OR (c AND d)` or `((a AND b) OR c) AND d`"),
        ] {
            let advice = source.parse::<Expression>().unwrap().ambiguity().unwrap();
            assert!(advice.ends_with(expected), "{advice}");
        }
    }
}
